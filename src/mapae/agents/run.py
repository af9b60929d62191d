"""`Run`: the recorded steps that every pattern is made of.

A step is identified by its name and its path of sub-agents. To resume a run, its pattern is called
again and finished steps return their recorded results. So a pattern must have no other side
effects.
"""

import asyncio
import inspect
import time
from collections.abc import Awaitable, Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import TypeVar

from mapae.agents.history import Transcript
from mapae.agents.streaming import AnswerStream
from mapae.config.agents import Agent
from mapae.control_flow import CallRejected, Failed, RunAborted, RunSuspended
from mapae.errors import UsageError, did_you_mean
from mapae.gate.checks.arguments import check_call_size, to_jsonable
from mapae.gate.pipeline import call_events, execute_calls, gather_branches, reject_calls
from mapae.journal import events as ev
from mapae.journal.event_values import Stage, Status
from mapae.journal.journal import call_id
from mapae.journal.state import RunState
from mapae.messages import Message, ToolCall, ToolSpec, user
from mapae.models.base import ContextOverflow, ModelError, ModelInfo, Request
from mapae.privacy.vault import Vault
from mapae.run_context import RunContext
from mapae.threads import offload
from mapae.tools import Tool
from mapae.users import User
from mapae.values import Json, JsonObject, map_text, replace_surrogates, to_text

T = TypeVar("T")
E = TypeVar("E", bound=ev.Event)

MAX_DEPTH = 12


@dataclass(frozen=True)
class Result:
    """The result of one tool call."""

    call: str
    tool: str
    status: Status
    stage: Stage
    recorded: Json
    """The result as the journal holds it. It must not be edited."""
    message: Message
    """The result as a message for the model."""
    is_cut: bool

    @cached_property
    def value(self) -> Json:
        """The result as JSON. It is a copy, so editing it leaves the record as it is."""
        return map_text(self.recorded, str)


class StepTracker:
    """Tracks a run's steps, across all its agents, during one call of its pattern."""

    def __init__(self, state: RunState) -> None:
        self.waits: dict[tuple[str, str], ev.Waiting] = {}
        """What suspended steps wait for, even if a pattern swallowed their exceptions."""
        self._state = state
        self._names: set[tuple[ev.Path, str]] = set()
        self._active = 0

    @contextmanager
    def track(self, path: ev.Path, name: str) -> Iterator[list[ev.Event]]:
        """Check that the step's name is unique, and yield the events already recorded for it."""
        if not name or (path, name) in self._names:
            where = "/".join(path) or "the top agent"
            problem = f"The step name {name!r} is empty or used twice in {where}."
            raise RunAborted("pattern_error", problem)
        self._names.add((path, name))
        self._active += 1
        try:
            yield list(self._state.steps.get((path, name), ()))
        except RunSuspended as suspended:
            self.waits |= {(wait.call, wait.reason): wait for wait in suspended.waits}
            raise
        except Exception:
            self._names.discard((path, name))  # nothing was recorded, so it may be retried
            raise
        finally:
            self._active -= 1

    async def wait_until_idle(self) -> None:
        """Wait for branches that a pattern started with `asyncio` and did not await."""
        await asyncio.sleep(0)
        while self._active:
            await asyncio.sleep(0.02)


Pattern = Callable[["Run"], Awaitable[str]]


