"""Turns the journal into model messages, and records which messages each model call was sent."""

from collections.abc import Awaitable, Callable, Iterable, Sequence
from functools import partial
from itertools import chain

from mapae.journal import events as ev
from mapae.journal.event_values import SENT_BACK, Prompt, Receipt
from mapae.journal.journal import Journal
from mapae.journal.state import Call, RunState
from mapae.knowledge.memory import forgetting
from mapae.messages import Message, ToolSpec, assistant, system, user
from mapae.models.base import Request
from mapae.models.prompting import cache_by_identity
from mapae.values import large_to_text, map_text


def result_message(call: Call, result: ev.ToolResult) -> Message:
    text = result.shown or large_to_text(result.result)
    if result.status != "ok":
        text = f"{result.status}: {text}"
    elif result.repeat_of:
        text = f"Already done as call {result.repeat_of}, and not done again: {text}"
    elif result.answered_by:
        text = f"Answered by {result.answered_by}: {text}"
    return Message(
        role="tool",
        content=text,
        images=result.images,
        call_id=call.proposed.model_id,
        tool=result.tool,
        is_error=result.status != "ok",
    )


def opening_messages(started: ev.RunStarted, earlier: Sequence[RunState]) -> list[Message]:
    """Return the earlier turns, this run's notes and its request. It is deterministic."""
    messages = []
    for state in earlier:
        if line := started.earlier[state.started.run]:
            turn = [*_request_messages(state.started), assistant(line)]
        else:
            turn = _finished_turn(state)
        if started.forgotten:
            forgotten = forgetting.values_since(started, state.started)
            turn = [_without_forgotten(message, forgotten) for message in turn]
        messages += turn
    return [*messages, *_request_messages(started)]


async def status_line(journal: Journal, state: RunState) -> str:
    """Describe an unfinished run, for the history of a later one."""
    facts = [await _describe_wait(journal, state, wait) for wait in state.waiting]
    facts = facts or ["It is still being worked on."]
    return " ".join(
        ["[Status from the record] Not finished.", *facts, *_receipt_lines(state.receipts)]
    )


@cache_by_identity
def settled_since(state: RunState) -> list[str]:
    """Describe the changes whose outcome became known after their run had ended."""
    before = state.ending.receipts if state.ending else state.receipts
    return _receipt_lines([receipt for receipt in state.receipts if receipt not in before])


async def _describe_wait(journal: Journal, state: RunState, wait: ev.Waiting) -> str:
    """Check the expiry here, since no server may have been running when it passed."""
    asked = state.calls[wait.call].approval if wait.reason == "approval" else None
    if asked and await journal.expiry(asked) <= ev.now():
        return f"The request to approve {asked.tool} expired, and it was not carried out."
    return wait.text


@cache_by_identity
def _finished_turn(state: RunState) -> list[Message]:
    """Later runs get the same objects, so each message is also rendered only once."""
    messages, ending = _request_messages(state.started), state.ending
    assert ending
    work = _tool_messages(state, ending.seq)
    if isinstance(ending, ev.Error):
        facts = [
            f"[Status from the record] Stopped: {ending.message}",
            *_receipt_lines(ending.receipts),
        ]
        last = " ".join(facts)
    else:
        last = "\n".join([ending.content, *([] if work else _receipt_lines(ending.receipts))])
    return [*messages, *work, assistant(last)]


def _tool_messages(state: RunState, end: int) -> list[Message]:
    """Return the top agent's calls and results, without reasoning, images or rejected guesses."""
    events = state.events[:end]
    results = {event.call: event for event in events if isinstance(event, ev.ToolResult)}
    calls = {
        (c.proposed.step, c.proposed.model_id): c for c in state.calls.values() if c.id in results
    }
    messages = []
    for event in events:
        if isinstance(event, ev.ModelReplied) and not event.path and event.message.calls:
            made = [calls.get((event.step, call.id)) for call in event.message.calls]
            kept = [call for call in made if call and results[call.id].stage not in SENT_BACK]
            if all(made) and kept:
                reply, ids = event.message, {call.proposed.model_id for call in kept}
                written = tuple(call for call in reply.calls if call.id in ids)
                messages.append(Message(role="assistant", content=reply.content, calls=written))
                answers = [result_message(call, results[call.id]) for call in kept]
                messages += [answer.model_copy(update={"images": ()}) for answer in answers]
    return messages


def _request_messages(of: ev.RunStarted) -> list[Message]:
    notes = [Message(role="user", content=note.text, images=note.images) for note in of.notes]
    return [*notes, user(of.message)]


