"""Builds everything from the config. Every front end acts through `Runtime`."""

import asyncio
import logging
from collections.abc import AsyncIterator, Awaitable, Callable, Mapping, Sequence
from contextlib import AsyncExitStack, asynccontextmanager
from datetime import datetime
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple, Self

from mapae.agents import results
from mapae.agents.guardrails import guarded_reply
from mapae.agents.patterns import load_pattern
from mapae.agents.patterns.graph import Graph
from mapae.agents.results import Exchange, Outcome
from mapae.agents.reveal import Revealed, reveal
from mapae.agents.runner import advance
from mapae.agents.start import RunRequest, agent_named, start
from mapae.audit import Audit
from mapae.config import Config
from mapae.config.loader import ConfigWatcher
from mapae.engines import Engine, engine_for
from mapae.errors import ConfigError, Conflict, NotFound, UsageError
from mapae.gate.approvals import decisions
from mapae.gate.approvals.inbox import Pending, inbox, inbox_size
from mapae.gate.checks.rules import may_call
from mapae.journal import events as ev
from mapae.journal.event_values import Note
from mapae.journal.indexes.stats import Stats
from mapae.journal.journal import Journal, RunRow, run_of
from mapae.journal.run_log import RunLog
from mapae.journal.user_directory import UserDirectory
from mapae.knowledge.library import Knowledge
from mapae.knowledge.memory import Memory
from mapae.messages import ToolCall
from mapae.models.base import Model
from mapae.models.registry import ModelRegistry
from mapae.privacy.vault import Vault
from mapae.run_context import InFlightCalls, Services
from mapae.runtime.builder import ServicesBuilder
from mapae.runtime.reload import Reloader
from mapae.runtime.resume import RunResumer
from mapae.sources.catalog import Catalog
from mapae.sources.changed_definitions import Redefinition, accept, redefinitions
from mapae.sources.python.functions import as_tool
from mapae.telemetry import open_spans
from mapae.tools import Executor, Tool
from mapae.users import User
from mapae.values import JsonObject

__all__ = ["Cursor", "Exchange", "Outcome", "Pending", "Revealed", "RunRow", "Runtime"]

CHORE_SECONDS = 1
READ_PATIENCE = 2
"""How many seconds a read waits for a reload, before it goes on under the old config."""

Who = str | User | None
"""A user's id, a signed-in `User` that the caller vouches for, or None for the default user."""


class Cursor(NamedTuple):
    """Where to follow a run from, to see what an action led to."""

    run: str
    after: int