@dataclass(frozen=True)
class Run:
    """One agent's handle on a run. Each of its async methods is a recorded step."""

    context: RunContext
    transcript: Transcript
    steps: StepTracker
    chain: tuple[str, ...]
    """The names of the configured agents, from the top agent down to this one."""
    config: Agent
    tools: Mapping[str, Tool]
    """The tools that this agent lists. The gate rejects any other."""
    messages: Sequence[Message]
    """The agent's input: any history, then its request."""
    path: ev.Path = ()
    streams: bool = True
    """True if this agent's answer is the run's answer, and so is streamed to clients."""

    @property
    def id(self) -> str:
        return self.context.log.id

    @property
    def agent_name(self) -> str:
        return self.chain[-1]

    @property
    def user(self) -> User:
        return self.context.user

    @property
    def request(self) -> str:
        return self.messages[-1].content

    async def ask(
        self,
        name: str,
        messages: Sequence[Message],
        *,
        tools: Sequence[ToolSpec] = (),
        model: str | None = None,
        force: str = "",
        choices: Sequence[ToolSpec] = (),
        schema: JsonObject | None = None,
        stream: bool = False,
        withhold: Callable[[str], bool] | None = None,
        calls_as: str = "",
    ) -> Message:
        """Call a model. Any tool calls in its reply run only once they are passed to `call`.

        `calls_as` names that `call` step in advance, so that one transaction records both. Text for
        which `withhold` returns True is not streamed.
        """
        with self.steps.track(self.path, name) as recorded:
            if not (reply := self._find(recorded, ev.ModelReplied)):
                request = Request(messages, tools, force, schema, choices=choices)
                model = model or self.config.model
                with AnswerStream(self.context, stream and self.streams, withhold) as answer:
                    reply = await _call_model(self, name, model, request, answer, calls_as)
                if reply.cut_off or reply.message.calls:
                    self.context.budget.check()
            return self.transcript.message(reply.seq)

    async def call(
        self,
        name: str,
        calls: Sequence[ToolCall],
        *,
        refuse: Mapping[str, str | CallRejected] | None = None,
    ) -> list[Result]:
        """Pass calls through the gate. `refuse` maps the ids of calls to skip to the reason."""
        context = self.context
        with self.steps.track(self.path, name) as recorded:
            if not self._find(recorded, ev.ToolCalled):
                step = context.state.last_step.get(self.path, context.state.model_usage.model_calls)
                masked = await context.vault.run(
                    calls, lambda: [masked_call(context.vault, call) for call in calls]
                )
                events = await call_events(context, self.path, name, masked, self.tools)
                recorded = await context.log.append_if_current(partial(events, step))
            recorded_calls = [
                context.state.calls[e.call] for e in recorded if isinstance(e, ev.ToolCalled)
            ]
            await reject_calls(context, recorded_calls, refuse or {})
            await execute_calls(context, recorded_calls, self.tools)
        results = [call.result for call in recorded_calls if call.result]
        whole = [result.result for result in results if not result.shown]
        return await offload(whole, lambda: [self._result(result) for result in results])

    async def agent(
        self,
        name: str,
        task: str | None = None,
        *,
        agent: str | None = None,
        pattern: Pattern | None = None,
        tools: Sequence[str] | None = None,
        notes: Sequence[str] = (),
        final: bool = False,
        **settings: Json,
    ) -> str:
        """Run a sub-agent and return its answer, or raise `Failed`.

        `agent` names a configured agent; by default it is this one. Without a `task` it receives
        this agent's messages. `notes` are inserted before its request, and `tools` restricts its
        tools. `settings` override keys of its config, such as `model`. Set `final` if its answer
        will be this agent's answer.
        """
        context, log, path = self.context, self.context.log, (*self.path, name)
        with self.steps.track(self.path, name):
            if done := log.state.finished.get(path):
                return _answer(done)
            if len(path) > MAX_DEPTH:
                raise Failed("loop", f"Sub-agents may nest {MAX_DEPTH} deep.")
            listed = context.tools_of(agent) if agent else self.tools
            config = context.config.agent_configs()[agent] if agent else self.config
            task = task if task is None else await context.vault.amask(task)
            *history, request = self.messages if task is None else [user(task)]
            child = replace(
                self,
                chain=(*self.chain, agent) if agent else self.chain,
                config=_with_settings(config, settings),
                tools=listed if tools is None else {n: listed[n] for n in listed if n in tools},
                messages=[*history, *map(user, notes), request],
                path=path,
                streams=self.streams and final,
            )
            who: JsonObject = {"path": path, "agent": child.agent_name}
            if path not in log.state.begun:
                await log.append(ev.AgentStarted(**who, task=task or ""))
            try:
                content = await (pattern or context.services.patterns[agent or ""])(child)
                done = ev.AgentFinished(**who, content=await context.vault.amask(to_text(content)))
            except Failed as failure:
                done = ev.AgentFinished(
                    **who, content=context.vault.mask(str(failure)), stop_reason=failure.reason
                )
            await log.append(done)
            return _answer(done)

    async def step(self, name: str, work: Callable[[], Json], *, kind: str = "") -> Json:
        """Run a function that has no side effects, and record its JSON result. It may be async."""
        context = self.context
        with self.steps.track(self.path, name) as recorded:
            if not (event := self._find(recorded, ev.Recorded)):
                value = work()
                value = await value if inspect.isawaitable(value) else value
                value = await context.vault.amask(await offload(value, to_jsonable, value))
                event = ev.Recorded(path=self.path, name=name, kind=kind, value=value)
                await context.log.append(event)
            # A copy, so that a pattern cannot edit the record.
            return await offload(event.value, to_jsonable, event.value)

    async def question(self, name: str, text: str) -> str:
        """Ask the user, and wait for the reply."""
        context = self.context

        def ask() -> list[ev.Event]:
            id = call_id(self.id, f"q{len(context.state.questions) + 1}")
            return [ev.Asked(call=id, path=self.path, name=name, text=context.vault.mask(text))]

        with self.steps.track(self.path, name) as recorded:
            asked = self._find(recorded or await context.log.append_if_current(ask), ev.Asked)
            assert asked
            if reply := context.state.questions[asked.call][0].reply:
                return reply.text
            raise RunSuspended(
                ev.Waiting(call=asked.call, path=self.path, reason="question", text=asked.text)
            )

    async def record_system_prompt(
        self, name: str, make: Callable[[], Awaitable[tuple[str, list[ToolSpec]]]]
    ) -> tuple[Message, list[ToolSpec]]:
        """Record the system prompt and the tool list once, and reuse them on resume."""
        with self.steps.track(self.path, name) as recorded:
            if not recorded:
                text, tools = await make()
                text = self.context.vault.mask(text)
                event = ev.SystemPromptRecorded(path=self.path, name=name, system=text, tools=tools)
                recorded = await self.context.log.append(event)
            briefing = self._find(recorded, ev.SystemPromptRecorded)
            assert briefing
            return self.transcript.message(briefing.seq), briefing.tools

    async def gather(self, *branches: Awaitable[T]) -> list[T]:
        """Run steps concurrently. If one needs a person, the others finish first."""
        return await gather_branches(*branches)

    def was_cut_off(self, reply: Message) -> bool:
        return bool(getattr(self.transcript.event_of(reply), "cut_off", False))

    def _result(self, event: ev.ToolResult) -> Result:
        message = self.transcript.message(event.seq)
        return Result(
            event.call,
            event.tool,
            event.status,
            event.stage,
            event.result,
            message,
            bool(event.shown),
        )

    def _find(self, recorded: list[ev.Event], kind: type[E]) -> E | None:
        if not recorded:
            return None
        if not isinstance(recorded[0], kind):
            problem = f"A step was recorded as {recorded[0].type}, and is now of another kind."
            raise RunAborted("pattern_error", problem)
        return recorded[0]


