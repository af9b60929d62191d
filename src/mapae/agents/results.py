"""Reads a run for display: its live event stream, its outcome, and its model calls."""

import asyncio
import json
from collections.abc import AsyncIterator, Callable, Sequence
from dataclasses import dataclass, field
from functools import cached_property, partial
from typing import Any, Generic, Self, cast

from mapae.agents.patterns.structured_output import OutputPattern
from mapae.agents.runner import read_transcript
from mapae.agents.streaming import DraftTracker
from mapae.config.agents import OutputT
from mapae.errors import MapaeError, NotAnswered, RunStopped, RunWaiting
from mapae.gate.display import present, present_receipts
from mapae.journal import events as ev
from mapae.journal.event_values import OutputFile, Receipt
from mapae.journal.pubsub import Committed, Notification
from mapae.journal.run_log import RunLog
from mapae.knowledge.memory.forgotten_display import forgotten_words_for, hide_forgotten
from mapae.knowledge.office_phone_display import DisplayVault
from mapae.messages import Message, ToolSpec
from mapae.models.constrained_decoding import ONLY_CHOICE
from mapae.models.prompting import render_messages
from mapae.privacy.vault import BadPlaceholder, Vault
from mapae.run_context import Services
from mapae.threads import offload
from mapae.values import Frozen

POLL_SECONDS = 0.25


@dataclass(frozen=True)
class Outcome(Generic[OutputT]):
    """The result of a run that has ended or waits."""

    run: str
    """The id of the run."""
    conversation: str
    """The id of the conversation. Pass it to the next run to continue."""
    status: str
    """`answered`, `stopped`, `waiting` or `running`."""
    content: str
    """The answer as people may see it, with personal data partly hidden."""
    receipts: list[Receipt]
    """What became of each change, according to the journal."""
    waiting: list[ev.Waiting]
    """What the run waits for."""
    ending: ev.Ending | None
    """The `Answer` or `Error` event, once the run has ended."""
    events: list[ev.Event]
    """The run's public events."""
    _parse_output: Callable[[], Any] | None = field(default=None, repr=False, compare=False)

    def raise_for_status(self) -> Self:
        """Return `self` if the run has answered, or else raise `RunStopped` or `RunWaiting`."""
        if isinstance(stop := self.ending, ev.Error):
            message = f"Run {self.run} stopped with {stop.stop_reason}. {stop.message}"
            raise RunStopped(message.strip(), self.run, stop.stop_reason)
        if self.status == "waiting":
            waits = ", ".join(f"{wait.call} ({wait.reason})" for wait in self.waiting)
            calls = [wait.call for wait in self.waiting]
            raise RunWaiting(f"Run {self.run} is waiting: {waits}.", self.run, calls)
        if not self.ending:
            raise NotAnswered(f"Run {self.run} is still running.", self.run)
        return self

    @property
    def files(self) -> list[OutputFile]:
        """The exports and charts in the answer. Pass an `id` to `Runtime.download`."""
        return self.ending.files if isinstance(self.ending, ev.Answer) else []

    @cached_property
    def output(self) -> OutputT:
        """The answer as the agent's `output` type, or `content` if the agent has none.

        Like a tool's arguments, a typed answer holds personal data in full. If there is no answer,
        this raises as `raise_for_status` does.
        """
        self.raise_for_status()
        output: OutputT = self._parse_output() if self._parse_output else cast(Any, self.content)
        return output


class Exchange(Frozen):
    """One model call: exactly what the model was sent, and its reply."""

    step: int
    path: ev.Path
    model: str
    messages: list[Message]
    tools: list[ToolSpec]
    reply: Message
    exact: bool = True
    """False for runs of 0.1.0 whose tool descriptions in the prompt cannot be rebuilt."""


async def displayed_events(
    services: Services, log: RunLog, *, everything: bool = False
) -> list[ev.Event]:
    forgotten = await forgotten_words_for(services.journal, services.policy, log)
    return await _displayed_events(services, log, forgotten, everything=everything)


async def _displayed_events(
    services: Services,
    log: RunLog,
    forgotten: Sequence[Sequence[str]],
    after: int = 0,
    *,
    everything: bool = False,
) -> list[ev.Event]:
    if not (events := [event for event in log.state.events[after:] if everything or event.PUBLIC]):
        return []
    vault = DisplayVault(services.policy, log)
    changes = _changes(log) if any(isinstance(event, ev.Ending) for event in events) else []
    return await offload(
        events + changes,  # an ending shows the receipts
        lambda: [present(vault, log.state, hide_forgotten(e, forgotten)) for e in events],
    )


