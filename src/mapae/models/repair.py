"""Repair that loses nothing: a name's wrapping, JSON's syntax, and types by the schema."""

import re
from collections.abc import Sequence
from contextlib import suppress
from decimal import Decimal

from mapae.messages import ToolSpec
from mapae.models.loose import Cursor, Unreadable, read_value
from mapae.models.memo import remembered
from mapae.models.schemas import BOUNDED, portable
from mapae.schemas import TYPE_NAMES, declared_types
from mapae.values import Json, JsonObject

_WRAPPING = re.compile(r"^(?:functions?|tools?|default_api)[.:/]|(?::\d+|\(\))?(?:<\|.*)?$", re.S)
_FENCE = re.compile(r"```\w*")
_LEFTOVERS = re.compile(r"(?:[\s\]},;]++|```|</tool_call>|<\|\w+\|>)*+")
_NUMERAL = re.compile(r"-?(?:0|[1-9][0-9]{0,99})(?:\.[0-9]{1,99})?(?:[eE][-+]?[0-9]{1,3})?")


class Tools:
    """The tools on offer."""

    def __init__(self, tools: Sequence[ToolSpec]) -> None:
        self._tools = {tool.name: tool for tool in tools}

    def find(self, written: str) -> str:
        """The tool that a name means beyond doubt, or nothing."""
        if written in self._tools:
            return written
        name = unwrapped(written)
        if name in self._tools:
            return name
        same = [tool for tool in self._tools if _spelling(tool) == _spelling(name)]
        return same[0] if len(same) == 1 else ""

    def schema(self, name: str) -> JsonObject:
        return _inlined(self._tools[name]) if name in self._tools else {}


def unwrapped(name: str) -> str:
    return _WRAPPING.sub("", name.strip()[:200])


def _spelling(name: str) -> str:
    return name.lower().replace("-", "_").replace(".", "_")


@remembered
def _inlined(tool: ToolSpec) -> JsonObject:
    return portable(tool.parameters, BOUNDED | {"pattern"})


def read_json(text: str) -> Json:
    """One value: also in a fence, after an empty `{}`, before a stray bracket, or repeated."""
    cursor = Cursor(text)
    cursor.take(_FENCE)
    value = cursor.value()
    cursor.skip(_LEFTOVERS)
    while cursor.peek() == "{":
        following = cursor.value()
        if value != {} and repr(following) != repr(value):
            raise Unreadable("it joins different objects. Make one call for each")
        value = following
        cursor.skip(_LEFTOVERS)
    if cursor.peek():
        raise cursor.expected("the end")
    return value


def read_arguments(written: Json) -> JsonObject:
    for _ in range(2):  # some servers encode the JSON text a second time
        if isinstance(written, str):
            written = read_json(written) if written.strip() else {}
    if not isinstance(written, dict):
        raise Unreadable(f"its arguments must be a JSON object, not {TYPE_NAMES[type(written)]}")
    return written


def typed(value: Json, schema: JsonObject) -> Json:
    """The value in the type that the schema asks for, where that is plainly the same value."""
    # That a field also takes a placeholder, such as [ACCOUNT_k7q], does not make "12345" right.
    options = [o for o in _options(schema) if not o.get("pattern", "").startswith(r"^\[")]
    allowed = {kind for option in options for kind in _kinds(option)}
    allowed |= {"integer"} if "number" in allowed else set()
    if TYPE_NAMES[type(value)] not in allowed:
        value = _converted(value, allowed)
    fitting = [option for option in options if TYPE_NAMES[type(value)] in _kinds(option)]
    if len(fitting) != 1:
        return value
    [shape] = fitting
    if isinstance(value, list) and isinstance(shape.get("items"), dict):
        return [typed(item, shape["items"]) for item in value]
    if not isinstance(value, dict):
        return value
    fields, others = shape.get("properties", {}), shape.get("additionalProperties")
    others = others if isinstance(others, dict) else {}
    mended = {key: typed(item, fields.get(key, others)) for key, item in value.items()}
    return {
        key: item
        for key, item in mended.items()
        if item is not None or key not in fields or _needs_null(key, shape)
    }


def _needs_null(key: str, shape: JsonObject) -> bool:
    """Leaving the field out would be an error, or would choose a default that is not null."""
    field = shape["properties"][key]
    nullable = any("null" in _kinds(option) for option in _options(field))
    return key in shape.get("required", ()) or (nullable and "default" in field)


def _options(schema: JsonObject) -> list[JsonObject]:
    if "anyOf" not in schema or "type" in schema:
        return [schema]
    return [option for part in schema["anyOf"] for option in _options(part)]


def _kinds(schema: JsonObject) -> list[str]:
    if named := declared_types([schema]):
        return named
    if "enum" in schema:
        return [TYPE_NAMES.get(type(choice), "") for choice in schema["enum"]]
    return ["object"] if "properties" in schema else list(TYPE_NAMES.values())


def _converted(value: Json, allowed: set[str]) -> Json:
    if type(value) is int and "string" in allowed:
        return str(value)
    if type(value) is float and "integer" in allowed and value.is_integer() and abs(value) < 2**53:
        return int(value)
    if isinstance(value, str):
        with suppress(Unreadable):
            read = read_value(value)
            if type(read) in (int, float):
                text = value.strip()
                if not _NUMERAL.fullmatch(text) or Decimal(repr(read)) != Decimal(text):
                    return value
                # "1.000" is a thousand in much of the world.
                if (
                    read == int(read)
                    and "number" not in allowed
                    and not re.search(r"\.\d{3}$", text)
                ):
                    read = int(Decimal(text))
            if read is None or TYPE_NAMES[type(read)] in allowed:
                return read
    return value