def _with_settings(config: Agent, settings: JsonObject) -> Agent:
    for name in settings.keys() - Agent.model_fields.keys():
        hint = did_you_mean(name, Agent.model_fields)
        raise UsageError(f"run.agent() has no setting {name!r}.{hint}")
    return config.model_copy(update=settings)


def _answer(done: ev.AgentFinished) -> str:
    if done.stop_reason:
        raise Failed(done.stop_reason, done.content)
    return done.content


async def prepare_model(context: RunContext, model: str) -> ModelInfo:
    """Load or probe the model. This time does not count against the run's limit."""
    try:
        with context.budget.clock_stopped():
            return await context.services.models.get(model).prepare()
    except ModelError as error:
        raise Failed("model_error", str(error)) from error


async def _call_model(
    run: Run, name: str, model: str, request: Request, stream: AnswerStream, calls_as: str
) -> ev.ModelReplied:
    """Call the model within the budget, then mask and record its reply."""
    context, budget, path = run.context, run.context.budget, run.path
    context.raise_if_cancelled()
    await context.check_budgets()
    info = await prepare_model(context, model)
    prompt, messages = await run.transcript.prompt(path, request, context.vault.amask)
    with budget.step():
        left = budget.tokens_left(context.config.models[model].price)
        began = time.monotonic()
        try:
            request = replace(
                request, messages=messages, token_budget=left, seconds_left=budget.seconds_left
            )
            reply = await context.services.models.get(model).complete(request, stream.feed)
        except ContextOverflow:
            raise
        except ModelError as error:
            raise Failed("model_error", str(error)) from error
        mask = partial(_masked_reply, context.vault, reply.message)
        message = await context.vault.run(reply.message, mask)
        await stream.finish(message.content)
        calls = message.calls if calls_as else ()
        called = await call_events(context, path, calls_as, calls, run.tools)

        def replied() -> list[ev.Event]:
            event = ev.ModelReplied(
                path=path,
                name=name,
                step=context.state.model_usage.model_calls + 1,
                model=reply.model,
                usage=reply.usage.changed(model_calls=1),
                seconds=round(time.monotonic() - began, 4),
                worked=budget.elapsed_seconds(),
                repairs=reply.repairs,
                cut_off=reply.cut_off,
                style=reply.style,
                rewrites=reply.rewrites,
                context=info.context,
                prompt=prompt,
                message=message,
            )
            return [event, *called(event.step)]

        event, *_ = await context.log.append_if_current(replied)
    assert isinstance(event, ev.ModelReplied)
    run.transcript.sent(event, messages)
    return event


def masked_call(vault: Vault, call: ToolCall) -> ToolCall:
    call = check_call_size(call)
    return call.changed(
        id=replace_surrogates(call.id),
        name=vault.mask(call.name),
        arguments=vault.mask(vault.repair_placeholders(call.arguments)),
        problem=vault.mask(call.problem),
    )


def _masked_reply(vault: Vault, message: Message) -> Message:
    """Mask the reply too, since a model can write personal data that returns as history."""
    return message.changed(
        content=vault.mask(message.content),
        reasoning=vault.mask(message.reasoning),
        calls=tuple(masked_call(vault, call) for call in message.calls),
    )
