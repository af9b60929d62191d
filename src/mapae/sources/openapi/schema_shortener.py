"""What the model is shown of an operation: as much of its schema as fits."""

from typing import NamedTuple

from mapae.schemas import merge, resolve_ref
from mapae.values import Json, JsonObject, to_text

MOST_CHARACTERS = 3700
"""For a description and a schema. With the name and its wrapping, a tool stays under 4,000."""

_KEPT = ("type", "enum", "const", "default", "minimum", "maximum", "exclusiveMinimum", "pattern")
_FORMATS = ("date", "date-time", "time", "email", "uuid", "uri")


class Detail(NamedTuple):
    depth: int
    """Levels of objects whose fields are shown."""
    words: int
    """Characters of a description. Each level down has half as many."""
    options: int
    """Values of an enum."""


_LADDER = [Detail(0, 0, 8), Detail(0, 40, 12), Detail(1, 40, 20), Detail(1, 100, 30)]
_LADDER += [Detail(2, 100, 30), Detail(3, 200, 60), Detail(5, 400, 200)]


class Shortener:
    def __init__(self) -> None:
        self._known: dict[tuple[int, Detail], tuple[Json, JsonObject]] = {}
        self._root: JsonObject = {}

    def shorten(self, description: str, schema: JsonObject) -> tuple[str, JsonObject]:
        self._root = schema
        description = _cut(description, 400)
        room = MOST_CHARACTERS - len(to_text([description]))
        best: JsonObject = {}
        for detail in _LADDER:
            fields = {name: self._brief(s, detail) for name, s in schema["properties"].items()}
            brief = {"type": "object", "properties": fields, "required": schema["required"]}
            if len(to_text(brief)) > room:
                return description, best or _fewer_fields(brief, room)
            best = brief
        return description, best

    def _brief(self, node: Json, detail: Detail, hops: int = 12) -> JsonObject:
        """`hops` ends the references that go round without passing through a field."""
        if not isinstance(node, dict) or not hops:
            return {}
        brief: JsonObject = {}
        for part in node.get("allOf", ()):
            brief = merge(brief, self._brief(part, detail, hops - 1))
        if "$ref" in node:
            named = resolve_ref(node["$ref"], self._root)
            if (key := (id(named), detail)) not in self._known:
                # The schema is kept with it, so that its id is not used again.
                self._known[key] = named, self._brief(named, detail, hops - 1)
            brief = merge(brief, self._known[key][1])
        return merge(brief, self._own(node, detail, hops - 1))

    def _own(self, node: JsonObject, detail: Detail, hops: int) -> JsonObject:
        own = {key: node[key] for key in _KEPT if key in node}
        notes = [_cut(node.get("description") or "", detail.words)]
        if node.get("format") in _FORMATS:
            own["format"] = node["format"]
        if len(own.get("enum", ())) > detail.options:
            values = own.pop("enum")
            notes.append(f"One of {len(values)} values, such as {to_text(values[:3])[1:-1]}.")
        if "items" in node:
            own["items"] = self._brief(node["items"], detail, hops)
        if choices := node.get("anyOf") or node.get("oneOf"):
            own["anyOf"] = [self._brief(choice, detail, hops) for choice in choices]
        if (fields := node.get("properties")) and detail.depth:
            inner = Detail(detail.depth - 1, detail.words // 2, detail.options)
            own["properties"] = {name: self._brief(s, inner) for name, s in fields.items()}
            own |= {"required": node["required"]} if node.get("required") else {}
        elif fields:
            own.setdefault("type", "object")
            notes.append(_cut(f"Fields: {', '.join(fields)}", 4 * detail.words))
        words = " ".join(filter(None, notes))
        return own | ({"description": words} if words else {})


def _cut(text: str, most: int) -> str:
    if most < 20:
        return ""
    return text if len(text) <= most else text[: most - 1].rstrip() + "…"


def _fewer_fields(brief: JsonObject, room: int) -> JsonObject:
    """Types alone, and of the optional fields only the first. The gate still takes them all."""
    types = {
        name: {"type": field["type"]} if "type" in field else {}
        for name, field in brief["properties"].items()
    }
    fields = {name: types[name] for name in brief["required"]}
    room -= len(to_text(brief | {"properties": fields}))
    for name, field in types.items():
        if name not in fields and (room := room - len(to_text({name: field}))) >= 0:
            fields[name] = field
    return brief | {"properties": fields}
