"""`Run`: the recorded steps that every pattern is made of.

A step is found again by its name and its path of sub-agents. To resume is to call the pattern
again: finished steps return from the journal, so a pattern must do nothing else that has an effect.
"""

import inspect
from collections.abc import Awaitable, Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import TypeVar

from mapae.agents.asking import ask_model, masked_call
from mapae.agents.calling import carry_out, proposed, send_back, together
from mapae.agents.streaming import AnswerStream
from mapae.agents.tree import Pattern, Tree
from mapae.config.agents import Agent
from mapae.gate.entry import plain
from mapae.gate.flow import Failed, Parked, Refusal, Stopped
from mapae.journal import events as ev
from mapae.journal.ids import call_id
from mapae.journal.parts import Status
from mapae.messages import Message, ToolCall, ToolSpec, user
from mapae.models.base import Request
from mapae.tools import Tool
from mapae.users import User
from mapae.values import Json, JsonObject, to_text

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
        refuse: Mapping[str, str | Refusal] | None = None,
    ) -> list[Result]:
        """Pass calls through the gate. `refuse` gives, by id, why some should not run at all."""
        scope = self.tree.scope
        with self.tree.step(self.path, name) as recorded:
            if not self._find(recorded, ev.ToolCalled):
                step = scope.state.last_step.get(self.path, scope.state.model_usage.model_calls)
                masked = [masked_call(scope.vault, call) for call in calls]
                recorded = await scope.log.decide(partial(self._proposed, name, step, masked))
            made = [scope.state.calls[e.call] for e in recorded if isinstance(e, ev.ToolCalled)]
            await send_back(scope, made, refuse or {})
            await carry_out(scope, made, self.tools)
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
                    plain(await value if inspect.isawaitable(value) else value)
                )
                event = ev.Recorded(path=self.path, name=name, kind=kind, value=value)
                await scope.log.append(event)
            return plain(event.value)  # a copy, so that a pattern cannot edit the record

    async def question(self, name: str, text: str) -> str:
        """Ask the user, and wait for the reply."""
        scope = self.tree.scope

        def ask() -> list[ev.Event]:
            id = call_id(self.id, f"q{len(scope.state.questions) + 1}")
            return [ev.Asked(call=id, path=self.path, name=name, text=scope.vault.mask(text))]

        with self.tree.step(self.path, name) as recorded:
            asked = self._find(recorded or await scope.log.decide(ask), ev.Asked)
            assert asked
            if reply := scope.state.questions[asked.call][0].reply:
                return reply.text
            raise Parked(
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
                event = ev.Briefed(path=self.path, name=name, system=text, tools=tools)
                recorded = await self.tree.scope.log.append(event)
            briefing = self._find(recorded, ev.Briefed)
            assert briefing
            return self.tree.transcript.message(briefing.seq), briefing.tools

    async def gather(self, *branches: Awaitable[T]) -> list[T]:
        """Run steps at the same time. When one needs a person, its siblings finish first."""
        return await together(*branches)

    def was_cut_off(self, reply: Message) -> bool:
        return bool(getattr(self.tree.transcript.event_of(reply), "cut_off", False))

    def _proposed(self, name: str, step: int, calls: Sequence[ToolCall]) -> list[ev.Event]:
        return proposed(self.tree.scope, self.path, name, step, calls, self.tools) if name else []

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
            raise Stopped("pattern_error", problem)
        return recorded[0]


def _answer(done: ev.AgentFinished) -> str:
    if done.stop_reason:
        raise Failed(done.stop_reason, done.content)
    return done.content
