"""The audit trail as a table: one row for each event, from its facts alone."""

import codecs
import csv
import json
import unicodedata
from collections.abc import Iterable, Sequence
from datetime import UTC, datetime, tzinfo
from typing import Any, BinaryIO

from mapae.journal.chain import Stored
from mapae.values import Frozen, JsonObject, escape_invisible


class Entry(Frozen):
    at: datetime
    seq: int
    type: str
    actor: str
    """The person who did this. Empty for what the model and the gate did."""
    model: str
    tool: str
    call: str
    arguments: str
    outcome: str
    details: str


class Trail(Frozen):
    run: str
    conversation: str
    user: str
    tenant: str
    agent: str
    status: str
    started: datetime
    entries: list[Entry]


_OF_RUN = ("run", "conversation", "user", "tenant", "agent")
_WORDS = {"approve": ("denied", "approved"), "done": ("not done", "done")}
_NOTHING: tuple[object, ...] = ("", None, [], {})


def trail(run: Any, rows: Sequence[Stored]) -> Trail:
    tools: dict[str, str] = {}
    return Trail(
        run=run.id,
        **{name: getattr(run, name) for name in (*_OF_RUN[1:], "status")},
        started=datetime.fromtimestamp(run.started, UTC),
        entries=[_entry(json.loads(row.facts), tools) for row in rows],
    )


def _entry(facts: JsonObject, tools: dict[str, str]) -> Entry:
    """`tools` remembers each call's tool, which a vote does not repeat."""
    call, user = facts.pop("call", ""), facts.pop("user", "")
    if call and "tool" in facts:
        tools[call] = facts.pop("tool")
    said = [words[facts.pop(name)] for name, words in _WORDS.items() if name in facts]
    said += [facts.pop(name, "") for name in ("status", "stop_reason", "reason", "kind")]
    fields = {name: facts.pop(name, "") for name in ("at", "seq", "type", "model")}
    arguments = facts.pop("audited", None)
    rest = {name: v for name, v in facts.items() if name not in _OF_RUN[:2] and v not in _NOTHING}
    return Entry(
        **fields,
        actor=user if "account" in facts else "",
        tool=tools.get(call, ""),
        call=call,
        arguments=json.dumps(arguments, ensure_ascii=False) if arguments else "",
        outcome=next(filter(None, said), ""),
        details=json.dumps(rest, ensure_ascii=False) if rest else "",
    )


def write_csv(file: BinaryIO, trails: Iterable[Trail], zone: tzinfo | None) -> int:
    """With the byte order mark, without which Korean Excel reads the file as CP949."""
    table = csv.writer(codecs.getwriter("utf-8-sig")(file), quoting=csv.QUOTE_ALL)
    columns = list(Entry.model_fields)[1:]
    table.writerow(["at", *_OF_RUN, *columns])
    count = 0
    for run in trails:
        count += 1
        for entry in run.entries:
            at = entry.at.astimezone(zone).isoformat(" ", "seconds")
            values = [getattr(run, n) for n in _OF_RUN] + [getattr(entry, n) for n in columns]
            table.writerow([at, *(_cell(str(value)) for value in values)])
    return count


def _cell(text: str) -> str:
    first = unicodedata.normalize("NFKC", text.lstrip()[:1])
    is_formula = first in ("=", "+", "-", "@") or text[:1].isspace()
    return ("'" if is_formula else "") + escape_invisible(text)
