"""Decides who must approve a call, requests the approval, and counts the votes."""

from dataclasses import dataclass
from datetime import datetime, timedelta
from functools import partial

from mapae.config.contract import Approval
from mapae.control_flow import CallRejected, RunSuspended, StaleCheck
from mapae.gate.approvals.card import build_card, has_guess
from mapae.gate.approvals.thresholds import needs_approvers, unapproved_parts
from mapae.gate.checks.duplicates import check_no_new_duplicate, settled_as_not_done
from mapae.gate.execution.results import call_fields
from mapae.gate.proposal import Findings, Proposal
from mapae.journal.events import ApprovalNeeded, Intent, Waiting, now
from mapae.journal.indexes.changes import Change
from mapae.journal.state import Call
from mapae.journal.user_directory import UserDirectory
from mapae.run_context import RunContext
from mapae.users import User

_MIN_RECHECK = timedelta(minutes=10)


@dataclass(frozen=True)
class ApprovalRequirement:
    why: str
    count: int = 1
    roles: tuple[str, ...] = ()
    """Empty when the requester confirms."""


@dataclass(frozen=True)
class Clearance:
    """What allows a call to go ahead."""

    approvers: list[str]
    """Empty if nobody had to approve or confirm."""
    parts: list[Change] | None
    """The earlier changes that `approval.when` was evaluated with, if it let the call through."""


def may_decide(user: User, requester: str, tenant: str, roles: list[str] | tuple[str, ...]) -> bool:
    """Return whether the user may vote. With no `roles`, only the requester may."""
    if user.tenant != tenant:
        return False
    return user.id != requester and user.has_any(roles) if roles else user.id == requester


async def still_eligible(
    users: UserDirectory, names: list[str], on: ApprovalNeeded | Intent
) -> list[str]:
    """Return the distinct users among `names` who may currently decide the call."""
    voters = [await users.get(name) for name in dict.fromkeys(names)]
    return [user.id for user in voters if may_decide(user, on.user, on.tenant, on.roles)]


async def valid_approvers(users: UserDirectory, call: Call) -> list[str]:
    """Return the users whose approving votes still count."""
    if not (votes := [vote for vote in call.votes if vote.approve]):
        return []
    revoked = await users.revocations(*(vote.user for vote in votes))
    names = [vote.user for vote in votes if not revoked.covers(vote.user, vote.at)]
    return await still_eligible(users, names, call.approval) if call.approval else []


async def check_request_open(context: RunContext, call: Call) -> datetime | None:
    """Reject a call whose approval was denied or has expired. Otherwise return its expiry."""
    if denial := call.denial:
        reason = f": {denial.reason}" if denial.reason else "."
        raise CallRejected("denied", "approval", f"Denied by {denial.user}{reason}")
    moment = now()
    expires = await context.journal.expiry(call.approval) if call.approval else None
    if expires and expires <= moment:
        raise CallRejected(
            "denied", "approval", "The request for approval expired. Nothing was done."
        )
    return expires


def check_request_still_open(call: Call, expires: datetime | None) -> None:
    """Repeat `check_request_open` at commit time. The checks then run again and give the reason."""
    if call.denial or (expires and expires <= now()):
        raise StaleCheck


async def wait_for_votes(proposal: Proposal, expires: datetime | None) -> None:
    """Suspend while votes are missing, without running the precheck and rules again."""
    asked = proposal.call.approval
    if asked and asked.digest == proposal.digest:
        names = await valid_approvers(proposal.context.users, proposal.call)
        if len(names) < asked.needs:
            raise _suspension(asked, names, expires)


