"""The `Runtime` class: start runs, follow them, and decide on their calls."""

from collections.abc import AsyncIterator, Awaitable, Callable, Mapping, Sequence
from contextlib import AbstractAsyncContextManager, AsyncExitStack, asynccontextmanager
from datetime import datetime
from typing import Any, Generic, Literal, NamedTuple, TypedDict, Unpack, get_args

from typing_extensions import TypeVar

from mapae.agents import results
from mapae.agents.downloads import Download, download
from mapae.agents.guardrails import guarded_reply
from mapae.agents.patterns import load_pattern
from mapae.agents.patterns.graph import Graph
from mapae.agents.results import Exchange, Outcome
from mapae.agents.reveal import Revealed, reveal
from mapae.agents.runner import advance
from mapae.agents.start import RunRequest, agent_named, start
from mapae.audit import Audit
from mapae.config import Config
from mapae.config.agents import Agent, OutputT
from mapae.engines import Engine, engine_for
from mapae.errors import Cause, ConfigError, Conflict, NotFound, UsageError, did_you_mean
from mapae.gate.approvals import decisions
from mapae.gate.approvals.inbox import InboxOptions, count_turns, inbox, inbox_version
from mapae.gate.approvals.pending import CardReader, Pending
from mapae.gate.checks.rules import may_call
from mapae.gate.execution.late_successes import LateSuccesses
from mapae.journal import events as ev
from mapae.journal.budgets import UsageRow
from mapae.journal.event_values import Note
from mapae.journal.indexes.backfill import backfill
from mapae.journal.indexes.stats import Stats
from mapae.journal.journal import Journal, RunRow, run_of
from mapae.journal.readiness import WriteCheck
from mapae.journal.run_log import RunLog
from mapae.journal.state import RunState
from mapae.journal.user_directory import UserDirectory
from mapae.knowledge.attachments.files import FileSource
from mapae.knowledge.library import Knowledge
from mapae.knowledge.memory import Memory
from mapae.messages import ToolCall
from mapae.models.base import ModelInfo
from mapae.policy.history import ConfigHistory
from mapae.privacy.masking import redact_json
from mapae.privacy.vault import Vault
from mapae.run_context import InFlightCalls, Services
from mapae.runtime.builder import ServicesBuilder
from mapae.runtime.overrides import ConfigSource, ModelSource, Overrides, ToolSource
from mapae.runtime.policy import PolicyService
from mapae.runtime.reload import READ_WAIT_SECONDS, Reloader
from mapae.runtime.scheduler import Scheduler
from mapae.runtime.snapshot import RunSnapshot
from mapae.runtime.sources import Sources
from mapae.runtime.store import Store
from mapae.runtime.unfinished import DecidedRuns
from mapae.runtime.watcher import Watcher, polling
from mapae.sources.changed_definitions import Redefinition, accept, redefinitions
from mapae.telemetry import open_spans
from mapae.tools import Executor, Tool
from mapae.users import User
from mapae.values import Json, JsonObject

T = TypeVar("T", default=Any)

Who = str | User | None
"""A user's id, a `User` whom the caller has authenticated, or None for the default user."""

RunStatus = Literal["running", "waiting", "answered", "stopped"]


class Cursor(NamedTuple):
    """A position in a run. Pass it to `follow(*cursor)` to see what an action led to."""

    run: str
    after: int


class RunOptions(TypedDict, total=False):
    """The keywords of `Runtime.run`, `Runtime.stream` and `Runtime.start`."""

    user: Who
    """The requester: an id, or a `User` whom you have authenticated. By default `default_user`."""
    agent: str | None
    """The agent's name. By default the only agent, or `default`."""
    conversation: str | None
    """The conversation to continue. By default a new one."""
    tools: Sequence[str] | None
    """Restricts the agent to these of its tools."""
    pattern: str
    """`react` or `plan_execute`, in place of the agent's own pattern."""
    files: Sequence[FileSource]
    """Files to attach: paths, or `Attachment` values."""
    notes: Sequence[Note]
    """Texts that the model reads before the message."""
    key: str
    """An idempotency key. The same key from the same user returns the same run."""
    max_concurrent_runs: int
    """Raise `Busy` if the user already has this many active runs, on any machine."""
    from_agent: bool
    """Another agent wrote the message, so the requester must confirm each `write`."""