def _without_forgotten(message: Message, forgotten: list[list[str]]) -> Message:
    if not forgotten:
        return message
    if message.role == "tool":
        return message.model_copy(
            update={"content": forgetting.from_result(message.content, forgotten)}
        )
    scrub = partial(forgetting.without, forgotten=list(chain(*forgotten)))
    calls = [
        c.model_copy(update={"arguments": map_text(c.arguments, scrub)}) for c in message.calls
    ]
    return message.model_copy(update={"content": scrub(message.content), "calls": tuple(calls)})


def _receipt_lines(receipts: list[Receipt]) -> list[str]:
    return [f"{receipt.tool} (call {receipt.call}): {receipt.status}." for receipt in receipts]


class Transcript:
    """Records each prompt as references to earlier events, so that storage grows linearly."""

    def __init__(self, state: RunState, earlier: list[RunState]) -> None:
        self.earlier = earlier
        self.opening = opening_messages(state.started, earlier)
        self._state = state
        self._messages = {-position: message for position, message in enumerate(self.opening, 1)}
        self._references = {id(message): seq for seq, message in self._messages.items()}
        self._shortened: dict[int, Message] = {}
        self._last: dict[ev.Path, tuple[int, list[Message]]] = {}

    def message(self, seq: int) -> Message:
        """Return an event's message. It is always the same object, which `prompt` relies on."""
        if seq not in self._messages:
            match event := self._state.events[seq - 1]:
                case ev.SystemPromptRecorded():
                    message = system(event.system)
                case ev.ModelReplied():
                    message = event.message
                case _:
                    assert isinstance(event, ev.ToolResult)
                    message = result_message(self._state.calls[event.call], event)
            self._messages[seq] = message
            self._references[id(message)] = seq
        return self._messages[seq]

    async def prompt(
        self, path: ev.Path, request: Request, mask: Callable[[str], Awaitable[str]]
    ) -> tuple[Prompt, list[Message]]:
        """Return a request's stored form and its messages, masking any that a pattern wrote."""
        base, before = self._last.get(path) or self._last_recorded(path)
        given, tools = list(request.messages), request.tools
        keep = min(len(before), len(given))
        if given[:keep] != before[:keep]:
            keep = next(n for n in range(keep) if given[n] != before[n])
        added = [
            self._references.get(id(m))
            or self._shortened.get(id(m))
            or m.model_copy(update={"content": await mask(m.content)})
            for m in given[keep:]
        ]
        messages = before[:keep] + self._resolve(added)
        offered: int | list[ToolSpec] = list(tools)
        for holder in (self.event_of(given[0]), self._state.events[base - 1] if base else None):
            if isinstance(holder, ev.SystemPromptRecorded) and holder.tools == offered:
                offered = holder.seq
                break
            if isinstance(holder, ev.ModelReplied) and tools and self.tools(holder) == offered:
                offered = (
                    holder.prompt.tools if isinstance(holder.prompt.tools, int) else holder.seq
                )
                break
        options = {"tools": offered, "force": request.force, "answer_schema": request.schema}
        return Prompt(base=base, keep=keep, added=added, **options), messages

    def note_shortened(self, sources: Sequence[Message], new: Iterable[Message]) -> None:
        """Note messages cut from `sources`. If those are masked, these need no masking either."""
        if all(id(message) in self._references for message in sources):
            self._shortened.update((id(message), message) for message in new)

    def event_of(self, message: Message) -> ev.Event | None:
        seq = self._references.get(id(message), 0)
        return self._state.events[seq - 1] if seq > 0 else None

    def sent(self, reply: ev.Event, messages: Sequence[Message]) -> None:
        self._last[reply.path] = (reply.seq, list(messages))

    def expand(self, reply: ev.ModelReplied) -> list[Message]:
        """Rebuild the messages that the model was sent for this reply."""
        prompts = [reply.prompt]
        while prompts[-1].keep:
            base = self._state.events[prompts[-1].base - 1]
            assert isinstance(base, ev.ModelReplied)
            prompts.append(base.prompt)
        messages: list[Message] = []
        for prompt in reversed(prompts):
            messages[prompt.keep :] = self._resolve(prompt.added)
        return messages

    def tools(self, reply: ev.ModelReplied) -> list[ToolSpec]:
        if isinstance(reply.prompt.tools, list):
            return reply.prompt.tools
        holder = self._state.events[reply.prompt.tools - 1]
        assert isinstance(holder, ev.SystemPromptRecorded | ev.ModelReplied)
        return holder.tools if isinstance(holder, ev.SystemPromptRecorded) else self.tools(holder)

    def _resolve(self, added: Sequence[int | Message]) -> list[Message]:
        return [self.message(item) if isinstance(item, int) else item for item in added]

    def _last_recorded(self, path: ev.Path) -> tuple[int, list[Message]]:
        for event in reversed(self._state.events):
            if isinstance(event, ev.ModelReplied) and event.path == path:
                return event.seq, self.expand(event)
        return 0, []