async def check_approved(proposal: Proposal, findings: Findings) -> Clearance:
    """Return if the call is approved or needs no approval. Otherwise request it, and suspend."""
    context, call, asked = proposal.context, proposal.call, proposal.call.approval
    untrusted = [name for name, seq in context.state.untrusted.items() if seq < call.proposed.seq]
    approval, parts = proposal.tool.contract.approval, None
    if approval and approval.when and proposal.risk != "read":
        parts = await context.journal.database.read(partial(unapproved_parts, proposal))
    need = await _requirement(proposal, findings, parts or [], untrusted)
    parts = None if need and need.roles else parts
    if asked and asked.digest == proposal.digest and _request_is_current(asked, need, findings):
        names = await valid_approvers(context.users, call)
        if len(names) < asked.needs:
            raise _suspension(asked, names, findings.expires)
        return Clearance(names, parts)
    if need is None:
        return Clearance([], parts)
    await _check_enough_people(proposal, need)
    request = ApprovalNeeded(
        **call_fields(call),
        user=context.user.id,
        tenant=context.user.tenant,
        digest=proposal.digest,
        same=findings.duplicates.key,
        needs=need.count,
        roles=list(need.roles),
        expires=now() + (proposal.tool.contract.approval or Approval()).expires,
        arguments=proposal.shown,
        card=await build_card(proposal, findings, need.why, untrusted),
    )

    def ask() -> list[ApprovalNeeded]:
        check_request_still_open(call, findings.expires)
        return [request]

    await context.log.append_if_current(
        ask, guard=partial(check_no_new_duplicate, proposal, findings.duplicates)
    )
    raise _suspension(request, [], request.expires)


async def _requirement(
    proposal: Proposal, findings: Findings, parts: list[Change], untrusted: list[str]
) -> ApprovalRequirement | None:
    """Return who must approve or confirm the call and why, or None if nobody must."""
    risk, approval = proposal.risk, proposal.tool.contract.approval
    if approval or risk == "critical":
        approval = approval or Approval()
        if not approval.when or await needs_approvers(
            proposal, approval.when, findings.found, parts
        ):
            count = approval.count or (2 if risk == "critical" else 1)
            return ApprovalRequirement("risk", count, tuple(approval.roles))
    elif risk == "sensitive":
        return ApprovalRequirement("risk")
    if findings.duplicates.earlier or (risk != "read" and settled_as_not_done(proposal)):
        return ApprovalRequirement("repeat")
    if risk != "read" and has_guess(proposal):
        return ApprovalRequirement("guess")
    if proposal.call.doubt:
        return ApprovalRequirement("doubt")
    return ApprovalRequirement("untrusted") if untrusted and risk != "read" else None


def _request_is_current(
    asked: ApprovalNeeded, need: ApprovalRequirement | None, findings: Findings
) -> bool:
    """Return False if the required roles changed or a new duplicate has appeared."""
    known = {(earlier.call, earlier.status) for earlier in asked.card.earlier}
    same_people = need is None or not need.roles or list(need.roles) == asked.roles
    return same_people and all((c.call, c.status) in known for c in findings.duplicates.earlier)


async def _check_enough_people(proposal: Proposal, need: ApprovalRequirement) -> None:
    if not need.roles:
        return
    me = proposal.context.user
    everyone = await proposal.context.users.everyone()
    exist = sum(may_decide(user, me.id, me.tenant, need.roles) for user in everyone)
    if exist < need.count:
        reason = (
            f"This needs {need.count} approvers other than the requester with the role "
            f"{' or '.join(need.roles)}, and there {'is' if exist == 1 else 'are'} only {exist}."
        )
        raise CallRejected("denied", "approval", reason)


def _suspension(asked: ApprovalNeeded, names: list[str], until: datetime | None) -> RunSuspended:
    if until and until != asked.expires:  # a pause keeps postponing the expiry
        until = max(until, now() + _MIN_RECHECK)
    if asked.roles:
        who = f"approval ({len(names)} of {asked.needs}, role {' or '.join(asked.roles)})"
    else:
        who = f"{asked.user} to confirm"
    text = f"{asked.tool} is waiting for {who}."
    return RunSuspended(Waiting(call=asked.call, reason="approval", until=until, text=text))
