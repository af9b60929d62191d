"""How often one transfer is sent after `kill -9`, and after two approvals at the same moment.

Usage: uv run python benchmarks/peers/trials.py [--trials N] [--only NAME ...]
"""

import argparse
import signal
import sys
import tempfile
from collections import Counter
from pathlib import Path

import model
import task
from contenders import CONTENDERS, print_table, started, title


class Trial:
    """One payment in its own folder. Each action runs in new processes."""

    def __init__(self, name, ask, root):
        self.name, self.ask = name, ask
        self.job = task.Job("", Path(tempfile.mkdtemp(dir=root)))
        self.job.ledger.touch()

    def act(self, action, copies=1, **settings):
        result = self.ask(str(self.job.folder), action, copies, settings)
        code = -signal.SIGKILL if settings.get("dies") else 0
        self.expect(result, result["codes"] == [code] * copies)
        return result["said"]

    def transfers(self):
        return len(self.job.ledger.read_text().split())

    def expect(self, seen, is_right):
        if not is_right:
            sys.exit(f"{title(self.name)}: the trial is void: {seen}, {self.transfers()} sent.")

    def crash(self):
        self.expect(self.act("start", dies=True), self.transfers() == 1)
        return self.act("resume")

    def approve(self, copies):
        said = self.act("start", needs_approval=True)
        self.expect(said, said == ["waiting: approval"] and self.transfers() == 0)
        return self.act("approve", copies, needs_approval=True)


def count(name, ask, root, trials):
    """Returns a row of the table, and the processes' final answers."""
    control = Trial(name, ask, root)
    said = control.approve(copies=1)
    control.expect(said, said == [task.PAID] and control.transfers() == 1)
    row, endings = [title(name)], Counter()
    for kind, play in (("crash", Trial.crash), ("two approvals", lambda t: t.approve(copies=2))):
        sent = Counter()
        for _ in range(trials):
            trial = Trial(name, ask, root)
            endings[f"{title(name)}, {kind}: {play(trial)}"] += 1
            sent[trial.transfers()] += 1
        row.append(", ".join(f"{n} in {times} of {trials}" for n, times in sorted(sent.items())))
    return row, endings


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    names = [name for name in CONTENDERS if name != "floor"]
    parser.add_argument("--trials", type=int, default=5)
    parser.add_argument("--only", nargs="+", choices=names, default=names)
    options = parser.parse_args()
    rows = []
    with tempfile.TemporaryDirectory() as root, model.running() as url:
        for name in options.only:
            with started(name, url, Path(root, name), "trials") as ask:
                row, endings = count(name, ask, root, options.trials)
            rows.append(row)
            for ending, times in endings.items():
                print(f"{times} x {ending}", flush=True)
    print()
    print_table(["Transfers sent", "Crash, then resume", "Two approvals at once"], rows)


if __name__ == "__main__":
    main()
