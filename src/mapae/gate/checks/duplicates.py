"""Stage 5: is this the same change as another that is done, pending or unknown?

Changes are alike when they differ at most in free text and spelling. An identical one is refused
while the first is open. One that is only alike goes to a person, who sees both.
"""

import re
import time
import unicodedata
from weakref import WeakKeyDictionary

from sqlalchemy import Connection

from mapae.control_flow import CallRejected, StaleCheck
from mapae.gate.proposal import Proposal, earlier_arguments
from mapae.grounding import kinds
from mapae.grounding.arguments import judged, without_free_text
from mapae.journal.events import ToolResult
from mapae.journal.indexes import changes
from mapae.journal.state import Call
from mapae.tools import Tool
from mapae.values import Json, JsonObject, leaves, map_text, to_text

WINDOW_SECONDS = 24 * 3600
_MOST_COMPARED = 100
"""After more changes than this by other runs, one is assumed to concern the same record."""

_TODAYS_DIGESTS: WeakKeyDictionary[Tool, dict[str, str]] = WeakKeyDictionary()
"""Of a tool's unknown changes, by call, so that each is read from the journal once."""

_OPEN = {
    "pending": "is waiting for approval",
    "running": "is being carried out",
    "unknown": "has an unknown outcome",
}


def identify(proposal: Proposal) -> None:
    """Across a tenant's users, on real values, without bound arguments and keys."""
    if proposal.tool.contract.same_if is not False and proposal.risk != "read":
        proposal.same = _digest(proposal, _identifying(proposal, proposal.real))


def normalize(value: Json, *, keep_case: bool = False) -> Json:
    """Without what differs when two people type one value: case, spacing, a number's hyphens."""

    def plain(text: str) -> str:
        text = unicodedata.normalize("NFKC", text)
        text = " ".join((text if keep_case else text.casefold()).split())
        text = "".join(char for char in text if unicodedata.category(char) != "Cf")
        is_long_number = re.fullmatch(r"\(?(?:[ ()-]{0,3}\d){9,30}", text)
        return re.sub(r"\D", "", text) if is_long_number and text[0] != "-" else text

    return map_text(value, plain)


async def replayable_result(proposal: Proposal) -> ToolResult | None:
    """The result of this very change, if this run has made it and nothing has changed since."""
    if not proposal.same or not (last := _last_change(proposal)):
        return None
    is_same = last.intent and last.intent.digest == proposal.digest
    is_done = is_same and last.result and last.result.status == "ok"
    return last.result if is_done and not await _may_be_undone(proposal, last) else None


def check_not_denied(proposal: Proposal) -> None:
    """A model cannot ask again, in the hope of other approvers, for what a person has denied."""
    for other in proposal.scope.state.calls.values():
        asked = other.approval
        if other.denial and asked and asked.roles and asked.digest == proposal.digest:
            reason = f"{other.denial.user} has denied this, as call {other.id}. Do not ask again."
            raise CallRejected("denied", "repeat", reason)


def settled_as_not_done(proposal: Proposal) -> list[Call]:
    """Attempts at this very call that people settled as not done. They may still land."""
    return [
        other
        for other in proposal.scope.state.calls.values()
        if other.intent and other.intent.digest == proposal.digest and not proposal.same
        if other.result and (other.result.status, other.result.stage) == ("failed", "person")
    ]


async def check_duplicates(proposal: Proposal) -> list[changes.Change]:
    """Refuses an identical change. Returns those that are alike, which a person must see."""
    if not proposal.same:
        return []
    proposal.alike_digests = await _alike_digests(proposal)
    alike = await proposal.scope.journal.database.read(lambda c: _alike(proposal, c))
    last = _last_change(proposal)
    barring = [c for c in alike if c.status in _OPEN or (last and c.call == last.id)]
    for other, arguments in zip(barring, await earlier_arguments(proposal, barring), strict=True):
        if arguments is not None and not _is_identical(proposal, arguments):
            continue
        if other.status in _OPEN:
            reason = f"The same change {_OPEN[other.status]} as call {other.call}."
            raise CallRejected("denied", "repeat", f"{reason} Do not repeat it.")
        if other.status == "ok" and last and not await _may_be_undone(proposal, last):
            reason = f"This change was already made, with other arguments, as call {other.call}."
            raise CallRejected("denied", "repeat", reason)
    return alike


