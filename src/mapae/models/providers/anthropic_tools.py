"""Fits tools to the rules of the Messages API, and maps the calls in its replies back.

The API rejects a whole request if one name of a tool or parameter is not plain ASCII, or if one
tool's schema is a union.
"""

import re
from collections.abc import Iterable, Sequence
from hashlib import sha256

from mapae.messages import ToolSpec
from mapae.models.portable_schema import EXTENDED_KEYWORDS
from mapae.models.prompting import cache_by_identity, render_tool
from mapae.models.providers.base import PartialCall, encode
from mapae.values import JsonObject, to_text

_MAX_NAME_CHARS = 64
_HASH_CHARS = 8


def alias(name: str, punctuation: str = "_-") -> str:
    """Return the name if the API accepts it, or else a replacement that no other name has."""
    plain = re.sub(f"[^A-Za-z0-9{punctuation}]", "_", name)
    if plain == name and 0 < len(name) <= _MAX_NAME_CHARS:
        return name
    digest = sha256(name.encode(errors="replace")).hexdigest()[:_HASH_CHARS]
    return f"{plain[: _MAX_NAME_CHARS - _HASH_CHARS - 1]}_{digest}"


def parameter_alias(name: str) -> str:
    return alias(name, "._-")


@cache_by_identity
def encode_tool(tool: ToolSpec) -> bytes:
    rendered = render_tool(tool, EXTENDED_KEYWORDS)
    schema, name = _without_union(rendered["parameters"]), alias(tool.name)
    properties = {}
    for key, part in schema["properties"].items():
        sent = parameter_alias(key)
        described = {"description": f"{key}: {part.get('description', '')}".removesuffix(": ")}
        properties[sent] = part if sent == key else part | described
    schema = schema | {"type": "object", "properties": properties}
    if "required" in schema:
        schema["required"] = [parameter_alias(key) for key in schema["required"]]
    description = ("" if name == tool.name else f"{tool.name}: ") + rendered["description"]
    return encode({"name": name, "description": description, "input_schema": schema})


def restore_names(calls: Iterable[PartialCall], tools: Sequence[ToolSpec]) -> None:
    """Replace the aliases in the calls with the names of the tools and their parameters."""
    for call in calls:
        matches = [tool for tool in tools if call.name in (tool.name, alias(tool.name))] or [
            tool for tool in tools if _is_alias_without_hash(call.name, tool.name)
        ]
        if len(matches) != 1:
            continue
        call.name, arguments = matches[0].name, "".join(call.arguments)
        schema = _without_union(render_tool(matches[0], EXTENDED_KEYWORDS)["parameters"])
        for key in schema["properties"]:
            if (sent := parameter_alias(key)) != key:
                arguments = arguments.replace(f'"{sent}"', encode(key).decode())
        call.arguments = [arguments]


def _is_alias_without_hash(written: str, name: str) -> bool:
    return alias(name) != name and written == alias(name)[: -_HASH_CHARS - 1]


def _without_union(schema: JsonObject) -> JsonObject:
    """Offer the parameters of all the alternatives, and describe which ones go together."""
    if "anyOf" not in schema:
        return {"properties": {}} | schema
    options = [_without_union(option) for option in schema["anyOf"]]
    shapes: dict[str, list[JsonObject]] = {}
    for option in options:
        for key, part in option["properties"].items():
            if part not in shapes.setdefault(key, []):
                shapes[key].append(part)
    properties = {
        key: parts[0] if len(parts) == 1 else {"anyOf": parts} for key, parts in shapes.items()
    }
    note = f"The arguments must fit one of these: {to_text(schema['anyOf'])}"
    return {key: value for key, value in schema.items() if key != "anyOf"} | {
        "properties": properties | schema.get("properties", {}),
        "description": f"{schema.get('description', '')} {note}".lstrip(),
    }
