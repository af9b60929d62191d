"""Runs the readers in a child process, under limits of memory and CPU time.

A small file can make a parser allocate gigabytes, crash in native code, or hold the GIL. In a child
process, that costs one refused file and stalls nobody.
"""

import gc
import os
import pickle
import resource
import signal
import subprocess
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import IO, Self, TypeVar, cast

from mapae.knowledge.readers.base import UnreadableFile

MAX_MEGABYTES, MIN_MEGABYTES, MEGABYTES_PER_MB = 2000, 400, 100
MAX_SECONDS, MIN_SECONDS, SECONDS_PER_MB = 120, 8, 20
"""A file's allowance of memory and CPU time grows with its size, so a small one costs little."""
SMALL_TEXT_BYTES = 100_000
"""Plain text up to this size cannot cost much, so it is read without starting a process."""

T = TypeVar("T")

_READY = b"ready"
_PLAIN_TEXT = (".txt", ".md", ".markdown")


class ReaderProcess:
    """Reads files one at a time. Its methods block, so call them in a thread."""

    def __init__(self) -> None:
        self._child: subprocess.Popen[bytes] | None = None

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *error: object) -> None:
        self._stop()

    def read(self, reader: Callable[[str, bytes], T], name: str, data: bytes) -> T:
        """Return `reader(name, data)`, or raise `UnreadableFile`."""
        if len(data) <= SMALL_TEXT_BYTES and name.lower().endswith(_PLAIN_TEXT):
            return reader(name, data)
        size = len(data) / 1e6
        megabytes = min(MIN_MEGABYTES + round(size * MEGABYTES_PER_MB), MAX_MEGABYTES)
        seconds = min(MIN_SECONDS + round(size * SECONDS_PER_MB), MAX_SECONDS)
        child = self._child = self._child or _start()
        assert child.stdin and child.stdout
        try:
            _send(child.stdin, (reader, name, data, megabytes, seconds))
            result = pickle.load(child.stdout)
        except (EOFError, OSError, ValueError, pickle.UnpicklingError):
            if self._stop() == -signal.SIGPROF:
                raise UnreadableFile(f"it takes over {seconds} seconds to read") from None
            problem = f"it is broken, or needs more than {megabytes:,} MB of memory to read"
            raise UnreadableFile(problem) from None
        if isinstance(result, UnreadableFile):
            raise result
        return cast(T, result)

    def _stop(self) -> int | None:
        child, self._child = self._child, None
        if child:
            with suppress(OSError), child:
                child.kill()
        return child.returncode if child else None


def _start() -> "subprocess.Popen[bytes]":
    # -P keeps the working folder off the import path. The child needs none of our secrets.
    kept = ("PYTHON", "LD_", "DYLD_", "LANG", "LC_", "PATH")
    child = subprocess.Popen(
        [sys.executable, "-P", "-c", f"from {__name__} import serve; serve()"],
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        stderr=subprocess.DEVNULL,
        env={name: value for name, value in os.environ.items() if name.startswith(kept)},
        start_new_session=True,  # so that Ctrl-C does not mark the file as unreadable
    )
    if not (child.stdout and child.stdout.read(len(_READY)) == _READY):
        with child:
            child.kill()
        raise RuntimeError(f"The process that reads files did not start with {sys.executable}.")
    return child


def _send(pipe: IO[bytes], value: object) -> None:
    pickle.dump(value, pipe, pickle.HIGHEST_PROTOCOL)
    pipe.flush()


def serve() -> None:
    """Answer the parent's requests until it closes the pipe."""
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    replies, sys.stdout = sys.stdout.buffer, sys.stderr
    gc.set_threshold(100_000)  # readers make many objects and little garbage
    replies.write(_READY)
    replies.flush()
    while True:
        reader, name, data, megabytes, seconds = pickle.load(sys.stdin.buffer)
        signal.setitimer(signal.ITIMER_PROF, seconds)
        try:
            with _more_memory(megabytes):
                _send(replies, reader(name, data))
        except UnreadableFile as error:
            _send(replies, error)


@contextmanager
def _more_memory(megabytes: int) -> Iterator[None]:
    """Allow this much beyond what the process has, since earlier files leave some behind."""
    before = resource.getrlimit(resource.RLIMIT_DATA)
    with suppress(OSError, ValueError):  # only Linux has it, and a lower limit may be in force
        used = int(Path("/proc/self/statm").read_text().split()[5]) * resource.getpagesize()
        resource.setrlimit(resource.RLIMIT_DATA, (used + megabytes * 10**6, before[1]))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_DATA, before)
