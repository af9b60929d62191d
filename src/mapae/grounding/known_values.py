"""Indexes the values that the user, tools, notes and instructions have given in a conversation."""

import re
import threading
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from decimal import Decimal
from weakref import WeakKeyDictionary

from mapae.grounding import kinds
from mapae.grounding.arguments import Argument, judged
from mapae.grounding.value_source import ValueSource, squeezed
from mapae.journal import events as ev
from mapae.journal.run_log import RunLog
from mapae.journal.state import RunState
from mapae.threads import is_large
from mapae.tools import Tool
from mapae.values import Json, leaves, to_text

CALCULATE = "calculate"
MAX_INDEXED_CHARS = 100_000
CONSTANTS = frozenset(map(Decimal, [*range(13), 24, 30, 52, 60, 100, 360, 365, "0.5", "0.25"]))
"""Numbers that a calculation may use without a source: counts, percent and calendar units."""

_OPERAND = re.compile(r"\d{1,3}(?:,\d{3})+(?!\d)(?:\.\d+)?|\d*\.?\d+")
_SELECT_LIST = re.compile(r"\bselect\b(.*?)(?:\bfrom\b|$)", re.IGNORECASE | re.DOTALL)
_SQL_CONSTANT = re.compile(r"'([^']*)'|\b(\d[\d.]*)")
_NOT_FOUND = re.compile(
    r"not (?:be )?found|no such|^(?:there is )?no \w+|\bhas no\b|unknown|not exist"
    r"|없습니다|없음|않는",
    re.IGNORECASE,
)


_EARLIER_SOURCES: WeakKeyDictionary[RunState, tuple[Mapping[str, Tool], list[ValueSource]]] = (
    WeakKeyDictionary()
)


