"""Start a run: fix its history, mask its request, and record both."""

import asyncio
import re
from collections.abc import Sequence
from dataclasses import dataclass
from datetime import datetime
from functools import partial

from sqlalchemy import Connection

from mapae.agents.guardrails import guarded_start
from mapae.agents.history import settled_since, status_line
from mapae.agents.patterns import FOR_ANY_AGENT
from mapae.agents.run import masked_call
from mapae.errors import Busy, Conflict, UsageError, did_you_mean
from mapae.gate.checks.rules import may_call
from mapae.journal import events as ev
from mapae.journal.event_values import Note
from mapae.journal.journal import count_running
from mapae.journal.run_log import RunLog
from mapae.journal.state import RunState
from mapae.knowledge.memory import forgetting
from mapae.knowledge.tools import MEMORY_TOOLS
from mapae.messages import ToolCall
from mapae.privacy.vault import Vault
from mapae.run_context import Services
from mapae.users import User, os_account
from mapae.values import replace_surrogates

MAX_MESSAGE_CHARACTERS = 1_000_000
LONG_TEXT = 10_000
OUTSIDE_AGENT = "an outside agent"


@dataclass(frozen=True)
class RunRequest:
    message: str
    agent: str | None = None
    conversation: str | None = None
    tools: Sequence[str] | None = None
    pattern: str = ""
    notes: Sequence[Note] = ()
    key: str = ""
    only_call: ToolCall | None = None
    max_concurrent_runs: int = 0
    from_agent: bool = False


async def start(services: Services, user: User, order: RunRequest) -> str:
    journal = services.journal
    await services.catalog.refresh()
    agent = agent_named(services, order.agent)
    _check(services, agent, order)
    call = order.only_call and order.only_call.model_dump()
    asked = [order.message, agent, order.conversation, order.tools, order.pattern, call]
    request = journal.digest("request", asked) if order.key else ""
    if order.key and (first := await journal.keyed_run(user, order.key)):
        return _same_run(first, request)
    guard = (
        partial(_check_room, user, order.max_concurrent_runs) if order.max_concurrent_runs else None
    )
    if guard:
        await journal.database.read(partial(guard, joining=1))  # refuse before anything is written
    log, history = await journal.new_run(user, order.conversation, order.key)
    earlier = await journal.states(log.conversation, history)
    vault = Vault(services.policy, log.pii_values)
    message = await _masked(vault, order.message)
    context = [] if order.only_call else await services.catalog.context(agent)
    notes, forgotten = await _with_memory(services, user, agent, order, earlier, log)
    given = [
        note.model_copy(update={"text": await _masked(vault, note.text)})
        for note in (*context, *notes)
    ]
    untrusted = [name for state in earlier for name in state.untrusted]
    if order.only_call or order.from_agent:  # what that agent has read is unknown
        untrusted.append(OUTSIDE_AGENT)
    started = ev.RunStarted(
        conversation=log.conversation,
        agent=agent,
        user=user.id,
        tenant=user.tenant,
        account=os_account(),
        message=message,
        notes=[*_news(services, earlier), *given],
        earlier={
            state.started.run: "" if state.ending else await status_line(journal, state)
            for state in earlier
        },
        untrusted=list(dict.fromkeys(untrusted)),
        forgotten=forgotten,
        tools=None if order.tools is None else list(order.tools),
        pattern=order.pattern,
        request=request,
        only_call=masked_call(vault, order.only_call).model_dump() if order.only_call else None,
    )
    events = await guarded_start(services.guardrails, vault, started, given)
    # With a key, the run may exist already.
    await log.append_if_current(lambda: [] if log.seq else events, as_owner=False, guard=guard)
    return _same_run(log, request)


async def _with_memory(
    services: Services,
    user: User,
    agent: str,
    order: RunRequest,
    earlier: list[RunState],
    log: RunLog,
) -> tuple[list[Note], dict[str, datetime]]:
    """The order's notes after the user's relevant memories, and what earlier turns must lose."""
    memory, policy = services.memory, services.policy
    gone = await memory.forgotten(user, log.conversation) if earlier or order.notes else []
    notes = [forgetting.from_note(note, gone, policy) for note in order.notes]
    listed = services.catalog.for_agent(agent)
    offered = MEMORY_TOOLS.intersection(listed, listed if order.tools is None else order.tools)
    if not order.only_call and any(may_call(user, listed[name]) for name in offered):
        vault = Vault(policy, log.pii_values)
        notes = [*await memory.notes(user, replace_surrogates(order.message), vault), *notes]
    return notes, forgetting.words_in(earlier, gone, policy, log.pii_values)


async def _masked(vault: Vault, text: str) -> str:
    """A megabyte takes most of a second, for which other users' runs must not stand still."""

    def mask() -> str:
        return str(vault.mask(text))

    return await asyncio.to_thread(mask) if len(text) > LONG_TEXT else mask()


def _same_run(log: RunLog, request: str) -> str:
    if log.state.started.request != request and not log.erased:
        raise Conflict(f"That key was used for another request, which is run {log.id}.")
    return log.id


def _check_room(user: User, most: int, connection: Connection, joining: int = 0) -> None:
    if count_running(connection, user.id) + joining > most:
        raise Busy(f"{user.id} may have {most} runs at once. Try again when one has ended.")


def agent_named(services: Services, name: str | None) -> str:
    agents = services.config.agent_configs()
    if name is None and len(agents) == 1:
        return next(iter(agents))
    name = name or "default"
    if name not in agents:
        hint = did_you_mean(name, agents) or f" The agents are {', '.join(agents)}."
        raise UsageError(f"There is no agent {name!r}.{hint}")
    return name


def _check(services: Services, agent: str, order: RunRequest) -> None:
    if not order.message.strip():
        raise UsageError("The message is empty.")
    if len(order.message) > MAX_MESSAGE_CHARACTERS:
        raise UsageError(f"A message may have {MAX_MESSAGE_CHARACTERS:,} characters.")
    name = order.conversation or ""
    # A long random id may pass for a card or an account, so only what is plainly one counts.
    found = [name[span.start : span.end] for span in services.policy.find(name[:200])]
    if any(
        re.fullmatch(r"01\d{8,9}|\d+(-\d+)+", value) and len(value) * 2 > len(name)
        for value in found
    ):
        raise UsageError("A conversation id is kept in the clear, so it may not be personal data.")
    if order.pattern and order.pattern not in FOR_ANY_AGENT:
        raise UsageError(
            f"There is no pattern {order.pattern!r}.{did_you_mean(order.pattern, FOR_ANY_AGENT)}"
        )
    listed = services.catalog.for_agent(agent) if order.tools else {}
    for name in order.tools or ():
        if name not in listed:
            raise UsageError(f"The agent {agent} has no tool {name!r}.{did_you_mean(name, listed)}")


def _news(services: Services, earlier: list[RunState]) -> list[Note]:
    """The date and late outcomes, each once, as messages: the system prompt never moves."""
    news = {f"Today is {datetime.now(services.config.zone):%A, %Y-%m-%d}.": "date"}
    news |= {
        f"[From the record] {line}": "record" for state in earlier for line in settled_since(state)
    }
    told = {note.text for state in earlier for note in state.started.notes}
    return [
        Note(source=source, text=text, trusted=True)
        for text, source in news.items()
        if text not in told
    ]
