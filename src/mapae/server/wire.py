"""JSON as it goes out: Hangul as it is, and never a line break inside a line."""

import json

from starlette.responses import JSONResponse

from mapae.values import Json

# JSON lets these through, but many clients end a line at them.
_BREAKS = {code: f"\\u{code:04x}" for code in (0x85, 0x2028, 0x2029)}

STREAM_HEADERS = {"X-Accel-Buffering": "no"}
"""Keeps nginx from holding a stream back."""


def encoded(value: Json) -> bytes:
    return json.dumps(value, ensure_ascii=False).translate(_BREAKS).encode(errors="replace")


class JsonReply(JSONResponse):
    def render(self, content: Json) -> bytes:
        return encoded(content)
