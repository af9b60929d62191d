"""Commands that mask, reveal and erase personal data."""

import sys
from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from mapae.cli.commands.audit import administrator, open_audit, plural
from mapae.cli.context import Cli
from mapae.cli.options import RunId, UserName
from mapae.errors import UsageError

MAX_BYTES = 100_000_000


def mask(
    cli: Cli,
    file: Annotated[
        Path | None, Argument(metavar="[FILE]", help="Text or JSON. By default, standard input.")
    ] = None,
    encoding: Annotated[
        str, Option("--encoding", metavar="NAME", help="Such as cp949 or utf-16.")
    ] = "utf-8-sig",
) -> None:
    """Print a text as the model would see it. A config is used if there is one."""
    from mapae.config.loader import load
    from mapae.privacy.vault import Policy, Vault
    from mapae.values import Placeholders

    has_config = cli.config.exists() or cli.config != Path("mapae.yaml")
    table = Placeholders()
    vault = Vault(Policy(load(cli.config) if has_config else None), table)
    masked = vault.mask(_read_text(file, encoding))
    cli.out.record({"text": masked, "placeholders": list(table)})
    cli.out.document(masked)


def _read_text(file: Path | None, encoding: str) -> str:
    is_stdin = file is None or file == Path("-")
    name = "Standard input" if is_stdin else str(file)
    wrong_encoding = UsageError(
        f"{name} is not text in {encoding}. Try --encoding cp949 or utf-16."
    )
    try:
        with sys.stdin.buffer if file is None or is_stdin else file.open("rb") as source:
            data = source.read(MAX_BYTES + 1)
        if len(data) > MAX_BYTES:
            raise UsageError(f"{name} is over {MAX_BYTES // 1_000_000} MB.")
        text = data.decode(encoding)
    except OSError as error:
        raise UsageError(f"{name} cannot be read: {error.strerror}.") from None
    except LookupError:
        raise UsageError(f"There is no encoding {encoding!r}.") from None
    except UnicodeError:
        raise wrong_encoding from None
    if "\0" in text:  # UTF-16 read as UTF-8: nothing would match, so nothing would be masked
        raise wrong_encoding
    return text


async def reveal(
    cli: Cli,
    run: RunId,
    reason: Annotated[
        str, Option("--reason", metavar="TEXT", help="The reason, which is recorded.")
    ],
    value: Annotated[
        str, Argument(metavar="[VALUE]", help="Only this one, as it is shown: '010-****-5678'.")
    ] = "",
    user: UserName = None,
) -> None:
    """Show a run's personal data in full. This needs a role, and is recorded."""
    async with cli.runtime() as runtime:
        found = await runtime.reveal(run, user, reason=reason, only=value)
    for one in found:
        cli.out.record(one.model_dump())
    cli.out.table(
        ["SHOWN AS", "VALUE"],
        [[one.shown, one.value] for one in found],
        "This run holds no personal data.",
    )


async def erase(
    cli: Cli,
    user: Annotated[
        str, Option("--user", metavar="USER", help="All their conversations and memories.")
    ] = "",
    conversation: Annotated[
        str, Option(metavar="ID", help="One conversation, and the memories made in it.")
    ] = "",
) -> None:
    """Permanently destroy content. The facts stay, so the audit trail still verifies."""
    if bool(user) == bool(conversation):
        raise UsageError("Say what to erase: give either --user or --conversation.")
    async with open_audit(cli) as audit:
        if user:
            erased = await audit.erase_user(user, by=administrator())
        else:
            erased = await audit.delete_conversation(conversation, by=administrator())
    cli.out.record(erased.to_json())
    if erased.conversations:
        cli.out.line(f"Erased {plural(erased.conversations, 'conversation')}, and any memories.")
    else:
        cli.out.line(f"{user or conversation} had no content left. Is the name spelt right?")
    if erased.cancelled:
        cli.out.line(f"Cancelled {plural(erased.cancelled, 'unfinished run')}.")
    for other in erased.copies_in:
        cli.out.line(
            f"Conversation {other} holds one of those memories. It is no longer shown "
            f"there. To destroy it too: {cli.format_command('erase', '--conversation', other)}"
        )
    where = "backups" if audit.journal.database.is_sqlite else "PostgreSQL's files and in backups"
    cli.out.line(f"In {where}, erasure is complete after: {cli.format_command('rotate-key')}")
