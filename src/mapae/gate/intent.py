"""Commits a change's intent, in one transaction that repeats every check that could race."""

import re

from sqlalchemy import Connection

from mapae.config.contract import Contract
from mapae.control_flow import RunSuspended, StaleCheck
from mapae.gate.approvals.requests import check_still_alive
from mapae.gate.approvals.thresholds import check_no_new_part
from mapae.gate.checks.caps import check_room
from mapae.gate.checks.duplicates import check_no_new_duplicate
from mapae.gate.execution.results import call_fields
from mapae.gate.proposal import Proposal
from mapae.journal.events import Intent, Waiting
from mapae.journal.pauses import is_paused
from mapae.journal.state import Call
from mapae.privacy.vault import BadPlaceholder
from mapae.run_context import RunContext
from mapae.schemas import enum_values
from mapae.tools import Tool
from mapae.values import Json, JsonObject


async def commit_intent(proposal: Proposal, approvers: list[str]) -> None:
    scope, call = proposal.scope, proposal.call
    asked = call.approval if approvers else None

    def intend() -> list[Intent]:
        scope.stop_if_cancelled()
        if call.result or call.in_flight:
            raise StaleCheck
        intent = Intent(
            **call_fields(call),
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
            audited=audited_arguments(scope, proposal.tool, proposal.shown),
            arguments=proposal.shown,
        )
        return [intent]

    def guard(connection: Connection) -> None:
        if proposal.risk != "read":
            check_not_paused(call, connection)
        check_still_alive(proposal)
        check_no_new_duplicate(proposal, connection)
        check_no_new_part(proposal, connection)
        check_room(proposal, connection)
        if proposal.risk != "read":
            scope.journal.rollback_guard.count(connection)

    await scope.check_config(call, changes=proposal.risk != "read")
    await scope.log.append_if_current(intend, guard=guard)


def check_not_paused(call: Call, connection: Connection) -> None:
    if is_paused(connection):
        text = f"{call.proposed.tool} is waiting, because all changes are paused."
        raise RunSuspended(Waiting(call=call.id, reason="paused", text=text))


def audited_arguments(scope: RunContext, tool: Tool, shown: JsonObject) -> JsonObject:
    """Amounts, choices and what the contract lists, in the clear. Keyed digests of the rest."""
    fields, amounts = tool.parameters.get("properties", {}), _amounts(tool.contract)

    def fact(name: str, value: Json) -> Json:
        if value is None or isinstance(value, bool):
            return value
        is_amount = name in amounts and isinstance(value, int | float)
        if is_amount or value in enum_values(fields[name], tool.parameters):
            return value
        if name in tool.contract.audit:
            return scope.vault.display(value)
        try:
            real = scope.vault.restore({name: value}, tool.parameters)[name]
        except BadPlaceholder:
            real = value
        return {"digest": scope.journal.digest("argument", real)}

    return {name: fact(name, value) for name, value in shown.items() if name in fields}


def _amounts(contract: Contract) -> list[str]:
    """The arguments that the cap adds up. Any other number may be an account or a PIN."""
    total = contract.cap.sum if contract.cap else ""
    # In a sum with a condition or a lookup, an argument may only choose the amount.
    return [] if re.search(r"[?\[]", total) else re.findall(r"\bargs\.(\w+)", total)
