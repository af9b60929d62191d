"""Notices when text that has been streamed will not be the answer."""

from collections.abc import Iterable

from mapae.journal import events as ev


class DraftTracker:
    """Streamed text is withdrawn once a later reply streams or calls a tool in its place."""

    def __init__(self) -> None:
        self._streamed = False
        self._step: int | None = None
        """Of the reply that the streamed text belongs to, once that is recorded."""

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
