"""A page's accessibility tree, as a short list that a small model can act on."""

import re
from collections.abc import Iterator

import yaml

from mapae.values import Json, JsonObject

_HEAD = re.compile(r'(\w+)(?: "(.*)"| (/.*/))?((?: \[[^]]*\])*)', re.DOTALL)
_MARK = re.compile(r"\[(\w+)(?:=([^]]*))?\]")
_FIELDS = ("textbox", "searchbox", "spinbutton", "combobox")
_TEXT = ("text", "generic", "heading", "paragraph", "rowheader")
_LAYOUT = ("table", "rowgroup", "row", "cell", "columnheader", "list", "listitem", "iframe")
_STATES = ("disabled", "expanded", "pressed", "selected")


def outline(snapshot: str) -> list[str | JsonObject]:
    """Text as strings, and each element as an object with the `ref` that an action takes.

    Layout tables and boxes are left out, and so is a label that its control repeats.
    """
    loader = getattr(yaml, "CBaseLoader", yaml.BaseLoader)  # every value stays text
    try:
        items = list(_items(yaml.load(snapshot, loader) or []))
    except (yaml.YAMLError, RecursionError):  # a page can hold characters that YAML forbids
        return [line.strip() for line in snapshot.splitlines()]

    def is_label(at: int) -> bool:
        beside = items[max(at - 1, 0) : at + 2]
        controls = (item for item in beside if isinstance(item, dict))
        roles = (*_FIELDS, "checkbox", "radio")
        return any(control.get(role) == items[at] for control in controls for role in roles)

    return [item for at, item in enumerate(items) if not is_label(at)]


def _items(nodes: list[Json]) -> Iterator[str | JsonObject]:
    for node in nodes:
        head, inside = next(iter(node.items())) if isinstance(node, dict) else (node, "")
        if not (parts := _HEAD.fullmatch(head)):  # a property, such as /url
            if head == "/placeholder":
                yield f"(placeholder: {inside})"
            continue
        role, marks = parts[1], dict(_MARK.findall(parts[4]))
        name = re.sub(r'\\(["\\])', r"\1", parts[2] or parts[3] or "")
        text, children = (inside, []) if isinstance(inside, str) else ("", inside)
        if role in _TEXT and "cursor" not in marks:
            yield from filter(None, [name, text])
        elif name or text or role not in _LAYOUT:
            item: JsonObject = {role: name} | ({"ref": marks["ref"]} if "ref" in marks else {})
            item |= {state: True for state in _STATES if state in marks}
            if role in _FIELDS:
                own = [child for child in children if isinstance(child, dict) and "text" in child]
                options = [i for i in _items(children) if isinstance(i, dict) and "option" in i]
                chosen = [option["option"] for option in options if "selected" in option]
                item["value"] = text or ", ".join([child["text"] for child in own] or chosen)
                if options and not any("ref" in option for option in options):
                    item["options"], children = [option["option"] for option in options], []
                children = [child for child in children if child not in own]
            elif text:
                item["text" if name else role] = text
            if role in ("checkbox", "radio", "switch") or "checked" in marks:
                item["checked"] = marks.get("checked") or "checked" in marks
            yield item
        yield from _items(children)
