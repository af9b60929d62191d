"""Types text on X11 by remapping spare keys to the characters that the keyboard lacks.

pynput reuses one spare key for several characters, and windows then read the wrong syllable.
"""

import time
from contextlib import closing

from Xlib import XK, X, display  # type: ignore[import-untyped]
from Xlib.ext import xtest  # type: ignore[import-untyped]

REMAP_DELAY_SECONDS = 1
"""How long a window gets to read a key before that key is remapped to another character."""

_HANGUL = range(0x0100AC00, 0x0100D7A4)
_CONTROLS = {"\n": XK.XK_Return, "\t": XK.XK_Tab}
_spare_keys: set[int] = set()


def type_text(text: str) -> None:
    with closing(display.Display()) as x:
        first, last = x.display.info.min_keycode, x.display.info.max_keycode
        keys = dict(enumerate(x.get_keyboard_mapping(first, last - first + 1), first))
        # Keys that hold Hangul were remapped by an earlier process.
        _spare_keys.update(code for code, row in keys.items() if not any(row) or row[0] in _HANGUL)
        keycodes = {
            row[level]: (code, level)
            for level in (1, 0)
            for code, row in reversed(keys.items())
            if code not in _spare_keys
        }
        shift, free, remapped = keycodes[XK.XK_Shift_L][0], sorted(_spare_keys), dict[int, int]()
        for character in text:
            code_point = ord(character)
            symbol = _CONTROLS.get(
                character, code_point if code_point < 0x100 else 0x01000000 + code_point
            )
            if symbol not in keycodes and symbol not in remapped:
                if not free:
                    time.sleep(REMAP_DELAY_SECONDS)
                    free, remapped = sorted(_spare_keys), {}
                remapped[symbol] = free.pop()
                x.change_keyboard_mapping(remapped[symbol], [(symbol, symbol)])
            code, level = keycodes.get(symbol) or (remapped[symbol], 0)
            held = [shift, code] if level else [code]
            for key in held:
                xtest.fake_input(x, X.KeyPress, key)
            for key in reversed(held):
                xtest.fake_input(x, X.KeyRelease, key)
            x.sync()
            time.sleep(0.01)
