"""Passes a batch of changes through the gate, with one approval card for all its rows.

The card belongs to a call of its own, the review. Every row is checked before the review, and
passes every stage again when its turn comes, with its own intent, key and receipt.
"""

import asyncio
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from decimal import Decimal
from functools import partial
from itertools import accumulate

from mapae.config.contract import Approval, ApprovalStep
from mapae.control_flow import CallRejected, RunSuspended
from mapae.errors import Cause
from mapae.gate.approvals.line import EarlierPart
from mapae.gate.approvals.requests import approval_of, line_for, load_parts
from mapae.gate.approvals.thresholds import add_arguments
from mapae.gate.checks.caps import check_caps, check_room
from mapae.gate.checks.duplicates import check_duplicates, check_not_denied, denied_changes
from mapae.gate.checks.rules import check_rules
from mapae.gate.execution.results import gate_result
from mapae.gate.internal_tool import internal_tool
from mapae.gate.pipeline import prepare_call, process_call, record_rejection
from mapae.gate.proposal import CapUsage, Findings, Proposal
from mapae.grounding import kinds
from mapae.grounding.arguments import as_number, judged
from mapae.journal.event_values import Batch, BatchRow, LineStep
from mapae.journal.events import Waiting
from mapae.journal.indexes import changes
from mapae.journal.state import Call
from mapae.run_context import RunContext
from mapae.tools import Context, Tool
from mapae.values import JsonObject

REVIEW = "review_batch"
MAX_UNKNOWN = 3
"""With this many unknown outcomes the batch waits for people, since the service may be down."""


@dataclass(frozen=True)
class _CheckedRow:
    proposal: Proposal
    findings: Findings


async def process_batch(
    context: RunContext, review: Call, rows: Sequence[Call], tool: Tool
) -> None:
    """Take every row to a final result, or suspend the run."""
    if not review.settled:
        await _review(context, review, rows, tool)
    assert review.result
    if review.result.status != "ok":
        cause = review.result.cause or Cause.of("batch_not_approved")
        await _deny(context, rows, review.result.result, cause)
    elif await _has_new_parts(context, review, tool):
        reason = "Other changes since its review may call for more approvers."
        await _deny(context, rows, reason, Cause.of("row_changed"))
    waits: list[Waiting] = []
    for row in rows:
        try:
            await process_call(context, row, {tool.name: tool})
        except RunSuspended as suspended:
            waits += suspended.waits
            if len(waits) >= MAX_UNKNOWN or any(wait.reason != "unknown" for wait in waits):
                break
    if waits:
        raise RunSuspended(*waits)


async def _deny(context: RunContext, rows: Sequence[Call], reason: str, cause: Cause) -> None:
    unsent = [row for row in rows if not (row.result or row.intent)]
    await context.log.append(
        *(gate_result(row, "denied", "approval", reason, cause=cause) for row in unsent)
    )


async def _has_new_parts(context: RunContext, review: Call, tool: Tool) -> bool:
    """Return whether the conversation's total has grown since a review that skipped a step."""
    batch = review.approval and review.approval.card.batch
    if not batch or batch.parts is None:
        return False
    own = (call.id for call in context.state.calls.values() if call.proposed.batch == review.id)
    known = {*batch.parts, *own}
    found = await context.journal.database.lookup(
        lambda c: changes.in_conversation(c, context.log.conversation, tool.name)
    )
    return any(change.call not in known for change in found)


def review_tool(approval: Approval | None = None, card_fields: JsonObject | None = None) -> Tool:
    """Build the tool of a review. Without an `approval`, the requester confirms the batch."""

    async def execute(arguments: JsonObject, context: Context) -> str:
        return "The batch is approved."

    parameters: JsonObject = {"properties": {"tool": {}, "table": {}, "columns": {}}}
    contract: JsonObject = {"risk": "sensitive", "same_if": False, "approval": approval}
    tool = internal_tool(REVIEW, "Approve a batch.", parameters, execute, **contract)
    return replace(tool, card_fields=card_fields or {})


async def _review(context: RunContext, review: Call, rows: Sequence[Call], tool: Tool) -> None:
    if (asked := review.approval) and asked.card.batch:
        batch, line = asked.card.batch, [step for step in asked.steps if step.roles]
    else:
        await context.check_config(review)
        checked = await _check_rows(context, rows, tool)
        line, parts = await _line(context, checked)
        if not (checked := [row for row in checked if not row.proposal.call.result]):
            await context.log.append(
                gate_result(review, "denied", "batch", "Every row was refused.")
            )
            return
        batch = _describe(tool, rows, checked).changed(parts=parts)
    steps = [
        ApprovalStep(manager=s.manager) if s.manager else ApprovalStep(roles=s.roles, count=s.needs)
        for s in line
    ]
    expires = (tool.contract.approval or Approval()).expires
    card: JsonObject = {
        "batch": batch,
        "risk": tool.risk,
        "summary": f"{tool.name} × {batch.count:,}",
        "values": [],
    }
    if any(row.similar for row in batch.rows):
        card["why"] = "repeat"
    approval = Approval(line=steps, expires=expires) if steps else None
    await process_call(context, review, {REVIEW: review_tool(approval, card)})


