"""OpenAPI's three dialects of schema, as plain JSON Schema for a request."""

import re

from mapae.schemas import LISTS, MAPS, ONE, validator
from mapae.sources.openapi.document import BadDocument, OpenApiDocument
from mapae.values import Json, JsonObject, to_text

MAX_SCHEMAS = 1_000_000
"""YAML aliases can make a small file endless."""

_PLAIN = {"type", "description", "enum", "const", "default", "format", "pattern", "multipleOf"}
_PLAIN |= {"minimum", "maximum", "exclusiveMinimum", "exclusiveMaximum", "minLength", "maxLength"}
_PLAIN |= {"minItems", "maxItems", "uniqueItems", "minContains", "maxContains"}
_PLAIN |= {"minProperties", "maxProperties", "dependentRequired"}


class Schemas:
    """Converts each referenced schema once, however many operations share it."""

    def __init__(self, document: OpenApiDocument, *, defaults: bool) -> None:
        self._document, self._defaults = document, defaults
        self._names: dict[str, str] = {}
        self._references: dict[str, str] = {}
        self._converted: dict[str, tuple[Json, set[str]]] = {}
        self._count = 0

    def convert(self, node: Json, uses: set[str]) -> Json:
        """Adds to `uses` the names that the result refers to."""
        self._count += 1
        if self._count > MAX_SCHEMAS:
            raise BadDocument(f"the document has more than {MAX_SCHEMAS:,} schemas")
        if isinstance(node, bool):
            return node
        node = self._writable(node or {})
        schema: JsonObject = {}
        for key, value in node.items():
            if key in _PLAIN or (key == "required" and isinstance(value, list)):
                schema[key] = value
            elif key in ONE:
                schema[key] = self.convert(value, uses)
            elif key in LISTS:
                # The discriminator tells apart alternatives whose schemas may overlap.
                loose = key == "oneOf" and "discriminator" in node
                schema["anyOf" if loose else key] = [self.convert(part, uses) for part in value]
            elif key in MAPS:
                schema[key] = {str(n): self.convert(part, uses) for n, part in value.items()}
            elif key == "$ref":
                uses.add(name := self._name(value))
                schema[key] = f"#/$defs/{name}"
        if words := described(node.get("title"), node.get("description")):
            schema["description"] = words
        self._mend(schema)
        return _or_null(schema) if node.get("nullable") or node.get("x-nullable") else schema

    def definitions(self, uses: set[str]) -> JsonObject:
        """All that those names lead to."""
        found: JsonObject = {}
        waiting = list(uses)
        while waiting:
            if (name := waiting.pop()) in found:
                continue
            if name not in self._converted:
                inner: set[str] = set()
                target = self._document.target(self._references[name])
                self._converted[name] = self.convert(target, inner), inner
            found[name], inner = self._converted[name]
            waiting += inner
        return dict(sorted(found.items()))

    def _name(self, reference: str) -> str:
        if reference not in self._names:
            name = re.sub(r"[^\w.-]", "_", reference.rpartition("/")[2])
            while name in self._references:
                name += "_"
            self._names[reference], self._references[name] = name, reference
        return self._names[reference]

    def _writable(self, node: JsonObject) -> JsonObject:
        """Without the fields that only replies have."""
        fields = node.get("properties") or {}
        gone = {
            name
            for name, field in fields.items()
            if isinstance(field, dict) and self._document.resolved(field).get("readOnly")
        }
        if not gone:
            return node
        return node | {
            "properties": {name: field for name, field in fields.items() if name not in gone},
            "required": [name for name in node.get("required", ()) if name not in gone],
        }

    def _mend(self, schema: JsonObject) -> None:
        for exclusive, bound in (("exclusiveMinimum", "minimum"), ("exclusiveMaximum", "maximum")):
            is_flag = isinstance(schema.get(exclusive), bool)
            if is_flag and schema.pop(exclusive) and bound in schema:
                schema[exclusive] = schema.pop(bound)
        if schema.get("type") == "file":
            schema |= {"type": "string", "format": "binary"}
        if schema.get("type") == "string" and "enum" in schema:
            schema["enum"] = [None if v is None else to_text(v) for v in schema["enum"]]
        try:
            re.compile(schema.get("pattern", ""))
        except re.error:  # such as Java's \p{L}, which the service itself will check
            words = f"{schema.get('description', '')} Pattern: {schema.pop('pattern')}"
            schema["description"] = words.strip()
        if "default" in schema and not (self._defaults and _default_fits(schema)):
            del schema["default"]


def _default_fits(schema: JsonObject) -> bool:
    """The gate writes defaults out, so one that breaks its own schema would stop every call."""
    try:
        return validator({k: schema[k] for k in _PLAIN & schema.keys()}).is_valid(schema["default"])
    except Exception:  # such as an unknown type, which the gate will name
        return False


def described(title: Json, text: Json) -> str:
    title, text = (" ".join(str(part or "").split()) for part in (title, text))
    return text if title in text else f"{title.rstrip('.')}. {text}" if text else title


def _or_null(schema: JsonObject) -> JsonObject:
    if isinstance(schema.get("type"), str) and not schema.keys() & {"$ref", *LISTS}:
        options = (
            {"enum": [*schema["enum"], None]} if None not in schema.get("enum", [None]) else {}
        )
        return schema | {"type": [schema["type"], "null"]} | options
    return {"anyOf": [schema, {"type": "null"}]}
