"""Repairs a `tools/list` result before the SDK validates it, since one odd tool would fail all."""

from collections.abc import Callable

from mcp_types.methods import validate_server_result
from pydantic import ValidationError

from mapae.sources.schema_repair import InvalidSchema, repair_keywords
from mapae.values import Json, JsonObject


def repair_tool_list(
    page: JsonObject, version: str, leave_out: Callable[[str, str], None]
) -> JsonObject:
    """Return the page with only usable tools. `leave_out` gets each other one's name and fault."""

    def fault(tools: list[Json]) -> str:
        try:
            validate_server_result("tools/list", version, page | {"tools": tools})
        except ValidationError as error:
            return f"its `{'.'.join(map(str, error.errors()[0]['loc'][2:]))}` is invalid"
        return ""

    if not isinstance(page.get("tools"), list) or not fault(page["tools"]) or fault([]):
        return page
    usable = []
    for given in page["tools"]:
        tool = given if isinstance(given, dict) else {}
        try:
            # A valid tool stays as it is, because its definition is compared with its pin.
            tool = _essentials(tool) if fault([tool]) else tool
            problem = fault([tool])
        except InvalidSchema as error:
            problem = str(error)
        if problem:
            leave_out(str(tool.get("name")), problem)
        else:
            usable.append(tool)
    return page | {"tools": usable}


def _essentials(tool: JsonObject) -> JsonObject:
    """Keep only what a call needs, with the parameters as the object that the protocol requires."""
    schema = tool.get("inputSchema") or {}
    if isinstance(schema, dict):
        schema = {"type": "object"} | repair_keywords(schema, str(schema.get("$schema", "")))
    kept = {key: tool[key] for key in ("name", "description") if tool.get(key) is not None}
    return kept | {"inputSchema": schema}
