"""Moves work on large values off the event loop, so that it does not stall other requests.

A thread helps only while it runs Python code. One call into C, such as a regular expression or
`json.dumps`, keeps the interpreter's lock until it returns, so large values are handled in parts.
"""

import asyncio
from collections.abc import Callable, Iterable, Iterator
from itertools import islice
from typing import ParamSpec, TypeVar

from pydantic import BaseModel

LARGE = 5000
"""The characters that take about 10 ms to mask, if they are dense with personal data."""
ITEM_CHARACTERS = 10
"""What an item of a list or an object counts as, besides its own text."""
BATCH_ITEMS = 2000

_SCALARS = frozenset({type(None), bool, int, float})

P = ParamSpec("P")
T = TypeVar("T")


async def offload(subject: object, work: Callable[P, T], *args: P.args, **kwargs: P.kwargs) -> T:
    """Call `work` in a thread if its `subject` is large. Otherwise a thread would cost more."""
    if is_large(subject):
        return await asyncio.to_thread(work, *args, **kwargs)
    return work(*args, **kwargs)


def is_large(value: object, limit: int = LARGE) -> bool:
    """Return whether a JSON value or a Pydantic model has over `limit` characters, roughly."""
    pending = [value]
    for item in pending:  # grows during the loop
        if type(item) in _SCALARS:
            continue
        if isinstance(item, (str, bytes)):
            limit -= len(item)
        elif isinstance(item, (dict, list, tuple)):
            limit -= len(item) * ITEM_CHARACTERS
            if limit >= 0:
                pending += item
                pending += item.values() if isinstance(item, dict) else ()
        elif BaseModel in type(item).__mro__:  # `isinstance` is slow for an abstract class
            limit -= 1  # so that models which refer to each other come to an end
            pending += vars(item).values()
        if limit < 0:
            return True
    return False


def batches(items: Iterable[T], size: int = BATCH_ITEMS) -> Iterator[list[T]]:
    """Yield lists that are short enough to pass to one call into C."""
    remaining = iter(items)
    while batch := list(islice(remaining, size)):
        yield batch
