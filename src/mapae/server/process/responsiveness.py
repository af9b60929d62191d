"""Sets up the interpreter so that work on one large request does not hold up the others."""

import asyncio
import gc
import sys
from concurrent.futures import ThreadPoolExecutor

SWITCH_SECONDS = 0.0002
THREADS = 64


def keep_responsive() -> None:
    """Call this once, when the process has started."""
    # A request takes the interpreter's lock after each system call. While a thread works, it would
    # wait 5 ms every time.
    sys.setswitchinterval(SWITCH_SECONDS)
    # The default is as few as five threads, and quick jobs would queue behind long ones.
    asyncio.get_running_loop().set_default_executor(ThreadPoolExecutor(THREADS, "mapae"))
    # Otherwise each full collection scans every loaded module.
    gc.freeze()