async def _check_rows(context: RunContext, rows: Sequence[Call], tool: Tool) -> list[_CheckedRow]:
    """Run the checks that come before approval, and record a result for each row that fails."""
    checked, first_with, denied = [], dict[str, int](), denied_changes(context.state)
    for row in (row for row in rows if not row.result):
        await asyncio.sleep(0)
        try:
            proposal = prepare_call(context, row, {tool.name: tool})
            check_not_denied(proposal, denied)
            found = await check_rules(proposal)
            duplicates = await check_duplicates(proposal)
            first = first_with.setdefault(duplicates.key, row.proposed.row)
            if duplicates.key and first != row.proposed.row:
                raise CallRejected(
                    "denied",
                    "repeat",
                    f"It is the same change as row {first}.",
                    cause=Cause.of("same_as_row", row=first),
                )
            findings = Findings(None, found, duplicates, await check_caps(proposal, found))
            checked.append(_CheckedRow(proposal, findings))
        except CallRejected as rejection:
            await record_rejection(context, row, rejection)
    await _check_cap_totals(context, checked)
    return [row for row in checked if not row.proposal.call.result]


async def _check_cap_totals(context: RunContext, checked: Sequence[_CheckedRow]) -> None:
    """Refuse all the rows that add to a total which they would exceed together."""
    totals: dict[tuple[int, str], list[tuple[Proposal, CapUsage]]] = defaultdict(list)
    for row in checked:
        for usage in row.findings.caps:
            totals[usage.position, usage.group].append((row.proposal, usage))
    for members in totals.values():
        if not (members := [member for member in members if not member[0].call.result]):
            continue
        (proposal, usage), amount = members[0], sum((u.amount for _, u in members), Decimal(0))
        try:
            await context.journal.database.lookup(
                partial(check_room, proposal, [replace(usage, amount=amount)])
            )
        except CallRejected as rejection:
            reason = f"Together, {len(members):,} rows add {amount:,}. {rejection}"
            cause = Cause.of(
                "rows_over_cap", rows=len(members), amount=f"{amount:,}", cap=f"{usage.cap.max:,}"
            )
            decided_by: JsonObject = {"rule": rejection.rule, "cause": cause}
            decided_by["config"] = context.services.config_version
            await context.log.append(
                *(gate_result(p.call, "denied", "cap", reason, **decided_by) for p, _ in members)
            )


async def _line(
    context: RunContext, checked: Sequence[_CheckedRow]
) -> tuple[list[LineStep], list[str] | None]:
    """Return the steps that any row needs, alone or in its total, and `Batch.parts`."""
    if not checked or not (
        approval := approval_of(checked[0].proposal.tool.contract, checked[0].proposal.risk)
    ):
        return [], None
    seen, earlier = await load_parts(checked[0].proposal, approval)
    add = partial(add_arguments, " ".join([approval.when, *(step.when for step in approval.line)]))
    # Running totals from both ends give each row the sum of the others in linear time.
    arguments = [row.proposal.real for row in checked]
    zeros = {name: 0 for one in arguments for name in one}  # for empty and negative cells
    arguments = [
        zeros | {name: v for name, v in one.items() if (as_number(v) or 0) >= 0}
        for one in arguments
    ]
    before, after = list(accumulate(arguments, add)), list(accumulate(arguments[::-1], add))[::-1]
    needed: dict[int, LineStep] = {}
    for at, row in enumerate(checked):
        await asyncio.sleep(0)
        others = [*before[max(at - 1, 0) : at], *after[at + 1 : at + 2]]
        try:
            line = await line_for(
                row.proposal, row.findings.found, [*earlier, *map(EarlierPart, others)]
            )
            needed |= {step.number: step for step in line}
        except CallRejected as rejection:
            await record_rejection(context, row.proposal.call, rejection)
    has_skipped = seen is not None and len(needed) < len(approval.steps("critical"))
    parts = [change.call for change in seen or ()] if has_skipped else None
    return [needed[number] for number in sorted(needed)], parts


def _describe(tool: Tool, rows: Sequence[Call], checked: Sequence[_CheckedRow]) -> Batch:
    by_call: Mapping[str, _CheckedRow] = {row.proposal.call.id: row for row in checked}
    # `judged` skips defaults and enum values, so it only helps to find the fields.
    named = {
        a.field for row in checked for a in judged(tool, row.proposal.real) if a.amount is not None
    }
    named |= {name for name in tool.parameters.get("properties", {}) if kinds.is_amount(name)}

    def describe(call: Call) -> BatchRow:
        number = call.proposed.row
        if call.result:
            return BatchRow(
                number=number,
                arguments=call.proposed.arguments,
                refused=str(call.result.result),
                cause=call.result.cause,
            )
        proposal, findings = by_call[call.id].proposal, by_call[call.id].findings
        shown = proposal.context.vault.with_amounts(proposal.shown)
        amounts = {name: as_number(value) for name, value in shown.items() if name in named}
        return BatchRow(
            number=number,
            arguments=shown,
            amounts={name: f"{amount:f}" for name, amount in amounts.items() if amount is not None},
            same=findings.duplicates.key,
            digest=proposal.digest,
            similar=[change.call for change in findings.duplicates.earlier],
        )

    return Batch(tool=tool.name, rows=list(map(describe, rows))).counted({})
