"""`Run`: the recorded steps that every pattern is made of.

A step is found again by its name and its path of sub-agents. To resume is to call the pattern
again: finished steps return from the journal, so a pattern must do nothing else that has an effect.
"""

import inspect
import time
from collections.abc import Awaitable, Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import TypeVar

from mapae.agents.streaming import AnswerStream
from mapae.agents.tree import Pattern, Tree
from mapae.config.agents import Agent
from mapae.control_flow import CallRejected, Failed, RunAborted, RunSuspended
from mapae.gate.checks.arguments import check_call_size, to_jsonable
from mapae.gate.pipeline import call_events, execute_calls, gather_branches, reject_calls
from mapae.journal import events as ev
from mapae.journal.event_values import Status
from mapae.journal.journal import call_id
from mapae.messages import Message, ToolCall, ToolSpec, user
from mapae.models.base import ContextOverflow, ModelError, ModelInfo, Request
from mapae.privacy.vault import Vault
from mapae.tools import Tool
from mapae.users import User
from mapae.values import Json, JsonObject, replace_surrogates, to_text

T = TypeVar("T")
E = TypeVar("E", bound=ev.Event)

MAX_DEPTH = 12


@dataclass(frozen=True)
class Result:
    call: str
    tool: str
    status: Status
    stage: str
    value: Json
    message: Message
    """The result as the model should be given it."""
    is_cut: bool


@dataclass(frozen=True)
class Run:
    """One agent's view of a run."""

    tree: Tree
    chain: tuple[str, ...]
    """The configured agents from the top down to this one."""
    config: Agent
    tools: Mapping[str, Tool]
    """What this agent lists. The gate refuses any other."""
    messages: Sequence[Message]
    """What it starts from: any history, then its request."""
    path: ev.Path = ()
    streams: bool = True
    """Its answer is the run's, so followers see it as it is written."""

    @property
    def id(self) -> str:
        return self.tree.scope.log.id

    @property
    def agent_name(self) -> str:
        return self.chain[-1]

    @property
    def user(self) -> User:
        return self.tree.scope.user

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
        """Ask a model. Its calls are only proposals, until they are given to `call`.

        `calls_as` names that step in advance, so that one transaction records both. Text for
        which `withhold` is true is not streamed.
        """
        tree = self.tree
        with tree.step(self.path, name) as recorded:
            if not (reply := self._find(recorded, ev.ModelReplied)):
                request = Request(messages, tools, force, schema, choices=choices)
                model = model or self.config.model
                reply = await ask_model(
                    tree,
                    self.path,
                    name,
                    model,
                    request,
                    AnswerStream(tree.scope, stream and self.streams, withhold),
                    partial(self._proposed, calls_as),
                )
                if reply.cut_off or reply.message.calls:
                    tree.budget.check()
            return tree.transcript.message(reply.seq)

    async def call(
        self,
        name: str,
        calls: Sequence[ToolCall],
        *,
        refuse: Mapping[str, str | CallRejected] | None = None,
    ) -> list[Result]:
        """Pass calls through the gate. `refuse` gives, by id, why some should not run at all."""
        scope = self.tree.scope
        with self.tree.step(self.path, name) as recorded:
            if not self._find(recorded, ev.ToolCalled):
                step = scope.state.last_step.get(self.path, scope.state.model_usage.model_calls)
                masked = [masked_call(scope.vault, call) for call in calls]
                recorded = await scope.log.append_if_current(
                    partial(self._proposed, name, step, masked)
                )
            made = [scope.state.calls[e.call] for e in recorded if isinstance(e, ev.ToolCalled)]
            await reject_calls(scope, made, refuse or {})
            await execute_calls(scope, made, self.tools)
        return [self._result(call.result) for call in made if call.result]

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
        """Run a sub-agent and return its answer. If it fails, this raises `Failed`.

        It is the configured `agent`, or else this one again. Without a `task` it gets this agent's
        messages, and `notes` come before its request. `tools` narrows its list, `settings` replace
        keys of its config, such as `model`, and `final` says that its answer will be this agent's.
        """
        tree, log, path = self.tree, self.tree.scope.log, (*self.path, name)
        with tree.step(self.path, name):
            if done := log.state.finished.get(path):
                return _answer(done)
            if len(path) > MAX_DEPTH:
                raise Failed("loop", f"Sub-agents may nest {MAX_DEPTH} deep.")
            listed = tree.tools_of(agent) if agent else self.tools
            config = tree.config.agent_configs()[agent] if agent else self.config
            task = task if task is None else tree.scope.vault.mask(task)
            *history, request = self.messages if task is None else [user(task)]
            child = replace(
                self,
                chain=(*self.chain, agent) if agent else self.chain,
                config=config.model_copy(update=settings),
                tools=listed if tools is None else {n: listed[n] for n in listed if n in tools},
                messages=[*history, *map(user, notes), request],
                path=path,
                streams=self.streams and final,
            )
            who: JsonObject = {"path": path, "agent": child.agent_name}
            if path not in log.state.begun:
                await log.append(ev.AgentStarted(**who, task=task or ""))
            try:
                content = await (pattern or tree.patterns[agent or ""])(child)
                done = ev.AgentFinished(**who, content=tree.scope.vault.mask(to_text(content)))
            except Failed as stop:
                done = ev.AgentFinished(
                    **who, content=tree.scope.vault.mask(str(stop)), stop_reason=stop.reason
                )
            await log.append(done)
            return _answer(done)

    async def step(self, name: str, work: Callable[[], Json], *, kind: str = "") -> Json:
        """Record the JSON result of code that has no outside effect. It may be async."""
        scope = self.tree.scope
        with self.tree.step(self.path, name) as recorded:
            if not (event := self._find(recorded, ev.Recorded)):
                value = work()
                value = scope.vault.mask(
                    to_jsonable(await value if inspect.isawaitable(value) else value)
                )
                event = ev.Recorded(path=self.path, name=name, kind=kind, value=value)
                await scope.log.append(event)
            return to_jsonable(event.value)  # a copy, so that a pattern cannot edit the record

    async def question(self, name: str, text: str) -> str:
        """Ask the user, and wait for the reply."""
        scope = self.tree.scope

        def ask() -> list[ev.Event]:
            id = call_id(self.id, f"q{len(scope.state.questions) + 1}")
            return [ev.Asked(call=id, path=self.path, name=name, text=scope.vault.mask(text))]

        with self.tree.step(self.path, name) as recorded:
            asked = self._find(recorded or await scope.log.append_if_current(ask), ev.Asked)
            assert asked
            if reply := scope.state.questions[asked.call][0].reply:
                return reply.text
            raise RunSuspended(
                ev.Waiting(call=asked.call, path=self.path, reason="question", text=asked.text)
            )

    async def brief(
        self, name: str, make: Callable[[], Awaitable[tuple[str, list[ToolSpec]]]]
    ) -> tuple[Message, list[ToolSpec]]:
        """Fix a system prompt and the tools on offer for the run, and store them once."""
        with self.tree.step(self.path, name) as recorded:
            if not recorded:
                text, tools = await make()
                text = self.tree.scope.vault.mask(text)
                event = ev.SystemPromptRecorded(path=self.path, name=name, system=text, tools=tools)
                recorded = await self.tree.scope.log.append(event)
            briefing = self._find(recorded, ev.SystemPromptRecorded)
            assert briefing
            return self.tree.transcript.message(briefing.seq), briefing.tools

    async def gather(self, *branches: Awaitable[T]) -> list[T]:
        """Run steps at the same time. When one needs a person, its siblings finish first."""
        return await gather_branches(*branches)

    def was_cut_off(self, reply: Message) -> bool:
        return bool(getattr(self.tree.transcript.event_of(reply), "cut_off", False))

    def _proposed(self, name: str, step: int, calls: Sequence[ToolCall]) -> list[ev.Event]:
        return (
            call_events(self.tree.scope, self.path, name, step, calls, self.tools) if name else []
        )

    def _result(self, event: ev.ToolResult) -> Result:
        message = self.tree.transcript.message(event.seq)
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


