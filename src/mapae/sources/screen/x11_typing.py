"""Typing on X11, where a character that no key has must borrow a key.

pynput puts several characters on one borrowed key, and windows then read the wrong syllable.
"""

import time
from contextlib import closing

from Xlib import XK, X, display  # type: ignore[import-untyped]
from Xlib.ext import xtest  # type: ignore[import-untyped]

READING_SECONDS = 1
"""What a window is given to read a key, before that key stands for another character."""

_HANGUL = range(0x0100AC00, 0x0100D7A4)
_CONTROLS = {"\n": XK.XK_Return, "\t": XK.XK_Tab}
_borrowed: set[int] = set()


def type_text(text: str) -> None:
    with closing(display.Display()) as x:
        first, last = x.display.info.min_keycode, x.display.info.max_keycode
        keys = dict(enumerate(x.get_keyboard_mapping(first, last - first + 1), first))
        # Those that hold Hangul were borrowed by an earlier process.
        _borrowed.update(code for code, row in keys.items() if not any(row) or row[0] in _HANGUL)
        places = {
            row[level]: (code, level)
            for level in (1, 0)
            for code, row in reversed(keys.items())
            if code not in _borrowed
        }
        shift, free, lent = places[XK.XK_Shift_L][0], sorted(_borrowed), dict[int, int]()
        for character in text:
            point = ord(character)
            symbol = _CONTROLS.get(character, point if point < 0x100 else 0x01000000 + point)
            if symbol not in places and symbol not in lent:
                if not free:
                    time.sleep(READING_SECONDS)
                    free, lent = sorted(_borrowed), {}
                lent[symbol] = free.pop()
                x.change_keyboard_mapping(lent[symbol], [(symbol, symbol)])
            code, level = places.get(symbol) or (lent[symbol], 0)
            held = [shift, code] if level else [code]
            for key in held:
                xtest.fake_input(x, X.KeyPress, key)
            for key in reversed(held):
                xtest.fake_input(x, X.KeyRelease, key)
            x.sync()
            time.sleep(0.01)
