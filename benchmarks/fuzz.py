"""Fuzzes Mapae's own parsers for a given CPU time each.

Usage: uv run python benchmarks/fuzz.py [--seconds 600] [--seed 0] [PARSER ...]

To add a parser, write a function that builds one input from a `Random`, parses it and asserts what
must hold, and list it in `PARSERS`. The test suite runs the first seeds of each one.
"""

import argparse
import sys
import time
import traceback
from collections.abc import Callable
from random import Random

from fuzzing import amounts, articles, replies, tables

PARSERS: dict[str, Callable[[Random], None]] = {
    "replies": replies.check,
    "amounts": amounts.check,
    "tables": tables.check,
    "articles": articles.check,
}
MAX_SECONDS = 2
"""The most CPU time for one input. The largest have about 50,000 characters."""


def fuzz(name: str, first_seed: int, seconds: float) -> bool:
    """Try one seed after another, until the time is up or one fails."""
    seed, slowest, deadline = first_seed, (0.0, first_seed), time.process_time() + seconds
    while (began := time.process_time()) < deadline:
        try:
            PARSERS[name](Random(seed))
            assert time.process_time() - began < MAX_SECONDS, "the input took too long"
        except Exception:
            traceback.print_exc()
            print(f"{name}: failed. Repeat it with: --seed {seed} {name}")
            return False
        slowest = max(slowest, (time.process_time() - began, seed))
        seed += 1
    took = f"the slowest took {slowest[0] * 1000:.0f} ms (seed {slowest[1]})"
    print(f"{name}: {seed - first_seed:,} inputs passed; {took}", flush=True)
    return True


if __name__ == "__main__":
    options = argparse.ArgumentParser(description="Fuzz Mapae's own parsers.")
    options.add_argument("parsers", nargs="*", metavar="PARSER", help=", ".join(PARSERS))
    options.add_argument("--seconds", type=float, default=600, help="CPU time for each parser")
    options.add_argument("--seed", type=int, default=0, help="the first seed")
    given = options.parse_args()
    if unknown := set(given.parsers) - set(PARSERS):
        options.error(f"no parser is named {unknown.pop()!r}")
    passed = [fuzz(name, given.seed, given.seconds) for name in given.parsers or PARSERS]
    sys.exit(not all(passed))