class KnownValues:
    """Follows the run's journal incrementally, reading each event once."""

    def __init__(self, log: RunLog, earlier: Sequence[RunState], tools: Mapping[str, Tool]) -> None:
        self.state, self.earlier, self.tools = log.state, earlier, tools
        self._hidden = log.pii_values
        self._sources: list[ValueSource] = []
        self._events_read = 0
        self._lock = threading.RLock()

    @property
    def sources(self) -> list[ValueSource]:
        """Every source, oldest first."""
        with self._lock:  # large values are traced in a thread
            if not self._events_read:
                for state in self.earlier:
                    self._add_earlier(state)
            for event in self.state.events[self._events_read :]:
                self._add(self.state, event, event.seq)
                self._events_read += 1
        return self._sources

    @property
    def before_run(self) -> list[ValueSource]:
        """The sources from before this run's request."""
        sources = [source for source in self.sources if not source.seq]
        return sources[: len(sources) - 1 - len(self.state.started.notes)]

    def before(self, seq: int) -> Iterator[ValueSource]:
        """Yield the sources before an event, newest first."""
        return (source for source in reversed(self.sources) if source.seq < seq)

    def real(self, value: Json) -> Json:
        """Return the value behind a placeholder, for comparison only. Never show or store it."""
        return self._hidden.get(value, value) if isinstance(value, str) else value

    def gives(self, source: ValueSource, argument: Argument) -> bool:
        """Return whether the source has the argument's value, whether masked or not."""
        if source.gives(argument):
            return True
        # A value that arrived in the clear is masked once a call passes it as, say, an account.
        real = self.real(argument.value)
        if real == argument.value or argument.amount is not None:
            return real != argument.value and source.role != "tool" and source.mentions(real)
        return source.gives(replace(argument, value=real))

    def holds_operands(self, expression: str, sources: Sequence[ValueSource]) -> bool:
        """Return whether every number in the expression has a source. 15% also gives 0.15, 1.15 and
        0.85.
        """
        for operand in _OPERAND.findall(expression[:2000]):
            n = Decimal(operand.replace(",", ""))
            forms = [n, n * 100, abs(n - 1) * 100] if n < 2 else [n]
            given = (form in s.amounts for s in reversed(sources) if s.is_sound for form in forms)
            if n not in CONSTANTS and not any(given):
                return False
        return True

    def _add_earlier(self, state: RunState) -> None:
        """Reuse an earlier run's sources, with all that they have indexed."""
        tools, sources = _EARLIER_SOURCES.get(state, (None, []))
        if tools is self.tools:
            self._sources += sources
            return
        first = len(self._sources)
        for event in state.events:
            self._add(state, event, 0)
        _EARLIER_SOURCES[state] = self.tools, self._sources[first:]

    def _add(self, state: RunState, event: ev.Event, seq: int) -> None:
        match event:
            case ev.RunStarted():
                self._sources += [ValueSource("note", n.text, name=n.source) for n in event.notes]
                if not event.only_call:
                    self._sources.append(ValueSource("user", event.message))
            case ev.SystemPromptRecorded() if seq:
                self._sources.append(ValueSource("note", event.system, seq, "instructions"))
            case ev.Replied():
                self._sources.append(ValueSource("user", event.text, seq))
            case ev.Recorded(kind=""):  # a pattern's own code worked it out
                self._sources.append(ValueSource("note", event.value, seq, event.name))
            # What a sub-agent says is a model's writing too.
            case ev.ToolResult(status="ok") if event.stage != "internal" or event.stored:
                self._sources.append(self._result(state, event, seq))
            case ev.ToolResult(status="ok", tool="read_more"):
                self._sources.append(ValueSource("tool", event.result, seq, event.tool, event.call))

    def _result(self, state: RunState, result: ev.ToolResult, seq: int) -> ValueSource:
        name, arguments = result.tool, state.calls[result.call].proposed.arguments
        # Of a huge result, the model has seen one page. The others count once it reads them.
        is_huge = result.shown and is_large(result.result, MAX_INDEXED_CHARS)
        value = result.shown if is_huge else result.result
        source = ValueSource("tool", value, seq, result.answered_by or name, result.call)
        tool = self.tools.get(name)
        if name == CALCULATE:
            source.is_sound = self.holds_operands(to_text(arguments), self._sources)
            source.is_arbitrary = not any(
                Decimal(operand.replace(",", "")) in other.amounts
                for operand in _OPERAND.findall(to_text(arguments)[:2000])
                for other in reversed(self._sources)
                if other.name != "instructions" and not other.is_arbitrary
            )
        elif result.stage == "internal":  # a query's result also has the constants it selects
            selected = " ".join(_SELECT_LIST.findall(str(arguments.get("sql", ""))))
            constants = (text or number for text, number in _SQL_CONSTANT.findall(selected))
            source.echoes = {squeezed(value): "" for value in constants if len(value) > 2}
        elif tool and result.stage == "read":
            source.echoes = {
                squeezed(form): kinds.kind_of(path)
                for path, value in leaves(arguments)
                for form in (value, self.real(value))
            }
            source.is_sound = not state.calls[result.call].by_model or all(
                any(self.gives(other, argument) for other in reversed(self._sources))
                for argument in judged(tool, arguments)
                if argument.is_private
            )
        elif state.calls[result.call].by_model:
            source.echoes = {squeezed(value): "" for _, value in leaves(arguments)}
        return source


def found_nothing(result: Json, *, strict: bool = False) -> bool:
    """Return whether a result is empty or an error. With `strict`, it must say "not found"."""
    if isinstance(result, str):
        return not result.strip() or (len(result) < 200 and bool(_NOT_FOUND.search(result)))
    if not isinstance(result, dict):
        return result is None or result == []
    if error := result.get("error"):
        return not strict or found_nothing(to_text(error))
    nested = [value for value in result.values() if isinstance(value, list | dict)]
    is_empty = len(result) <= len(nested) + 2 and bool(nested) and not any(nested)
    return not result or is_empty or result.get("found") is False
