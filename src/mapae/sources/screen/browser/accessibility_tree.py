"""Flattens a page's accessibility tree into a short list that a small model can act on."""

import re
from collections.abc import Iterator

import yaml

from mapae.values import Json, JsonObject

_NODE = re.compile(r'(\w+)(?: "(.*)"| (/.*/))?((?: \[[^]]*\])*)', re.DOTALL)
_ATTRIBUTE = re.compile(r"\[(\w+)(?:=([^]]*))?\]")
_FIELD_ROLES = ("textbox", "searchbox", "spinbutton", "combobox")
_TEXT_ROLES = ("text", "generic", "heading", "paragraph", "rowheader")
_LAYOUT_ROLES = ("table", "rowgroup", "row", "cell", "columnheader", "list", "listitem", "iframe")
_STATES = ("disabled", "expanded", "pressed", "selected")


def parse_snapshot(snapshot: str) -> list[str | JsonObject]:
    """Return text as strings, and each element as an object with the `ref` that actions take.

    Layout tables and containers are left out, and so is a label that its control repeats.
    """
    loader = getattr(yaml, "CBaseLoader", yaml.BaseLoader)  # every value stays text
    try:
        items = list(_flatten(yaml.load(snapshot, loader) or []))
    except (yaml.YAMLError, RecursionError):  # a page can hold characters that YAML forbids
        return [line.strip() for line in snapshot.splitlines()]

    def is_label(index: int) -> bool:
        neighbours = items[max(index - 1, 0) : index + 2]
        controls = (item for item in neighbours if isinstance(item, dict))
        roles = (*_FIELD_ROLES, "checkbox", "radio")
        return any(control.get(role) == items[index] for control in controls for role in roles)

    return [item for index, item in enumerate(items) if not is_label(index)]


def _flatten(nodes: list[Json]) -> Iterator[str | JsonObject]:
    for node in nodes:
        head, content = next(iter(node.items())) if isinstance(node, dict) else (node, "")
        if not (parts := _NODE.fullmatch(head)):  # a property, such as /url
            if head == "/placeholder":
                yield f"(placeholder: {content})"
            continue
        role, attributes = parts[1], dict(_ATTRIBUTE.findall(parts[4]))
        name = re.sub(r'\\(["\\])', r"\1", parts[2] or parts[3] or "")
        text, children = (content, []) if isinstance(content, str) else ("", content)
        if role in _TEXT_ROLES and "cursor" not in attributes:
            yield from filter(None, [name, text])
        elif name or text or role not in _LAYOUT_ROLES:
            item: JsonObject = {role: name} | (
                {"ref": attributes["ref"]} if "ref" in attributes else {}
            )
            item |= {state: True for state in _STATES if state in attributes}
            if role in _FIELD_ROLES:
                text_children = [
                    child for child in children if isinstance(child, dict) and "text" in child
                ]
                options = [i for i in _flatten(children) if isinstance(i, dict) and "option" in i]
                chosen = [option["option"] for option in options if "selected" in option]
                item["value"] = text or ", ".join(
                    [child["text"] for child in text_children] or chosen
                )
                if options and not any("ref" in option for option in options):
                    item["options"], children = [option["option"] for option in options], []
                children = [child for child in children if child not in text_children]
            elif text:
                item["text" if name else role] = text
            if role in ("checkbox", "radio", "switch") or "checked" in attributes:
                item["checked"] = attributes.get("checked") or "checked" in attributes
            yield item
        yield from _flatten(children)