class Runtime(Generic[OutputT]):
    """Runs agents. Create one with `async with Runtime.open(...)`.

    It trusts its caller about who the user is. The type parameter is that of `Outcome.output`.
    """

    def __init__(self, reloader: Reloader, engine: Engine, audit: Audit) -> None:
        self._reloader = reloader
        self._engine = engine
        self._journal = reloader.services.journal
        self._watcher = Watcher(reloader, engine.wake)
        self._decided = DecidedRuns(self._journal, engine)
        self.audit = audit
        """Searches, verifies, exports and erases the record."""
        self.users = reloader.services.people
        """Looks up users and their current roles."""
        self.sources = Sources(lambda: reloader.services.catalog)
        """The tools of all sources, and whether each source is up."""
        self._write_check = WriteCheck(self._journal.database)
        self.stats = Stats(self._journal)
        """Counts of runs and calls, for dashboards."""
        self.policy = PolicyService(lambda: reloader.services)
        """The version of the config in force, and the history of configs."""
        self.late_successes = LateSuccesses(self._journal)
        """Changes that succeeded after people had resolved them as not done."""
        self.store = Store(self._journal, self.users)
        """Encrypted storage for a front end's own state."""

    @staticmethod
    @asynccontextmanager
    async def open(
        config: ConfigSource | None = None,
        *,
        agents: Mapping[str, Agent[T]] | None = None,
        models: Mapping[str, ModelSource] | None = None,
        tools: Sequence[ToolSource] = (),
        deps: object = None,
        executors: Mapping[str, Executor] | None = None,
        report: Callable[[str], None] | None = None,
    ) -> "AsyncIterator[Runtime[T]]":
        """Open a runtime for the duration of an `async with` block.

        `config` is a file, a `Config`, or a dict of its sections. By default it is `mapae.yaml`,
        but no file is read if you give both `agents` and `models`. Edits to a file are applied
        while the runtime is open.

        `agents` and `models` add to the config's, and replace those of the same name. A model is
        a dict of settings or a model object. `tools` adds functions, and `executors` replaces the
        code behind tools by name. Tools get `deps` as `ctx.deps`. `report` gets progress notices.

        Leaving the block waits for the runs that a decision, such as `approve`, has woken.
        """
        overrides = Overrides(agents or {}, models or {}, tools)
        loaded, file = overrides.load(config)
        async with AsyncExitStack() as stack:
            journal = await Journal.open(loaded)
            stack.push_async_callback(journal.aclose)
            await backfill(journal)
            if loaded.telemetry.otlp:
                spans = open_spans(loaded)
                journal.pubsub.observers.append(spans.observe)
                stack.push_async_callback(spans.aclose)
            in_flight = InFlightCalls(wake=lambda run: engine.wake(run))
            users = UserDirectory(loaded, journal)
            builder = ServicesBuilder(
                journal, users, in_flight, overrides, executors or {}, deps, report
            )
            reloader = Reloader(builder, file)
            await reloader.open(loaded)
            stack.push_async_callback(reloader.aclose)
            audit = Audit(loaded, journal)
            await stack.enter_async_context(
                audit.background_tasks(reloader.services.catalog.tools.values())
            )
            await ConfigHistory(journal).record(loaded, reloader.services.config_version)
            reloader.observers.append(
                lambda new: audit.configure(new.config, new.catalog.tools.values())
            )
            stack.push_async_callback(in_flight.aclose)

            async def advance_run(run: str) -> bool:
                await reloader.refresh(READ_WAIT_SECONDS)
                async with reloader.in_use() as services:
                    has_ended = await advance(services, audit.check, run)
                if has_ended:
                    runtime._decided.discard(run)
                return has_ended

            engine: Engine = engine_for(loaded, journal, advance_run)
            runtime = Runtime[T](reloader, engine, audit)
            stack.push_async_callback(runtime._decided.warn_of_unsent)
            stack.push_async_callback(engine.aclose)
            await stack.enter_async_context(runtime._watcher.watching_file())
            yield runtime
            await runtime._decided.finish()

    @property
    def config(self) -> Config:
        """The config in force. A reload replaces it."""
        return self._services.config

    @property
    def knowledge(self) -> Knowledge:
        """Indexes and searches the document collections."""
        return self._services.knowledge

    @property
    def memory(self) -> Memory:
        """Reads, corrects and deletes what is remembered about users."""
        return self._services.memory

    # Start a run

    async def run(self, message: str, **options: Unpack[RunOptions]) -> Outcome[OutputT]:
        """Start a run, and return its outcome once it has ended or waits."""
        cursor = await self.start(message, **options)
        return await results.wait_for_result(self._services, cursor.run, wake=False)

    async def stream(
        self, message: str, **options: Unpack[RunOptions]
    ) -> AsyncIterator[ev.Event | ev.Delta]:
        """Start a run, and yield its events and its answer's text until it ends or waits."""
        async for event in self.follow(*await self.start(message, **options)):
            yield event

    async def start(self, message: str, **options: Unpack[RunOptions]) -> Cursor:
        """Start a run and return at once. Continue with `follow` or `wait`."""
        known = RunOptions.__annotations__
        for name in options.keys() - known:
            raise TypeError(f"A run has no option {name!r}.{did_you_mean(name, known)}")
        fields: JsonObject = {**options}
        return await self._start(fields.pop("user", None), RunRequest(message, **fields))

    async def call(
        self,
        tool: str,
        arguments: JsonObject,
        *,
        user: Who = None,
        agent: str | None = None,
        conversation: str | None = None,
        key: str = "",
        max_concurrent_runs: int = 0,
    ) -> Cursor:
        """Start a run that passes one call through the gate, with no model."""
        request = RunRequest(
            f"An outside agent calls {tool}.",
            agent,
            conversation,
            key=key,
            only_call=ToolCall(id="call", name=tool, arguments=arguments),
            max_concurrent_runs=max_concurrent_runs,
        )
        return await self._start(user, request)

    # Follow and read runs

    def follow(self, run: str, after: int = 0) -> AsyncIterator[ev.Event | ev.Delta]:
        """Yield the run's events after the sequence number `after`, until it ends or waits."""
        return results.follow(self._services, run, after)

    async def wait(self, run: str) -> Outcome[OutputT]:
        """Return the outcome once the run has ended or waits, advancing it if nobody else is."""
        await self.refresh()
        await self._watcher.resume_after_reload()
        return await results.wait_for_result(self._services, run, wake=True)

    async def outcome(self, run: str) -> Outcome[OutputT]:
        """Return the run's outcome so far, without waiting."""
        return await results.build_outcome(self._services, await self._journal.load(run))

    async def events(self, run: str, *, everything: bool = False) -> list[ev.Event]:
        """Return the run's public events, or with `everything` all of them."""
        log = await self._journal.load(run)
        return await results.displayed_events(self._services, log, everything=everything)

    async def snapshot(self, run: str) -> RunSnapshot:
        """Load the run's state, events and cards as of one moment."""
        return RunSnapshot(self._services, await self._journal.load(run))

    async def snapshots(self, runs: Sequence[str]) -> dict[str, RunSnapshot]:
        """Like `snapshot`, for a list of runs. Those that are gone or damaged are left out."""
        logs = await self._journal.database.read(lambda c: self._journal.read_runs(c, runs))
        return {run: RunSnapshot(self._services, log) for run, log in logs.items()}

    async def model_view(self, run: str) -> list[Exchange]:
        """Return exactly what the model was sent at each step, and what it replied."""
        return await results.exchanges(self._services, await self._journal.load(run))

    async def runs(
        self,
        *,
        id: str | None = None,
        user: str | None = None,
        tenant: str | None = None,
        agent: str | None = None,
        conversation: str | None = None,
        status: RunStatus | None = None,
        reason: str | None = None,
        search: str = "",
        before: datetime | None = None,
        limit: int = 50,
    ) -> list[RunRow]:
        """List the runs that match every filter, newest first.

        `reason` is why a run waits or stopped. `before` is compared with its start. `search`
        is a run's id, a value or reference of one of its changes, or an identifier in its message.
        """
        if status is not None and status not in get_args(RunStatus):
            known = ", ".join(get_args(RunStatus))
            raise UsageError(f"There is no status {status!r}. The statuses are {known}.")
        return await self._journal.runs(
            id=id,
            user=user,
            tenant=tenant,
            agent=agent,
            conversation=conversation,
            status=status,
            reason=reason,
            search=search,
            before=before,
            limit=limit,
        )

    async def usage(
        self,
        *,
        by: Literal["user", "tenant"] = "user",
        since: datetime | None = None,
        until: datetime | None = None,
        user: str | None = None,
        tenant: str | None = None,
    ) -> list[UsageRow]:
        """Add up tokens and cost by user or tenant. By default the period is this month."""
        scope = {
            k: name for k, name in {"tenant": tenant, "user": user}.items() if name is not None
        }
        return await self._services.meter.report(by, scope, since, until)

    async def reveal(
        self, run: str, user: Who = None, *, reason: str, only: str = ""
    ) -> list[Revealed]:
        """Return the run's personal data in full, and record who saw it and why.

        `only` selects one value, written as it is displayed.
        """
        await self._reloader.refresh()
        log, person = await self._journal.load(run), await self.users.identify(user)
        return await reveal(self._services, log, person, reason, only)

    async def download(self, file: str, user: Who = None, *, reason: str = "") -> Download:
        """Return one of an answer's `files` by its id, and record who downloaded it.

        Personal data is partly hidden. A `reason` asks for it in full, as with `reveal`.
        """
        await self._reloader.refresh()
        try:
            log = await self._journal.load(run_of(file))
        except NotFound:
            raise NotFound(f"There is no file {file}.") from None
        return await download(self._services, log, file, await self.users.identify(user), reason)

    def redact(self, value: Json) -> Json:
        """Return a JSON value with each piece of personal data replaced by `[KIND]`."""
        return redact_json(self._services.policy, value)

    def on_event(self, callback: Callable[[RunState, ev.Event], None]) -> None:
        """Call `callback` with each event that this process stores. It must not block."""
        self._journal.pubsub.observers.append(callback)

    # Decide

    async def approvals(
        self,
        user: Who = None,
        *,
        on_damaged: Callable[[str], None] | None = None,
        **options: Unpack[InboxOptions],
    ) -> list[Pending]:
        """List the open approvals and unknown outcomes that concern `user`, or all of them.

        A damaged run is left out, and `on_damaged` is called with its id.
        """
        await self.refresh()
        person = None if user is None else await self.users.identify(user)
        reader = await CardReader.open(self._journal, self.users, self._services.policy, person)
        return await inbox(self._journal, reader, on_damaged, **options)

    async def approvals_version(self, user: Who, **options: Unpack[InboxOptions]) -> str:
        """Return a text that changes when `approvals` would. It is much cheaper to poll."""
        signer = await self.users.signer(await self.users.identify(user))
        return await inbox_version(self._journal, signer, **options)

    async def count_approvals(self, user: Who) -> int:
        """Count the calls that it is this user's turn to decide."""
        signer = await self.users.signer(await self.users.identify(user))
        return await count_turns(self._journal, signer)

    async def approve(
        self, call: str, user: Who = None, *, digest: str = "", without: Sequence[int] = ()
    ) -> Cursor:
        """Vote for a call. With its card's `digest`, the vote fails if the call has changed.

        `without` strikes rows out of a batch, by their numbers.
        """
        async with self._deciding_call(call, user) as (decision, cursor):
            await decisions.approve(decision, digest, without)
        return cursor

    async def deny(self, call: str, user: Who = None, reason: str = "") -> Cursor:
        """Vote against a call. The model is told the reason."""
        async with self._deciding_call(call, user) as (decision, cursor):
            await decisions.deny(decision, self._mask(decision.log, reason))
        return cursor

    async def send_back(self, call: str, user: Who = None, *, comment: str) -> Cursor:
        """Return a request to its requester, who can give a reason or withdraw it."""
        async with self._deciding_call(call, user) as (decision, cursor):
            await decisions.send_back(decision, self._mask(decision.log, comment))
        return cursor

    async def add_reason(self, call: str, user: Who = None, *, reason: str) -> Cursor:
        """Add the requester's reason to a card. A request that was sent back starts again."""
        async with self._deciding_call(call, user) as (decision, cursor):
            await decisions.add_reason(decision, self._mask(decision.log, reason))
        return cursor

    async def resolve(self, call: str, user: Who = None, *, done: bool, reason: str = "") -> Cursor:
        """State whether a change with an unknown outcome took place."""
        async with self._deciding_call(call, user) as (decision, cursor):
            await self._require_valid_config()
            await decisions.resolve(decision, done, self._mask(decision.log, reason))
        return cursor

    async def reply(self, call: str, text: str, user: Who = None) -> Cursor:
        """Answer a question that the run has asked its requester."""
        async with self._deciding(run_of(call), user, call) as (log, person, cursor):
            text = await guarded_reply(self._services, log, call, person, text)
            await decisions.reply(log, call, person, text)
        return cursor

    async def cancel(self, run: str, user: Who = None) -> Cursor:
        """Stop a run. Raises `Conflict` if it has already ended."""
        async with self._deciding(run, user) as (log, person, cursor):
            if log.state.ending:
                raise Conflict(f"Run {run} has already ended.", cause=Cause.of("run_ended"))
            await decisions.record_control_event(log, ev.Cancelled, person)
        return cursor

    async def resume(self, run: str, user: Who = None) -> Cursor:
        """Continue a run after a crash. If it has ended, the cursor leads to its last event."""
        async with self._deciding(run, user) as (log, person, cursor):
            await decisions.record_control_event(log, ev.Resumed, person)
        return Cursor(run, log.state.ending.seq - 1) if log.state.ending else cursor

    async def pause(self, user: Who = None) -> None:
        """Hold back all changes, in every process. Reads continue."""
        await self._journal.set_paused(True, await self.users.identify(user))

    async def unpause(self, user: Who = None) -> list[Cursor]:
        """Allow changes again, and resume the runs that were held back."""
        await self._require_valid_config()
        held = await self.runs(status="waiting", reason="paused", limit=1000)
        await self._journal.set_paused(False, await self.users.identify(user))
        return [await self.resume(row.id, user) for row in reversed(held)]

    async def is_paused(self) -> bool:
        """Return whether changes are paused."""
        return await self._journal.paused()

    async def check_storage(self) -> None:
        """Raise `StorageError` unless the journal can be written."""
        await self._write_check.check()

    # Agents, tools and models

    def agent_name(self, agent: str | None = None) -> str:
        """Return the agent that a run would use. Raises `UsageError` if there is none."""
        return agent_named(self._services, agent)

    async def tools(self, user: Who = None, agent: str | None = None) -> list[Tool]:
        """List the agent's tools that this user may call."""
        await self.refresh()
        person = await self.users.identify(user, must_exist=True)
        await self.sources.refresh()
        tools = self.sources.agent_tools(self.agent_name(agent))
        return [tool for tool in tools.values() if may_call(person, tool)]

    async def redefinitions(self, source: str) -> list[Redefinition]:
        """List the tools of an MCP or A2A source that are withheld because they changed."""
        return await redefinitions(self._services.catalog, self._journal, source)

    async def accept(self, source: str, digests: Sequence[str], user: Who = None) -> None:
        """Accept the source's `redefinitions` that have these digests, and record who did."""
        await self._require_valid_config()
        person = await self.users.identify(user)
        await accept(self._services.catalog, self._journal, source, digests, person)

    async def model_info(self, model: str = "default") -> ModelInfo:
        """Return a model's name and context size. A local model is downloaded and loaded first."""
        return await self._services.models.get(model).prepare()

    def mermaid(self, agent: str | None = None) -> str:
        """Return the agent's graph as a Mermaid diagram."""
        name = self.agent_name(agent)
        if not isinstance(graph := load_pattern(self.config, name), Graph):
            raise UsageError(f"The agent {name} has no `graph`.")
        return graph.mermaid()

    # Long-running processes

    async def work(self) -> None:
        """Until cancelled, start scheduled runs, expire approvals, and resume orphaned runs."""

        async def start_run(user: str, request: RunRequest) -> str:
            return (await self._start(user, request)).run

        self._decided.is_server = True
        scheduler = Scheduler(self.store, start_run)
        async with self._watcher.watching_runs(), polling(lambda: scheduler.start_due(self.config)):
            await self._engine.work()

    def worker(self) -> AbstractAsyncContextManager[None]:
        """Act as a Temporal worker for the duration of an `async with` block."""
        if self.config.engine == "local":
            raise UsageError("A worker needs `engine: {temporal: ...}` in the config.")
        from mapae.engines.temporal import TemporalEngine  # an optional dependency

        assert isinstance(self._engine, TemporalEngine)
        return self._engine.worker()

    async def wake_if_due(self, run: str) -> None:
        """Advance one run in the background if it is due. `work` does this for all runs."""
        if await self._journal.due(run):
            self._engine.wake(run)

    async def stop(self) -> None:
        """Stop advancing runs, as on SIGTERM. Changes in flight finish, and runs can be resumed."""
        await self._engine.aclose()

    async def reload(self) -> list[str]:
        """Apply the config file now, and return the edited sections that need a restart.

        Raises `ConfigError` if the file is invalid. Reads then continue, and changes wait.
        """
        if not self._reloader.file:
            raise UsageError("This runtime was not opened from a file, so it cannot reload.")
        await self._reloader.reload()
        if self.config_error:
            raise ConfigError(self.config_error)
        await self._watcher.resume_after_reload()
        return self.needs_restart

    async def refresh(self) -> None:
        """Apply the config file if it was edited. A front end calls this before it authorizes."""
        await self._reloader.refresh(READ_WAIT_SECONDS)

    def before_reload(self, check: Callable[[Config], Awaitable[None] | None]) -> None:
        """Call `check` with each edited config. It may raise `ConfigError` to reject the edit."""
        self._reloader.checks.append(check)

    def after_reload(self, callback: Callable[[Config], None]) -> None:
        """Call `callback` with each edited config once it is in force."""
        self._reloader.observers.append(lambda services: callback(services.config))

    @property
    def config_error(self) -> str:
        """Why the edited config file was rejected. Changes wait until this is empty."""
        return self._reloader.error

    @property
    def needs_restart(self) -> list[str]:
        """The edited sections that keep their old values until a restart."""
        return self._reloader.needs_restart

    @property
    def _services(self) -> Services:
        return self._reloader.services

    async def _start(self, user: Who, request: RunRequest) -> Cursor:
        await self.refresh()
        async with self._reloader.in_use() as services:
            run = await start(services, await self.users.identify(user, must_exist=True), request)
        self._engine.wake(run)
        return Cursor(run, 0)

    @asynccontextmanager
    async def _deciding(
        self, run: str, user: Who, call: str = ""
    ) -> AsyncIterator[tuple[RunLog, User, Cursor]]:
        """Load the run for a block that records a decision, and wake the run afterwards."""
        await self._reloader.refresh()
        try:
            log = await self._journal.load(run)
        except NotFound:
            missing = f"call {call}" if call else f"run {run}"
            raise NotFound(f"There is no {missing}.") from None
        yield log, await self.users.identify(user), Cursor(run, log.seq)
        if not log.state.ending:
            self._decided.add(run)
            self._engine.wake(run)

    @asynccontextmanager
    async def _deciding_call(
        self, call: str, user: Who
    ) -> AsyncIterator[tuple[decisions.Decision, Cursor]]:
        async with self._deciding(run_of(call), user, call) as (log, person, cursor):
            yield decisions.Decision(self._journal, self.users, log, call, person), cursor

    async def _require_valid_config(self) -> None:
        """Guard a decision that, unlike an approval, is not checked again before it applies."""
        await self._reloader.refresh()
        if self.config_error:
            raise Conflict(
                "This must wait until an administrator has corrected the config.",
                cause=Cause.of("config_invalid"),
            )

    def _mask(self, log: RunLog, text: str) -> str:
        return str(Vault(self._services.policy, log.pii_values).mask(text))