def _answer(done: ev.AgentFinished) -> str:
    if done.stop_reason:
        raise Failed(done.stop_reason, done.content)
    return done.content


async def prepare_model(tree: Tree, model: str) -> ModelInfo:
    try:
        with tree.budget.clock_stopped():
            return await tree.models.get(model).prepare()
    except ModelError as error:
        raise Failed("model_error", str(error)) from error


async def ask_model(
    tree: Tree,
    path: ev.Path,
    name: str,
    model: str,
    request: Request,
    stream: AnswerStream,
    with_calls: Callable[[int, Sequence[ToolCall]], list[ev.Event]],
) -> ev.ModelReplied:
    scope, budget = tree.scope, tree.budget
    scope.stop_if_cancelled()
    info = await prepare_model(tree, model)
    prompt, messages = tree.transcript.prompt(path, request, scope.vault.mask)
    with budget.step():
        left = budget.tokens_left(tree.config.models[model].price)
        began = time.monotonic()
        try:
            reply = await tree.models.get(model).complete(
                replace(request, messages=messages, token_budget=left), stream.feed
            )
        except ContextOverflow:
            raise
        except ModelError as error:
            raise Failed("model_error", str(error)) from error
        message = _masked(scope.vault, reply.message)
        stream.finish(message.content)

        def replied() -> list[ev.Event]:
            event = ev.ModelReplied(
                path=path,
                name=name,
                step=scope.state.model_usage.model_calls + 1,
                model=reply.model,
                usage=reply.usage.changed(model_calls=1),
                seconds=round(time.monotonic() - began, 4),
                worked=budget.worked(),
                repairs=reply.repairs,
                cut_off=reply.cut_off,
                style=reply.style,
                rewrites=reply.rewrites,
                context=info.context,
                prompt=prompt,
                message=message,
            )
            return [event, *with_calls(event.step, message.calls)]

        event, *_ = await scope.log.append_if_current(replied)
    assert isinstance(event, ev.ModelReplied)
    tree.transcript.sent(event, messages)
    return event


def masked_call(vault: Vault, call: ToolCall) -> ToolCall:
    call = check_call_size(call)
    return call.changed(
        id=replace_surrogates(call.id),
        name=vault.mask(call.name),
        arguments=vault.mask(vault.repair_placeholders(call.arguments)),
        problem=vault.mask(call.problem),
    )


def _masked(vault: Vault, message: Message) -> Message:
    """A model can write personal data of its own, and its words come back to it as history."""
    return message.changed(
        content=vault.mask(message.content),
        reasoning=vault.mask(message.reasoning),
        calls=tuple(masked_call(vault, call) for call in message.calls),
    )
