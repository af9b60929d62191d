"""What the audit trail keeps of a call's arguments once its content is gone."""

import re

from mapae.config.contract import Contract
from mapae.gate.scope import Scope
from mapae.privacy.vault import BadPlaceholder
from mapae.schemas import enum_values
from mapae.tools import Tool
from mapae.values import Json, JsonObject


def audited(scope: Scope, tool: Tool, shown: JsonObject) -> JsonObject:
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
