"""Inspects a reply while it streams: what the user may see, and when to stop reading."""

import re
from collections.abc import Callable

from mapae.models.base import Request
from mapae.models.parsing.dialects import MARKERS
from mapae.models.parsing.json_repair import OfferedTools
from mapae.models.parsing.reply import (
    MAX_CALLS,
    TEMPLATE_THINKING_TAGS,
    THINKING_TAGS,
    join_surrogates,
    split_thinking,
)
from mapae.models.parsing.tool_calls import find_calls
from mapae.models.prompting import CALL_TAGS
from mapae.models.providers.base import StreamAccumulator

_THINKING_CLOSERS = [THINKING_TAGS[tag] for tag in TEMPLATE_THINKING_TAGS]
_MARKUP_TOKENS = (*MARKERS, *THINKING_TAGS, *_THINKING_CLOSERS, "</TOOLCALL", "<end_function_call>")
_MARKUP = re.compile(
    "|".join(map(re.escape, _MARKUP_TOKENS)) + r"|\n[ \t]*+(?:\{|\[\s*+(?:\{|[\w.:-]++\())"
)
_MARKUP_PREFIXES = {marker[:size] for marker in _MARKUP_TOKENS for size in range(1, len(marker))}
_PARTIAL_MARKUP = re.compile(
    rf"(?:{'|'.join(map(re.escape, _MARKUP_PREFIXES))}|\n[ \t]*+\[?\s*+[\w.:-]*+)\Z"
)
_LINE_CALL = re.compile(r"\n[ \t]*+([\w.:-]++)\(")
_THINKING_END = re.compile("|".join(f"\n{closer}" for closer in _THINKING_CLOSERS))
_MAX_PENDING_CHARS = 400


class TextStreamFilter:
    """Passes the answer's text to a callback as it arrives, without markup or reasoning.

    From the first text that may be markup, the rest is held back until the reply has been parsed.
    """

    def __init__(
        self, on_text: Callable[[str], None], request: Request, *, in_thinking: bool
    ) -> None:
        """`in_thinking` says that the template may have opened `<think>` before the reply."""
        self._on_text = on_text
        self._request = request
        self._starts_in_thinking = in_thinking
        self._shown: list[str] = []

    def start(self, stream: StreamAccumulator) -> Callable[[str], None]:
        """Begin an attempt, and return the callback for its chunks.

        If an earlier attempt has shown text, this one is held back until it is complete.
        """
        self._reasoning = stream.reasoning  # holding `stream` would make a reference cycle
        request = self._request
        self._buffering = bool(self._shown or request.schema or request.force or request.choices)
        self._in_thinking = self._starts_in_thinking
        self._pending = "\n"
        return self._feed

    def finish(self, content: str) -> None:
        """Pass on the part of the parsed answer that has not been shown yet."""
        shown = "".join(self._shown)
        rest = content[len(shown) :] if content.startswith(shown) else f"\n{content}"
        if rest and content:
            self._on_text(rest)

    def _feed(self, chunk: str) -> None:
        if self._buffering:
            return
        text = self._pending + chunk
        if not self._shown:
            text = self._skip_thinking(text)
            if self._in_thinking:
                return
            self._buffering = text.lstrip().startswith(("`", "~"))  # perhaps one fenced call
        line_call = _LINE_CALL.search(text) if self._request.tools else None
        found = [stop.start() for stop in (_MARKUP.search(text), line_call) if stop]
        if self._buffering or found:
            self._buffering, end = True, 0 if self._buffering else min(found)
        else:
            partial = _PARTIAL_MARKUP.search(text, max(0, len(text) - _MAX_PENDING_CHARS))
            ends_in_half_character = "\ud800" <= text[-1:] <= "\udbff"
            end = partial.start() if partial else len(text) - ends_in_half_character
        ready = text[:end].rstrip()
        self._pending = text[len(ready) :]
        self._buffering |= len(self._pending) >= _MAX_PENDING_CHARS
        if ready := join_surrogates(ready if self._shown else ready.lstrip()):
            self._shown.append(ready)
            self._on_text(ready)

    def _skip_thinking(self, text: str) -> str:
        opened = text.lstrip().startswith(TEMPLATE_THINKING_TAGS)
        self._in_thinking = opened or (self._in_thinking and not self._reasoning)
        if not self._in_thinking:
            return text
        end = _THINKING_END.search(text)
        self._in_thinking = not end
        self._pending = text[-1 - max(map(len, _THINKING_CLOSERS)) :]
        return f"\n{text[end.end() :] if end else ''}"


_OPENER, _CLOSER = CALL_TAGS


class OverrunDetector:
    """Detects a model that continues after the calls that it wrote as text.

    No server ends such a turn, so the model may invent a result and answer from it.
    """

    def __init__(self, request: Request, stream: StreamAccumulator) -> None:
        self._tools, self._stream = OfferedTools(request.tools), stream
        self._chunks_seen = 0
        self._unchecked = ""
        self._checks_left = MAX_CALLS  # each one reads the whole text

    def trim(self) -> bool:
        """If other text follows the calls, remove it from the stream and return True."""
        chunks = self._stream.text
        self._unchecked += "".join(chunks[self._chunks_seen :])
        self._chunks_seen = len(chunks)
        while self._checks_left:
            _, closer, after = self._unchecked.partition(_CLOSER)
            if not closer:
                self._unchecked = self._unchecked[-len(_CLOSER) :]
                break
            if _OPENER.startswith(after.lstrip()):  # too early to tell
                break
            self._unchecked = after
            if not after.lstrip().startswith(_OPENER):
                self._checks_left -= 1
                text = "".join(chunks).removesuffix(after)
                if self._ends_in_calls(text, after):
                    chunks[:] = [text]
                    return True
        return False

    def _ends_in_calls(self, text: str, after: str) -> bool:
        _, answer, _ = split_thinking(text, self._tools, parsed=bool(self._stream.reasoning))
        block = find_calls(answer, self._tools)
        if not block or block.problem or block.end < len(answer):
            return False
        # A call with prose on both sides may be an example, so leave that to `parse_reply`.
        is_result = after.lstrip().startswith(("<tool_r", "{", "["))
        return is_result or (not block.start and after.lstrip(" ").startswith("\n"))
