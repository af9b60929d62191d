"""How far a long job is: bars on a terminal, and a line for each tenth elsewhere."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager

from rich import progress as rich
from rich.console import Console

from mapae.cli.output import Output, as_text


@contextmanager
def progress(out: Output) -> Iterator[Callable[[str, int, int], None]]:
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
