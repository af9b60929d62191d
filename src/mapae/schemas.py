"""Finding one's way in a JSON Schema, for all that check, shorten or rewrite one."""

from collections.abc import Callable, Iterable
from itertools import islice
from typing import TYPE_CHECKING
from urllib.parse import unquote

from mapae.values import Json, JsonObject

if TYPE_CHECKING:
    from jsonschema.protocols import Validator

TYPE_NAMES = {
    str: "string",
    bool: "boolean",
    int: "integer",
    float: "number",
    list: "array",
    dict: "object",
    type(None): "null",
}

# The keywords that hold one schema, a list of them, or schemas by name.
ONE = {"items", "additionalProperties", "propertyNames", "contains", "not", "if", "then", "else"}
ONE |= {"unevaluatedProperties", "unevaluatedItems"}
LISTS = {"allOf", "anyOf", "oneOf", "prefixItems"}
MAPS = {"properties", "patternProperties", "dependentSchemas"}
DEFINITIONS = {"$defs", "definitions"}

MAX_FIELD_PATHS = 300
"""Of a result's type, which may be recursive."""


def validator(schema: JsonObject) -> "Validator":
    from jsonschema import Draft202012Validator
    from jsonschema.validators import validator_for
    from referencing import Registry

    kind = validator_for(schema, default=Draft202012Validator)
    # An empty registry, or a remote `$ref` would be fetched.
    return kind(schema, registry=Registry(), format_checker=kind.FORMAT_CHECKER)


def resolve_ref(reference: str, root: JsonObject) -> Json:
    """What a `$ref` such as `#/a/0` points at, or None.

    Not by `referencing`, whose 20 µs a lookup would be paid several times in each call.
    """
    start, *steps = unquote(reference).split("/")
    node: Json = root if start == "#" else None
    try:
        for step in steps:
            key = step.replace("~1", "/").replace("~0", "~")
            node = node[key if key in node else int(key)]  # YAML has numbers for keys too
    except (LookupError, TypeError, ValueError):
        return None
    return node


def branches(schema: Json, root: JsonObject) -> list[JsonObject]:
    """A schema and all that it stands for through `$ref`, `allOf`, `anyOf` and `oneOf`."""
    found: dict[int, JsonObject] = {}
    waiting = [schema]
    while waiting:
        if isinstance(part := waiting.pop(), dict) and id(part) not in found:
            found[id(part)] = part
            if isinstance(reference := part.get("$ref"), str):
                waiting.append(resolve_ref(reference, root))
            for key in ("oneOf", "anyOf", "allOf"):
                if key in part:
                    waiting += reversed(part[key])
    return list(found.values())


def child_branches(parts: list[JsonObject], step: str | int, root: JsonObject) -> list[JsonObject]:
    """The branches of one field or item, of a value whose own branches are `parts`."""
    found = []
    for part in parts:
        if isinstance(step, str):
            below = part.get("properties", {}).get(step, part.get("additionalProperties"))
        else:
            first, below = part.get("prefixItems", ()), part.get("items")
            if isinstance(below, list):  # a tuple, before draft 2020-12
                first, below = below, part.get("additionalItems")
            below = first[step] if step < len(first) else below
        found += branches(below, root)
    return found


def field_paths(schema: Json, root: JsonObject) -> list[str]:
    """The dotted paths of a schema's fields, the shallowest first. A list adds no step."""
    paths: list[str] = []
    waiting = [("", schema)]
    for path, node in islice(waiting, MAX_FIELD_PATHS):  # grows meanwhile
        for part in branches(node, root):
            waiting += [(path, part["items"])] if "items" in part else []
            for name, field in part.get("properties", {}).items():
                paths.append(f"{path}.{name}".lstrip("."))
                waiting.append((paths[-1], field))
    return paths[:MAX_FIELD_PATHS]


def declared_types(parts: Iterable[JsonObject]) -> list[str]:
    named = (part.get("type") or () for part in parts)
    return [kind for one in named for kind in ([one] if isinstance(one, str) else one)]


def enum_values(schema: Json, root: JsonObject) -> list[Json]:
    return [value for part in branches(schema, root) for value in part.get("enum", ())]


def has_enum_default(schema: Json, root: JsonObject) -> bool:
    """It has a default that picks from an enum, also inside a default object or list."""
    parts = branches(schema, root)
    return any(part.get("default") not in (None, []) for part in parts) and _has_choice(parts, root)


def _has_choice(parts: list[JsonObject], root: JsonObject, depth: int = 4) -> bool:
    if sum(len(part.get("enum", ())) + ("const" in part) for part in parts) > 1:
        return True
    inner = [s for part in parts for s in (*part.get("properties", {}).values(), part.get("items"))]
    return depth > 0 and any(_has_choice(branches(s, root), root, depth - 1) for s in inner)


def map_subschemas(schema: JsonObject, change: Callable[[JsonObject], JsonObject]) -> JsonObject:
    """A copy with `change` applied to each schema directly inside this one."""

    def changed(part: Json) -> Json:
        return change(part) if isinstance(part, dict) else part

    copy = dict(schema)
    for key, value in schema.items():
        if key in ONE:
            copy[key] = changed(value)
        elif key in LISTS:
            copy[key] = [changed(part) for part in value]
        elif key in MAPS | DEFINITIONS:
            copy[key] = {name: changed(part) for name, part in value.items()}
    return copy


def merge(base: JsonObject, own: JsonObject) -> JsonObject:
    """One schema with the fields of both, as for `allOf`."""
    merged = base | own
    if "properties" in base and "properties" in own:
        merged["properties"] = base["properties"] | own["properties"]
    if "required" in base and "required" in own:
        merged["required"] = list(dict.fromkeys([*base["required"], *own["required"]]))
    return merged
