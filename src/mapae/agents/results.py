"""Read a run as people see it: live, or as its outcome."""

import asyncio
from collections.abc import AsyncIterator, Sequence
from dataclasses import dataclass

from mapae.agents.runner import read_transcript
from mapae.agents.streaming import DraftTracker
from mapae.gate.display import present, present_receipts
from mapae.journal import events as ev
from mapae.journal.event_values import Receipt
from mapae.journal.pubsub import Committed, Notification
from mapae.journal.run_log import RunLog
from mapae.knowledge.memory.forgotten_display import forgotten_words_for, hide_forgotten
from mapae.knowledge.office_phone_display import DisplayVault
from mapae.messages import Message, ToolSpec
from mapae.models.constrained_decoding import ONLY_CHOICE
from mapae.models.prompting import render_messages
from mapae.privacy.vault import Vault
from mapae.run_context import Services
from mapae.values import Frozen

POLL_SECONDS = 0.25


@dataclass(frozen=True)
class Outcome:
    run: str
    conversation: str
    status: str
    """`answered`, `stopped`, `waiting` or `running`."""
    content: str
    receipts: list[Receipt]
    waiting: list[ev.Waiting]
    ending: ev.Ending | None
    events: list[ev.Event]


class Exchange(Frozen):
    """Exactly what a model was sent, and what it replied."""

    step: int
    path: ev.Path
    model: str
    messages: list[Message]
    tools: list[ToolSpec]
    reply: Message
    exact: bool = True
    """False where 0.1.0 described the tools in the prompt: `messages` then lacks its wording."""


async def displayed_events(
    services: Services, log: RunLog, *, everything: bool = False
) -> list[ev.Event]:
    forgotten = await forgotten_words_for(services.journal, services.policy, log)
    return _displayed_events(services, log, forgotten, everything=everything)


def _displayed_events(
    services: Services,
    log: RunLog,
    forgotten: Sequence[str],
    after: int = 0,
    *,
    everything: bool = False,
) -> list[ev.Event]:
    vault = DisplayVault(services.policy, log)
    return [
        present(vault, log.state, hide_forgotten(event, forgotten))
        for event in log.state.events[after:]
        if everything or event.PUBLIC
    ]


async def build_outcome(services: Services, log: RunLog) -> Outcome:
    state, events = log.state, await displayed_events(services, log)
    ending = next((event for event in reversed(events) if isinstance(event, ev.Ending)), None)
    waits = {wait.seq for wait in state.waiting}
    waiting = [event for event in events if isinstance(event, ev.Waiting) and event.seq in waits]
    content = ending.content if ending else ""
    receipts = present_receipts(Vault(services.policy, log.pii_values), state)
    return Outcome(
        log.id, log.conversation, state.status, content, receipts, waiting, ending, events
    )


async def follow(services: Services, run: str, after: int) -> AsyncIterator[ev.Event | ev.Delta]:
    journal = services.journal
    with journal.pubsub.listen(run) as signals:
        log, draft = await journal.load(run), DraftTracker()
        forgotten = await forgotten_words_for(journal, services.policy, log)
        while True:
            if draft.withdrawn_by(log.state.events[after:]):
                yield ev.Delta(run=run, text="", withdrawn=True)
            for event in _displayed_events(services, log, forgotten, after):
                yield event
            after = max(after, log.seq)
            if log.state.is_idle and (log.state.ending or not await journal.due(run)):
                await log.refresh()
                if log.seq <= after:
                    return
                continue
            if log.state.is_idle:
                services.in_flight.wake(
                    run
                )  # its wait is over, and no server may be there to notice
            while isinstance(signal := await _next(signals), ev.Delta):
                if draft.withdrawn_by([signal]):
                    yield ev.Delta(run=run, text="", withdrawn=True)
                yield signal
            # Only as far as the signal, so that text still in the queue comes before its answer.
            await log.refresh(signal.seq if signal else None)


async def wait_for_result(services: Services, run: str, *, wake: bool) -> Outcome:
    """As `follow`, for a caller that wants only the end: nothing is read on the way."""
    journal = services.journal
    with journal.pubsub.listen(run, every_step=False) as signals:
        signal: Committed | ev.Delta | None = None
        while True:
            log = signal.resting if isinstance(signal, Committed) else None
            if log is None and not await journal.due(run):
                log = await journal.load(run)
            elif wake:
                services.in_flight.wake(run)
            if log and log.state.is_idle:
                return await build_outcome(services, log)
            wake = False
            signal = await _next(signals)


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


async def _next(signals: asyncio.Queue[Notification]) -> Committed | ev.Delta | None:
    try:
        async with asyncio.timeout(POLL_SECONDS):
            signal = await signals.get()
    except TimeoutError:
        return None
    if isinstance(signal, Exception):
        raise signal
    return signal
