"""Stage 6: the right people have approved exactly this call."""

from dataclasses import dataclass
from datetime import datetime, timedelta
from functools import partial

from mapae.config.contract import Approval
from mapae.control_flow import CallRejected, RunSuspended, StaleCheck
from mapae.gate.approvals.card import build_card, has_guess
from mapae.gate.approvals.thresholds import needs_approvers
from mapae.gate.checks.duplicates import check_no_new_duplicate, settled_as_not_done
from mapae.gate.execution.results import call_fields
from mapae.gate.proposal import Proposal
from mapae.journal.events import ApprovalNeeded, Intent, Waiting, now
from mapae.journal.state import Call
from mapae.journal.user_directory import UserDirectory
from mapae.run_context import RunContext
from mapae.users import User

_LOOK_AGAIN = timedelta(minutes=10)


@dataclass(frozen=True)
class ApprovalRequirement:
    why: str
    count: int = 1
    roles: tuple[str, ...] = ()
    """Empty when the requester confirms."""


def may_decide(user: User, requester: str, tenant: str, roles: list[str] | tuple[str, ...]) -> bool:
    if user.tenant != tenant:
        return False
    return user.id != requester and user.has_any(roles) if roles else user.id == requester


async def still_eligible(
    people: UserDirectory, names: list[str], on: ApprovalNeeded | Intent
) -> list[str]:
    """Each person once, and only those who have the role today."""
    users = [await people.get(name) for name in dict.fromkeys(names)]
    return [user.id for user in users if may_decide(user, on.user, on.tenant, on.roles)]


async def valid_approvers(people: UserDirectory, call: Call) -> list[str]:
    if not (votes := [vote for vote in call.votes if vote.approve]):
        return []
    revoked = await people.revocations(*(vote.user for vote in votes))
    names = [vote.user for vote in votes if not revoked.covers(vote.user, vote.at)]
    return await still_eligible(people, names, call.approval) if call.approval else []


async def check_alive(scope: RunContext, call: Call) -> datetime | None:
    """A denied or expired request cannot be revived. Returns when a live one expires."""
    if denial := call.denial:
        reason = f": {denial.reason}" if denial.reason else "."
        raise CallRejected("denied", "approval", f"Denied by {denial.user}{reason}")
    moment = now()
    expires = await scope.journal.expiry(call.approval) if call.approval else None
    if expires and expires <= moment:
        raise CallRejected(
            "denied", "approval", "The request for approval expired. Nothing was done."
        )
    return expires


def check_still_alive(proposal: Proposal) -> None:
    """At the moment of a commit. If it is not, the checks start again and say why."""
    if proposal.call.denial or (proposal.expires and proposal.expires <= now()):
        raise StaleCheck


async def keep_waiting(proposal: Proposal) -> None:
    """While votes are missing there is no need to check the facts again."""
    asked = proposal.call.approval
    if asked and asked.digest == proposal.digest:
        names = await valid_approvers(proposal.scope.people, proposal.call)
        if len(names) < asked.needs:
            raise _wait(asked, names, proposal.expires)


async def check_approved(proposal: Proposal) -> list[str]:
    """Returns who approved. Otherwise it asks, or goes on waiting."""
    scope, call = proposal.scope, proposal.call
    untrusted = [name for name, seq in scope.state.untrusted.items() if seq < call.proposed.seq]
    need = await _need(proposal, untrusted)
    asked = call.approval
    if asked and asked.digest == proposal.digest and _covers(asked, need, proposal):
        names = await valid_approvers(scope.people, call)
        if len(names) < asked.needs:
            raise _wait(asked, names, proposal.expires)
        return names
    if need is None:
        return []
    await _check_enough_people(proposal, need)
    request = ApprovalNeeded(
        **call_fields(call),
        user=scope.user.id,
        tenant=scope.user.tenant,
        digest=proposal.digest,
        same=proposal.same,
        needs=need.count,
        roles=list(need.roles),
        expires=now() + (proposal.tool.contract.approval or Approval()).expires,
        arguments=proposal.shown,
        card=await build_card(proposal, need.why, untrusted),
    )

    def ask() -> list[ApprovalNeeded]:
        check_still_alive(proposal)
        return [request]

    await scope.log.append_if_current(ask, guard=partial(check_no_new_duplicate, proposal))
    raise _wait(request, [], request.expires)


async def _need(proposal: Proposal, untrusted: list[str]) -> ApprovalRequirement | None:
    risk, approval = proposal.risk, proposal.tool.contract.approval
    if approval or risk == "critical":
        approval = approval or Approval()
        if not approval.when or await needs_approvers(proposal, approval.when):
            count = approval.count or (2 if risk == "critical" else 1)
            return ApprovalRequirement("risk", count, tuple(approval.roles))
    elif risk == "sensitive":
        return ApprovalRequirement("risk")
    if proposal.earlier or (risk != "read" and settled_as_not_done(proposal)):
        return ApprovalRequirement("repeat")
    if risk != "read" and has_guess(proposal):
        return ApprovalRequirement("guess")
    if proposal.call.doubt:
        return ApprovalRequirement("doubt")
    return ApprovalRequirement("untrusted") if untrusted and risk != "read" else None


def _covers(asked: ApprovalNeeded, need: ApprovalRequirement | None, proposal: Proposal) -> bool:
    """Today's facts may call for other people, or for a card that shows a new earlier change."""
    known = {(earlier.call, earlier.status) for earlier in asked.card.earlier}
    same_people = need is None or not need.roles or list(need.roles) == asked.roles
    return same_people and all((c.call, c.status) in known for c in proposal.earlier)


async def _check_enough_people(proposal: Proposal, need: ApprovalRequirement) -> None:
    if not need.roles:
        return
    me = proposal.scope.user
    everyone = await proposal.scope.people.everyone()
    exist = sum(may_decide(user, me.id, me.tenant, need.roles) for user in everyone)
    if exist < need.count:
        reason = (
            f"This needs {need.count} approvers other than the requester with the role "
            f"{' or '.join(need.roles)}, and there {'is' if exist == 1 else 'are'} only {exist}."
        )
        raise CallRejected("denied", "approval", reason)


def _wait(asked: ApprovalNeeded, names: list[str], until: datetime | None) -> RunSuspended:
    if until and until != asked.expires:  # under a pause it keeps moving
        until = max(until, now() + _LOOK_AGAIN)
    if asked.roles:
        who = f"approval ({len(names)} of {asked.needs}, role {' or '.join(asked.roles)})"
    else:
        who = f"{asked.user} to confirm"
    text = f"{asked.tool} is waiting for {who}."
    return RunSuspended(Waiting(call=asked.call, reason="approval", until=until, text=text))
