"""Builds everything from the config. Every front end acts through `Runtime`."""

from collections.abc import AsyncIterator, Callable, Mapping, Sequence
from contextlib import AsyncExitStack, asynccontextmanager
from datetime import datetime
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple, Self

from mapae.agents import following
from mapae.agents.advance import advance
from mapae.agents.following import Exchange, Outcome
from mapae.agents.graph import Graph
from mapae.agents.guarding import guarded_reply
from mapae.agents.patterns import load_pattern, load_patterns
from mapae.agents.patterns.imports import imported
from mapae.agents.revealing import Revealed, reveal
from mapae.agents.services import Services
from mapae.agents.start import Order, agent_named, start
from mapae.audit import Audit
from mapae.config import Config
from mapae.config.load import load
from mapae.engines.base import Engine
from mapae.engines.choice import engine_for
from mapae.errors import Conflict, NotFound, UsageError
from mapae.gate import decisions
from mapae.gate.expression_checks import check_expressions
from mapae.gate.inbox import Pending, inbox, inbox_size
from mapae.gate.listed import may_call
from mapae.gate.sending import Sending
from mapae.journal import events as ev
from mapae.journal.figures import Figures
from mapae.journal.ids import run_of
from mapae.journal.journal import Journal, RunRow
from mapae.journal.log import RunLog
from mapae.journal.parts import Note
from mapae.journal.people import People
from mapae.knowledge.library import Knowledge
from mapae.knowledge.memory import Memory
from mapae.knowledge.tools import builtin_tools
from mapae.messages import ToolCall
from mapae.models.base import Model
from mapae.models.pool import Models
from mapae.privacy.guardrails import Guardrails
from mapae.privacy.vault import Policy, Vault
from mapae.sources.catalog import Catalog
from mapae.sources.functions import as_tool
from mapae.sources.redefinitions import Redefinition, accept, redefinitions
from mapae.telemetry import open_spans
from mapae.tools import Executor, Tool
from mapae.users import User
from mapae.values import JsonObject

__all__ = ["Cursor", "Exchange", "Outcome", "Pending", "Revealed", "RunRow", "Runtime"]

Who = str | User | None
"""A user's id, a signed-in `User` that the caller vouches for, or None for the default user."""


class Cursor(NamedTuple):
    """Where to follow a run from, to see what an action led to."""

    run: str
    after: int


