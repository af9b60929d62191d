"""Inspects a reply while it streams: what the user may see, and when to stop reading.

From the first thing that may be markup, text waits for the whole reply to be read.
"""

import re
from collections.abc import Callable

from mapae.models.base import Request
from mapae.models.parsing.dialects import MARKERS
from mapae.models.parsing.json_repair import OfferedTools
from mapae.models.parsing.reply import MAX_CALLS, THINKING_TAGS, join_surrogates, split_thinking
from mapae.models.parsing.tool_calls import find_calls
from mapae.models.prompting import CALL_TAGS
from mapae.models.providers.base import StreamAccumulator

_HELD = (*MARKERS, *THINKING_TAGS, "</think>", "</TOOLCALL", "<end_function_call>")
_MARKUP = re.compile("|".join(map(re.escape, _HELD)) + r"|\n[ \t]*+(?:\{|\[\s*+(?:\{|[\w.:-]++\())")
_BEGINNINGS = {marker[:size] for marker in _HELD for size in range(1, len(marker))}
_MAYBE = re.compile(rf"(?:{'|'.join(map(re.escape, _BEGINNINGS))}|\n[ \t]*+\[?\s*+[\w.:-]*+)\Z")
_LINE_CALL = re.compile(r"\n[ \t]*+([\w.:-]++)\(")
_END_OF_THOUGHT = "\n</think>"
_LONGEST_WAIT = 400


class TextStreamFilter:
    def __init__(
        self, on_text: Callable[[str], None], request: Request, *, in_thought: bool
    ) -> None:
        """`in_thought`: the template may have opened a thought, so text starts as reasoning."""
        self._on_text = on_text
        self._request = request
        self._starts_in_thought = in_thought
        self._shown: list[str] = []

    def start(self, draft: StreamAccumulator) -> Callable[[str], None]:
        """Begin an attempt. After one that showed text, the next is shown only when whole."""
        self._reasoning = draft.reasoning  # not the draft, which would refer back to this
        request = self._request
        self._holding = bool(self._shown or request.schema or request.force or request.choices)
        self._in_thought = self._starts_in_thought
        self._pending = "\n"
        return self._feed

    def finish(self, content: str) -> None:
        shown = "".join(self._shown)
        rest = content[len(shown) :] if content.startswith(shown) else f"\n{content}"
        if rest and content:
            self._on_text(rest)

    def _feed(self, piece: str) -> None:
        if self._holding:
            return
        text = self._pending + piece
        if not self._shown:
            text = self._past_thought(text)
            if self._in_thought:
                return
            self._holding = text.lstrip().startswith(("`", "~"))  # perhaps one fenced call
        line_call = _LINE_CALL.search(text) if self._request.tools else None
        found = [stop.start() for stop in (_MARKUP.search(text), line_call) if stop]
        if self._holding or found:
            self._holding, end = True, 0 if self._holding else min(found)
        else:
            maybe = _MAYBE.search(text, max(0, len(text) - _LONGEST_WAIT))
            end = maybe.start() if maybe else len(text) - ("\ud800" <= text[-1:] <= "\udbff")
        ready = text[:end].rstrip()
        self._pending = text[len(ready) :]
        self._holding |= len(self._pending) >= _LONGEST_WAIT
        if ready := join_surrogates(ready if self._shown else ready.lstrip()):
            self._shown.append(ready)
            self._on_text(ready)

    def _past_thought(self, text: str) -> str:
        opened = text.lstrip().startswith("<think>")
        self._in_thought = opened or (self._in_thought and not self._reasoning)
        if not self._in_thought:
            return text
        _, closer, rest = text.partition(_END_OF_THOUGHT)
        self._in_thought = not closer
        self._pending = text[-len(_END_OF_THOUGHT) :]
        return f"\n{rest}"


_OPENER, _CLOSER = CALL_TAGS


class OverrunDetector:
    """No server ends such a turn, so the model may invent a result and answer from it."""

    def __init__(self, request: Request, draft: StreamAccumulator) -> None:
        self._tools, self._draft = OfferedTools(request.tools), draft
        self._pieces = 0
        self._unchecked = ""
        self._checks_left = MAX_CALLS  # each one reads the whole text

    def trim(self) -> bool:
        """Cut the draft back to its calls if something else has begun, and say whether it did."""
        pieces = self._draft.text
        self._unchecked += "".join(pieces[self._pieces :])
        self._pieces = len(pieces)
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
                text = "".join(pieces).removesuffix(after)
                if self._ends_in_calls(text, after):
                    pieces[:] = [text]
                    return True
        return False

    def _ends_in_calls(self, text: str, after: str) -> bool:
        _, said, _ = split_thinking(text, self._tools, parsed=bool(self._draft.reasoning))
        block = find_calls(said, self._tools)
        if not block or block.problem or block.end < len(said):
            return False
        # Between two pieces of prose the call may be an example, which the reader must judge.
        is_result = after.lstrip().startswith(("<tool_r", "{", "["))
        return is_result or (not block.start and after.lstrip(" ").startswith("\n"))
