"""Streams an answer's masked text to clients, and withdraws drafts that were replaced."""

import asyncio
import re
from collections import deque
from collections.abc import Callable, Iterable
from contextlib import AbstractContextManager
from typing import Self

from mapae.journal import events as ev
from mapae.journal.events import Delta
from mapae.knowledge.office_phone_display import DisplayVault
from mapae.run_context import RunContext

_SPACE = re.compile("[ \n]")
_LOOK_BACK = 200
_MAX_WITHHELD = 400
_PIECE_CHARACTERS, _PIECES_AT_ONCE = 100, 10
"""How much of a backlog is checked together, and how much in one turn of the event loop."""
_PAUSE_SECONDS = 0.04
"""Between deltas. A reader cannot tell, and a fast model's tokens share one check and one write."""


class AnswerStream(AbstractContextManager["AnswerStream"]):
    """Holds back text for which `withhold` is true, since steering may reject the reply."""

    def __init__(
        self, context: RunContext, is_shown: bool, withhold: Callable[[str], bool] | None
    ) -> None:
        self._context, self._run, self._signals = context, context.log.id, context.journal.pubsub
        self._is_shown, self._withhold = is_shown, withhold
        self._masking = DisplayVault(context.vault.policy, context.log).stream()
        self._sentence = self._pending = ""
        self._waits_for_end = False
        self._unread: deque[str] = deque()
        """Text is masked only once someone follows the run."""
        self._pause: asyncio.TimerHandle | None = None
        self._sent: list[str] = []

    def __enter__(self) -> Self:
        if self._is_shown:
            self._signals.drafts[self._run] = self.text_so_far
        return self

    def __exit__(self, error: type[BaseException] | None, *_: object) -> None:
        if self._pause:
            self._pause.cancel()
        if self._is_shown:
            self._signals.drafts.pop(self._run, None)
            while error and self._unread:
                self._catch_up()
            self._context.interrupted_answer = "".join(self._sent) if error else ""

    def feed(self, chunk: str) -> None:
        if self._is_shown:
            starts = range(0, len(chunk), _PIECE_CHARACTERS)
            self._unread.extend(chunk[at : at + _PIECE_CHARACTERS] for at in starts)
            if not self._pause:
                self._send_unread()

    async def finish(self, content: str) -> None:
        while self._unread and self._signals.wants_text(self._run):
            self._catch_up()
            await asyncio.sleep(0)
        if self._unread:  # nobody follows, and the whole reply is about to be recorded
            self._unread, self._sent = deque(), []
            return
        if not (self._pending and self._withhold and self._withhold(content)):
            self._release(len(self._pending))
        self._send(self._masking.flush())

    def text_so_far(self) -> str:
        self._catch_up()
        return "".join(self._sent)

    def _send_unread(self) -> None:
        self._pause = None
        if self._unread and self._signals.wants_text(self._run):
            sent = len(self._sent)
            self._catch_up()
            if self._unread or len(self._sent) > sent:
                loop = asyncio.get_running_loop()
                self._pause = loop.call_later(_PAUSE_SECONDS, self._send_unread)

    def _catch_up(self) -> None:
        text = ""
        while self._unread and len(text) < _PIECE_CHARACTERS * _PIECES_AT_ONCE:
            text += self._unread.popleft()
        for at in range(0, len(text), _PIECE_CHARACTERS):
            start = len(self._pending)
            self._pending += text[at : at + _PIECE_CHARACTERS]
            if not self._withhold:
                self._release(len(self._pending))
            elif not self._waits_for_end:
                # Whole words only, since half a number is another number.
                ends = [space.start() for space in _SPACE.finditer(self._pending, max(start, 1))]
                texts = ((end, self._sentence + self._pending[:end]) for end in reversed(ends))
                self._release(next((end for end, text in texts if not self._withhold(text)), 0))
                self._waits_for_end = len(self._pending) > _MAX_WITHHELD

    def _release(self, end: int) -> None:
        text, self._pending = self._pending[:end], self._pending[end:]
        self._sentence += text
        if len(self._sentence) > _LOOK_BACK:
            self._sentence = self._sentence[-_LOOK_BACK // 2 :].partition(" ")[2]
        self._send(self._masking.feed(text))

    def _send(self, text: str) -> None:
        if text:
            self._sent.append(text)
            self._signals.send(self._run, Delta(run=self._run, text=text))


class DraftTracker:
    """Detects that streamed text was replaced by a later reply or a tool call."""

    def __init__(self) -> None:
        self._streamed = False
        self._step: int | None = None
        """The step of the reply that the streamed text belongs to, once that is recorded."""

    def withdrawn_by(self, events: Iterable[ev.Event | ev.Delta]) -> bool:
        withdrawn = False
        for event in events:
            if isinstance(event, ev.Delta):
                withdrawn |= self._step is not None
                self._streamed, self._step = True, None
            elif isinstance(event, ev.ModelReplied) and self._streamed and self._step is None:
                self._step = event.step
            elif isinstance(event, ev.ToolCalled):
                withdrawn |= self._step not in (None, event.step)
                self._streamed, self._step = False, None
        return withdrawn
