"""Helpers to validate against, walk and rewrite JSON Schemas."""

from collections.abc import Callable, Hashable, Iterable, Iterator
from fractions import Fraction
from functools import cache
from itertools import chain, islice
from typing import TYPE_CHECKING
from urllib.parse import unquote

import pydantic

from mapae.values import Json, JsonObject

if TYPE_CHECKING:
    from jsonschema import ValidationError
    from jsonschema.protocols import Validator

Errors = Iterator["ValidationError"]

TYPE_NAMES = {
    str: "string",
    bool: "boolean",
    int: "integer",
    float: "number",
    list: "array",
    dict: "object",
    type(None): "null",
}

# The keywords whose value is one schema, a list of schemas, or a map of names to schemas.
SCHEMA_KEYWORDS = {
    "items",
    "additionalProperties",
    "propertyNames",
    "contains",
    "not",
    "if",
    "then",
    "else",
}
SCHEMA_KEYWORDS |= {"unevaluatedProperties", "unevaluatedItems"}
SCHEMA_LIST_KEYWORDS = {"allOf", "anyOf", "oneOf", "prefixItems"}
SCHEMA_MAP_KEYWORDS = {"properties", "patternProperties", "dependentSchemas"}
DEFINITION_KEYWORDS = {"$defs", "definitions"}

MAX_ERRORS = 5
MAX_FIELD_PATHS = 300
"""The most field paths listed for one result type, which may be recursive."""


def validator(schema: JsonObject) -> "Validator":
    """Return a validator that checks formats and never fetches a remote `$ref`."""
    from jsonschema import Draft202012Validator
    from jsonschema.validators import validator_for
    from referencing import Registry

    kind = _with_own_keywords(validator_for(schema, default=Draft202012Validator))
    # Without an empty registry, jsonschema would fetch a remote `$ref`.
    return kind(schema, registry=Registry(), format_checker=kind.FORMAT_CHECKER)


@cache
def _with_own_keywords(kind: "type[Validator]") -> "type[Validator]":
    """Replace the keywords whose checks are inexact, or slow for a long list."""
    from jsonschema import validators

    own = {
        "multipleOf": _multiple_of,
        "anyOf": _any_of,
        "oneOf": _one_of,
        "uniqueItems": _unique_items,
    }
    extended: type[Validator] = validators.extend(kind, own)  # type: ignore[no-untyped-call]
    return extended


def _multiple_of(checker: "Validator", step: Json, value: Json, schema: Json) -> Errors:
    """Check it in decimal. In binary, 19.99 is not a multiple of 0.01."""
    if checker.is_type(value, "number") and not (
        abs(value) < float("inf") and Fraction(str(value)) % Fraction(str(step)) == 0
    ):
        yield _error(f"{value!r} is not a multiple of {step}")


def _any_of(checker: "Validator", options: Json, value: Json, schema: Json) -> Errors:
    errors: list[ValidationError] = []
    for found in _errors_by_option(checker, options, value):
        if not found:
            return
        errors += found
    yield _error("It fits none of the given schemas", errors)


def _one_of(checker: "Validator", options: Json, value: Json, schema: Json) -> Errors:
    found = list(_errors_by_option(checker, options, value))
    if all(found):
        yield _error("It fits none of the given schemas", chain.from_iterable(found))
    elif found.count([]) > 1:
        yield _error("It fits more than one of the given schemas")


def _errors_by_option(
    checker: Json, options: Json, value: Json
) -> "Iterator[list[ValidationError]]":
    """Yield the first errors of each option. The library would list one for every wrong item."""
    for number, option in enumerate(options):
        yield list(islice(checker.descend(value, option, schema_path=number), MAX_ERRORS))


def _unique_items(checker: "Validator", is_unique: Json, value: Json, schema: Json) -> Errors:
    """The library would compare every object with every other."""
    if is_unique and isinstance(value, list) and len(set(map(_hashable, value))) < len(value):
        yield _error("It has repeated items")


def _hashable(value: Json) -> Hashable:
    if isinstance(value, dict):
        return frozenset((key, _hashable(item)) for key, item in value.items())
    if isinstance(value, list):
        return (list, *map(_hashable, value))
    return isinstance(value, bool), value  # in Python, True equals 1


def _error(message: str, context: "Iterable[ValidationError]" = ()) -> "ValidationError":
    from jsonschema import ValidationError

    return ValidationError(message, context=list(context))


def first_errors(error: pydantic.ValidationError) -> list[str]:
    """Describe the first problems that Pydantic found, as `place: problem`."""
    found = error.errors(include_url=False, include_context=False, include_input=False)
    return [f"{'.'.join(map(str, e['loc']))}: {e['msg']}" for e in found[:MAX_ERRORS]]


