"""Commits a change's intent, in one transaction that repeats every check that could race."""

import re

from sqlalchemy import Connection

from mapae.config.contract import Contract
from mapae.control_flow import RunSuspended, StaleCheck
from mapae.errors import Cause
from mapae.gate.approvals.requests import Clearance, check_request_still_open, earlier_parts
from mapae.gate.checks.caps import check_room, index_key
from mapae.gate.checks.duplicates import check_no_new_duplicate
from mapae.gate.execution.results import call_fields
from mapae.gate.proposal import Findings, Proposal, argument_at
from mapae.journal.event_values import LineStep, SentCall
from mapae.journal.events import Intent, Waiting
from mapae.journal.pauses import is_paused
from mapae.journal.state import Call
from mapae.privacy.vault import BadPlaceholder
from mapae.run_context import RunContext
from mapae.schemas import enum_values
from mapae.threads import offload
from mapae.tools import Tool
from mapae.values import Json, JsonObject


async def commit_intent(proposal: Proposal, findings: Findings, clearance: Clearance) -> None:
    """Record that the change is about to be sent. A read needs this only to count toward a cap."""
    context, call, approvers = proposal.context, proposal.call, clearance.approvers
    if proposal.tool.internal or (proposal.risk == "read" and not findings.caps):
        return
    last_step = clearance.last_step or LineStep(roles=[])
    used = {
        index_key(context, proposal.tool, usage.cap, usage.group): str(usage.amount)
        for usage in findings.caps
    }
    (cap, amount), *other_caps = used.items() or [("", "0")]

    tool, sent = proposal.tool, proposal.sent(proposal.shown)
    audited = await offload(proposal.shown, audited_arguments, context, tool, proposal.shown, sent)

    def make_intent() -> list[Intent]:
        context.raise_if_cancelled()
        if call.result or call.in_flight:
            raise StaleCheck
        intent = Intent(
            **call_fields(call),
            user=context.user.id,
            tenant=context.user.tenant,
            config=context.services.config_version,
            digest=proposal.digest,
            same=findings.duplicates.key,
            key="" if proposal.risk == "read" else proposal.key,
            needs=last_step.needs,
            roles=last_step.roles,
            approvers=approvers,
            cap=cap,
            amount=amount,
            other_caps=dict(other_caps),
            audited=audited,
            arguments=proposal.shown,
            sent=sent,
            source_tool=tool.source_name if tool.source_name != tool.name else "",
        )
        return [intent]

    def guard(connection: Connection) -> None:
        if proposal.risk != "read":
            check_not_paused(call, connection)
        check_request_still_open(call, findings.expires)
        check_no_new_duplicate(proposal, findings.duplicates, connection)
        if clearance.parts is not None and earlier_parts(proposal, connection) != clearance.parts:
            raise StaleCheck
        check_room(proposal, findings.caps, connection)
        if proposal.risk != "read":
            context.journal.rollback_guard.count(connection)

    await context.check_config(call, changes=proposal.risk != "read")
    await context.log.append_if_current(make_intent, guard=guard)


def check_not_paused(call: Call, connection: Connection) -> None:
    if is_paused(connection):
        text = f"{call.proposed.tool} is waiting, because all changes are paused."
        raise RunSuspended(
            Waiting(
                call=call.id,
                reason="paused",
                text=text,
                cause=Cause.of("wait_paused", tool=call.proposed.tool),
            )
        )


def audited_arguments(
    context: RunContext, tool: Tool, shown: JsonObject, sent: SentCall | None = None
) -> JsonObject:
    """Return what the audit trail keeps of the arguments after their content is erased.

    Capped amounts, enum values and `audit` arguments stay readable. The rest become keyed digests.
    """
    fields, amounts = tool.parameters.get("properties", {}), _capped_arguments(tool.contract)

    def fact(name: str, value: Json) -> Json:
        if value is None or isinstance(value, bool):
            return value
        is_amount = name in amounts and isinstance(value, int | float)
        if is_amount or value in enum_values(fields[name], tool.parameters):
            return value
        if name in tool.contract.audit:
            return context.vault.display(value)
        try:
            real = context.vault.restore({name: value}, tool.described_parameters)[name]
        except BadPlaceholder:
            real = value
        return {"digest": context.journal.digest("argument", real)}

    facts = {name: fact(name, value) for name, value in shown.items() if name in fields}
    for path in tool.contract.audit:
        if path not in facts and (value := argument_at(path, shown, sent)) is not None:
            facts[path] = context.vault.display(value)
    return facts


def _capped_arguments(contract: Contract) -> list[str]:
    """Return the arguments that the cap adds up. Other numbers may be accounts or PINs."""
    # With `?:` or `[]` in the sum, we cannot tell which argument is the amount.
    sums = [cap.sum for cap in contract.caps if not re.search(r"[?\[]", cap.sum)]
    return re.findall(r"\bargs\.(\w+)", " ".join(sums))
