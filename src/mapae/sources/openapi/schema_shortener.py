"""Shortens an operation's description and schema to the size that the model is shown."""

from typing import NamedTuple

from mapae.schemas import merge, resolve_ref
from mapae.values import Json, JsonObject, to_text

MAX_CHARACTERS = 3700
"""The limit for description and schema together, which keeps a whole tool under 4,000."""

_KEPT_KEYWORDS = (
    "type",
    "enum",
    "const",
    "default",
    "minimum",
    "maximum",
    "exclusiveMinimum",
    "pattern",
)
_FORMATS = ("date", "date-time", "time", "email", "uuid", "uri")


class DetailLevel(NamedTuple):
    depth: int
    """How many levels of nested objects have their fields shown."""
    max_description: int
    """The length of a description, in characters. It halves at each level of nesting."""
    max_enum: int
    """The longest enum that is shown in full."""


_LEVELS = [
    DetailLevel(0, 0, 8),
    DetailLevel(0, 40, 12),
    DetailLevel(1, 40, 20),
    DetailLevel(1, 100, 30),
]
_LEVELS += [DetailLevel(2, 100, 30), DetailLevel(3, 200, 60), DetailLevel(5, 400, 200)]


class SchemaShortener:
    def __init__(self) -> None:
        self._cache: dict[tuple[int, DetailLevel], tuple[Json, JsonObject]] = {}
        self._root: JsonObject = {}

    def shorten(self, description: str, schema: JsonObject) -> tuple[str, JsonObject]:
        """Return the description and the most detailed version of the schema that fits."""
        self._root = schema
        description = _truncate(description, 400)
        budget = MAX_CHARACTERS - len(to_text([description]))
        best: JsonObject = {}
        for detail in _LEVELS:
            fields = {
                name: self._shorten_schema(s, detail) for name, s in schema["properties"].items()
            }
            short = {"type": "object", "properties": fields, "required": schema["required"]}
            if len(to_text(short)) > budget:
                return description, best or _drop_optional_fields(short, budget)
            best = short
        return description, best

    def _shorten_schema(self, node: Json, detail: DetailLevel, hops: int = 12) -> JsonObject:
        """Inline `$ref` and `allOf`. `hops` stops reference cycles that pass through no field."""
        if not isinstance(node, dict) or not hops:
            return {}
        short: JsonObject = {}
        for part in node.get("allOf", ()):
            short = merge(short, self._shorten_schema(part, detail, hops - 1))
        if "$ref" in node:
            target = resolve_ref(node["$ref"], self._root)
            if (key := (id(target), detail)) not in self._cache:
                # Keep the schema alive, so that its id is not reused.
                self._cache[key] = target, self._shorten_schema(target, detail, hops - 1)
            short = merge(short, self._cache[key][1])
        return merge(short, self._shorten_keywords(node, detail, hops - 1))

    def _shorten_keywords(self, node: JsonObject, detail: DetailLevel, hops: int) -> JsonObject:
        kept = {key: node[key] for key in _KEPT_KEYWORDS if key in node}
        notes = [_truncate(node.get("description") or "", detail.max_description)]
        if node.get("format") in _FORMATS:
            kept["format"] = node["format"]
        if len(kept.get("enum", ())) > detail.max_enum:
            values = kept.pop("enum")
            notes.append(f"One of {len(values)} values, such as {to_text(values[:3])[1:-1]}.")
        if "items" in node:
            kept["items"] = self._shorten_schema(node["items"], detail, hops)
        if choices := node.get("anyOf") or node.get("oneOf"):
            kept["anyOf"] = [self._shorten_schema(choice, detail, hops) for choice in choices]
        if (fields := node.get("properties")) and detail.depth:
            inner = DetailLevel(detail.depth - 1, detail.max_description // 2, detail.max_enum)
            kept["properties"] = {
                name: self._shorten_schema(s, inner) for name, s in fields.items()
            }
            kept |= {"required": node["required"]} if node.get("required") else {}
        elif fields:
            kept.setdefault("type", "object")
            notes.append(_truncate(f"Fields: {', '.join(fields)}", 4 * detail.max_description))
        description = " ".join(filter(None, notes))
        return kept | ({"description": description} if description else {})


def _truncate(text: str, limit: int) -> str:
    if limit < 20:
        return ""
    return text if len(text) <= limit else text[: limit - 1].rstrip() + "…"


def _drop_optional_fields(short: JsonObject, budget: int) -> JsonObject:
    """Keep only types, and as many optional fields as fit. The gate still accepts all fields."""
    types = {
        name: {"type": field["type"]} if "type" in field else {}
        for name, field in short["properties"].items()
    }
    fields = {name: types[name] for name in short["required"]}
    budget -= len(to_text(short | {"properties": fields}))
    for name, field in types.items():
        if name not in fields and (budget := budget - len(to_text({name: field}))) >= 0:
            fields[name] = field
    return short | {"properties": fields}
