"""Simplifies a JSON Schema to what model servers accept. The gate still checks the full one."""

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

_DROPPED_KEYWORDS = {
    "title",
    "definitions",
    "discriminator",
    "xml",
    "externalDocs",
    "readOnly",
    "nullable",
}
_MAX_DEPTH = 24
_MAX_REFERENCES = 300  # inlining nested references can grow a schema exponentially


def portable_schema(schema: JsonObject, keywords: Keywords = EXTENDED_KEYWORDS) -> JsonObject:
    """Inline the references, and move keywords outside `keywords` into the descriptions."""
    references = 0

    def inline(node: Json, path: tuple[str, ...]) -> tuple[JsonObject, tuple[str, ...]]:
        """Merge `$ref` and `allOf` into a node. `path` tracks depth and recursive references."""
        nonlocal references
        if not isinstance(node, dict) or len(path) > _MAX_DEPTH:
            return {}, path
        result = {key: value for key, value in node.items() if key not in ("$ref", "allOf")}
        parts = list(node.get("allOf", ()))
        if isinstance(reference := node.get("$ref"), str):
            part = resolve_ref(reference, schema)  # a missing one allows anything
            references += 1
            if isinstance(part, dict) and (reference in path or references > _MAX_REFERENCES):
                part = {"type": part["type"]} if "type" in part else {}
            parts.append(part)
            path += (reference,)
        visited = path
        for part in parts:
            merged, part_path = inline(part, (*path, ""))
            visited += tuple(step for step in part_path if step not in visited and step)
            result = merge(merged, result)
        return result, visited

    def convert(node: Json, path: tuple[str, ...]) -> JsonObject:
        node, path = inline(node, path)
        path += ("",)
        out: JsonObject = {}
        notes = []
        for key, value in node.items():
            if key == "const":
                key, value = "enum", [value]
            elif key == "oneOf" and "anyOf" not in node:
                key = "anyOf"
            if (
                key in _DROPPED_KEYWORDS
                or key.startswith(("$", "x-"))
                or (key, value) == ("default", None)
            ):
                continue
            if key == "properties":
                value = {name: convert(part, path) for name, part in value.items()}
            elif key in ("anyOf", "prefixItems"):
                value = [convert(part, path) for part in value]
            elif key in ("items", "additionalProperties") and isinstance(value, dict):
                value = convert(value, path)
            if key in keywords:
                out[key] = value
            elif not (key == "additionalProperties" and isinstance(value, bool)):
                notes.append(f"{key}: {to_text(value)}")
        if notes:
            out["description"] = f"{out.get('description', '')} ({'; '.join(notes)})".lstrip()
        return out

    return convert(schema, ())
