"""Defines the screen tools that a model is offered, and parses their arguments into actions."""

import re
from dataclasses import dataclass
from typing import Literal, NamedTuple

from mapae.config.sources import Pointing, ScreenConfig
from mapae.sources.screen.base import Action, Point
from mapae.tools import ToolError
from mapae.values import JsonObject

Size = tuple[int, int]

MAX_WAIT_SECONDS = 10
_MODIFIERS = ("Control", "Alt", "Shift", "Meta")
_KEYS = {
    **{name.lower(): name for name in _MODIFIERS},
    **{name.lower(): name for name in ("Enter", "Tab", "Escape", "Space", "Backspace", "Delete")},
    **{name.lower(): name for name in ("Home", "End", "PageUp", "PageDown", "Insert")},
    **{way.lower(): f"Arrow{way}" for way in ("Up", "Down", "Left", "Right")},
    **{f"f{number}": f"F{number}" for number in range(1, 13)},
    "ctrl": "Control",
    "cmd": "Meta",
    "win": "Meta",
    "return": "Enter",
    "esc": "Escape",
}
_SCROLL_DIRECTIONS = {"up": (0, -0.8), "down": (0, 0.8), "left": (-0.8, 0), "right": (0.8, 0)}
_QWEN_CLICKS: dict[str, tuple[Literal["left", "right", "middle"], int]] = {
    "left_click": ("left", 1),
    "right_click": ("right", 1),
    "middle_click": ("middle", 1),
    "double_click": ("left", 2),
    "triple_click": ("left", 3),
}
_QWEN_OTHERS = ("mouse_move", "left_click_drag", "type", "key", "scroll", "hscroll", "wait")
_TEXT = {"type": "string", "maxLength": 2000}
_SECONDS = {"type": "number", "minimum": 0, "maximum": MAX_WAIT_SECONDS}


class ToolDefinition(NamedTuple):
    description: str
    required: JsonObject
    optional: JsonObject
    is_read_only: bool = False


