"""Sets up the interpreter so that work on one large request does not hold up the others."""

import gc
import sys

SWITCH_SECONDS = 0.0002


def keep_responsive() -> None:
    """Call this once, when the process has started."""
    # A request takes the interpreter's lock after each system call. While a thread works, it would
    # wait 5 ms every time.
    sys.setswitchinterval(SWITCH_SECONDS)
    # Otherwise each full collection scans every loaded module.
    gc.freeze()