class Runtime:
    def __init__(self, reloader: Reloader, engine: Engine, audit: Audit) -> None:
        self.reloader = reloader
        self.journal = reloader.services.journal
        self.people = reloader.services.people
        self.figures = Stats(self.journal)
        self.engine = engine
        self.audit = audit
        self._waits = RunResumer(reloader, engine.wake)

    @property
    def services(self) -> Services:
        """A reload replaces them, and so the parts below."""
        return self.reloader.services

    @property
    def config(self) -> Config:
        return self.services.config

    @property
    def models(self) -> ModelRegistry:
        return self.services.models

    @property
    def catalog(self) -> Catalog:
        return self.services.catalog

    @property
    def knowledge(self) -> Knowledge:
        return self.services.knowledge

    @property
    def memory(self) -> Memory:
        return self.services.memory

    @classmethod
    @asynccontextmanager
    async def open(
        cls,
        config: str | Path | Config = "mapae.yaml",
        *,
        tools: Sequence[Tool | Callable[..., Any]] = (),
        models: Mapping[str, Model] | None = None,
        executors: Mapping[str, Executor] | None = None,
        report: Callable[[str], None] | None = None,
    ) -> AsyncIterator[Self]:
        """`tools` adds to the config's. `models` and `executors` replace its own, by name.

        Given a file, it takes up edits to that file for as long as it is open.
        """
        file = None
        if not isinstance(config, Config):
            file = ConfigWatcher(config)
            config = file.first_load()
        async with AsyncExitStack() as stack:
            journal = await Journal.open(config)
            stack.push_async_callback(journal.aclose)
            if config.telemetry.otlp:
                spans = open_spans(config)
                journal.pubsub.observers.append(spans.observe)
                stack.push_async_callback(spans.aclose)
            sending = InFlightCalls(wake=lambda run: engine.wake(run))
            extra, people = [as_tool(tool) for tool in tools], UserDirectory(config, journal)
            reloader = Reloader(
                ServicesBuilder(
                    journal, people, sending, extra, models or {}, executors or {}, report
                ),
                file,
            )
            await reloader.open(config)
            stack.push_async_callback(reloader.aclose)
            audit = Audit(config, journal)
            await stack.enter_async_context(
                audit.background_tasks(reloader.services.catalog.tools.values())
            )
            reloader.observers.append(
                lambda new: audit.configure(new.config, new.catalog.tools.values())
            )
            stack.push_async_callback(sending.aclose)

            async def advance_run(run: str) -> bool:
                await reloader.refresh(READ_PATIENCE)
                async with reloader.in_use() as services:
                    return await advance(services, audit.check, run)

            engine: Engine = engine_for(config, journal, advance_run)
            stack.push_async_callback(engine.aclose)
            runtime = cls(reloader, engine, audit)
            if file:
                await stack.enter_async_context(_in_background(runtime._watch_file))
            yield runtime

    async def work(self) -> None:
        """For servers: until cancelled, advance whatever is due or has lost its owner."""
        async with _in_background(partial(self._waits.review, everyones=True)):
            await self.engine.work()

    async def reload(self) -> list[str]:
        """Take up the config's file now. Gives the edited sections that need a restart.

        Raises `ConfigError` if the file is invalid. Reads then go on, and changes wait.
        """
        if not self.reloader.file:
            raise UsageError("This runtime was not opened from a file, so it cannot reload.")
        await self.reloader.reload()
        if self.reloader.problem:
            raise ConfigError(self.reloader.problem)
        await self._waits.review()
        return self.reloader.needs_restart

    async def refresh(self) -> None:
        """For a front end, before it judges a request: take up the file if it was edited."""
        await self.reloader.refresh(READ_PATIENCE)

    async def _watch_file(self) -> None:
        await self.reloader.tend()
        await self._waits.review()

    # Start

    async def run(self, message: str, *, user: Who = None, **options: Any) -> Outcome:
        """Start a run, and return when it has ended or waits. It takes what `start` takes."""
        cursor = await self.start(message, user=user, **options)
        return await results.wait_for_result(self.services, cursor.run, wake=False)

    async def start(
        self,
        message: str,
        *,
        user: Who = None,
        agent: str | None = None,
        conversation: str | None = None,
        tools: Sequence[str] | None = None,
        pattern: str = "",
        notes: Sequence[Note] = (),
        key: str = "",
        at_once: int = 0,
        from_agent: bool = False,
    ) -> Cursor:
        """`tools` narrows the agent's list. The same `key` from the same user is the same run.

        With `at_once`, it raises `Busy` if the user has that many runs at work, on any machine.
        With `from_agent`, another agent wrote the message, so a person confirms each `write`.
        """
        order = RunRequest(
            message, agent, conversation, tools, pattern, notes, key, None, at_once, from_agent
        )
        return await self._start(user, order)

    async def call(
        self,
        tool: str,
        arguments: JsonObject,
        *,
        user: Who = None,
        agent: str | None = None,
        conversation: str | None = None,
        key: str = "",
        at_once: int = 0,
    ) -> Cursor:
        """Start a run of one call and no model, for an agent that lives elsewhere."""
        call = ToolCall(id="call", name=tool, arguments=arguments)
        message = f"An outside agent calls {tool}."
        order = RunRequest(message, agent, conversation, key=key, only_call=call, at_once=at_once)
        return await self._start(user, order)

    # Follow

    def follow(self, run: str, after: int = 0) -> AsyncIterator[ev.Event | ev.Delta]:
        """The run's events after that seq, until it ends or waits."""
        return results.follow(self.services, run, after)

    async def wait(self, run: str) -> Outcome:
        """Until the run has ended or waits. If nobody is advancing it, this process does."""
        await self.refresh()
        await self._waits.review()
        return await results.wait_for_result(self.services, run, wake=True)

    async def outcome(self, run: str) -> Outcome:
        return await results.build_outcome(self.services, await self.journal.load(run))

    async def events(self, run: str, *, everything: bool = False) -> list[ev.Event]:
        return await results.displayed_events(
            self.services, await self.journal.load(run), everything=everything
        )

    async def model_view(self, run: str) -> list[Exchange]:
        return await results.exchanges(self.services, await self.journal.load(run))

    async def runs(
        self, *, limit: int = 50, before: datetime | None = None, **equal: str | None
    ) -> list[RunRow]:
        """The newest first, narrowed by `user`, `tenant`, `status`, `conversation` or `agent`."""
        return await self.journal.runs(limit=limit, before=before, **equal)

    async def approvals(
        self, user: Who = None, *, limit: int = 200, offset: int = 0
    ) -> list[Pending]:
        """Waiting approvals and unknown outcomes: those that concern `user`, or all."""
        await self.refresh()
        person = None if user is None else await self.people.identify(user)
        return await inbox(self.journal, self.people, self.services.policy, person, limit, offset)

    async def count_approvals(self, user: Who) -> int:
        return await inbox_size(self.journal, await self.people.identify(user))

    async def tools(self, user: Who = None, agent: str | None = None) -> list[Tool]:
        """The agent's tools that this user may call."""
        await self.refresh()
        person = await self.people.identify(user, must_exist=True)
        await self.catalog.refresh()
        listed = self.catalog.for_agent(agent_named(self.services, agent))
        return [tool for tool in listed.values() if may_call(person, tool)]

    async def reveal(
        self, run: str, user: Who = None, *, reason: str, only: str = ""
    ) -> list[Revealed]:
        """A run's personal data in full, or `only` one value as it is shown. It is recorded."""
        await self.reloader.refresh()
        log, person = await self.journal.load(run), await self.people.identify(user)
        return await reveal(self.services, log, person, reason, only)

    async def redefinitions(self, source: str) -> list[Redefinition]:
        """The tools of an MCP or A2A source that have changed, and are held back."""
        return await redefinitions(self.catalog, self.journal, source)

    def mermaid(self, agent: str | None = None) -> str:
        name = agent_named(self.services, agent)
        if not isinstance(graph := load_pattern(self.config, name), Graph):
            raise UsageError(f"The agent {name} has no `graph`.")
        return graph.mermaid()

    # Decide

    async def approve(self, call: str, user: Who = None, *, digest: str = "") -> Cursor:
        """`digest`, from the card that the person saw, refuses the vote if the call has changed."""
        async with self._acting(run_of(call), user, call) as (log, person, cursor):
            await decisions.vote(self.journal, log, self.people, call, person, True, "", digest)
        return cursor

    async def deny(self, call: str, user: Who = None, reason: str = "") -> Cursor:
        async with self._acting(run_of(call), user, call) as (log, person, cursor):
            await decisions.vote(
                self.journal, log, self.people, call, person, False, self._masked(log, reason), ""
            )
        return cursor

    async def resolve(self, call: str, user: Who = None, *, done: bool, reason: str = "") -> Cursor:
        async with self._acting(run_of(call), user, call) as (log, person, cursor):
            await self._require_valid_config()
            await decisions.resolve(log, self.people, call, person, done, self._masked(log, reason))
        return cursor

    async def reply(self, call: str, text: str, user: Who = None) -> Cursor:
        async with self._acting(run_of(call), user, call) as (log, person, cursor):
            text = await guarded_reply(self.services, log, call, person, text)
            await decisions.reply(log, call, person, text)
        return cursor

    async def cancel(self, run: str, user: Who = None) -> Cursor:
        async with self._acting(run, user) as (log, person, cursor):
            if log.state.ending:
                raise Conflict(f"Run {run} has already ended.")
            await decisions.record_control_event(log, ev.Cancelled, person)
        return cursor

    async def resume(self, run: str, user: Who = None) -> Cursor:
        """Go on after a crash. For a run that has ended, the cursor leads to its ending."""
        async with self._acting(run, user) as (log, person, cursor):
            await decisions.record_control_event(log, ev.Resumed, person)
        return Cursor(run, log.state.ending.seq - 1) if log.state.ending else cursor

    async def accept(self, source: str, digests: Sequence[str], user: Who = None) -> None:
        """Pin these of the source's `redefinitions`. It is recorded."""
        await self._require_valid_config()
        await accept(self.catalog, self.journal, source, digests, await self.people.identify(user))

    async def pause(self, user: Who = None) -> None:
        """Stop all changes, on every process. Reads go on."""
        await self.journal.set_paused(True, await self.people.identify(user))

    async def unpause(self, user: Who = None) -> list[Cursor]:
        await self._require_valid_config()
        held = await self.runs(status="waiting", reason="paused", limit=1000)
        await self.journal.set_paused(False, await self.people.identify(user))
        return [await self.resume(row.id, user) for row in reversed(held)]

    async def _start(self, user: Who, order: RunRequest) -> Cursor:
        await self.refresh()
        async with self.reloader.in_use() as services:
            run = await start(services, await self.people.identify(user, must_exist=True), order)
        self.engine.wake(run)
        return Cursor(run, 0)

    @asynccontextmanager
    async def _acting(
        self, run: str, user: Who, call: str = ""
    ) -> AsyncIterator[tuple[RunLog, User, Cursor]]:
        await self.reloader.refresh()
        try:
            log = await self.journal.load(run)
        except NotFound:
            raise NotFound(
                f"There is no call {call}." if call else f"There is no run {run}."
            ) from None
        yield log, await self.people.identify(user), Cursor(run, log.seq)
        if not log.state.ending:
            self.engine.wake(run)

    async def _require_valid_config(self) -> None:
        """For a decision that, unlike an approval, is not checked again before it takes effect."""
        await self.reloader.refresh()
        if self.reloader.problem:
            raise Conflict("This must wait until an administrator has corrected the config.")

    def _masked(self, log: RunLog, text: str) -> str:
        return str(Vault(self.services.policy, log.pii_values).mask(text))


@asynccontextmanager
async def _in_background(chore: Callable[[], Awaitable[None]]) -> AsyncIterator[None]:
    """Does it every second while the block lasts."""

    async def repeat() -> None:
        while True:
            await asyncio.sleep(CHORE_SECONDS)
            try:
                await chore()
            except Exception:
                logging.getLogger("mapae").exception("A background job failed, and starts again.")

    task = asyncio.create_task(repeat())
    try:
        yield
    finally:
        task.cancel()
        await asyncio.wait([task])
