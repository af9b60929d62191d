"""Compares a turn over HTTP in a new conversation, after 100 turns, and after a large result.

Usage: uv run python benchmarks/peers/turns.py [--megabytes N] [--context TOKENS]
"""

import argparse
import tempfile
from functools import partial
from pathlib import Path

import model
import task
from mapae_process import Project, chat
from servers import expect, measure, numbers


def turn(client, conversation=None, number=None):
    message = task.request(1, number or next(numbers))
    expect(task.answer(1), str(chat(client, message, conversation=conversation)[-1]))


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--megabytes", type=float, default=1)
    parser.add_argument("--context", type=int, default=1_000_000, help="the model's, in tokens")
    options = parser.parse_args()
    with (
        tempfile.TemporaryDirectory() as temporary,
        model.running() as url,
        Project(url, Path(temporary, "mapae"), context=options.context).serving() as client,
    ):
        for _ in range(100):
            turn(client, "long")
        turn(client, "large", number=int(options.megabytes * 1e6))
        cases = {
            "The first turn": None,
            "After 100 turns": "long",
            f"After a result of {options.megabytes:g} MB": "large",
        }
        measure({name: (partial(turn, conversation=id), client) for name, id in cases.items()}, 3)


if __name__ == "__main__":
    main()
