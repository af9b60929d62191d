"""Sets up the interpreter so that work on one large request does not hold up the others."""

import asyncio
import gc
import sys
from importlib import import_module

from mapae.grounding import actions
from mapae.privacy.policy import Policy
from mapae.server.rendering.i18n import ENGLISH

SWITCH_SECONDS = 0.0002
YOUNG_THRESHOLDS = 700, 10
"""Python's defaults, which give short pauses. The command raises them for its start-up."""
COLLECTION_SECONDS = 60
FEWEST_YOUNG_COLLECTIONS, MOST_YOUNG_COLLECTIONS = 10, 500
"""Between two full collections. The most bounds the garbage that can pile up in that time."""


def keep_responsive() -> None:
    """Call this once, when the process has started."""
    # A request takes the interpreter's lock after each system call. While a thread works, it would
    # wait 5 ms every time.
    sys.setswitchinterval(SWITCH_SECONDS)
    # Otherwise the first run would do this while other requests wait.
    import_module("mapae.models.client")
    ENGLISH.has("")
    _ = actions.named_in("a"), actions.asked_for("a"), list(actions.statements("refund"))
    Policy().redact("김민수 고객님, 010-2345-6789, kim@example.com")
    # Otherwise each full collection scans every loaded module.
    gc.freeze()
    # Building one large value would start many full collections, and each scans all of it.
    gc.set_threshold(*YOUNG_THRESHOLDS, MOST_YOUNG_COLLECTIONS)
    asyncio.get_running_loop().call_later(COLLECTION_SECONDS, _collect_periodically)


def _collect_periodically() -> None:
    if gc.get_count()[2] >= FEWEST_YOUNG_COLLECTIONS:
        gc.collect()
    asyncio.get_running_loop().call_later(COLLECTION_SECONDS, _collect_periodically)
