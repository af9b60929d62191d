"""What one run works with: the runtime's services, its log, its user and its budget."""

import asyncio
import logging
import time
from collections.abc import Awaitable, Callable, Coroutine, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any, Literal, TypeVar

from mapae.config import Config
from mapae.config.agents import Agent, Limits
from mapae.config.models import Price
from mapae.control_flow import RunAborted, RunSuspended
from mapae.errors import Cause
from mapae.grounding.known_values import KnownValues
from mapae.journal.budgets import UsageMeter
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
from mapae.tables.store import TableStore
from mapae.tools import Tool
from mapae.users import User

ConfigState = Literal["current", "replaced", "invalid"]
T = TypeVar("T")


class InFlightCalls:
    """Changes being sent. Each is its own task, so its result is recorded even after a timeout."""

    def __init__(self, wake: Callable[[str], None]) -> None:
        self.wake = wake
        """Asks the engine to advance a run."""
        self._tasks: dict[asyncio.Task[Any], tuple[str, float]] = {}

    def start(self, run: str, attempt: Coroutine[Any, Any, T], seconds: float) -> asyncio.Task[T]:
        task = asyncio.create_task(attempt)
        self._tasks[task] = (run, time.monotonic() + seconds)

        def on_done(done: asyncio.Task[T]) -> None:
            del self._tasks[done]
            if not done.cancelled() and (error := done.exception()):
                logging.getLogger("mapae").debug("A result of %s was not recorded: %s", run, error)

        task.add_done_callback(on_done)
        return task

    async def finish(self, run: str, max_seconds: float = float("inf")) -> None:
        """Wait until a run's changes finish or time out."""
        end = time.monotonic() + max_seconds
        for task, (owner, deadline) in list(self._tasks.items()):
            if owner == run and (left := min(deadline, end) - time.monotonic()) > 0:
                await asyncio.wait([task], timeout=left)

    def has_overdue(self) -> bool:
        """Return whether a change has timed out and may still deliver a late result."""
        return any(deadline < time.monotonic() for _, deadline in self._tasks.values())

    async def aclose(self) -> None:
        if tasks := list(self._tasks):
            for task in tasks:
                task.cancel()
            await asyncio.wait(tasks, timeout=1)


@dataclass(frozen=True)
class Services:
    """The components that all runs share. Reloading the config builds a new set."""

    config: Config
    config_version: str
    """The name under which `config` is on the record."""
    config_state: Callable[[], Awaitable[ConfigState]]
    """Checks the config file, and reports whether `config` still matches it."""
    journal: Journal
    people: UserDirectory
    meter: UsageMeter
    policy: Policy
    models: ModelRegistry
    catalog: Catalog
    patterns: Mapping[str, Callable[[Any], Awaitable[str]]]
    """Each agent's pattern, an async function of a `Run`. The key "" holds the tool loop."""
    in_flight: InFlightCalls
    knowledge: Knowledge
    memory: Memory
    guardrails: Guardrails
    deps: object


