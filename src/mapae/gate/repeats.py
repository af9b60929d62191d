"""Stage 5: is this the same change as another that is done, pending or unknown?"""

import re
import time
import unicodedata

from sqlalchemy import Connection

from mapae.gate.flow import Refusal
from mapae.gate.scope import Proposal
from mapae.journal import changes
from mapae.journal.events import ToolResult
from mapae.journal.state import Call
from mapae.values import Json, map_text

WINDOW_SECONDS = 24 * 3600

_OPEN = {
    "pending": "is waiting for approval",
    "running": "is being carried out",
    "unknown": "has an unknown outcome",
}


def identify(proposal: Proposal) -> None:
    """Across a tenant's users, on real values, without bound arguments and keys."""
    tool, scope = proposal.tool, proposal.scope
    if tool.contract.same_if is False or proposal.risk == "read":
        return
    names = proposal.real if tool.contract.same_if is None else tool.contract.same_if
    values = {name: proposal.real.get(name) for name in names if name not in tool.hidden}
    given = {name: value for name, value in values.items() if value is not None}
    proposal.same = scope.journal.digest("same", scope.user.tenant, tool.name, unspelled(given))


def unspelled(value: Json) -> Json:
    """Without what differs when two people type one value: case, spacing, a number's hyphens."""

    def plain(text: str) -> str:
        text = " ".join(unicodedata.normalize("NFKC", text).casefold().split())
        text = "".join(char for char in text if unicodedata.category(char) != "Cf")
        is_long_number = re.fullmatch(r"\(?(?:[ ()-]{0,3}\d){9,30}", text)
        return re.sub(r"\D", "", text) if is_long_number and text[0] != "-" else text

    return map_text(value, plain)


def first_receipt(proposal: Proposal) -> ToolResult | None:
    """The result of this very change, if this run has made it already."""
    for other in proposal.scope.state.calls.values() if proposal.same else ():
        if not (other.intent and other.intent.same == proposal.same):
            continue
        if other.result and other.result.status == "ok":
            if other.intent.digest == proposal.digest:
                return other.result
            reason = f"This change was already made, with other arguments, as call {other.id}."
            raise Refusal("denied", "repeat", reason)
    return None


def check_not_denied(proposal: Proposal) -> None:
    """A model cannot ask again, in the hope of other approvers, for what a person has denied."""
    for other in proposal.scope.state.calls.values():
        asked = other.approval
        if other.denial and asked and asked.roles and asked.digest == proposal.digest:
            reason = f"{other.denial.user} has denied this, as call {other.id}. Do not ask again."
            raise Refusal("denied", "repeat", reason)


def given_up(proposal: Proposal) -> list[Call]:
    """Attempts at this very call that people settled as not done. They may still land."""
    return [
        other
        for other in proposal.scope.state.calls.values()
        if other.intent and other.intent.digest == proposal.digest and not proposal.same
        if other.result and (other.result.status, other.result.stage) == ("failed", "person")
    ]


def check_repeats(proposal: Proposal, connection: Connection) -> list[changes.Change]:
    """Refuses while the same change is open. Returns the closed ones, which a person must see."""
    if not proposal.same:
        return []
    since = time.time() - WINDOW_SECONDS
    found = changes.alike(connection, proposal.same, since, proposal.scope.log.id)
    others = [change for change in found if change.call != proposal.call.id]
    for other in others:
        if other.status in _OPEN:
            reason = (
                f"The same change {_OPEN[other.status]} as call {other.call}. Do not repeat it."
            )
            raise Refusal("denied", "repeat", reason)
    return others
