"""Detects a change that repeats another that is done, pending or unknown.

Changes are similar if they differ only in free text and spelling. An identical change is rejected
while the first is open. A similar one needs a confirmation, whose card shows both.
"""

import re
import time
import unicodedata
from collections.abc import Mapping
from weakref import WeakKeyDictionary

from sqlalchemy import Connection

from mapae.control_flow import CallRejected, StaleCheck
from mapae.errors import Cause
from mapae.gate.execution.results import gate_result, record_result
from mapae.gate.proposal import Duplicates, Proposal, earlier_arguments
from mapae.grounding import kinds
from mapae.grounding.arguments import judged, without_free_text
from mapae.journal.indexes import changes
from mapae.journal.state import Call, RunState
from mapae.json_paths import value_at
from mapae.threads import offload
from mapae.tools import Tool
from mapae.values import Json, JsonObject, leaves, map_text, to_text

WINDOW_SECONDS = 24 * 3600
_MAX_COMPARED = 100
"""If other runs made more changes than this, assume that one touched the same record."""

_CURRENT_KEYS: WeakKeyDictionary[Tool, dict[str, str]] = WeakKeyDictionary()
"""Caches the dedup keys of a tool's unknown changes, by call."""

_OPEN = {
    "pending": "is waiting for approval",
    "running": "is being carried out",
    "unknown": "has an unknown outcome",
}


def dedup_key(proposal: Proposal) -> str:
    """Return a key that is equal for similar changes by any user of the tenant, or "" if exempt."""
    if _is_exempt(proposal):
        return ""
    return _digest(proposal, _identifying_arguments(proposal, proposal.real))


def _is_exempt(proposal: Proposal) -> bool:
    return proposal.tool.contract.same_if is False or proposal.risk == "read"


def normalize(value: Json, *, keep_case: bool = False) -> Json:
    """Remove differences in how people type one value: case, spacing and hyphens in numbers."""

    def plain(text: str) -> str:
        text = unicodedata.normalize("NFKC", text)
        text = " ".join((text if keep_case else text.casefold()).split())
        if not text.isascii():
            text = "".join(char for char in text if unicodedata.category(char) != "Cf")
        is_long_number = re.fullmatch(r"\(?(?:[ ()-]{0,3}\d){9,30}", text)
        return re.sub(r"\D", "", text) if is_long_number and text[0] != "-" else text

    return map_text(value, plain)


async def replay_if_done(proposal: Proposal) -> bool:
    """Reuse the result if this run just made this exact change and nothing has changed since."""
    if _is_exempt(proposal) or not (last := _last_change(proposal)):
        return False
    first, is_same = last.result, last.intent and last.intent.digest == proposal.digest
    if not (is_same and first and first.status == "ok") or await _may_be_undone(proposal, last):
        return False
    context, call = proposal.context, proposal.call
    result = gate_result(
        call, "ok", "repeat", first.result, repeat_of=first.call, shown=first.shown
    )
    await record_result(context, call, result)
    return True


def check_not_denied(
    proposal: Proposal, denied: Mapping[str, tuple[str, str]] | None = None
) -> None:
    """Reject a change that an approver has already denied, or struck out, in this run.

    A batch passes `denied`, so that its rows are checked once, before their review.
    """
    if proposal.risk == "read" or (denied is None and proposal.call.proposed.batch):
        return
    denied = denied_changes(proposal.context.state) if denied is None else denied
    if proposal.digest in denied:
        user, call = denied[proposal.digest]
        reason = f"{user} has denied this, as call {call}. Do not ask again."
        raise CallRejected(
            "denied", "repeat", reason, cause=Cause.of("denied_before", user=user, call=call)
        )


def denied_changes(state: RunState) -> dict[str, tuple[str, str]]:
    """Return, by digest, who denied each change and in which call."""
    denied = {}
    for call in state.calls.values():
        if not (asked := call.approval):
            continue
        denier = call.denial.user if call.denial and asked.roles else ""
        if denier:
            denied[asked.digest] = (denier, call.id)
        for row in asked.card.batch.rows if asked.card.batch else ():
            striker = call.struck_rows.get(row.number, "")
            if user := denier or (striker if striker != asked.user else ""):
                denied[row.digest] = (user, call.id)
    return denied


def settled_as_not_done(proposal: Proposal) -> list[Call]:
    """Return earlier attempts at this call that people marked as not done. They may yet succeed.

    Only for a call with no dedup key: `check_duplicates` finds them for the others.
    """
    attempts = [
        other
        for other in proposal.context.state.calls.values()
        if other.intent and other.intent.digest == proposal.digest
        if other.result and (other.result.status, other.result.stage) == ("failed", "person")
    ]
    return attempts if _is_exempt(proposal) else []


