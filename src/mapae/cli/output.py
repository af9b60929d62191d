"""Terminal and JSON output. Text is never interpreted as markup or as an escape sequence."""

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

# Wide spaces and emoji modifiers are harmless in prose, so they are not shown as escapes. Approval
# cards have already escaped them.
_TYPOGRAPHY = str.maketrans("\xa0\u2009\u202f\u3000", "    ", "\u200d\ufe0f")
# Characters that JSON leaves unescaped, but that a terminal or line reader would interpret.
_UNSAFE_IN_JSON = re.compile("[\x7f-\x9f\u2028\u2029\ud800-\udfff]")


def escape_text(text: str) -> str:
    return escape_invisible(text.replace("\r\n", "\n").translate(_TYPOGRAPHY))


def styled(*parts: Part) -> Text:
    pairs = [(part, "") if isinstance(part, str) else part for part in parts]
    return Text.assemble(*((escape_text(text), style) for text, style in pairs))


class Printer:
    """Prints a command's output: `record` only with `--json`, `line` and `table` only without."""

    def __init__(self, as_json: bool) -> None:
        self.as_json = as_json
        self.zone: tzinfo | None = None
        """The config's time zone, set when a runtime opens."""
        if as_json:
            # From here on, whatever a tool or its child process prints goes to standard error.
            self._records = os.fdopen(os.dup(1), "w", encoding="utf-8")
            os.dup2(2, 1)
        sys.stdout.reconfigure(errors="replace")  # type: ignore[union-attr]
        self.console = Console(soft_wrap=True)
        self._errors = Console(stderr=True, soft_wrap=True)
        logging.lastResort = _WarningHandler(self)  # unused if the command configures logging

    def fileno(self) -> int:
        """Return the real standard output, for a command that writes a file to it."""
        return self._records.fileno() if self.as_json else 1

    def record(self, value: dict[str, Any]) -> None:
        if self.as_json:
            text = json.dumps(value, ensure_ascii=False, default=_json_value)
            text = _UNSAFE_IN_JSON.sub(lambda match: f"\\u{ord(match[0]):04x}", text)
            print(text, file=self._records, flush=True)

    def line(self, *parts: Part, margin: Part = "", hang: Part | None = None) -> None:
        """Print text with `margin` before every row, so that untrusted text cannot imitate ours.

        `hang` replaces the margin after the first row. Text without a margin is never wrapped, so
        that a command in it can be copied.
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
        """Print text exactly to a file or a pipe, but escaped to a terminal."""
        if sys.stdout.isatty():  # not `console.is_terminal`, which FORCE_COLOR overrides
            self.line(text)
        elif not self.as_json:
            sys.stdout.buffer.write(text.encode(errors="replace"))

    def table(
        self, headings: Sequence[str], rows: Sequence[Sequence[str]], empty: str = ""
    ) -> None:
        """Print one line per row, never truncated, so that ids can be copied and searched for."""
        if empty and not rows:
            self.line(empty)
            return
        cells = [[escape_text(" ".join(cell.split())) for cell in row] for row in (headings, *rows)]
        widths = [max(map(cell_len, column)) for column in zip(*cells, strict=True)]
        for number, row in enumerate(cells):
            padded = (c + " " * (w - cell_len(c)) for c, w in zip(row, widths, strict=True))
            self.line(("  ".join(padded), "" if number else "bold"))

    def notice(self, text: str) -> None:
        self._errors.print(styled((text, "dim")))

    def error(self, text: str) -> None:
        self._errors.print(styled(("Error: ", "bold red"), text))


class _WarningHandler(logging.Handler):
    """Prints log warnings as escaped text, since they may quote another server."""

    def __init__(self, out: Printer) -> None:
        super().__init__(logging.WARNING)
        self._out = out

    def emit(self, record: logging.LogRecord) -> None:
        self._out.notice(self.format(record))


def _json_value(value: object) -> str:
    return value.isoformat() if isinstance(value, datetime) else str(value)


@contextmanager
def progress(out: Printer) -> Iterator[Callable[[str, int, int], None]]:
    """Yield a progress callback: it draws bars on a terminal, and otherwise logs every 10%."""
    from rich import progress as rich

    console = Console(stderr=True)
    label = rich.TextColumn("{task.description}", markup=False)
    columns = label, rich.BarColumn(), rich.MofNCompleteColumn(), rich.TimeElapsedColumn()
    bars = rich.Progress(*columns, console=console, transient=True)
    tasks: dict[str, rich.TaskID] = {}
    tenths: dict[str, int] = {}

    def advance(task: str, done: int, total: int) -> None:
        if console.is_terminal:
            bars.start()
            if task not in tasks:
                tasks[task] = bars.add_task(escape_text(task), total=total)
            bars.update(tasks[task], completed=done, total=total)
        elif 10 * done // total > tenths.get(task, 0):
            tenths[task] = 10 * done // total
            out.notice(f"{task}: {done:,} of {total:,}")

    try:
        yield advance
    finally:
        if tasks:
            bars.stop()
