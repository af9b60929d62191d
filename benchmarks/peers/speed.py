"""Compares CPU, memory and storage per step with other frameworks, then runs Mapae at scale.

Usage: uv run python benchmarks/peers/speed.py [--rounds N] [--only NAME ...] [--no-scale]
"""

import argparse
import asyncio
import sqlite3
import sys
import tempfile
from contextlib import ExitStack, closing
from pathlib import Path
from statistics import median

import large_journal
import model
import task
from contenders import CONTENDERS, print_table, started, title

OURS = ("mapae", "mapae-cli", "mapae-http", "mapae-openai")
NAMES = ("floor", *OURS, "agno", "agno-steps", "openai", "langgraph", "pydantic")
SHORT_RUNS_PER_ROUND = 3


def stored(folder):
    """Returns the bytes in use. Write-ahead log pages count as part of their database."""
    total = 0
    for file in folder.rglob("*"):
        if file.suffix == ".db":
            with closing(sqlite3.connect(file)) as database:
                pages, free, size = (
                    database.execute(f"PRAGMA {name}").fetchone()[0]
                    for name in ("page_count", "freelist_count", "page_size")
                )
            total += (pages - free) * size
        elif file.is_file() and not file.name.endswith(("-wal", "-shm")):
            total += file.stat().st_size
    return total


def run(name, ask, steps, first):
    result = ask(steps, first)
    if result["said"] != task.answer(steps):
        sys.exit(f"{title(name)} did not make its {steps} steps: {result['said']}")
    return result


def measure(workers, root, steps, rounds):
    """Runs the rounds. Each has new records and starts with a different contender."""
    names = list(workers)
    before = {name: stored(root / name) for name in names}
    results = {name: [] for name in names}
    for number in range(rounds):
        turn = number % len(names)
        for name in names[turn:] + names[:turn]:
            results[name].append(run(name, workers[name], steps, first=(number + 1) * steps))
    return {
        name: {
            "cpu": median(each["cpu"] for each in runs) * 1000 / steps,
            "range": [pick(each["cpu"] for each in runs) * 1000 / steps for pick in (min, max)],
            "wall": median(each["wall"] for each in runs) * 1000 / steps,
            "peak": runs[-1]["peak"] / 1e6,
            "stored": (stored(root / name) - before[name]) / 1000 / steps / rounds,
        }
        for name, runs in results.items()
    }


def report(steps, figures):
    head = [f"{steps:,} steps", "CPU ms a step", "Range", "Wall ms a step", "Peak MB", "kB a step"]
    rows = [
        [
            title(name),
            f"{each['cpu']:.2f}",
            "{:.1f} to {:.1f}".format(*each["range"]),
            f"{each['wall']:.2f}",
            f"{each['peak']:.0f}",
            f"{each['stored']:.2f}",
        ]
        for name, each in figures.items()
    ]
    print_table(head, rows)
    peers = {name: each["cpu"] for name, each in figures.items() if name not in ("floor", *OURS)}
    for name in filter(figures.__contains__, OURS if peers else ()):
        fastest = min(peers, key=peers.get)
        ratio = figures[name]["cpu"] / peers[fastest]
        print(f"{title(name)}: {ratio:.2f} of the CPU of the fastest peer, {title(fastest)}.")
    print()


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--only", nargs="+", choices=CONTENDERS, default=NAMES)
    parser.add_argument("--no-scale", action="store_true", help="only 10 and 100 steps")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as temporary, model.running() as url:
        root = Path(temporary)
        # Compiling a first import would raise the peak memory.
        for name in (name for name in options.only if name not in OURS[1:]):
            with started(name, url, root / f"{name}-first", "speed") as ask:
                run(name, ask, 1, first=0)
        with ExitStack() as stack:
            workers = {
                name: stack.enter_context(started(name, url, root / name, "speed"))
                for name in options.only
            }
            for name, ask in workers.items():
                run(name, ask, 10, first=0)  # the warm-up
            # The command's start-up would be most of a short run.
            short = {name: ask for name, ask in workers.items() if name != "mapae-cli"}
            report(10, measure(short, root, 10, options.rounds * SHORT_RUNS_PER_ROUND))
            report(100, measure(workers, root, 100, options.rounds))
            if options.no_scale:
                return
            alone = {name: workers[name] for name in ("floor", "mapae") if name in workers}
            report(1000, measure(alone, root, 1000, 1))
        asyncio.run(large_journal.compare(url, root))


if __name__ == "__main__":
    main()
