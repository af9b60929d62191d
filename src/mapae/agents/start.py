"""Starts a run: validates and masks the request, freezes its history, and records both."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from datetime import datetime
from functools import partial

from sqlalchemy import Connection

from mapae.agents.attachments import AttachmentWriter, check_pictures
from mapae.agents.client_history import without_repeated_prompt
from mapae.agents.guardrails import guarded_start
from mapae.agents.history import settled_since, status_line
from mapae.agents.patterns import FOR_ANY_AGENT
from mapae.agents.run import masked_call
from mapae.errors import Busy, Cause, Conflict, UsageError, did_you_mean
from mapae.gate.checks.rules import may_call
from mapae.journal import events as ev
from mapae.journal.event_values import AttachedFile, Note
from mapae.journal.journal import count_running
from mapae.journal.run_log import RunLog
from mapae.journal.state import RunState
from mapae.knowledge.attachments.files import FileSource
from mapae.knowledge.attachments.reading import load_files, read_files
from mapae.knowledge.memory import forgetting
from mapae.knowledge.tools import MEMORY_TOOLS
from mapae.messages import ToolCall
from mapae.privacy.vault import Vault
from mapae.run_context import Services
from mapae.tables.store import TableStore
from mapae.users import User, os_account
from mapae.values import JsonObject, replace_surrogates

MAX_MESSAGE_CHARACTERS = 1_000_000
OUTSIDE_AGENT = "an outside agent"

_GIVES_THE_DATE = re.compile(
    r"(?:\btoday(?:'s date)?(?: is|:)|오늘(?: 날짜)?[은는:])[\w ,/]{0,30}\b20\d\d", re.I
)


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
    files: Sequence[FileSource] = ()
    schedule: str = ""


async def start(services: Services, user: User, request: RunRequest) -> str:
    """Record a new run and return its id. The same idempotency key returns the same run."""
    journal = services.journal
    await services.catalog.refresh()
    agent = agent_named(services, request.agent)
    _check_request(services, agent, request)
    call = request.only_call and request.only_call.model_dump()
    asked = [request.message, agent, request.conversation, request.tools, request.pattern, call]
    files = await load_files(request.files) if request.files else []
    asked += [[file.name, content_hash] for file, content_hash in files]
    digest = journal.digest("request", asked) if request.key else ""
    if request.key and (first := await journal.keyed_run(user, request.key)):
        return _existing_run_id(first, digest)
    limit = request.max_concurrent_runs
    guard = partial(_check_concurrent_runs, user, limit) if limit else None
    if guard:  # refuse before anything is written
        await journal.database.lookup(partial(guard, joining=1))
    check_pictures(services.config, agent, [file for file, _ in files])
    contents = await read_files(services.policy, [file for file, _ in files]) if files else []
    log = await journal.new_run(user, request.conversation, request.key)
    has_history = request.conversation and not _is_plain_read(services, request.only_call)
    history = await journal.latest_runs(log.conversation) if has_history else []
    earlier = await journal.states(log.conversation, history)
    vault = Vault(services.policy, log.pii_values)
    attached = AttachmentWriter(TableStore(journal, log, services.policy), vault)
    for content in contents:  # first, so that people named in them are masked in the message too
        await attached.add(content)
    names = ", ".join(content.name for content in contents)
    message = await vault.amask(request.message) if request.message.strip() else names
    context = [] if request.only_call else await services.catalog.context(agent)
    notes, forgotten = await _notes_with_memories(services, user, agent, request, earlier, log)
    given = [
        note.model_copy(update={"text": await vault.amask(note.text)})
        for note in (*context, *notes)
    ]
    given = without_repeated_prompt(given, earlier) + attached.notes
    untrusted = [name for state in earlier for name in state.untrusted]
    if request.only_call or request.from_agent:  # that agent may have read untrusted text
        untrusted.append(OUTSIDE_AGENT)
    started = ev.RunStarted(
        at=await journal.next_time(user.id),
        conversation=log.conversation,
        agent=agent,
        user=user.id,
        tenant=user.tenant,
        account=os_account(),
        config=services.config_version,
        message=message,
        notes=[*_runtime_notes(services, agent, earlier), *given],
        earlier={
            state.started.run: "" if state.ending else await status_line(journal, state)
            for state in earlier
        },
        untrusted=list(dict.fromkeys(untrusted)),
        forgotten=forgotten,
        tools=None if request.tools is None else list(request.tools),
        pattern=request.pattern,
        request=digest,
        stored=tuple(dict.fromkeys(attached.stored)),
        documents=tuple(attached.documents),
        attachments=[
            AttachedFile(name=content.name, size=len(file.data), sha256=content_hash)
            for content, (file, content_hash) in zip(contents, files, strict=True)
        ],
        only_call=await _masked_call(vault, request.only_call) if request.only_call else None,
    )
    events = await guarded_start(services.guardrails, vault, started, given)
    if request.schedule:
        events.insert(1, ev.Notice(kind="scheduled", details={"schedule": request.schedule}))
    # A concurrent request with the same idempotency key may have created the run.
    created = await log.append_if_current(
        lambda: [] if log.seq else events, as_owner=False, guard=guard
    )
    if created and services.config.engine == "local":  # a worker elsewhere would never collect it
        journal.keep_for_claim(log)
    return _existing_run_id(log, digest)


def _is_plain_read(services: Services, call: ToolCall | None) -> bool:
    """Such a call needs no history: no model reads it, and no card traces values to it."""
    tool = services.catalog.tools.get(call.name) if call else None
    return bool(tool and not (tool.changes or tool.assess or tool.contract.approval))


async def _notes_with_memories(
    services: Services,
    user: User,
    agent: str,
    request: RunRequest,
    earlier: list[RunState],
    log: RunLog,
) -> tuple[list[Note], dict[str, datetime]]:
    """Return memories and the caller's notes, and the words to remove from the history."""
    memory, policy = services.memory, services.policy
    forgotten = await memory.forgotten(user, log.conversation) if earlier or request.notes else []
    notes = [forgetting.from_note(note, forgotten, policy) for note in request.notes]
    listed = services.catalog.for_agent(agent)
    offered = MEMORY_TOOLS.intersection(listed, listed if request.tools is None else request.tools)
    if not request.only_call and any(may_call(user, listed[name]) for name in offered):
        vault = Vault(policy, log.pii_values)
        notes = [*await memory.notes(user, replace_surrogates(request.message), vault), *notes]
    return notes, forgetting.words_in(earlier, forgotten, policy, log.pii_values)