class Runtime:
    def __init__(self, services: Services, engine: Engine, audit: Audit) -> None:
        self.services = services
        self.config = services.config
        self.journal = services.journal
        self.people = services.people
        self.models = services.models
        self.catalog = services.catalog
        self.knowledge = services.knowledge
        self.memory = services.memory
        self.figures = Figures(services.journal)
        self.engine = engine
        self.audit = audit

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
        """`tools` adds to the config's. `models` and `executors` replace its own, by name."""
        config = config if isinstance(config, Config) else load(Path(config))
        for name in config.models.keys() - (models or {}).keys():
            config.check_weights(name)
        patterns, guardrails = load_patterns(config), Guardrails(config, partial(imported, config))
        async with AsyncExitStack() as stack:
            journal = await Journal.open(config)
            stack.push_async_callback(journal.aclose)
            if config.telemetry.otlp:
                spans = open_spans(config)
                journal.signals.observers.append(spans.observe)
                stack.push_async_callback(spans.aclose)
            extra = [as_tool(tool) for tool in tools]
            policy = Policy(config, journal.digest)
            knowledge = Knowledge(config, journal, policy.redact, report)
            stack.push_async_callback(knowledge.aclose)
            memory = Memory(journal, policy.redact, lambda: knowledge.meaning, config.zone)
            own = builtin_tools(config, knowledge, memory)
            catalog = Catalog(
                config, extra=extra, builtins=own, executors=executors or {}, journal=journal
            )
            stack.push_async_callback(catalog.aclose)
            await catalog.open()
            check_expressions(config, catalog.tools)
            audit = Audit(config, journal)
            await stack.enter_async_context(audit.keeping(catalog.tools.values()))
            pool = Models(config, models or {}, report)
            stack.push_async_callback(pool.aclose)
            sending = Sending(wake=lambda run: engine.wake(run))
            stack.push_async_callback(sending.aclose)
            people = People(config, journal)
            services = Services(
                config,
                journal,
                people,
                policy,
                pool,
                catalog,
                patterns,
                sending,
                knowledge,
                memory,
                guardrails,
            )
            engine: Engine = engine_for(config, journal, partial(advance, services, audit.check))
            stack.push_async_callback(engine.aclose)
            yield cls(services, engine, audit)

    async def work(self) -> None:
        """For servers: until cancelled, advance whatever is due or has lost its owner."""
        await self.engine.work()

    # Start

    async def run(self, message: str, *, user: Who = None, **options: Any) -> Outcome:
        """Start a run, and return when it has ended or waits. It takes what `start` takes."""
        cursor = await self.start(message, user=user, **options)
        return await following.until_rest(self.services, cursor.run, wake=False)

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
    ) -> Cursor:
        """`tools` narrows the agent's list. The same `key` from the same user is the same run.

        With `at_once`, it raises `Busy` if the user has that many runs at work, on any machine.
        """
        return await self._start(
            user, Order(message, agent, conversation, tools, pattern, notes, key, at_once=at_once)
        )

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
        order = Order(message, agent, conversation, key=key, only_call=call, at_once=at_once)
        return await self._start(user, order)

    # Follow

    def follow(self, run: str, after: int = 0) -> AsyncIterator[ev.Event | ev.Delta]:
        """The run's events after that seq, until it ends or waits."""
        return following.follow(self.services, run, after)

    async def wait(self, run: str) -> Outcome:
        """Until the run has ended or waits. If nobody is advancing it, this process does."""
        return await following.until_rest(self.services, run, wake=True)

    async def outcome(self, run: str) -> Outcome:
        return following.outcome(self.services, await self.journal.load(run))

    async def events(self, run: str, *, everything: bool = False) -> list[ev.Event]:
        return following.shown(self.services, await self.journal.load(run), everything=everything)

    async def model_view(self, run: str) -> list[Exchange]:
        return await following.exchanges(self.services, await self.journal.load(run))

    async def runs(
        self, *, limit: int = 50, before: datetime | None = None, **equal: str | None
    ) -> list[RunRow]:
        """The newest first, narrowed by `user`, `tenant`, `status`, `conversation` or `agent`."""
        return await self.journal.runs(limit=limit, before=before, **equal)

    async def approvals(
        self, user: Who = None, *, limit: int = 200, offset: int = 0
    ) -> list[Pending]:
        """Waiting approvals and unknown outcomes: those that concern `user`, or all."""
        person = None if user is None else await self.people.identify(user)
        return await inbox(self.journal, self.people, self.services.policy, person, limit, offset)

    async def count_approvals(self, user: Who) -> int:
        return await inbox_size(self.journal, await self.people.identify(user))

    async def tools(self, user: Who = None, agent: str | None = None) -> list[Tool]:
        """The agent's tools that this user may call."""
        person = await self.people.identify(user, must_exist=True)
        await self.catalog.refresh()
        listed = self.catalog.for_agent(agent_named(self.services, agent))
        return [tool for tool in listed.values() if may_call(person, tool)]

    async def reveal(
        self, run: str, user: Who = None, *, reason: str, only: str = ""
    ) -> list[Revealed]:
        """A run's personal data in full, or `only` one value as it is shown. It is recorded."""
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
            await decisions.vote(log, call, person, True, "", digest)
        return cursor

    async def deny(self, call: str, user: Who = None, reason: str = "") -> Cursor:
        async with self._acting(run_of(call), user, call) as (log, person, cursor):
            await decisions.vote(log, call, person, False, self._masked(log, reason), "")
        return cursor

    async def resolve(self, call: str, user: Who = None, *, done: bool, reason: str = "") -> Cursor:
        async with self._acting(run_of(call), user, call) as (log, person, cursor):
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
            await decisions.wake(log, ev.Cancelled, person)
        return cursor

    async def resume(self, run: str, user: Who = None) -> Cursor:
        """Go on after a crash. For a run that has ended, the cursor leads to its ending."""
        async with self._acting(run, user) as (log, person, cursor):
            await decisions.wake(log, ev.Resumed, person)
        return Cursor(run, log.state.ending.seq - 1) if log.state.ending else cursor

    async def accept(self, source: str, digests: Sequence[str], user: Who = None) -> None:
        """Pin these of the source's `redefinitions`. It is recorded."""
        await accept(self.catalog, self.journal, source, digests, await self.people.identify(user))

    async def pause(self, user: Who = None) -> None:
        """Stop all changes, on every process. Reads go on."""
        await self.journal.set_paused(True, await self.people.identify(user))

    async def unpause(self, user: Who = None) -> list[Cursor]:
        held = await self.runs(status="waiting", reason="paused", limit=1000)
        await self.journal.set_paused(False, await self.people.identify(user))
        return [await self.resume(row.id, user) for row in reversed(held)]

    async def _start(self, user: Who, order: Order) -> Cursor:
        run = await start(self.services, await self.people.identify(user, must_exist=True), order)
        self.engine.wake(run)
        return Cursor(run, 0)

    @asynccontextmanager
    async def _acting(
        self, run: str, user: Who, call: str = ""
    ) -> AsyncIterator[tuple[RunLog, User, Cursor]]:
        try:
            log = await self.journal.load(run)
        except NotFound:
            raise NotFound(
                f"There is no call {call}." if call else f"There is no run {run}."
            ) from None
        yield log, await self.people.identify(user), Cursor(run, log.seq)
        if not log.state.ending:
            self.engine.wake(run)

    def _masked(self, log: RunLog, text: str) -> str:
        return str(Vault(self.services.policy, log.hidden).mask(text))