def resolve_ref(reference: str, root: JsonObject) -> Json:
    """Return what a local `$ref` such as `#/a/0` points at, or None.

    This avoids the `referencing` library, whose lookups take 20 µs each, several times a call.
    """
    start, *steps = unquote(reference).split("/")
    node: Json = root if start == "#" else None
    try:
        for step in steps:
            key = step.replace("~1", "/").replace("~0", "~")
            node = node[key if key in node else int(key)]  # YAML keys can be numbers
    except (LookupError, TypeError, ValueError):
        return None
    return node


def branches(
    schema: Json, root: JsonObject, keywords: tuple[str, ...] = ("oneOf", "anyOf", "allOf")
) -> list[JsonObject]:
    """Return a schema and all that it includes through `$ref`, `allOf`, `anyOf` and `oneOf`."""
    found: dict[int, JsonObject] = {}
    pending = [schema]
    while pending:
        if isinstance(part := pending.pop(), dict) and id(part) not in found:
            found[id(part)] = part
            if isinstance(reference := part.get("$ref"), str):
                pending.append(resolve_ref(reference, root))
            for key in keywords:
                if key in part:
                    pending += reversed(part[key])
    return list(found.values())


def child_branches(parts: list[JsonObject], step: str | int, root: JsonObject) -> list[JsonObject]:
    """Return the branches of one field or list item, given the branches `parts` of its parent."""
    found = []
    for part in parts:
        if isinstance(step, str):
            child = part.get("properties", {}).get(step, part.get("additionalProperties"))
        else:
            first, child = part.get("prefixItems", ()), part.get("items")
            if isinstance(child, list):  # a tuple, before draft 2020-12
                first, child = child, part.get("additionalItems")
            child = first[step] if step < len(first) else child
        found += branches(child, root)
    return found


def field_paths(schema: Json, root: JsonObject) -> list[str]:
    """Return the dotted paths of a schema's fields, shallowest first. Lists add no segment."""
    paths: list[str] = []
    pending = [("", schema)]
    for path, node in islice(pending, MAX_FIELD_PATHS):  # grows during the loop
        for part in branches(node, root):
            pending += [(path, part["items"])] if "items" in part else []
            for name, field in part.get("properties", {}).items():
                paths.append(f"{path}.{name}".lstrip("."))
                pending.append((paths[-1], field))
    return paths[:MAX_FIELD_PATHS]


def declared_types(parts: Iterable[JsonObject]) -> list[str]:
    """Return every `type` that these schemas declare."""
    named = (part.get("type") or () for part in parts)
    return [kind for one in named for kind in ([one] if isinstance(one, str) else one)]


def enum_values(schema: Json, root: JsonObject) -> list[Json]:
    return [value for part in branches(schema, root) for value in part.get("enum", ())]


def has_enum_default(schema: Json, root: JsonObject) -> bool:
    """Return whether the schema's default picks an enum value, at the top or nested in it."""
    parts = branches(schema, root)
    return any(part.get("default") not in (None, []) for part in parts) and _has_enum(parts, root)


def _has_enum(parts: list[JsonObject], root: JsonObject, depth: int = 4) -> bool:
    if sum(len(part.get("enum", ())) + ("const" in part) for part in parts) > 1:
        return True
    inner = [s for part in parts for s in (*part.get("properties", {}).values(), part.get("items"))]
    return depth > 0 and any(_has_enum(branches(s, root), root, depth - 1) for s in inner)


def map_subschemas(schema: JsonObject, transform: Callable[[JsonObject], JsonObject]) -> JsonObject:
    """Return a copy with `transform` applied to each schema directly inside this one."""

    def apply(part: Json) -> Json:
        return transform(part) if isinstance(part, dict) else part

    copy = dict(schema)
    for key, value in schema.items():
        if key in SCHEMA_KEYWORDS:
            copy[key] = apply(value)
        elif key in SCHEMA_LIST_KEYWORDS:
            copy[key] = [apply(part) for part in value]
        elif key in SCHEMA_MAP_KEYWORDS | DEFINITION_KEYWORDS:
            copy[key] = {name: apply(part) for name, part in value.items()}
    return copy


def merge(base: JsonObject, override: JsonObject) -> JsonObject:
    """Combine two schemas as `allOf` would, keeping the properties of both."""
    merged = base | override
    if "properties" in base and "properties" in override:
        merged["properties"] = base["properties"] | override["properties"]
    if "required" in base and "required" in override:
        merged["required"] = list(dict.fromkeys([*base["required"], *override["required"]]))
    return merged
