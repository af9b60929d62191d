"""What one run works with: the runtime's services, its log, its user and its budget."""

import asyncio
import logging
import time
from collections.abc import Awaitable, Callable, Coroutine, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any, Literal, TypeVar

from mapae.config import Config
from mapae.config.agents import Limits
from mapae.config.models import Price
from mapae.control_flow import RunAborted, RunSuspended
from mapae.grounding.known import KnownValues
from mapae.journal.events import Waiting
from mapae.journal.journal import Journal
from mapae.journal.run_log import RunLog
from mapae.journal.state import Call, RunState
from mapae.journal.user_directory import UserDirectory
from mapae.knowledge.library import Knowledge
from mapae.knowledge.memory import Memory
from mapae.models.registry import ModelRegistry
from mapae.privacy.guardrails import Guardrails
from mapae.privacy.vault import Policy, Vault
from mapae.sources.catalog import Catalog
from mapae.tools import Tool
from mapae.users import User
from mapae.values import Json

ConfigState = Literal["current", "replaced", "invalid"]
T = TypeVar("T")


class InFlightCalls:
    def __init__(self, wake: Callable[[str], None]) -> None:
        self.wake = wake
        self._tasks: dict[asyncio.Task[Any], tuple[str, float]] = {}

    def start(self, run: str, attempt: Coroutine[Any, Any, T], seconds: float) -> asyncio.Task[T]:
        task = asyncio.create_task(attempt)
        self._tasks[task] = (run, time.monotonic() + seconds)

        def forget(done: asyncio.Task[T]) -> None:
            del self._tasks[done]
            if not done.cancelled() and (error := done.exception()):
                logging.getLogger("mapae").debug("A result of %s was not recorded: %s", run, error)

        task.add_done_callback(forget)
        return task

    async def finish(self, run: str, most: float = float("inf")) -> None:
        """Give a run's changes the rest of their time, or `most` seconds."""
        end = time.monotonic() + most
        for task, (owner, deadline) in list(self._tasks.items()):
            if owner == run and (left := min(deadline, end) - time.monotonic()) > 0:
                await asyncio.wait([task], timeout=left)

    def has_overdue(self) -> bool:
        """Whether a change that has timed out is still listened to."""
        return any(deadline < time.monotonic() for _, deadline in self._tasks.values())

    async def aclose(self) -> None:
        if tasks := list(self._tasks):
            for task in tasks:
                task.cancel()
            await asyncio.wait(tasks, timeout=1)


@dataclass(frozen=True)
class Services:
    config: Config
    config_state: Callable[[], Awaitable[ConfigState]]
    journal: Journal
    people: UserDirectory
    policy: Policy
    models: ModelRegistry
    catalog: Catalog
    patterns: Mapping[str, Callable[[Any], Awaitable[str]]]
    in_flight: InFlightCalls
    knowledge: Knowledge
    memory: Memory
    guardrails: Guardrails
    deps: object


class Budget:
    def __init__(self, limits: Limits, state: RunState) -> None:
        self.limits = limits
        self._state = state
        self._asking = 0
        self._loading = 0
        self._worked = state.worked
        self._since = time.monotonic()

    def worked(self) -> float:
        running = 0 if self._loading else time.monotonic() - self._since
        return round(self._worked + running, 3)

    @property
    def seconds_left(self) -> float:
        return self.limits.seconds - self.worked()

    @property
    def steps_left(self) -> int:
        return self.limits.steps - self._state.model_usage.model_calls - self._asking

    @contextmanager
    def clock_stopped(self) -> Iterator[None]:
        if not self._loading:
            self._worked += time.monotonic() - self._since
        self._loading += 1
        try:
            yield
        finally:
            self._loading -= 1
            self._since = time.monotonic()

    @contextmanager
    def step(self) -> Iterator[None]:
        """Holds a step while the model answers, so that parallel branches cannot overdraw."""
        if self.steps_left <= 0:
            raise RunAborted("max_steps", f"Stopped at the limit of {self.limits.steps} steps.")
        self.check()
        self._asking += 1
        try:
            yield
        finally:
            self._asking -= 1

    def tokens_left(self, price: Price | None) -> int:
        usage, limits = self._state.model_usage, self.limits
        left = limits.tokens - usage.tokens
        if limits.cost and price and price.output:
            left = min(left, int((limits.cost - usage.cost) / price.output * 1e6) + 1)
        return left

    def check(self) -> None:
        usage, limits = self._state.model_usage, self.limits
        if usage.tokens >= limits.tokens:
            raise RunAborted("token_limit", f"Stopped at the limit of {limits.tokens:,} tokens.")
        if limits.cost and usage.cost >= limits.cost:
            raise RunAborted("cost_limit", f"Stopped at the cost limit of {limits.cost:g}.")
        self.check_time()

    def check_time(self) -> None:
        if self.seconds_left <= 0:
            raise RunAborted("timeout", f"Stopped at the limit of {self.limits.seconds:g} seconds.")


@dataclass
class RunContext:
    """One run, while its owner advances it."""

    config: Config
    config_state: Callable[[], Awaitable[ConfigState]]
    """Looks at the config's file, and says whether `config` is still what it holds."""
    journal: Journal
    people: UserDirectory
    log: RunLog
    vault: Vault
    known: KnownValues
    user: User
    tools: Mapping[str, Tool]
    """Every tool, for the lookups and fallbacks that contracts name."""
    limits: Limits
    in_flight: InFlightCalls
    worked: Callable[[], float]
    shorten: Callable[[str, Json], str]
    """Given a call and its result: what the model reads, if not the whole."""

    @property
    def state(self) -> RunState:
        return self.log.state

    async def check_config(self, call: Call, *, changes: bool = True) -> None:
        """Nothing is judged by a replaced config, and no change while its file is invalid."""
        state = await self.config_state()
        if state == "replaced" or (changes and state == "invalid"):
            text = f"{call.proposed.tool} is waiting until an administrator corrects the config."
            raise RunSuspended(Waiting(call=call.id, reason="config", text=text))

    def stop_if_cancelled(self) -> None:
        if self.state.cancelled:
            raise RunAborted("cancelled", f"Cancelled by {self.state.cancelled.user}.")
