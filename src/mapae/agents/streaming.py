"""Pass a reply's text to the run's followers as it arrives, masked."""

from collections.abc import Callable

from mapae.gate.scope import Scope
from mapae.journal.events import Delta
from mapae.knowledge.office_phone_display import DisplayVault

_LOOK_BACK = 200
_LONGEST_WAIT = 400


class AnswerStream:
    """Text for which `withhold` is true waits, since its reply may be sent back to the model."""

    def __init__(
        self, scope: Scope, is_shown: bool, withhold: Callable[[str], bool] | None
    ) -> None:
        self._run, self._signals = scope.log.id, scope.journal.signals
        self._is_shown, self._withhold = is_shown, withhold
        self._masking = DisplayVault(scope.vault.policy, scope.log).stream()
        self._sentence = self._pending = ""
        self._waits_for_end = False

    def feed(self, piece: str) -> None:
        if not (self._is_shown and self._signals.wants_text(self._run)):
            return
        self._pending += piece
        if not self._withhold:
            self._release(len(self._pending))
        elif not (self._waits_for_end or piece.isalnum()):
            # Whole words only, since half a number is another number.
            end = max(self._pending.rfind(" "), self._pending.rfind("\n"))
            if end > 0 and not self._withhold(self._sentence + self._pending[:end]):
                self._release(end)
            self._waits_for_end = len(self._pending) > _LONGEST_WAIT

    def finish(self, content: str) -> None:
        if not (self._pending and self._withhold and self._withhold(content)):
            self._release(len(self._pending))
        self._send(self._masking.flush())

    def _release(self, end: int) -> None:
        text, self._pending = self._pending[:end], self._pending[end:]
        self._sentence += text
        if len(self._sentence) > _LOOK_BACK:
            self._sentence = self._sentence[-_LOOK_BACK // 2 :].partition(" ")[2]
        self._send(self._masking.feed(text))

    def _send(self, text: str) -> None:
        if text:
            self._signals.send(self._run, Delta(run=self._run, text=text))