def check_no_new_duplicate(proposal: Proposal, connection: Connection) -> None:
    """Inside the transaction that asks for approval or commits the intent."""
    if proposal.same and _alike(proposal, connection) != proposal.earlier:
        raise StaleCheck


async def _alike_digests(proposal: Proposal) -> set[str]:
    """Unknown changes are compared anew: 0.1.0, or an older `same_if`, indexed them otherwise."""
    scope, tool = proposal.scope, proposal.tool
    unknown = await scope.journal.database.read(
        lambda c: changes.unknown(c, scope.user.tenant, tool.name)
    )
    todays = _TODAYS_DIGESTS.setdefault(tool, {})
    new = [change for change in unknown if change.call not in todays]
    for change, arguments in zip(new, await earlier_arguments(proposal, new), strict=True):
        todays[change.call] = change.same if arguments is None else _undated(proposal, arguments)
    mine = _undated(proposal, proposal.real) if unknown else ""
    stored = {change.same for change in unknown if change.same and todays[change.call] == mine}
    return {proposal.same, _digest(proposal, _compared(proposal, proposal.real)), *stored}


def _alike(proposal: Proposal, connection: Connection) -> list[changes.Change]:
    since = time.time() - WINDOW_SECONDS
    found = changes.alike(connection, proposal.alike_digests, since, proposal.scope.log.id)
    return [change for change in found if change.call != proposal.call.id]


def _last_change(proposal: Proposal) -> Call | None:
    """The latest in this run that may have taken effect."""
    sent = [
        call
        for call in proposal.scope.state.calls.values()
        if call.intent and call.intent.key and call is not proposal.call
        if not call.result or call.result.status != "failed"
    ]
    return max(sent, key=lambda call: call.intent.seq if call.intent else 0, default=None)


async def _may_be_undone(proposal: Proposal, last: Call) -> bool:
    """Whether another run has since made a change that is not plainly to another record."""
    assert last.intent
    scope, since = proposal.scope, last.intent.at.timestamp()
    later = await scope.journal.database.read(
        lambda c: changes.by_other_runs(c, scope.user.tenant, scope.log.id, since)
    )
    if len(later) > _MOST_COMPARED:
        return True
    mine = _compared(proposal, proposal.real)
    ids = {a.field: _plain(a.value) for a in judged(proposal.tool, mine) if a.amount is None}
    for arguments in await earlier_arguments(proposal, later):
        theirs = {field: _plain(value) for field, value in leaves(arguments or {})}
        if ids.keys().isdisjoint(theirs) or set(ids.values()) & set(theirs.values()):
            return True
    return False


def _plain(value: Json) -> Json:
    return normalize(to_text(value))


def _undated(proposal: Proposal, arguments: JsonObject) -> str:
    """A payment that is tried again may bear a new date or time."""
    tool, values = proposal.tool, _identifying(proposal, arguments)
    if tool.contract.same_if is None and any(a.amount is not None for a in judged(tool, arguments)):
        values = {field: value for field, value in values.items() if not kinds.is_setting(field)}
    return _digest(proposal, values)


def _identifying(proposal: Proposal, arguments: JsonObject) -> JsonObject:
    tool, compared = proposal.tool, _compared(proposal, arguments)
    return without_free_text(tool, compared) if tool.contract.same_if is None else compared


def _compared(proposal: Proposal, arguments: JsonObject) -> JsonObject:
    tool = proposal.tool
    names = arguments if tool.contract.same_if is None else tool.contract.same_if or ()
    values = {name: arguments.get(name) for name in names if name not in tool.hidden}
    return {name: value for name, value in values.items() if value is not None}


def _digest(proposal: Proposal, values: JsonObject) -> str:
    scope = proposal.scope
    return scope.journal.digest("same", scope.user.tenant, proposal.tool.name, normalize(values))


def _is_identical(proposal: Proposal, theirs: JsonObject) -> bool:
    """In some systems, ids that differ in letter case name different records."""
    mine, theirs = _compared(proposal, proposal.real), _compared(proposal, theirs)
    ids = {a.field for a in judged(proposal.tool, mine) if a.amount is None and a.kind != "email"}
    ids |= {field for field, _ in leaves(mine) if kinds.kind_of(field) in ("path", "file")}

    def exact(values: JsonObject) -> JsonObject:
        return {f: normalize(value, keep_case=f in ids) for f, value in leaves(values)}

    return exact(mine) == exact(theirs)
