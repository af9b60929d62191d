"""Writes an export or a chart for the person who downloads it, and records the download."""

import asyncio
from dataclasses import dataclass, field, replace
from pathlib import Path

from mapae.agents.table_tools import PLOT_TABLE, made_file
from mapae.errors import Cause, NotFound, Refused
from mapae.journal import events as ev
from mapae.journal.run_log import RunLog
from mapae.privacy.vault import Vault
from mapae.run_context import Services
from mapae.tables.chart import Series, chart_columns, draw_chart
from mapae.tables.export import visible_rows, write_csv, write_xlsx
from mapae.tables.slots import slot
from mapae.tables.store import StoredTable, TableInfo, TableStore
from mapae.users import User, os_account
from mapae.values import JsonObject

MEDIA_TYPES = {
    ".xlsx": "application/vnd.openxmlformats-officedocument.spreadsheetml.sheet",
    ".csv": "text/csv; charset=utf-8",
    ".svg": "image/svg+xml",
}


@dataclass(frozen=True)
class Download:
    """A file that a run made, as one reader may see it."""

    name: str
    """Such as `t2.xlsx`."""
    media_type: str
    """For an HTTP response's `Content-Type`."""
    data: bytes = field(repr=False)
    """The file's content."""


async def download(services: Services, log: RunLog, id: str, user: User, reason: str) -> Download:
    """With a `reason`, personal data is in full. That takes a role, as `reveal` does."""
    if log.erased:
        raise NotFound(f"File {id} was erased with its conversation.", cause=Cause.of("erased"))
    call = log.state.calls.get(id)
    if not call or not (file := made_file(call)):
        raise NotFound(f"There is no file {id}.")
    vault, name, in_full = (
        Vault(services.policy, log.pii_values),
        Path(file.name),
        bool(reason.strip()),
    )

    async def record(kind: str, details: JsonObject) -> None:
        who = {"user": user.id, "account": os_account()}
        notice = ev.Notice(kind=kind, call=id, **who, details=details, text=vault.mask(reason))
        await log.append_if_current(lambda: [notice], as_owner=False)

    roles = services.config.privacy.reveal_roles
    if in_full and not (user.has_any(roles) and user.tenant == log.state.started.tenant):
        await record("reveal_refused", {"file": file.name})
        needed = f"it takes the role {' or '.join(roles)} in the run's tenant"
        raise Refused(
            f"{user.id} cannot see full values: {needed if roles else 'nobody may'}.",
            cause=Cause.of("may_not_reveal", roles=roles),
        )
    async with slot("download", user.id):
        stored = await TableStore(services.journal, log, services.policy).load(name.stem)
        folder = services.journal.database.folder
        data = await asyncio.to_thread(
            _write, vault.copy(), stored, name.suffix, call.proposed.arguments, in_full, folder
        )
    # The console fetches a chart whenever it shows the answer, so record only the first time.
    earlier = (e for e in log.state.events if isinstance(e, ev.Notice) and e.kind == "downloaded")
    is_repeat = any((notice.call, notice.user) == (id, user.id) for notice in earlier)
    if in_full or not (is_repeat and call.proposed.tool == PLOT_TABLE):
        await record(
            "downloaded", {"file": file.name, "rows": len(stored.table), "in_full": in_full}
        )
    return Download(file.name, MEDIA_TYPES[name.suffix], data)


def _write(
    vault: Vault,
    stored: StoredTable,
    suffix: str,
    arguments: JsonObject,
    in_full: bool,
    folder: Path,
) -> bytes:
    table = stored.table
    if suffix == ".csv":
        return write_csv(visible_rows(vault, table, in_full=in_full))
    if suffix == ".xlsx":
        return write_xlsx(table, visible_rows(vault, table, in_full=in_full), stored.name, folder)
    kind, info = (
        arguments.get("kind") or "bar",
        TableInfo(stored.name, list(table.columns), len(table)),
    )
    x, ys = chart_columns(info, kind, arguments.get("x"), arguments.get("y"))
    drawn = replace(
        table,
        columns=[table.columns[at] for at in (x, *ys)],
        cells=[table.cells[at] for at in (x, *ys)],
    )
    (label, *labels), *numbers = zip(*visible_rows(vault, drawn, in_full=in_full), strict=True)
    # A number that looks like personal data has become text, and is not drawn.
    series: list[Series] = [
        (str(name), [None if isinstance(v, str) else v for v in values])
        for name, *values in numbers
    ]
    title = f"{', '.join(name for name, _ in series)} / {label}"
    return draw_chart(kind, title, table.columns[x], labels, series)
