"""Decides who must approve a call, requests the approval, and counts the votes."""

from dataclasses import dataclass
from datetime import datetime, timedelta
from functools import partial

from sqlalchemy import Connection

from mapae.config.contract import Approval, Contract, Risk
from mapae.control_flow import CallRejected, RunSuspended, StaleCheck
from mapae.errors import Cause
from mapae.gate.approvals.card import build_card, has_guess
from mapae.gate.approvals.line import (
    PERSON,
    EarlierPart,
    build_line,
    check_fillable,
    comments_on,
    current_turn,
    describe,
    signed_line,
)
from mapae.gate.checks.duplicates import check_no_new_duplicate, settled_as_not_done
from mapae.gate.checks.rules import cel_variables, reporting_rule_errors
from mapae.gate.execution.results import call_fields
from mapae.gate.proposal import Findings, Proposal, earlier_calls
from mapae.journal.event_values import LineStep
from mapae.journal.events import ApprovalNeeded, Commented, Waiting, now
from mapae.journal.indexes import changes
from mapae.journal.indexes.changes import Change
from mapae.journal.state import Call
from mapae.run_context import RunContext
from mapae.threads import offload
from mapae.values import Json

_MIN_RECHECK = timedelta(minutes=10)


@dataclass(frozen=True)
class Clearance:
    """What allows a call to go ahead."""

    approvers: list[str]
    """Empty if nobody had to approve or confirm."""
    last_step: LineStep | None
    """Its people also settle an unknown outcome."""
    parts: list[Change] | None
    """The earlier changes that `when` was evaluated with, if that let a step be skipped."""


async def check_request_open(context: RunContext, call: Call) -> datetime | None:
    """Reject a call whose approval was denied or has expired. Otherwise return its expiry."""
    if denial := call.denial:
        reason = f": {denial.reason}" if denial.reason else "."
        verb = "Withdrawn" if denial.user == context.state.started.user else "Denied"
        raise CallRejected("denied", "approval", f"{verb} by {denial.user}{reason}")
    moment = now()
    expires = await context.journal.expiry(call.approval) if call.approval else None
    if expires and expires <= moment:
        raise CallRejected(
            "denied",
            "approval",
            "The request for approval expired. Nothing was done.",
            cause=Cause.of("request_expired"),
        )
    return expires


def check_request_still_open(call: Call, expires: datetime | None) -> None:
    """Repeat `check_request_open` at commit time. The checks then run again and give the reason."""
    if call.denial or (expires and expires <= now()):
        raise StaleCheck


async def wait_for_votes(proposal: Proposal, expires: datetime | None) -> None:
    """Suspend while votes are missing, without running the precheck and rules again."""
    asked = proposal.call.approval
    if asked and asked.digest == proposal.digest and await _has_current_managers(proposal, asked):
        await _require_signatures(proposal, expires)


async def check_approved(proposal: Proposal, findings: Findings) -> Clearance:
    """Return if the call is approved or needs no approval. Otherwise request it, and suspend."""
    context, call, asked = proposal.context, proposal.call, proposal.call.approval
    if call.proposed.batch:
        return await _check_row_approved(proposal, findings)
    untrusted = [name for name, seq in context.state.untrusted.items() if seq < call.proposed.seq]
    line, parts = await _required_line(proposal, findings)
    if asked and asked.digest == proposal.digest and _request_is_current(asked, line, findings):
        signed = await _require_signatures(proposal, findings.expires)
        return _cleared_by(signed, parts)
    why = (
        "risk"
        if line
        else await offload(proposal.real, _reason_to_confirm, proposal, findings, untrusted)
    )
    if not why:
        return Clearance([], None, parts)
    approval = proposal.tool.contract.approval or Approval()
    if line:
        everyone = await context.users.everyone()
        check_fillable(line, context.user, everyone, is_line=bool(approval.line))
    first = line[0] if line else LineStep(roles=[])
    request = ApprovalNeeded(
        **call_fields(call),
        user=context.user.id,
        tenant=context.user.tenant,
        config=context.services.config_version,
        digest=proposal.digest,
        same=findings.duplicates.key,
        needs=first.needs,
        roles=first.roles,
        line=line if approval.line else [],
        expires=now() + approval.expires,
        arguments=proposal.shown,
        card=await build_card(proposal, findings, why, untrusted),
    )

    def ask() -> list[ApprovalNeeded]:
        check_request_still_open(call, findings.expires)
        return [request]

    guard = partial(check_no_new_duplicate, proposal, findings.duplicates)
    await context.log.append_if_current(ask, guard=guard)
    raise _suspension(request, request.steps, request.expires)


