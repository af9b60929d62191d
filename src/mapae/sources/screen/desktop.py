"""This machine's display as the screen.

Nothing here can tell what a click does, so every click is treated as able to commit a change.
"""

import asyncio
import hashlib
import re
import sys
from typing import Any

import mss
from PIL import Image, ImageChops

from mapae.sources.screen.base import Action, ActionTarget, Mask, Point, Screen, Screenshot
from mapae.tools import ToolError
from mapae.user_threads import in_thread

CARET_PIXELS = 2
SETTLE_SECONDS = 0.2
WHEEL_NOTCHES_PER_SCREEN = 10

_KEYS = {"Control": "ctrl", "Meta": "cmd", "Escape": "esc"}


class Desktop(Screen):
    def __init__(self, region: list[int] | None) -> None:
        self._region = region
        self._box: dict[str, int] = {}
        self._inspected: Image.Image | None = None
        self._grab()  # fail now if the display cannot be captured

    async def capture(self, mask: Mask) -> Screenshot:
        return Screenshot(await in_thread(self._grab))

    async def inspect(self, action: Action) -> ActionTarget:
        if action.is_read_only:
            return ActionTarget(False, point=action.point)
        now = await in_thread(self._grab)
        if not self._inspected or self._differs(self._inspected, now):
            self._inspected = now
        return ActionTarget(
            True,
            {"screen": hashlib.sha256(self._inspected.tobytes()).hexdigest()[:16]},
            action.point,
        )

    async def act(self, action: Action, target: ActionTarget, approved: bool) -> None:
        await in_thread(lambda: self._perform(action))
        await asyncio.sleep(SETTLE_SECONDS)

    def _grab(self) -> Image.Image:
        try:
            with mss.MSS() as display:
                main = display.monitors[1]
                left, top, width, height = self._region or (0, 0, main["width"], main["height"])
                corner = {"left": main["left"] + left, "top": main["top"] + top}
                self._box = corner | {"width": width, "height": height}
                shot = display.grab(self._box)
        except mss.ScreenShotError as error:
            raise ToolError(f"The desktop cannot be seen: {error}") from None
        return Image.frombytes("RGB", shot.size, shot.rgb)

    def _differs(self, old: Image.Image, new: Image.Image) -> bool:
        """Return whether the images differ by more than a blinking caret."""
        if old.size != new.size:
            return True
        left, _, right, _ = ImageChops.difference(old, new).getbbox() or (0, 0, 0, 0)
        return right - left > CARET_PIXELS * new.width / self._box["width"]

    def _to_pointer_units(self, point: Point) -> tuple[int, int]:
        """Convert a point to pointer units, which differ from pixels on a scaled display."""
        box = self._box
        x, y = int(point[0] * box["width"]), int(point[1] * box["height"])
        return box["left"] + x, box["top"] + y

    def _perform(self, action: Action) -> None:
        from pynput import keyboard, mouse  # type: ignore[import-untyped]  # needs the display

        pointer, keys = mouse.Controller(), keyboard.Controller()
        if action.kind == "drag":
            pointer.press(mouse.Button.left)
        if point := action.point or ((0.5, 0.5) if action.kind == "scroll" else None):
            pointer.position = self._to_pointer_units(point)
        if action.kind == "drag":
            pointer.release(mouse.Button.left)
        elif action.kind == "click" or (action.kind == "type" and point):
            pointer.click(mouse.Button[action.button], action.clicks)
        elif action.kind == "scroll":
            right, down = (
                round(fraction * WHEEL_NOTCHES_PER_SCREEN) or (fraction > 0) - (fraction < 0)
                for fraction in action.scroll_by
            )
            pointer.scroll(right, -down)
        if sys.platform == "linux" and action.text:
            from mapae.sources.screen.x11_typing import type_text

            type_text(action.text)
        else:
            keys.type(action.text)
        if action.keys:
            *modifiers, last = (_key(keyboard.Key, name) for name in action.keys)
            with keys.pressed(*modifiers):
                keys.tap(last)


def _key(named: Any, name: str) -> Any:
    if len(name) == 1:
        return name
    return named[_KEYS.get(name) or re.sub("^page", "page_", name.lower().removeprefix("arrow"))]
