"""Holds a tool loop's messages, and compacts them when they near the model's context limit."""

import json
import re
from collections.abc import Callable, Iterator, Sequence
from itertools import chain
from typing import Any

from mapae.agents.client_history import PROMPT_PREAMBLE, TURNS_PREAMBLE
from mapae.agents.run import Result, prepare_model
from mapae.agents.screen_hints import PageReminder
from mapae.agents.toolset import Toolset
from mapae.control_flow import Failed
from mapae.gate.execution.truncation import pointer
from mapae.journal.events import ModelReplied, ToolResult
from mapae.messages import Message, user
from mapae.models.base import ContextOverflow
from mapae.models.prompting import cache_by_identity
from mapae.values import leaves, to_text

COMPACT_AT, COMPACT_TO = 0.8, 0.45
"""Fractions of the context. The wide gap makes compaction, and its cache miss, rare."""
MAX_IMAGES, IMAGES_KEPT = 5, 2


class ContextWindow:
    """Messages are only appended, which keeps the prefix cache valid, until compaction."""

    def __init__(self, toolset: Toolset) -> None:
        self._toolset, self._run = toolset, toolset.run
        self._reminder = PageReminder(toolset.run)
        self._tokens_per_byte = 0.3  # until the server's own count corrects it
        self._tool_bytes = self._measure_tools()
        self._replace([toolset.system, *toolset.run.messages])

    def add(self, *messages: Message) -> None:
        self._messages += messages
        self._bytes += sum(map(message_bytes, messages))
        if any(message.images for message in messages):
            self._drop_old_images()

    def add_results(self, messages: Sequence[Message], results: Sequence[Result]) -> None:
        self.add(*messages, *self._reminder.after(results))
        if self._toolset.extend(results, is_cut=False):
            self._rewrite(self._messages)

    async def ask(self, name: str, **options: Any) -> Message:
        """Call `Run.ask` with these messages, compacting them first if they do not fit."""
        run = self._run
        done = self._recorded(name)
        context = (
            done.context if done else (await prepare_model(run.context, run.config.model)).context
        )
        if context and self._tokens() > COMPACT_AT * context:
            self._compact(COMPACT_TO * context)
        while True:
            try:
                tools = self._toolset.specs
                reply = await run.ask(name, self._messages, tools=tools, stream=True, **options)
                break
            except ContextOverflow as error:
                if not self._compact(self._tokens() / 2):
                    raise Failed("model_error", str(error)) from error
        if (done := self._recorded(name)) and done.usage.input_tokens:
            self._tokens_per_byte = done.usage.input_tokens / (self._bytes + self._tool_bytes)
        return reply

    def _tokens(self) -> float:
        return (self._bytes + self._tool_bytes) * self._tokens_per_byte

    def _compact(self, tokens: float) -> bool:
        before, target = self._bytes, int(tokens / self._tokens_per_byte) - self._tool_bytes
        smaller = compact(self._messages, self._run.messages[-1], target, self._read_more_hint)
        if sum(map(message_bytes, smaller)) < 0.95 * before:
            self._toolset.extend([], is_cut=any(message.role == "tool" for message in smaller))
            # The rest of what is shortened, this loop's own replies and results, is always masked.
            old = set(map(id, self._messages))
            new = (message for message in smaller if id(message) not in old)
            self._run.transcript.note_shortened(self._run.messages, new)
            self._rewrite(smaller)
        return self._bytes < before

    def _drop_old_images(self) -> None:
        images = [message for message in self._messages if message.images]
        can_see = any(model.vision for model in self._run.context.config.models.values())
        # Text-only models get no images, so removing them would only invalidate the cache.
        reads_text = not can_see and any(tool.assess for tool in self._run.tools.values())
        if not reads_text and len(images) > MAX_IMAGES:
            old = {id(message) for message in images[:-IMAGES_KEPT]}
            self._rewrite(
                [m.model_copy(update={"images": ()}) if id(m) in old else m for m in self._messages]
            )

    def _rewrite(self, messages: list[Message]) -> None:
        """Drop signed thinking blocks, which a provider refuses once earlier messages change."""
        self._tool_bytes = self._measure_tools()
        self._replace(
            [m.model_copy(update={"signed_blocks": ()}) if m.signed_blocks else m for m in messages]
        )

    def _replace(self, messages: list[Message]) -> None:
        self._messages = messages
        self._bytes = sum(map(message_bytes, messages))

    def _measure_tools(self) -> int:
        return sum(len(spec.model_dump_json().encode()) for spec in self._toolset.specs)

    def _recorded(self, name: str) -> ModelReplied | None:
        events = self._run.context.state.steps.get((self._run.path, name), ())
        return next((event for event in events if isinstance(event, ModelReplied)), None)

    def _read_more_hint(self, message: Message) -> str:
        event = self._run.transcript.event_of(message)
        return (
            f" To read it all, call {pointer(event.call, 1)}."
            if isinstance(event, ToolResult)
            else ""
        )


HEAD_CHARACTERS = 120
MIN_SUMMARY = 240
SUMMARISED_CHARACTERS = 20_000

# A word with a digit in it, or a placeholder: ids, amounts, dates and personal data.
_FACT = re.compile(r"\[[A-Z]+_\w+\]|(?<![\w.,:/-])[\w.,:/-]{0,60}\d[\w.,:/-]{0,60}")
_SHORTENED = "… [Shortened for room."
_DROPPED = "[Earlier turns were dropped for room. This is no proof of any change. They mentioned: "


