"""Rewrites the common mistakes in other programs' JSON Schemas to what they plainly mean."""

import json
import re
from contextlib import suppress

from mapae.schemas import (
    DEFINITION_KEYWORDS,
    SCHEMA_KEYWORDS,
    SCHEMA_LIST_KEYWORDS,
    SCHEMA_MAP_KEYWORDS,
    TYPE_NAMES,
    map_subschemas,
    validator,
)
from mapae.values import Json, JsonObject, to_text

_TYPES = {
    alias: names.split()[0]
    for names in (
        "string str text file date datetime date-time uuid",
        "integer int long int32 int64",
        "number float double decimal",
        "boolean bool",
        "array list",
        "object dict map",
        "null",
    )
    for alias in names.split()
}
_ANY_TYPE = {"", "any", "json", "mixed"}
_MAP_KEYWORDS = SCHEMA_MAP_KEYWORDS | DEFINITION_KEYWORDS
_BOUNDS = {"exclusiveMinimum": "minimum", "exclusiveMaximum": "maximum"}
_NUMBER_KEYWORDS = {*_BOUNDS, *_BOUNDS.values(), "multipleOf"} | {
    end + what for end in ("min", "max") for what in ("Length", "Items", "Properties")
}


class InvalidSchema(Exception):
    """A schema has no plain meaning. The message names the keyword."""


def repair_schema(root: JsonObject) -> JsonObject:
    """Repair a whole schema, and remove the defaults that it would itself refuse."""
    dialect = str(root.get("$schema", ""))

    def repair(schema: JsonObject) -> JsonObject:
        return map_subschemas(repair_keywords(schema, dialect), repair)

    def check_defaults(schema: JsonObject) -> JsonObject:
        schema = map_subschemas(schema, check_defaults)
        if schema.get("default") is not None and not accepts(schema, schema["default"], repaired):
            del schema["default"]
        return schema

    repaired = repair(root)
    return check_defaults(repaired)


def accepts(schema: JsonObject, value: Json, root: JsonObject) -> bool:
    """Return whether a value is valid. The gate fills in defaults, so a bad one fails each call."""
    is_plain = schema.keys() <= {"type", "default", "title", "description"}
    if is_plain and schema.get("type") == TYPE_NAMES.get(type(value)):
        return True  # the usual case, which need not load `jsonschema` at start-up
    try:
        return validator(root).evolve(schema=schema).is_valid(value)
    except Exception:  # such as a `$ref` that points at nothing
        return False


def repair_keywords(given: JsonObject, dialect: str = "") -> JsonObject:
    """Return a copy of one schema with its own keywords repaired. `dialect` is its `$schema`."""
    schema: JsonObject = {}
    for key, value in given.items():
        if value is None and key not in ("default", "const"):
            continue  # Go writes `"required": null`
        if key == "items" and isinstance(value, list):
            if value and re.search("draft-0|2019", dialect):
                schema[key] = value
            elif len(value) == 1:
                schema[key] = _subschema(key, value[0])
            elif value:
                schema["prefixItems"] = [_subschema(key, part) for part in value]
        elif key in SCHEMA_KEYWORDS:
            schema[key] = _subschema(key, value)
        elif key in SCHEMA_LIST_KEYWORDS:
            _expect(isinstance(value, list), key, "a list")
            schema[key] = [_subschema(key, part) for part in value]
        elif key in _MAP_KEYWORDS:
            _expect(isinstance(value, dict) or value == [], key, "an object")  # PHP writes []
            schema[key] = {str(name): _subschema(name, part) for name, part in dict(value).items()}
        elif key in _NUMBER_KEYWORDS:
            schema[key] = _from_text(value)
            _expect(isinstance(schema[key], int | float), key, "a number")
        elif key == "required":
            if not isinstance(value := _from_text(value), bool):
                schema[key] = list(map(str, value if isinstance(value, list) else [value]))
        else:
            schema[key] = value
    if "draft-04" not in dialect:
        for exclusive, bound in _BOUNDS.items():
            is_flag = isinstance(schema.get(exclusive), bool)
            if is_flag and schema.pop(exclusive) and bound in schema:
                schema[exclusive] = schema.pop(bound)
    _repair_type(schema)
    _repair_enum(schema)
    _repair_patterns(schema)
    return schema


def _subschema(key: str, value: Json) -> Json:
    if isinstance(value, str) and value.lower() in _TYPES:
        return {"type": value}
    if value is None or value == []:
        return {}
    _expect(isinstance(value, dict | bool), key, "a schema")
    return value


def _repair_type(schema: JsonObject) -> None:
    if "type" not in schema:
        return
    given = schema["type"]
    names = [to_text(name).lower() for name in (given if isinstance(given, list) else [given])]
    if _ANY_TYPE.intersection(names):
        del schema["type"]
        return
    _expect(all(name in _TYPES for name in names), "type", f"a JSON type, not {given!r:.60}")
    schema["type"] = [_TYPES[n] for n in names] if isinstance(given, list) else _TYPES[names[0]]
    if names == ["file"]:
        schema["format"] = "binary"


def _repair_enum(schema: JsonObject) -> None:
    if "enum" not in schema:
        return
    values, kind = schema["enum"], schema.get("type")
    _expect(isinstance(values, list), "enum", "a list")
    if not values:
        del schema["enum"]
    elif kind == "string":
        schema["enum"] = [None if value is None else to_text(value) for value in values]
    elif kind in ("integer", "number", "boolean"):
        schema["enum"] = list(map(_from_text, values))
    elif kind == "array" and isinstance(items := schema.get("items", {}), dict):
        are_items = all(isinstance(value, str | int) for value in values)
        schema |= {"items": {"enum": schema.pop("enum")} | items} if are_items else {}


def _repair_patterns(schema: JsonObject) -> None:
    """Leave a pattern that Python cannot compile, such as `\\p{L}`, for the service to check."""
    if "pattern" in schema and not _compiles(schema["pattern"]):
        description = f"{schema.get('description', '')} Pattern: {schema.pop('pattern')}"
        schema["description"] = description.strip()
    for pattern in list(schema.get("patternProperties", ())):
        if not _compiles(pattern):
            del schema["patternProperties"][pattern]
            schema["additionalProperties"] = True


def _compiles(pattern: Json) -> bool:
    with suppress(re.error, TypeError, OverflowError):
        return bool(re.compile(pattern))
    return False


def _from_text(value: Json) -> Json:
    """Return the number or boolean that a string spells, or else the value unchanged."""
    with suppress(ValueError, TypeError):
        if isinstance(parsed := json.loads(value), int | float):
            return parsed
    return value


def _expect(holds: bool, key: str, what: str) -> None:
    if not holds:
        raise InvalidSchema(f"`{key}` must be {what}")
