"""What all the agents of one run share: one journal, one user, one budget."""

import asyncio
from collections.abc import Awaitable, Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import TYPE_CHECKING

from mapae.agents.history import Transcript
from mapae.config import Config
from mapae.control_flow import RunAborted, RunSuspended
from mapae.journal.events import Event, Path, Waiting
from mapae.journal.state import RunState
from mapae.models.registry import ModelRegistry
from mapae.run_context import Budget, RunContext
from mapae.sources.catalog import Catalog
from mapae.tools import Tool

if TYPE_CHECKING:
    from mapae.agents.run import Run

Pattern = Callable[["Run"], Awaitable[str]]


@dataclass
class Tree:
    """Lives for one pass of the pattern. To resume is to make a new one and call it again."""

    config: Config
    models: ModelRegistry
    catalog: Catalog
    patterns: Mapping[str, Pattern]
    """By agent. The one named "" is the tool loop."""
    scope: RunContext
    budget: Budget
    transcript: Transcript
    waits: dict[tuple[str, str], Waiting] = field(default_factory=dict)
    _names: set[tuple[Path, str]] = field(default_factory=set)
    _active: int = 0

    @property
    def earlier(self) -> list[RunState]:
        return self.transcript.earlier

    def tools_of(self, agent: str) -> dict[str, Tool]:
        """A request that narrows the tools narrows them for every sub-agent too."""
        only = self.scope.state.started.tools
        tools = self.catalog.for_agent(agent)
        return tools if only is None else {name: tools[name] for name in tools if name in only}

    @contextmanager
    def step(self, path: Path, name: str) -> Iterator[list[Event]]:
        """Gives what the journal already holds of this step."""
        if not name or (path, name) in self._names:
            where = "/".join(path) or "the top agent"
            raise RunAborted(
                "pattern_error", f"The step name {name!r} is empty or used twice in {where}."
            )
        self._names.add((path, name))
        self._active += 1
        try:
            yield list(self.scope.state.steps.get((path, name), ()))
        except RunSuspended as parked:
            self.waits |= {(wait.call, wait.reason): wait for wait in parked.waits}
            raise
        except Exception:
            self._names.discard((path, name))  # it did not happen, so it may be tried again
            raise
        finally:
            self._active -= 1

    async def settle(self) -> None:
        """Let branches finish that a pattern started with `asyncio` itself and left behind."""
        await asyncio.sleep(0)
        while self._active:
            await asyncio.sleep(0.02)
