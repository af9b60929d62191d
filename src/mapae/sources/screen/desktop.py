"""This machine's display. Nothing here can tell what a click does, so every one can commit."""

import asyncio
import hashlib
import re
import sys
from typing import Any

import mss
from PIL import Image, ImageChops

from mapae.sources.python.functions import in_thread
from mapae.sources.screen.base import Action, Aim, Mask, Point, Screen, View
from mapae.tools import ToolError

CARET_PIXELS = 2
SETTLE_SECONDS = 0.2
NOTCHES_A_SCREEN = 10

_KEYS = {"Control": "ctrl", "Meta": "cmd", "Escape": "esc"}


class Desktop(Screen):
    def __init__(self, region: list[int] | None) -> None:
        self._region = region
        self._box: dict[str, int] = {}
        self._judged: Image.Image | None = None
        self._grab()  # a display that cannot be seen is refused at once

    async def look(self, mask: Mask) -> View:
        return View(await in_thread(self._grab))

    async def aim(self, action: Action) -> Aim:
        if action.only_looks:
            return Aim(False, point=action.point)
        now = await in_thread(self._grab)
        if not self._judged or self._differs(self._judged, now):
            self._judged = now
        return Aim(
            True, {"screen": hashlib.sha256(self._judged.tobytes()).hexdigest()[:16]}, action.point
        )

    async def act(self, action: Action, aim: Aim, approved: bool) -> None:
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
        """By more than a caret that blinks."""
        if old.size != new.size:
            return True
        left, _, right, _ = ImageChops.difference(old, new).getbbox() or (0, 0, 0, 0)
        return right - left > CARET_PIXELS * new.width / self._box["width"]

    def _place(self, point: Point) -> tuple[int, int]:
        """In the pointer's units, of which a scaled display has fewer than pixels."""
        box = self._box
        x, y = int(point[0] * box["width"]), int(point[1] * box["height"])
        return box["left"] + x, box["top"] + y

    def _perform(self, action: Action) -> None:
        from pynput import keyboard, mouse  # type: ignore[import-untyped]  # needs the display

        pointer, keys = mouse.Controller(), keyboard.Controller()
        if action.kind == "drag":
            pointer.press(mouse.Button.left)
        if point := action.point or ((0.5, 0.5) if action.kind == "scroll" else None):
            pointer.position = self._place(point)
        if action.kind == "drag":
            pointer.release(mouse.Button.left)
        elif action.kind == "click" or (action.kind == "type" and point):
            pointer.click(mouse.Button[action.button], action.clicks)
        elif action.kind == "scroll":
            right, down = (
                round(share * NOTCHES_A_SCREEN) or (share > 0) - (share < 0) for share in action.by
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
