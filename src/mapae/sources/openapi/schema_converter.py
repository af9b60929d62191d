"""Converts Swagger 2.0, OpenAPI 3.0 and 3.1 request schemas to plain JSON Schema."""

import re

from mapae.schemas import (
    SCHEMA_KEYWORDS,
    SCHEMA_LIST_KEYWORDS,
    SCHEMA_MAP_KEYWORDS,
    branches,
)
from mapae.sources.openapi.document import OpenApiDocument
from mapae.sources.schema_repair import accepts, repair_keywords
from mapae.values import Json, JsonObject

_COPIED_KEYWORDS = {
    "type",
    "description",
    "enum",
    "const",
    "default",
    "format",
    "pattern",
    "multipleOf",
}
_COPIED_KEYWORDS |= {
    "minimum",
    "maximum",
    "exclusiveMinimum",
    "exclusiveMaximum",
    "minLength",
    "maxLength",
}
_COPIED_KEYWORDS |= {"minItems", "maxItems", "uniqueItems", "minContains", "maxContains"}
_COPIED_KEYWORDS |= {"minProperties", "maxProperties", "dependentRequired"}


class SchemaConverter:
    """Converts each referenced schema once, however many operations share it."""

    def __init__(self, document: OpenApiDocument, *, defaults: bool) -> None:
        self._document, self._defaults = document, defaults
        self._names: dict[str, str] = {}
        self._references: dict[str, str] = {}
        self._converted: dict[str, tuple[Json, set[str]]] = {}

    def convert(self, node: Json, uses: set[str]) -> Json:
        """Convert a schema, and add the names of the definitions that it refers to to `uses`."""
        if isinstance(node, bool):
            return node
        node = self._without_read_only(repair_keywords(node or {}))
        schema: JsonObject = {}
        for key, value in node.items():
            if key in _COPIED_KEYWORDS or key == "required":
                schema[key] = value
            elif key in SCHEMA_KEYWORDS:
                schema[key] = self.convert(value, uses)
            elif key in SCHEMA_LIST_KEYWORDS:
                # With a discriminator the alternatives may overlap, which `oneOf` would reject.
                may_overlap = key == "oneOf" and "discriminator" in node
                schema["anyOf" if may_overlap else key] = [
                    self.convert(part, uses) for part in value
                ]
            elif key in SCHEMA_MAP_KEYWORDS:
                schema[key] = {str(n): self.convert(part, uses) for n, part in value.items()}
            elif key == "$ref":
                uses.add(name := self._definition_name(value))
                schema[key] = f"#/$defs/{name}"
        if description := join_description(node.get("title"), node.get("description")):
            schema["description"] = description
        if "default" in schema and not (self._defaults and self._is_default_valid(node)):
            del schema["default"]
        return _nullable(schema) if node.get("nullable") or node.get("x-nullable") else schema

    def definitions(self, uses: set[str]) -> JsonObject:
        """Return the named definitions and all that they refer to."""
        found: JsonObject = {}
        pending = list(uses)
        while pending:
            if (name := pending.pop()) in found:
                continue
            if name not in self._converted:
                inner: set[str] = set()
                target = self._document.lookup_ref(self._references[name])
                self._converted[name] = self.convert(target, inner), inner
            found[name], inner = self._converted[name]
            pending += inner
        return dict(sorted(found.items()))

    def _definition_name(self, reference: str) -> str:
        if reference not in self._names:
            name = re.sub(r"[^\w.-]", "_", reference.rpartition("/")[2])
            while name in self._references:
                name += "_"
            self._names[reference], self._references[name] = name, reference
        return self._names[reference]

    def _without_read_only(self, node: JsonObject) -> JsonObject:
        """Remove `readOnly` properties, which only responses have."""
        fields = node.get("properties") or {}
        read_only = {
            name
            for name, field in fields.items()
            if isinstance(field, dict) and self._document.resolve(field).get("readOnly")
        }
        if not read_only:
            return node
        return node | {
            "properties": {name: field for name, field in fields.items() if name not in read_only},
            "required": [name for name in node.get("required", ()) if name not in read_only],
        }

    def _is_default_valid(self, node: JsonObject) -> bool:
        parts = map(repair_keywords, branches(node, self._document.root, ("allOf",)))
        rules = [{key: part[key] for key in _COPIED_KEYWORDS & part.keys()} for part in parts]
        return accepts({"allOf": rules}, node["default"], {})


def join_description(title: Json, text: Json) -> str:
    """Join a title and a description into one line, without repeating the title."""
    title, text = (" ".join(str(part or "").split()) for part in (title, text))
    return text if title in text else f"{title.rstrip('.')}. {text}" if text else title


def _nullable(schema: JsonObject) -> JsonObject:
    if isinstance(schema.get("type"), str) and not schema.keys() & {"$ref", *SCHEMA_LIST_KEYWORDS}:
        options = (
            {"enum": [*schema["enum"], None]} if None not in schema.get("enum", [None]) else {}
        )
        return schema | {"type": [schema["type"], "null"]} | options
    return {"anyOf": [schema, {"type": "null"}]}