def _cleared_by(line: list[LineStep], parts: list[Change] | None) -> Clearance:
    return Clearance(
        [signature.user for step in line for signature in step.signed], line[-1], parts
    )


async def _check_row_approved(proposal: Proposal, findings: Findings) -> Clearance:
    """A row runs on its batch's approval, but only as it was reviewed and on current facts."""
    context, proposed = proposal.context, proposal.call.proposed
    review = context.state.calls[proposed.batch]
    batch = review.approval and review.approval.card.batch
    if not (batch and review.result and review.result.status == "ok"):
        raise CallRejected(
            "denied",
            "approval",
            "Its batch was not approved.",
            "approval",
            cause=Cause.of("batch_not_approved"),
        )
    if user := review.struck_rows.get(proposed.row):
        raise CallRejected(
            "denied",
            "approval",
            f"Struck out by {user}.",
            "approval",
            cause=Cause.of("struck_out", user=user),
        )
    row, signed = batch.rows[proposed.row - 1], await signed_line(context.users, review)
    needed = await line_for(proposal, findings.found, [])
    signers = [(step.roles, step.needs) for step in signed]
    others = [c.call for c in findings.duplicates.earlier if c.call not in row.similar]
    if (
        row.digest != proposal.digest
        or current_turn(signed) is not None
        or any((step.roles, step.needs) not in signers for step in needed)
        or any(_batch_of(context, other) != proposed.batch for other in others)
    ):
        reason = (
            "Its contract, its approvers or similar changes are not as they were when reviewed."
        )
        raise CallRejected("denied", "approval", reason, "approval", cause=Cause.of("row_changed"))
    return _cleared_by(signed, None)


def _batch_of(context: RunContext, call: str) -> str:
    return context.state.calls[call].proposed.batch if call in context.state.calls else ""


def next_request(
    call: Call, line: list[LineStep], expires: datetime, *new: Commented, restart: bool = False
) -> ApprovalNeeded:
    """Build the request for the line's first incomplete step. `restart` voids every vote."""
    assert call.approval
    line = [step.changed(signed=[]) for step in line] if restart else line
    turn = current_turn(line) or 0
    return call.approval.changed(
        at=now(),
        expires=expires,
        line=line,
        turn=turn,
        roles=line[turn].roles,
        needs=line[turn].needs,
        continues=not restart,
        sent_back=False,
        card=call.approval.card.changed(comments=comments_on(call, *new)),
    )


def earlier_parts(proposal: Proposal, connection: Connection) -> list[Change]:
    """Return the tool's other changes in this conversation, which `when` adds to the call."""
    found = changes.in_conversation(
        connection, proposal.context.log.conversation, proposal.tool.name
    )
    return [change for change in found if change.call != proposal.call.id]


def approval_of(contract: Contract, risk: Risk) -> Approval | None:
    return contract.approval or (Approval() if risk == "critical" else None)


def always_needs_confirming(contract: Contract, risk: Risk) -> bool:
    return risk == "sensitive" and not contract.approval


async def _required_line(
    proposal: Proposal, findings: Findings
) -> tuple[list[LineStep], list[Change] | None]:
    """Return the steps that must sign, and the earlier changes that let any step be skipped."""
    if not (approval := approval_of(proposal.tool.contract, proposal.risk)):
        return [], None
    earlier, parts = await load_parts(proposal, approval)
    line = await line_for(proposal, findings.found, parts)
    return line, earlier if len(line) < len(approval.steps(proposal.risk)) else None


async def load_parts(
    proposal: Proposal, approval: Approval
) -> tuple[list[Change] | None, list[EarlierPart]]:
    """Load the earlier changes that a `when` adds to the call. None if there is no `when`."""
    context = proposal.context
    if proposal.risk == "read" or not any([approval.when, *(step.when for step in approval.line)]):
        return None, []
    earlier = await context.journal.database.lookup(partial(earlier_parts, proposal))
    calls = await earlier_calls(context, proposal.tool, earlier)
    return earlier, [EarlierPart(arguments, _signed_steps(call)) for call, arguments in calls]