def _changes(log: RunLog) -> list[ev.Event]:
    return [call.proposed for call in log.state.calls.values() if call.is_change]


async def build_outcome(services: Services, log: RunLog) -> Outcome:
    forgotten = await forgotten_words_for(services.journal, services.policy, log)
    state, events = log.state, await _displayed_events(services, log, forgotten)
    ending = next((event for event in reversed(events) if isinstance(event, ev.Ending)), None)
    waits = {wait.seq for wait in state.waiting}
    waiting = [event for event in events if isinstance(event, ev.Waiting) and event.seq in waits]
    content = ending.content if ending else ""
    vault = Vault(services.policy, log.pii_values)
    receipts = await offload(_changes(log), present_receipts, vault, state)
    pattern, parse = services.patterns.get(state.started.agent), None
    uses_own_pattern = not (state.started.pattern or state.started.only_call)
    if isinstance(pattern, OutputPattern) and uses_own_pattern:
        parse = partial(_parse_output, services, log, pattern, forgotten)
    return Outcome(
        log.id, log.conversation, state.status, content, receipts, waiting, ending, events, parse
    )


def _parse_output(
    services: Services, log: RunLog, pattern: OutputPattern, forgotten: Sequence[Sequence[str]]
) -> Any:
    assert log.state.ending
    answer = hide_forgotten(log.state.ending, forgotten).content
    try:
        return pattern.parse(Vault(services.policy, log.pii_values), json.loads(answer))
    except (ValueError, BadPlaceholder):  # without the cause, which quotes personal data
        raise MapaeError(
            f"The answer of run {log.id} does not fit the agent's `output`. It was erased, "
            "a guardrail changed it, or `output` has changed since."
        ) from None


async def follow(services: Services, run: str, after: int) -> AsyncIterator[ev.Event | ev.Delta]:
    """Yield a run's public events after seq `after`, until the run ends or waits."""
    journal = services.journal
    with journal.pubsub.listen(run) as queue:
        log, draft = await journal.load(run), DraftTracker()
        forgotten = await forgotten_words_for(journal, services.policy, log)
        while True:
            if draft.withdrawn_by(log.state.events[after:]):
                yield ev.Delta(run=run, text="", withdrawn=True)
            for event in await _displayed_events(services, log, forgotten, after):
                yield event
            after = max(after, log.seq)
            if log.state.is_idle and (log.state.ending or not await journal.due(run)):
                await log.refresh()
                if log.seq <= after:
                    return
                continue
            if log.state.is_idle:
                services.in_flight.wake(run)  # its wait is over, and no server may be running
            while isinstance(notification := await _next_notification(queue), ev.Delta):
                if draft.withdrawn_by([notification]):
                    yield ev.Delta(run=run, text="", withdrawn=True)
                yield notification
            # Read only up to this commit, so that queued text is yielded before the answer.
            await (log.catch_up(notification) if notification else log.refresh())


async def wait_for_result(services: Services, run: str, *, wake: bool) -> Outcome:
    """Wait until the run ends or waits, without reading its events on the way."""
    journal = services.journal
    with journal.pubsub.listen(run, every_step=False) as queue:
        notification: Committed | ev.Delta | None = None
        while True:
            idle = notification.log if isinstance(notification, Committed) else None
            log = idle if isinstance(idle, RunLog) else None
            if log is None and not await journal.due(run):
                log = await journal.load(run)
            elif wake:
                services.in_flight.wake(run)
            if log and log.state.is_idle:
                return await build_outcome(services, log)
            wake = False
            notification = await _next_notification(queue)


async def exchanges(services: Services, log: RunLog) -> list[Exchange]:
    if log.erased:
        return []
    transcript = await read_transcript(services, log)
    forgotten = await forgotten_words_for(services.journal, services.policy, log)

    def exchange(event: ev.ModelReplied) -> Exchange:
        messages, tools = transcript.expand(event), transcript.tools(event)
        exact = event.style == "native" or bool(event.rewrites)
        return Exchange(
            step=event.step,
            path=event.path,
            model=event.model,
            messages=render_messages(
                messages, tools, event.style if exact else "native", event.rewrites
            ),
            tools=tools,
            reply=event.message,
            exact=exact,
        )

    return [
        hide_forgotten(exchange(event), forgotten)
        for event in log.state.events
        if isinstance(event, ev.ModelReplied) and ONLY_CHOICE not in event.repairs
    ]


async def _next_notification(queue: asyncio.Queue[Notification]) -> Committed | ev.Delta | None:
    try:
        async with asyncio.timeout(POLL_SECONDS):
            notification = await queue.get()
    except TimeoutError:
        return None
    if isinstance(notification, Exception):
        raise notification
    return notification
