"""Stage 2: write out defaults, restore placeholders, and insert what the model may not choose."""

from mapae.gate.flow import Refusal
from mapae.gate.scope import Proposal, Scope, restored
from mapae.gate.valid import undeclared
from mapae.journal.state import Call
from mapae.schemas import branches, enum_values, has_enum_default
from mapae.tools import Tool
from mapae.users import User
from mapae.values import Json, JsonObject


def complete(scope: Scope, call: Call, tool: Tool, given: JsonObject) -> Proposal:
    if forbidden := tool.hidden.intersection(given):
        problem = undeclared("", min(forbidden), tool.spec.parameters["properties"])
        raise Refusal("invalid", "valid", problem)
    filled = _with_defaults(given, tool.parameters, tool, "")
    filled = {name: value for name, value in filled.items() if name not in tool.hidden}
    bound = {name: _bound(scope.user, source) for name, source in tool.contract.bind.items()}
    real = filled if tool.internal else restored(scope, tool, filled, tool.parameters)
    return Proposal(scope, call, tool, shown=filled | scope.vault.mask(bound), real=real | bound)


def user_values(user: User) -> JsonObject:
    return {**user.attributes, "id": user.id, "tenant": user.tenant, "roles": list(user.roles)}


def _bound(user: User, source: str) -> Json:
    value = user_values(user).get(source.removeprefix("user."))
    # An empty tenant could mean "no filter" to the tool.
    if value is None or value == "":
        raise Refusal("denied", "complete", f"This tool needs {source}, which the user lacks.")
    return value


def _with_defaults(value: Json, schema: Json, tool: Tool, where: str) -> Json:
    if isinstance(value, float) and value.is_integer() and abs(value) < 2**53:
        return int(value)  # 39000.0 and 39000 are one amount, to digests and to rules
    if not isinstance(value, dict | list):
        return value
    parts = branches(schema, tool.parameters)
    if isinstance(value, list):
        items = {"anyOf": [part["items"] for part in parts if "items" in part]}
        return [_with_defaults(item, items, tool, where) for item in value]
    # With alternatives, a default of one could turn the value into another.
    shapes = [part["properties"] for part in parts if "properties" in part]
    merged = len(shapes) == 1 or not any("anyOf" in part or "oneOf" in part for part in parts)
    fields = {name: field for shape in shapes for name, field in shape.items()} if merged else {}
    filled = {}
    for name in {**value, **fields}:
        field = fields.get(name)
        if name in value:
            filled[name] = _with_defaults(value[name], field, tool, f"{where}{name}.")
        elif where + name in tool.hidden:
            continue
        elif tool.changes and has_enum_default(field, tool.parameters):
            options = enum_values(field, tool.parameters)
            allowed = f"; one of {options}" if options else ""
            raise Refusal("invalid", "valid", f"{where}{name}: you must state it{allowed}.")
        elif isinstance(field, dict) and field.get("default") is not None:
            filled[name] = field["default"]
    return filled
