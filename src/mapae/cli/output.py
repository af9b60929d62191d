"""All that a command prints. Text stays text: it is never read as markup or as an escape."""

import json
import logging
import os
import re
import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from datetime import datetime, tzinfo
from typing import Any

from rich.cells import cell_len
from rich.console import Console
from rich.text import Text

from mapae.values import escape_invisible

Part = str | tuple[str, str]
"""Text, or text and its Rich style."""

# Harmless in prose: wide spaces, and what joins or colours an emoji. A card has spelled them out.
_TYPOGRAPHY = str.maketrans("\xa0\u2009\u202f\u3000", "    ", "\u200d\ufe0f")
# What JSON lets through although a terminal obeys it or a reader ends the line there.
_UNSAFE_IN_JSON = re.compile("[\x7f-\x9f\u2028\u2029\ud800-\udfff]")


def as_text(text: str) -> str:
    return escape_invisible(text.replace("\r\n", "\n").translate(_TYPOGRAPHY))


def styled(*parts: Part) -> Text:
    pairs = [(part, "") if isinstance(part, str) else part for part in parts]
    return Text.assemble(*((as_text(text), style) for text, style in pairs))


class Printer:
    """`record` prints only with `--json`, and `line` and `table` only without it."""

    def __init__(self, as_json: bool) -> None:
        self.as_json = as_json
        self.zone: tzinfo | None = None
        """The config's, once a runtime is open."""
        if as_json:
            # From here on, whatever a tool or its child process prints goes to standard error.
            self._records = os.fdopen(os.dup(1), "w", encoding="utf-8")
            os.dup2(2, 1)
        sys.stdout.reconfigure(errors="replace")  # type: ignore[union-attr]
        self.console = Console(soft_wrap=True)
        self._errors = Console(stderr=True, soft_wrap=True)
        logging.lastResort = _Notices(self)  # a command that sets up logging has no use for it

    def fileno(self) -> int:
        """Standard output itself, for a command whose result is a file."""
        return self._records.fileno() if self.as_json else 1

    def record(self, value: dict[str, Any]) -> None:
        if self.as_json:
            text = json.dumps(value, ensure_ascii=False, default=_json_value)
            text = _UNSAFE_IN_JSON.sub(lambda match: f"\\u{ord(match[0]):04x}", text)
            print(text, file=self._records, flush=True)

    def line(self, *parts: Part, margin: Part = "", hang: Part | None = None) -> None:
        """Every row starts with the margin, so that no text can pass for a line of ours.

        `hang` replaces the margin after the first row. Text without a margin is never
        wrapped, so that a command in it can be copied.
        """
        if self.as_json:
            return
        text, first = styled(*parts), styled(margin)
        rest = first if hang is None else styled(hang)
        if margin and self.console.is_terminal:
            rows = text.wrap(self.console, max(self.console.width - first.cell_len, 10))
        else:
            rows = text.split("\n", allow_blank=True)
        for number, row in enumerate(rows):
            row.rstrip()
            self.console.print(Text.assemble(rest if number else first, row))

    def document(self, text: str) -> None:
        """Text to be saved: exact in a file or a pipe, and made harmless on a terminal."""
        if sys.stdout.isatty():  # not the console's word, which FORCE_COLOR sways
            self.line(text)
        elif not self.as_json:
            sys.stdout.buffer.write(text.encode(errors="replace"))

    def table(
        self, headings: Sequence[str], rows: Sequence[Sequence[str]], empty: str = ""
    ) -> None:
        """One line per row, never cut, so that ids can be copied and lines can be searched."""
        if empty and not rows:
            self.line(empty)
            return
        cells = [[as_text(" ".join(cell.split())) for cell in row] for row in (headings, *rows)]
        widths = [max(map(cell_len, column)) for column in zip(*cells, strict=True)]
        for number, row in enumerate(cells):
            padded = (c + " " * (w - cell_len(c)) for c, w in zip(row, widths, strict=True))
            self.line(("  ".join(padded), "" if number else "bold"))

    def notice(self, text: str) -> None:
        self._errors.print(styled((text, "dim")))

    def error(self, text: str) -> None:
        self._errors.print(styled(("Error: ", "bold red"), text))


class _Notices(logging.Handler):
    """A warning may quote another server, so it too is printed as text."""

    def __init__(self, out: Printer) -> None:
        super().__init__(logging.WARNING)
        self._out = out

    def emit(self, record: logging.LogRecord) -> None:
        self._out.notice(self.format(record))


def _json_value(value: object) -> str:
    return value.isoformat() if isinstance(value, datetime) else str(value)


@contextmanager
def progress(out: Printer) -> Iterator[Callable[[str, int, int], None]]:
    from rich import progress as rich

    console = Console(stderr=True)
    label = rich.TextColumn("{task.description}", markup=False)
    columns = label, rich.BarColumn(), rich.MofNCompleteColumn(), rich.TimeElapsedColumn()
    bars = rich.Progress(*columns, console=console, transient=True)
    tasks: dict[str, rich.TaskID] = {}
    tenths: dict[str, int] = {}

    def advance(doing: str, done: int, total: int) -> None:
        if console.is_terminal:
            bars.start()
            if doing not in tasks:
                tasks[doing] = bars.add_task(as_text(doing), total=total)
            bars.update(tasks[doing], completed=done, total=total)
        elif 10 * done // total > tenths.get(doing, 0):
            tenths[doing] = 10 * done // total
            out.notice(f"{doing}: {done:,} of {total:,}")

    try:
        yield advance
    finally:
        if tasks:
            bars.stop()
