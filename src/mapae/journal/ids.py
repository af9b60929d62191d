"""Ids that a person can read out. A call's id holds its run's."""

import base64
import os

from mapae.errors import NotFound


def new_id(prefix: str, seed: bytes | None = None) -> str:
    return prefix + base64.b32encode(seed or os.urandom(10)).decode().lower()[:13]


def call_id(run: str, number: int | str) -> str:
    return f"{run}-{number}"


def run_of(call: str) -> str:
    run, _, number = call.rpartition("-")
    if not run or not number:
        raise NotFound(f"There is no call {call}.")
    return run
