"""What the audit trail keeps of a call's arguments once its content is gone."""

from mapae.gate.scope import Scope
from mapae.privacy.vault import BadPlaceholder
from mapae.schemas import enum_values
from mapae.tools import Tool
from mapae.values import Json, JsonObject


def audited(scope: Scope, tool: Tool, shown: JsonObject) -> JsonObject:
    """Numbers, enum values and what the contract lists, in the clear. Keyed digests of the rest."""
    fields = tool.parameters.get("properties", {})

    def fact(name: str, value: Json) -> Json:
        is_number = value is None or isinstance(value, int | float)
        if is_number or value in enum_values(fields[name], tool.parameters):
            return value
        if name in tool.contract.audit:
            return scope.vault.display(value)
        try:
            real = scope.vault.restore({name: value}, tool.parameters)[name]
        except BadPlaceholder:
            real = value
        return {"digest": scope.journal.digest("argument", real)}

    return {name: fact(name, value) for name, value in shown.items() if name in fields}