async def check_duplicates(proposal: Proposal) -> Duplicates:
    """Reject an identical change, and return the similar ones."""
    if _is_exempt(proposal):
        return Duplicates()
    key = await offload(proposal.real, dedup_key, proposal)
    keys = await _index_keys(proposal, key)
    similar = await proposal.context.journal.database.lookup(
        lambda c: _similar_changes(proposal, keys, c)
    )
    last = _last_change(proposal)
    blocking = [c for c in similar if c.status in _OPEN or (last and c.call == last.id)]
    for other, arguments in zip(blocking, await earlier_arguments(proposal, blocking), strict=True):
        if arguments is not None and not await offload(
            proposal.real, _is_identical, proposal, arguments
        ):
            continue
        if other.status in _OPEN:
            reason = f"The same change {_OPEN[other.status]} as call {other.call}."
            raise CallRejected(
                "denied",
                "repeat",
                f"{reason} Do not repeat it.",
                cause=Cause.of(f"duplicate_{other.status}", call=other.call),
            )
        if other.status == "ok" and last and not await _may_be_undone(proposal, last):
            reason = f"This change was already made, with other arguments, as call {other.call}."
            raise CallRejected(
                "denied", "repeat", reason, cause=Cause.of("duplicate_done", call=other.call)
            )
    return Duplicates(key, keys, similar)


def check_no_new_duplicate(proposal: Proposal, seen: Duplicates, connection: Connection) -> None:
    """Repeat the check inside the transaction that requests approval or commits the intent."""
    if seen.key and _similar_changes(proposal, seen.index_keys, connection) != seen.earlier:
        raise StaleCheck


async def _index_keys(proposal: Proposal, key: str) -> frozenset[str]:
    """Also find unknown changes that were indexed by an older `same_if` or release."""
    context, tool = proposal.context, proposal.tool
    unknown = await context.journal.database.lookup(
        lambda c: changes.unknown(c, context.user.tenant, tool.name)
    )
    current = _CURRENT_KEYS.setdefault(tool, {})
    new = [change for change in unknown if change.call not in current]
    for change, arguments in zip(new, await earlier_arguments(proposal, new), strict=True):
        current[change.call] = (
            change.same if arguments is None else _key_without_dates(proposal, arguments)
        )
    real = proposal.real
    mine = await offload(real, _key_without_dates, proposal, real) if unknown else ""
    stored = {change.same for change in unknown if change.same and current[change.call] == mine}
    whole = await offload(real, _digest, proposal, _compared_arguments(proposal, real))
    return frozenset({key, whole, *stored})


def _similar_changes(
    proposal: Proposal, keys: frozenset[str], connection: Connection
) -> list[changes.Change]:
    since = time.time() - WINDOW_SECONDS
    found = changes.similar(connection, keys, since, proposal.context.log.id)
    return [change for change in found if change.call != proposal.call.id]


def _last_change(proposal: Proposal) -> Call | None:
    """Return this run's latest change that may have taken effect."""
    sent = (call for call in reversed(proposal.context.state.sent) if call is not proposal.call)
    return next((c for c in sent if not c.result or c.result.status != "failed"), None)


async def _may_be_undone(proposal: Proposal, last: Call) -> bool:
    """Return whether another run has since made a change that may touch the same record."""
    assert last.intent
    context, since = proposal.context, last.intent.at.timestamp()
    later = await context.journal.database.lookup(
        lambda c: changes.by_other_runs(c, context.user.tenant, context.log.id, since)
    )
    if len(later) > _MAX_COMPARED:
        return True
    mine = _compared_arguments(proposal, proposal.real)
    ids = {
        a.field: _normalized_text(a.value) for a in judged(proposal.tool, mine) if a.amount is None
    }
    for arguments in await earlier_arguments(proposal, later):
        theirs = {field: _normalized_text(value) for field, value in leaves(arguments or {})}
        if ids.keys().isdisjoint(theirs) or set(ids.values()) & set(theirs.values()):
            return True
    return False


def _normalized_text(value: Json) -> Json:
    return normalize(to_text(value))


def _key_without_dates(proposal: Proposal, arguments: JsonObject) -> str:
    """Leave out dates and times, since a retried payment may carry new ones."""
    tool, values = proposal.tool, _identifying_arguments(proposal, arguments)
    if tool.contract.same_if is None and any(a.amount is not None for a in judged(tool, arguments)):
        values = {field: value for field, value in values.items() if not kinds.is_setting(field)}
    return _digest(proposal, values)


def _identifying_arguments(proposal: Proposal, arguments: JsonObject) -> JsonObject:
    tool, compared = proposal.tool, _compared_arguments(proposal, arguments)
    return without_free_text(tool, compared) if tool.contract.same_if is None else compared


def _compared_arguments(proposal: Proposal, arguments: JsonObject) -> JsonObject:
    tool = proposal.tool
    names = arguments if tool.contract.same_if is None else tool.contract.same_if or ()
    values = {name: value_at(arguments, name) for name in names if name not in tool.hidden}
    return {name: value for name, value in values.items() if value is not None}


def _digest(proposal: Proposal, values: JsonObject) -> str:
    context = proposal.context
    return context.journal.digest(
        "same", context.user.tenant, proposal.tool.name, normalize(values)
    )


def _is_identical(proposal: Proposal, theirs: JsonObject) -> bool:
    """Compare ids case-sensitively, since some systems tell records apart by case."""
    mine, theirs = (
        _compared_arguments(proposal, proposal.real),
        _compared_arguments(proposal, theirs),
    )
    ids = {a.field for a in judged(proposal.tool, mine) if a.amount is None and a.kind != "email"}
    ids |= {field for field, _ in leaves(mine) if kinds.kind_of(field) in ("path", "file")}

    def exact(values: JsonObject) -> JsonObject:
        return {f: normalize(value, keep_case=f in ids) for f, value in leaves(values)}

    return exact(mine) == exact(theirs)
