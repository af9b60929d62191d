"""Measures a process and its children from `/proc`: CPU time, peak memory and the longest stall."""

import asyncio
import os
import re
import resource
import time
from collections.abc import Awaitable, Callable
from contextlib import suppress
from dataclasses import dataclass
from itertools import count
from pathlib import Path
from typing import NamedTuple

PROBE_SECONDS = 0.01


class Cost(NamedTuple):
    cpu_ms: float
    peak_mb: float
    stall_ms: float


@dataclass
class Meter:
    pid: int | None = None
    """None for commands, each of which is a child of this process."""
    probe: Callable[[], Awaitable[object]] | None = None
    """Returns once the process's event loop has had a turn. Not needed for this process."""

    async def measure(self, work: Awaitable[None]) -> Cost:
        if self.pid:
            Path(f"/proc/{self.pid}/clear_refs").write_text("5")  # resets the peak
        before, task, peak, stall = self._cpu(), asyncio.ensure_future(work), 0.0, 0.0
        for turn in count():
            wall, cpu = time.monotonic(), self._own_cpu()
            await asyncio.wait([task], timeout=PROBE_SECONDS)
            if self.probe:
                await self.probe()
            # A delay counts only as far as the process was working, so other load does not add.
            stall = max(stall, min(time.monotonic() - wall - PROBE_SECONDS, self._own_cpu() - cpu))
            if task.done():
                break
            if turn % 5 == 4:
                peak = max(peak, self._peak_mb())
        await task
        return Cost((self._cpu() - before) * 1000, max(peak, self._peak_mb()), stall * 1000)

    def _own_cpu(self) -> float:
        return time.clock_gettime(~self.pid << 3 | 2) if self.pid else 0  # clock_getcpuclockid(3)

    def _cpu(self) -> float:
        if not self.pid:
            return sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2])
        # Fields 14 and 15 of `stat` are a process's own time, and 16 and 17 its ended children's.
        ticks = sum(map(int, _stat(self.pid)[15:17]))
        ticks += sum(int(field) for pid in _descendants(self.pid) for field in _stat(pid)[13:17])
        return self._own_cpu() + ticks / os.sysconf("SC_CLK_TCK")

    def _peak_mb(self) -> float:
        pids = [*filter(None, [self.pid]), *_descendants(self.pid or os.getpid())]
        peaks = (re.findall(r"VmHWM:\s*(\d+)", _read(f"/proc/{pid}/status")) for pid in pids)
        return sum(int(kb) for found in peaks for kb in found) / 1024


def _descendants(pid: int) -> list[int]:
    found = []
    with suppress(OSError):
        for thread in Path(f"/proc/{pid}/task").iterdir():
            for child in map(int, _read(thread / "children").split()):
                found += [child, *_descendants(child)]
    return found


def _stat(pid: int) -> list[str]:
    return ["pid", "name", *_read(f"/proc/{pid}/stat").rpartition(")")[2].split()]


def _read(file: str | Path) -> str:
    with suppress(OSError):  # the process or thread has just ended
        return Path(file).read_text()
    return ""
