"""A JSON Schema as a model server can take it. The gate still checks the full one."""

from mapae.schemas import merge, resolve_ref
from mapae.values import Json, JsonObject, to_text

Keywords = frozenset[str]

BASIC_KEYWORDS: Keywords = frozenset(
    {"type", "description", "enum", "items", "anyOf", "properties", "required"}
)
EXTENDED_KEYWORDS: Keywords = BASIC_KEYWORDS | {
    "additionalProperties",
    "default",
    "minimum",
    "maximum",
    "minItems",
    "maxItems",
}

_SILENT = {"title", "definitions", "discriminator", "xml", "externalDocs", "readOnly", "nullable"}
_MOST_DEPTH = 24
_MOST_REFERENCES = 300  # references that share references grow exponentially when inlined


def portable_schema(schema: JsonObject, keywords: Keywords = EXTENDED_KEYWORDS) -> JsonObject:
    """References inlined, and what `keywords` lacks said in the description instead."""
    references = 0

    def flat(node: Json, trail: tuple[str, ...]) -> tuple[JsonObject, tuple[str, ...]]:
        nonlocal references
        if not isinstance(node, dict) or len(trail) > _MOST_DEPTH:
            return {}, trail
        own = {key: value for key, value in node.items() if key not in ("$ref", "allOf")}
        parts = list(node.get("allOf", ()))
        if isinstance(reference := node.get("$ref"), str):
            part = resolve_ref(reference, schema)  # what is not found allows anything
            references += 1
            if isinstance(part, dict) and (reference in trail or references > _MOST_REFERENCES):
                part = {"type": part["type"]} if "type" in part else {}
            parts.append(part)
            trail += (reference,)
        inner = trail
        for part in parts:
            merged, below = flat(part, (*trail, ""))
            inner += tuple(step for step in below if step not in inner and step)
            own = merge(merged, own)
        return own, inner

    def convert(node: Json, trail: tuple[str, ...]) -> JsonObject:
        node, trail = flat(node, trail)
        trail += ("",)
        out: JsonObject = {}
        notes = []
        for key, value in node.items():
            if key == "const":
                key, value = "enum", [value]
            elif key == "oneOf" and "anyOf" not in node:
                key = "anyOf"
            if key in _SILENT or key.startswith(("$", "x-")) or (key, value) == ("default", None):
                continue
            if key == "properties":
                value = {name: convert(part, trail) for name, part in value.items()}
            elif key in ("anyOf", "prefixItems"):
                value = [convert(part, trail) for part in value]
            elif key in ("items", "additionalProperties") and isinstance(value, dict):
                value = convert(value, trail)
            if key in keywords:
                out[key] = value
            elif not (key == "additionalProperties" and isinstance(value, bool)):
                notes.append(f"{key}: {to_text(value)}")
        if notes:
            out["description"] = f"{out.get('description', '')} ({'; '.join(notes)})".lstrip()
        return out

    return convert(schema, ())