async def _masked_call(vault: Vault, call: ToolCall) -> JsonObject:
    return await vault.run(call, lambda: masked_call(vault, call).model_dump())


def _existing_run_id(log: RunLog, digest: str) -> str:
    if log.state.started.request != digest and not log.erased:
        raise Conflict(f"That key was used for another request, which is run {log.id}.")
    return log.id


def _check_concurrent_runs(
    user: User, limit: int, connection: Connection, joining: int = 0
) -> None:
    if count_running(connection, user.id) + joining > limit:
        raise Busy(
            f"{user.id} may have {limit} runs at once. Try again when one has ended.",
            cause=Cause.of("too_many_runs", limit=limit),
        )


def agent_named(services: Services, name: str | None) -> str:
    agents = services.config.agent_configs()
    if name is None and len(agents) == 1:
        return next(iter(agents))
    name = name or "default"
    if name not in agents:
        hint = did_you_mean(name, agents) or f" The agents are {', '.join(agents)}."
        raise UsageError(f"There is no agent {name!r}.{hint}")
    return name


def _check_request(services: Services, agent: str, request: RunRequest) -> None:
    if not (request.message.strip() or request.files):
        raise UsageError("The message is empty.", cause=Cause.of("message_empty"))
    if len(request.message) > MAX_MESSAGE_CHARACTERS:
        raise UsageError(
            f"A message may have {MAX_MESSAGE_CHARACTERS:,} characters.",
            cause=Cause.of("message_too_long", limit=f"{MAX_MESSAGE_CHARACTERS:,}"),
        )
    name = request.conversation or ""
    # A long random id can look like a card number, so refuse only clear personal data.
    found = [name[span.start : span.end] for span in services.policy.find(name[:200])]
    if any(
        re.fullmatch(r"01\d{8,9}|\d+(-\d+)+", value) and len(value) * 2 > len(name)
        for value in found
    ):
        raise UsageError("A conversation id is kept in the clear, so it may not be personal data.")
    if request.pattern and request.pattern not in FOR_ANY_AGENT:
        hint = did_you_mean(request.pattern, FOR_ANY_AGENT)
        raise UsageError(f"There is no pattern {request.pattern!r}.{hint}")
    listed = services.catalog.for_agent(agent) if request.tools else {}
    for name in request.tools or ():
        if name not in listed:
            raise UsageError(f"The agent {agent} has no tool {name!r}.{did_you_mean(name, listed)}")


def _runtime_notes(services: Services, agent: str, earlier: list[RunState]) -> list[Note]:
    """Report the date and late outcomes as messages, so the system prompt stays cacheable."""
    notes = {f"Today is {datetime.now(services.config.zone):%A, %Y-%m-%d}.": "date"}
    if _GIVES_THE_DATE.search(services.config.agent_configs()[agent].instructions):
        notes = {}  # a business date, which a second date would contradict
    notes |= {
        f"[From the record] {line}": "record" for state in earlier for line in settled_since(state)
    }
    already_sent = {note.text for state in earlier for note in state.started.notes}
    return [
        Note(source=source, text=text, trusted=True)
        for text, source in notes.items()
        if text not in already_sent
    ]