async def line_for(proposal: Proposal, found: Json, parts: list[EarlierPart]) -> list[LineStep]:
    context, risk = proposal.context, proposal.risk
    if not (approval := approval_of(proposal.tool.contract, risk)):
        return []
    levels = max(step.manager or 0 for step in approval.steps(risk))
    managers = await context.users.managers(context.user, levels)
    async with reporting_rule_errors(proposal):
        return build_line(approval, risk, cel_variables(proposal, found), managers, parts)


def _signed_steps(call: Call) -> list[int]:
    is_signed = call.approval and call.intent and call.intent.roles
    return [step.number for step in call.approval.steps] if call.approval and is_signed else []


def _reason_to_confirm(proposal: Proposal, findings: Findings, untrusted: list[str]) -> str:
    """Return why the requester must confirm a call that needs no approvers, or "" if not."""
    risk = proposal.risk
    if always_needs_confirming(proposal.tool.contract, risk):
        return "risk"
    if findings.duplicates.earlier or (risk != "read" and settled_as_not_done(proposal)):
        return "repeat"
    if risk != "read" and has_guess(proposal):
        return "guess"
    if proposal.call.doubt:
        return "doubt"
    return "untrusted" if untrusted and risk != "read" else ""


def _request_is_current(asked: ApprovalNeeded, line: list[LineStep], findings: Findings) -> bool:
    """Return False if a step is needed that was not asked, or a new duplicate has appeared."""
    known = {(earlier.call, earlier.status) for earlier in asked.card.earlier}
    requested = [step.changed(signed=[]) for step in asked.steps]
    has_steps = all(step in requested for step in line)
    return has_steps and all((c.call, c.status) in known for c in findings.duplicates.earlier)


async def _has_current_managers(proposal: Proposal, asked: ApprovalNeeded) -> bool:
    steps, context = [step for step in asked.line if step.manager], proposal.context
    managers = await context.users.managers(
        context.user, max((s.manager for s in steps), default=0)
    )
    return all(
        step.roles == [PERSON + name for name in managers[step.manager - 1 : step.manager]]
        for step in steps
    )


async def _require_signatures(proposal: Proposal, expires: datetime | None) -> list[LineStep]:
    """Return the fully signed line, or suspend until it is."""
    context, call, asked = proposal.context, proposal.call, proposal.call.approval
    assert asked
    line = await signed_line(context.users, call)
    if call.approval is not asked:
        raise StaleCheck
    if (turn := current_turn(line)) is None:
        return line
    if turn != asked.turn and not asked.sent_back:  # an earlier signature has stopped counting
        request = next_request(call, line, await context.journal.expiry(asked, exact=True))
        await context.log.append_if_current(lambda: [request] if call.approval is asked else [])
        raise StaleCheck
    raise _suspension(asked, line, expires)


def _suspension(
    asked: ApprovalNeeded, line: list[LineStep], until: datetime | None
) -> RunSuspended:
    if until and until != asked.expires:  # a pause keeps postponing the expiry
        until = max(until, now() + _MIN_RECHECK)
    step = line[asked.turn]
    if asked.sent_back:
        who = f"{asked.user} to give a reason, because an approver sent it back"
        cause = Cause.of("wait_reason", tool=asked.tool, user=asked.user)
    elif asked.roles:
        place = f"step {asked.turn + 1} of {len(line)}: " if len(line) > 1 else ""
        who = f"approval ({place}{len(step.signed)} of {step.needs}, {describe(step)})"
        progress = {"step": asked.turn + 1, "steps": len(line), "have": len(step.signed)}
        code = "wait_line" if len(line) > 1 else "wait_approval"
        cause = Cause.of(code, tool=asked.tool, needs=step.needs, roles=step.roles, **progress)
    else:
        who = f"{asked.user} to confirm"
        cause = Cause.of("wait_confirmation", tool=asked.tool, user=asked.user)
    text = f"{asked.tool} is waiting for {who}."
    return RunSuspended(
        Waiting(call=asked.call, reason="approval", until=until, text=text, cause=cause)
    )
