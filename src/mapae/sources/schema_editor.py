"""Edits a copy of a tool's JSON Schema: takes fields out by path, and adds top-level ones."""

import copy
from collections.abc import Collection, Iterator

from mapae.errors import did_you_mean
from mapae.json_paths import Steps, split_first
from mapae.schemas import (
    DEFINITION_KEYWORDS,
    branches,
    declared_types,
    map_subschemas,
    resolve_ref,
)
from mapae.values import Json, JsonObject, leaves

_KEPT_KEYWORDS = ("description", "default", "additionalProperties")
_ORIGINAL = "mapae.original"
"""The name of the definition that holds the unedited schema."""


class PathError(ValueError):
    """A path names no field that can be edited. The message says why."""


class SchemaEditor:
    """Objects that are edited lose their rules across fields, such as `if` and `minProperties`.

    The gate still applies those, since it also validates the arguments that are really sent.
    """

    def __init__(self, schema: JsonObject) -> None:
        self.root = _with_stable_references(schema)
        """The unedited schema, against which every `$ref` resolves."""
        self._objects: dict[Steps, JsonObject] = {(): self._as_object(self.root, ())}
        self._objects[()].setdefault("additionalProperties", False)

    def locate(self, path: str) -> Steps:
        """Return a path's steps, and make the objects along it editable."""
        steps: Steps = ()
        while True:
            parent = self._objects[steps]
            fields = parent["properties"]
            name, path = split_first(path, fields)
            if name not in fields:
                other = parent.get("additionalProperties", True)
                if other is False or not name:
                    owner = ".".join(steps) or "the tool"
                    hint = did_you_mean(name, fields) or f" It has {', '.join(fields) or 'none'}."
                    raise PathError(f"{owner} has no field {name!r}.{hint}")
                fields[name] = other if isinstance(other, dict) else {}
            steps = (*steps, name)
            if not path:
                return steps
            if steps not in self._objects:
                fields[name] = self._objects[steps] = self._as_object(fields[name], steps)

    def mark_always_sent(self, paths: Collection[Steps]) -> None:
        """Make these fields and the objects around them required."""
        for steps in paths:
            for depth, name in enumerate(steps):
                required = self._objects[steps[:depth]]["required"]
                required += [] if name in required else [name]
        # An optional OpenAPI request body has required fields as soon as any field is sent.
        top = self._objects[()]["required"]
        condition = self.root.get("if", {})
        if any({"required": [name]} in condition.get("anyOf", ()) for name in top):
            top += [n for n in self.root.get("then", {}).get("required", ()) if n not in top]

    def is_required(self, steps: Steps) -> bool:
        return all(name in self._objects[steps[:n]]["required"] for n, name in enumerate(steps))

    def required_objects(self) -> list[Steps]:
        """Return the edited objects that must be sent, even if they are empty."""
        return [steps for steps in self._objects if steps and self.is_required(steps)]

    def describe(self, steps: Steps, description: str) -> None:
        fields = self._objects[steps[:-1]]["properties"]
        if steps in self._objects:
            self._objects[steps]["description"] = description
        else:
            fields[steps[-1]] = _as_schema(fields[steps[-1]]) | {"description": description}

    def take(self, steps: Steps) -> tuple[JsonObject, bool]:
        """Remove a field, and return its schema and whether it is required.

        Take the fields inside an object before the object.
        """
        parent, name = self._objects[steps[:-1]], steps[-1]
        is_required = self.is_required(steps)
        if steps in self._objects:
            is_required &= bool(self._tidy(steps)["required"])
        field = _as_schema(parent["properties"].pop(name))
        parent["required"] = [other for other in parent["required"] if other != name]
        if name in parent.get("default", {}):
            field = field | {"default": parent["default"].pop(name)}
        if parent.get("additionalProperties") is not False:
            # In a free-form object, the model must not supply the field under its old name.
            parent.setdefault("propertyNames", {"not": {"enum": []}})["not"]["enum"].append(name)
        return field, is_required

    def finish(self, added: JsonObject, required: Collection[str]) -> JsonObject:
        """Return the edited schema, with the `added` fields first."""
        top = self._tidy(())
        schema = top | {
            "properties": added | top["properties"],
            "required": [*(name for name in added if name in required), *top["required"]],
        }
        return self.with_definitions(schema)

    def top_level_names(self) -> list[str]:
        return list(self._tidy(())["properties"])

    def with_definitions(self, schema: JsonObject) -> JsonObject:
        """Add the definitions that a schema uses. Others would reveal hidden fields."""
        complete = {key: self.root[key] for key in ("$schema",) if key in self.root} | schema
        pending = list(_references(schema))
        for keyword, name in pending:  # grows during the loop
            definition = resolve_ref(f"#/{keyword}/{name}", self.root)
            key = next((k for k, v in self.root.get(keyword, {}).items() if v is definition), None)
            if key is not None and key not in complete.setdefault(keyword, {}):
                complete[keyword][key] = definition
                pending += _references(definition)
        return complete

    def _tidy(self, steps: Steps) -> JsonObject:
        """Remove the objects that have been emptied, and no longer require those with no needs."""
        parent = self._objects[steps]
        for name, field in list(parent["properties"].items()):
            if (*steps, name) in self._objects:
                self._tidy((*steps, name))
                if not field["properties"] and field.get("additionalProperties") is False:
                    del parent["properties"][name]
                if not field["required"]:
                    parent["required"] = [other for other in parent["required"] if other != name]
        return parent

    def _as_object(self, schema: Json, steps: Steps) -> JsonObject:
        """Merge a schema's `$ref`, `allOf` and nullable forms into one new object schema."""
        where, parts = ".".join(steps) or "the tool's input", branches(schema, self.root)
        types = set(declared_types(parts)) - {"null"}
        if "array" in types:
            raise PathError(f"{where} is a list, and a field inside a list cannot be set or moved.")
        if types - {"object"}:
            raise PathError(f"{where} is {' or '.join(sorted(types))}, so it has no fields.")
        for choices in (part.get(key, ()) for part in parts for key in ("anyOf", "oneOf")):
            if sum(any("properties" in p for p in branches(c, self.root)) for c in choices) > 1:
                raise PathError(f"{where} has several alternative shapes, so it cannot be edited.")
        merged: JsonObject = {"type": "object", "properties": {}, "required": []}
        for part in reversed(parts):
            merged |= {key: copy.deepcopy(part[key]) for key in _KEPT_KEYWORDS if key in part}
            for name, field in part.get("properties", {}).items():
                earlier = merged["properties"].get(name)
                merged["properties"][name] = {"allOf": [earlier, field]} if earlier else field
        # An alternative that only lists `required` is a rule across fields.
        alternatives = [c for p in parts for key in ("anyOf", "oneOf") for c in p.get(key, ())]
        for part in parts:
            if "properties" in part or not any(part is choice for choice in alternatives):
                merged["required"] += [
                    name for name in part.get("required", ()) if name not in merged["required"]
                ]
        if not isinstance(merged.get("default", {}), dict):
            del merged["default"]
        if merged["properties"]:
            merged["additionalProperties"] = False
        return merged


def _as_schema(field: Json) -> JsonObject:
    return field if isinstance(field, dict) else {"allOf": [field]}


def _references(schema: Json) -> Iterator[tuple[str, str]]:
    """Yield the keyword and name of each definition that a schema refers to directly."""
    for path, target in leaves(schema):
        if path.endswith("$ref") and isinstance(target, str) and target.count("/") >= 2:
            _, keyword, name, *_ = target.split("/")
            yield keyword, name


def _with_stable_references(schema: JsonObject) -> JsonObject:
    """Point references such as `#/properties/a` at a copy of the schema, since `a` may move."""
    stable = tuple(f"#/{keyword}/" for keyword in DEFINITION_KEYWORDS)

    def redirect(node: JsonObject) -> JsonObject:
        node = map_subschemas(node, redirect)
        target = node.get("$ref")
        if isinstance(target, str) and target.startswith("#") and not target.startswith(stable):
            node["$ref"] = f"#/$defs/{_ORIGINAL}{target[1:]}"
        return node

    root = redirect(schema)
    source = {key: value for key, value in root.items() if key not in DEFINITION_KEYWORDS}
    return root | {"$defs": root.get("$defs", {}) | {_ORIGINAL: source}}