@dataclass(frozen=True)
class ActionParser:
    settings: ScreenConfig
    pointing: Pointing

    def tool_definitions(self) -> dict[str, ToolDefinition]:
        names = list(self.settings.secrets)
        secret = {"secret": {"enum": names, "description": "A password to type, in place of text."}}
        typed = {"text": _TEXT} | (secret if names else {})
        unit = "pixels of the screenshot" if self.pointing == "qwen2.5-vl" else "0 to 1000"
        number = {"type": "number"}
        if self.settings.computer_use:
            description = f"Use a screen. Coordinates are {unit}. Start with the action screenshot."
            kinds = ["screenshot", *_QWEN_CLICKS, *_QWEN_OTHERS, "answer", "terminate"]
            others = typed | {
                "coordinate": {"type": "array", "items": number, "minItems": 2, "maxItems": 2},
                "keys": {"type": "array", "items": {"type": "string"}, "maxItems": 4},
                "pixels": number | {"description": "To scroll. Positive is up, or right."},
                "time": _SECONDS,
                "status": {"enum": ["success", "failure"]},
            }
            return {
                "computer_use": ToolDefinition(description, {"action": {"enum": kinds}}, others)
            }
        ref = {"ref": {"type": "string"}}
        tree = self.pointing == "tree"
        position = ref if tree else {"x": number | {"description": unit}, "y": number}
        click, enter = "Click.", "Type into the field that you clicked"
        enter += "." if self.settings.desktop else ", replacing its text."
        if tree:
            click = "Click a button, link or checkbox, by its ref on the page."
            enter = "Fill in a textbox, or choose an option of a combobox."
        report = {"result": {"enum": ["pass", "fail"]}, "summary": _TEXT}
        return {
            "screenshot": ToolDefinition("See the screen. Do this first.", {}, {}, True),
            "click": ToolDefinition(click, position, {}),
            "double_click": ToolDefinition("Double-click.", position, {}),
            "type": ToolDefinition(enter, ref if tree else {}, typed),
            "key": ToolDefinition("Press a key, such as Enter or ctrl+a.", {"key": _TEXT}, {}),
            "scroll": ToolDefinition(
                "Scroll.", {"direction": {"enum": [*_SCROLL_DIRECTIONS]}}, position, True
            ),
            "wait": ToolDefinition("Wait, then look.", {"seconds": _SECONDS}, {}, True),
            "done": ToolDefinition(
                "Finish, and say if the screen is as expected.", report, {}, True
            ),
        }

    def parse(self, tool: str, arguments: JsonObject, size: Size) -> Action:
        """Parse a call to one of our tools or to `computer_use`, whose actions have like names."""
        kind, point, ref = (
            arguments.get("action", tool),
            self._parse_point(arguments, size),
            arguments.get("ref", ""),
        )
        needs_point = kind in (*_QWEN_CLICKS, "mouse_move", "left_click_drag")
        if needs_point and tool == "computer_use" and not point:
            raise ToolError(f"{kind} needs `coordinate`.")
        if kind == "click" or kind in _QWEN_CLICKS:
            return Action("click", point, ref, *_QWEN_CLICKS.get(kind, ("left", 1)))
        match kind:
            case "mouse_move" | "left_click_drag":
                return Action("move" if kind == "mouse_move" else "drag", point)
            case "type":
                if ("text" in arguments) == (is_secret := "secret" in arguments):
                    raise ToolError(f"Give `text`{' or `secret`' * bool(self.settings.secrets)}.")
                text = (
                    self.settings.secrets[arguments["secret"]] if is_secret else arguments["text"]
                )
                return Action("type", point, ref, text=text, is_secret=is_secret)
            case "key":
                return Action(
                    "key",
                    keys=_parse_keys(arguments.get("key", "+".join(arguments.get("keys", ())))),
                )
            case "scroll" if "direction" in arguments:
                return Action(
                    "scroll", point, ref, scroll_by=_SCROLL_DIRECTIONS[arguments["direction"]]
                )
            case "scroll" | "hscroll":
                if not (pixels := max(-10_000, min(arguments.get("pixels", 0), 10_000))):
                    raise ToolError(f"{kind} needs `pixels`.")
                scroll_by = (0, -pixels / size[1]) if kind == "scroll" else (pixels / size[0], 0)
                return Action("scroll", point, scroll_by=scroll_by)
            case "wait":
                return Action(
                    "wait", seconds=arguments.get("seconds" if tool == "wait" else "time", 1)
                )
            case "done":
                return Action("done", report=arguments)
            case "terminate":
                if "status" not in arguments:
                    raise ToolError("terminate needs `status`.")
                result = "pass" if arguments["status"] == "success" else "fail"
                return Action("done", report={"result": result})
        return Action("look")

    def _parse_point(self, arguments: JsonObject, size: Size) -> Point | None:
        if not ("coordinate" in arguments or ("x" in arguments and "y" in arguments)):
            return None
        x, y = arguments.get("coordinate") or (arguments["x"], arguments["y"])
        in_pixels = self.pointing == "qwen2.5-vl"
        width, height = size if in_pixels else (1000, 1000)
        last_x, last_y = width - in_pixels, height - in_pixels
        if not (0 <= x <= last_x and 0 <= y <= last_y):
            raise ToolError(f"That is off the screen: x is 0 to {last_x}, and y 0 to {last_y}.")
        return min(x / width, 0.9999), min(y / height, 0.9999)


def _parse_keys(text: str) -> tuple[str, ...]:
    names = [re.sub(r"arrow|[ _]", "", name.lower()) for name in text.split("+")]
    keys = tuple(_KEYS.get(name, name) for name in names)
    known = names[-1] in _KEYS or re.fullmatch("[!-~]", names[-1])
    if not known or not set(keys[:-1]) <= set(_MODIFIERS):
        raise ToolError("Name one key, such as Enter, Tab, Escape, Down, F2 or ctrl+a.")
    return keys