class Budget:
    """Enforces a run's limits on steps, tokens, cost and time, across all its branches."""

    def __init__(self, limits: Limits, state: RunState) -> None:
        self.limits = limits
        self._state = state
        self._reserved_steps = 0
        self._loading = 0
        self._elapsed = state.worked
        self._since = time.monotonic()

    def elapsed_seconds(self) -> float:
        running = 0 if self._loading else time.monotonic() - self._since
        return round(self._elapsed + running, 3)

    @property
    def seconds_left(self) -> float:
        return self.limits.seconds - self.elapsed_seconds()

    @property
    def steps_left(self) -> int:
        return self.limits.steps - self._state.model_usage.model_calls - self._reserved_steps

    @contextmanager
    def clock_stopped(self) -> Iterator[None]:
        if not self._loading:
            self._elapsed += time.monotonic() - self._since
        self._loading += 1
        try:
            yield
        finally:
            self._loading -= 1
            self._since = time.monotonic()

    @contextmanager
    def step(self) -> Iterator[None]:
        """Reserve a step during a model call, so parallel branches cannot exceed the limit."""
        if self.steps_left <= 0:
            raise RunAborted(
                "max_steps",
                f"Stopped at the limit of {self.limits.steps} steps.",
                cause=Cause.of("step_limit", limit=self.limits.steps),
            )
        self.check()
        self._reserved_steps += 1
        try:
            yield
        finally:
            self._reserved_steps -= 1

    def tokens_left(self, price: Price | None) -> int:
        usage, limits = self._state.model_usage, self.limits
        left = limits.tokens - usage.tokens
        if limits.cost and price and price.output:
            left = min(left, int((limits.cost - usage.cost) / price.output * 1e6) + 1)
        return left

    def check(self) -> None:
        usage, limits = self._state.model_usage, self.limits
        if usage.tokens >= limits.tokens:
            raise RunAborted(
                "token_limit",
                f"Stopped at the limit of {limits.tokens:,} tokens.",
                cause=Cause.of("token_limit", limit=f"{limits.tokens:,}"),
            )
        if limits.cost and usage.cost >= limits.cost:
            raise RunAborted(
                "cost_limit",
                f"Stopped at the cost limit of {limits.cost:g}.",
                cause=Cause.of("cost_limit", limit=f"{limits.cost:g}"),
            )
        self.check_time()

    def check_time(self) -> None:
        if self.seconds_left <= 0:
            raise RunAborted(
                "timeout",
                f"Stopped at the limit of {self.limits.seconds:g} seconds.",
                cause=Cause.of("time_limit", limit=f"{self.limits.seconds:g}"),
            )


class RunContext:
    """One run, shared by all its agents and by the gate. Each resume builds a new one."""

    def __init__(
        self, services: Services, log: RunLog, user: User, earlier: list[RunState]
    ) -> None:
        self.services = services
        self.log = log
        self.user = user
        self.vault = Vault(services.policy, log.pii_values)
        self.tables = TableStore(services.journal, log, services.policy)
        self.known = KnownValues(log, earlier, services.catalog.tools)
        agent = self.config.agent_configs().get(log.state.started.agent, Agent())
        self.limits = self.config.limits.overridden_by(agent.limits)
        self.budget = Budget(self.limits, log.state)
        self.interrupted_answer = ""
        """The streamed part of the latest reply, if that was cut short."""
        self.tools: Mapping[str, Tool] = services.catalog.tools
        """Every tool, including those that contracts name as lookups and fallbacks."""

    @property
    def config(self) -> Config:
        return self.services.config

    @property
    def journal(self) -> Journal:
        return self.services.journal

    @property
    def users(self) -> UserDirectory:
        return self.services.people

    @property
    def state(self) -> RunState:
        return self.log.state

    def tools_of(self, agent: str) -> dict[str, Tool]:
        """Return an agent's tools. A request that restricts the tools restricts sub-agents too."""
        only = self.state.started.tools
        tools = self.services.catalog.for_agent(agent)
        return tools if only is None else {name: tools[name] for name in tools if name in only}

    async def check_config(self, call: Call, *, changes: bool = True) -> None:
        """Suspend the run if the config was replaced, or if it is invalid and the call writes."""
        state = await self.services.config_state()
        if state == "replaced" or (changes and state == "invalid"):
            text = f"{call.proposed.tool} is waiting until an administrator corrects the config."
            raise RunSuspended(
                Waiting(
                    call=call.id,
                    reason="config",
                    text=text,
                    cause=Cause.of("wait_config", tool=call.proposed.tool),
                )
            )

    async def check_budgets(self) -> None:
        """Stop the run if its user or tenant has used up one of the config's `budgets`."""
        started = self.state.started
        if spent := await self.services.meter.exhausted(started.tenant, started.user):
            amount = f"{spent.limit:,} tokens" if spent.unit == "tokens" else f"{spent.limit:,}"
            raise RunAborted(
                "token_limit" if spent.unit == "tokens" else "cost_limit",
                f"Stopped: this {spent.per}'s budget of {amount} per {spent.within} is used up.",
                cause=Cause.of(f"budget_{spent.per}", limit=f"{spent.limit:,}"),
            )

    def raise_if_cancelled(self) -> None:
        if self.state.cancelled:
            raise RunAborted(
                "cancelled",
                f"Cancelled by {self.state.cancelled.user}.",
                cause=Cause.of("cancelled_by", user=self.state.cancelled.user),
            )
