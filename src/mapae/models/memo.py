"""A run sends its whole history at every step, so work on a message is done once."""

import weakref
from collections.abc import Callable
from typing import Any, TypeVar

T = TypeVar("T")


def remembered(function: Callable[..., T]) -> Callable[..., T]:
    """Cache by the identity of immutable arguments, for as long as the first of them lives.

    The result must not be, or refer to, that first argument.
    """
    results: dict[int | tuple[int, ...], tuple[T, object, object]] = {}

    def recall(owner: Any, *others: Any) -> T:
        key = (id(owner), *map(id, others)) if others else id(owner)
        if not (known := results.get(key)):
            watch = weakref.ref(owner, lambda _: results.pop(key, None))
            known = results[key] = (function(owner, *others), others, watch)
        return known[0]

    return recall