@cache_by_identity
def message_bytes(message: Message) -> int:
    """Measure in bytes, which track tokens better than characters do."""
    calls = "".join(call.name + to_text(call.arguments) for call in message.calls)
    images = 4000 * len(message.images)
    return len((message.content + message.reasoning + calls).encode(errors="replace")) + 24 + images


def compact(
    messages: list[Message], request: Message, target: int, read_more_hint: Callable[[Message], str]
) -> list[Message]:
    """Shrink the messages toward `target` bytes, dropping the least useful content first.

    No model writes a summary, so nothing can be invented. The system prompt, the request, and this
    run's calls with their results always stay.
    """
    for smaller in _compaction_levels(list(messages), request, read_more_hint):
        if sum(map(message_bytes, smaller)) <= target:
            break
    return smaller


def _compaction_levels(
    messages: list[Message], request: Message, read_more_hint: Callable[[Message], str]
) -> Iterator[list[Message]]:
    last_reply = max((n for n, m in enumerate(messages) if m.role == "assistant"), default=0)
    latest = len(messages) - last_reply if messages[-1].role == "tool" else 0
    start = next(n for n, message in enumerate(messages) if message is request)
    while messages[start - 1].role == "user":  # its notes
        start -= 1
    system, history, work = messages[:1], messages[1:start], messages[start:]
    older, newest = work[: len(work) - latest], work[len(work) - latest :]

    def shortened(part: list[Message], limit: int | None = None) -> list[Message]:
        return [_shortened(m, read_more_hint(m), limit) or m for m in part]

    yield system + shortened(history) + work
    yield system + shortened(history) + shortened(older) + newest
    # A chat client's system prompt is recorded once, so it must outlast the turn that it came with.
    prompts = [m for m in messages if m.role == "user" and m.content.startswith(PROMPT_PREAMBLE)]
    pinned = [m for m in history if prompts and m is prompts[-1]]
    system, history = system + pinned, [m for m in history if m not in pinned]
    turns = [
        n for n, m in enumerate(history) if n and m.role == "user" and history[n - 1].role != "user"
    ]
    for kept in (len(turns) // 2, len(turns) // 8, 0):
        cut = turns[-kept] if kept else len(history)
        yield (
            system
            + _summary_of_dropped(history[:cut])
            + shortened(history[cut:])
            + shortened(older)
            + newest
        )
    for n, note in enumerate(older):
        if note is not request and note.role == "user" and note.content.startswith(TURNS_PREAMBLE):
            for shorter in _fewer_client_turns(note):
                older[n] = shorter
                yield system + _summary_of_dropped(history) + shortened(older) + newest
    # Last resort: cut the ids and amounts too. `read_more` can still fetch them.
    rest = system + _summary_of_dropped(history, 4 * MIN_SUMMARY) + shortened(older, MIN_SUMMARY)
    yield rest + newest
    yield rest + shortened(newest, 4 * MIN_SUMMARY)


def _fewer_client_turns(note: Message) -> Iterator[Message]:
    """Yield a chat client's history with ever fewer of its newest turns, down to none."""
    lines = note.content.removeprefix(TURNS_PREAMBLE).split("\n")
    kept = len(lines)
    while kept:
        kept = kept * 2 // 3
        cut = len(lines) - kept
        dropped = user("\n".join(lines[:cut])[-SUMMARISED_CHARACTERS:])
        [summary] = _summary_of_dropped([dropped], 2 * MIN_SUMMARY)
        yield user(TURNS_PREAMBLE + "\n".join([summary.content, *lines[cut:]]))


@cache_by_identity
def _shortened(message: Message, read_more_hint: str, limit: int | None) -> Message | None:
    """Return None if it stays as it is. Every turn of a long conversation asks for the same."""
    if message.role == "assistant" and message.reasoning:
        return message.model_copy(update={"reasoning": ""})
    if message.role != "tool" or (
        len(message.content) <= 2 * HEAD_CHARACTERS and not message.images
    ):
        return None
    head, _, facts = message.content.partition(_SHORTENED)
    facts = (
        facts.removesuffix("]") or f"{read_more_hint} Its ids and amounts: {_ids_and_amounts(head)}"
    )
    text = f"{head[:HEAD_CHARACTERS]}{_SHORTENED}{facts[:limit]}]"
    shorter = min(text, message.content, key=len)
    return message.model_copy(update={"content": shorter, "images": ()})


def _summary_of_dropped(dropped: list[Message], limit: int | None = None) -> list[Message]:
    facts = " ".join(dict.fromkeys(chain.from_iterable(map(_facts_in, dropped))))
    return [user(f"{_DROPPED}{facts[-limit:] if limit else facts}]")] if dropped else []


@cache_by_identity
def _facts_in(message: Message) -> list[str]:
    return _FACT.findall(message.content + " ".join(to_text(c.arguments) for c in message.calls))


def _ids_and_amounts(text: str) -> str:
    try:
        fields = list(leaves(json.loads(text.partition("\n[Page ")[0])))
    except ValueError:
        fields = [("", text)]
    found = []
    for path, value in fields:
        name, text = path.rpartition(".")[2], to_text(value)
        facts = [text] if "id" in name.lower() and len(text) < 80 else _FACT.findall(text)
        found += [f"{name}={' '.join(dict.fromkeys(facts))}".lstrip("=")] if facts else []
    return ", ".join(found)
