"""Stage 7: commit to the change. This one transaction settles all that could race."""

from sqlalchemy import Connection

from mapae.gate.approval import check_still_alive
from mapae.gate.audited import audited
from mapae.gate.caps import check_room
from mapae.gate.flow import Parked, Stale
from mapae.gate.repeats import check_no_new_repeat
from mapae.gate.results import about
from mapae.gate.scope import Proposal
from mapae.gate.thresholds import check_no_new_part
from mapae.journal.events import Intent, Waiting
from mapae.journal.pauses import is_paused
from mapae.journal.state import Call


async def commit_intent(proposal: Proposal, approvers: list[str]) -> None:
    scope, call = proposal.scope, proposal.call
    asked = call.approval if approvers else None

    def intend() -> list[Intent]:
        scope.stop_if_cancelled()
        if call.result or call.in_flight:
            raise Stale
        intent = Intent(
            **about(call),
            user=scope.user.id,
            tenant=scope.user.tenant,
            digest=proposal.digest,
            same=proposal.same,
            key="" if proposal.risk == "read" else proposal.key,
            needs=asked.needs if asked else 1,
            roles=asked.roles if asked else [],
            approvers=approvers,
            cap=proposal.cap,
            amount=str(proposal.amount),
            audited=audited(scope, proposal.tool, proposal.shown),
            arguments=proposal.shown,
        )
        return [intent]

    def guard(connection: Connection) -> None:
        if proposal.risk != "read":
            check_not_paused(call, connection)
        check_still_alive(proposal)
        check_no_new_repeat(proposal, connection)
        check_no_new_part(proposal, connection)
        check_room(proposal, connection)
        if proposal.risk != "read":
            scope.journal.mark.count(connection)

    await scope.check_config(call, changes=proposal.risk != "read")
    await scope.log.decide(intend, guard=guard)


def check_not_paused(call: Call, connection: Connection) -> None:
    if is_paused(connection):
        text = f"{call.proposed.tool} is waiting, because all changes are paused."
        raise Parked(Waiting(call=call.id, reason="paused", text=text))
