"""What every contender is asked to do, and what its tools return. Standard library only."""

import json
import os
import random
import signal
import time
from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from functools import cache
from pathlib import Path

INSTRUCTIONS = "You work at a wholesaler's order desk. Use the tools."
PAY = "Read 2 records, from number 0, then transfer 5."
PAY_ONLY = "Read 0 records, from number 0, then transfer {amount}."
PAID = "Sent."
RESULT_BYTES = 1000

GOODS = ("copy paper", "toner", "desk lamp", "cable tray", "monitor arm", "label printer")
SENTENCES = (
    "The buyer asked whether {} units of {} could ship before the end of the quarter.",
    "The warehouse counted {} cartons of {} and found two of them damaged by water.",
    "Finance agreed to a credit of {} dollars for the late delivery of the {}.",
    "Under clause {} of the supply agreement, the {} may be returned within thirty days.",
    "A revised quote for {} more of the {} went out on Tuesday and has not been answered.",
)


@dataclass(frozen=True)
class Job:
    url: str
    folder: Path
    """The folder for everything that the contender stores."""
    option: str = ""
    needs_approval: bool = False
    dies: bool = False
    bank_seconds: float = 0.2
    """How long a transfer takes, so that two approvals at once overlap."""

    @property
    def ledger(self):
        return self.folder.with_suffix(".ledger")

    def transfer(self, amount):
        """Appends a transfer to the ledger. It takes no idempotency key."""
        with self.ledger.open("a") as ledger:
            ledger.write(f"{amount}\n")
        if self.dies:
            os.kill(os.getpid(), signal.SIGKILL)
        time.sleep(self.bank_seconds)
        return "sent"


@dataclass(frozen=True)
class Actions:
    """Each action takes a conversation's name, and returns the answer or the run's status."""

    start: Callable[[str, str], Awaitable[str]]
    resume: Callable[[str], Awaitable[str]] | None = None
    approve: Callable[[str], Awaitable[str]] | None = None


def request(steps, first=0):
    return f"Read {steps} records, from number {first}."


def answer(steps):
    return f"I read all {steps}."


def last_words(number):
    """Returns a record's ending, which names the next record so that the model need not guess."""
    return f"end of record {number}; the next is {number + 1}."


@cache
def record(number):
    """Returns an order as JSON, with an e-mail address to mask, or a case note in prose."""
    chance = random.Random(number)

    def prose(size):
        notes = (
            chance.choice(SENTENCES).format(chance.randint(2, 900), chance.choice(GOODS))
            for _ in range(20)
        )
        return f"{' '.join(notes)[: size - len(last_words(number)) - 1]} {last_words(number)}"

    if number % 2:
        return prose(RESULT_BYTES)
    order = {
        "order": f"PO-{chance.randint(10_000, 99_999)}",
        "placed": f"2026-{chance.randint(1, 12):02}-{chance.randint(1, 28):02}",
        "status": chance.choice(("open", "packed", "shipped", "invoiced")),
        "contact": f"buyer{number}@example.com",
        "lines": [
            {
                "sku": f"SKU-{chance.randint(100, 999)}",
                "item": item,
                "quantity": chance.randint(1, 60),
                "price": chance.randint(300, 90_000) / 100,
            }
            for item in GOODS
        ],
        "note": "",
    }
    return json.dumps(order | {"note": prose(RESULT_BYTES - len(json.dumps(order)))})


def customers(size):
    """Returns prose of about `size` bytes, with a new phone number and address in each line."""
    lines = (
        f"Customer {n} asked us to call 010-{2000 + n // 10_000}-{n % 10_000:04}, or to write to "
        f"buyer{n:06}@example.com, before the next delivery goes out.\n"
        for n in range(size // 122)
    )
    return f"{last_words(size)}\n{''.join(lines)}"
