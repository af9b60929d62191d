"""Renders a run's messages and tools in the form that the model receives."""

import re
import weakref
from collections.abc import Callable, Iterator, Sequence
from hashlib import sha256
from itertools import groupby
from pathlib import Path
from string import Template
from typing import Any, TypeVar

from mapae.messages import Message, ToolSpec, assistant, system
from mapae.models.base import ToolStyle
from mapae.models.portable_schema import BASIC_KEYWORDS, Keywords, portable_schema
from mapae.values import Json, JsonObject, to_text

T = TypeVar("T")


def cache_by_identity(function: Callable[..., T]) -> Callable[..., T]:
    """Cache a function by the identity of its immutable arguments, while the first one lives.

    A run sends its whole history at every step, so this lets each message be rendered only once.
    The result must not refer to the first argument, or neither would ever be freed.
    """
    results: dict[int | tuple[int, ...], tuple[T, object, object]] = {}

    def cached(owner: Any, *others: Any) -> T:
        key = (id(owner), *map(id, others)) if others else id(owner)
        if not (entry := results.get(key)):
            finalizer = weakref.ref(owner, lambda _: results.pop(key, None))
            entry = results[key] = (function(owner, *others), others, finalizer)
        return entry[0]

    return cached


_TOOLS_PROMPT = Template(Path(__file__).with_name("tools_prompt.txt").read_text("utf-8").strip())
CALL_TAGS = ("<tool_call>", "</tool_call>")
_NO_SYSTEM = system("")
_ACKNOWLEDGEMENT = assistant("OK.")

# Servers tokenize the whole rendered prompt, so these tokens in a message would act as markup.
_TEMPLATE_TOKEN = re.compile(
    r"""<(?= /?[|｜][^\s<>]{1,60}> | \w{1,30}\|> | </?SYS>> | /?(?:function|parameter)[=>]
           | /?(?:s|bos|eos|think|thought|tools?|tool_calls?|tool_response|arg_key|arg_value
                 |(?:start|end)_(?:of_\w{1,10}|function_\w{1,12})|seed:\w{1,20})> | /?｜DSML｜)
      | \[(?= \|\w{1,30}\|\]
           | /?(?:INST|SYSTEM_PROMPT|AVAILABLE_TOOLS|TOOL_(?:CALLS|RESULTS|CONTENT)|ARGS|THINK)\])
    """,
    re.VERBOSE,
)


def escape_template_tokens(value: Json) -> Json:
    """Replace the first character of each chat-template token with a look-alike, recursively."""
    if isinstance(value, str):
        if "<" not in value and "[" not in value:
            return value
        return _TEMPLATE_TOKEN.sub(lambda token: "‹" if token[0] == "<" else "⟦", value)
    if isinstance(value, dict):
        return {
            escape_template_tokens(key): escape_template_tokens(item) for key, item in value.items()
        }
    return [escape_template_tokens(item) for item in value] if isinstance(value, list) else value


@cache_by_identity
def render_tool(tool: ToolSpec, keywords: Keywords) -> JsonObject:
    """Return a tool's definition for a server that supports these schema keywords."""
    parameters = {"type": "object", "properties": {}} | portable_schema(tool.parameters, keywords)
    rendered = {"name": tool.name, "description": tool.description, "parameters": parameters}
    return dict(escape_template_tokens(rendered))


def render_messages(
    messages: Sequence[Message],
    tools: Sequence[ToolSpec],
    style: ToolStyle,
    rewrites: Sequence[str] = (),
) -> list[Message]:
    """Return the messages exactly as the model receives them.

    Adding a message only extends the result, so the server's prefix cache keeps working.
    """
    rendered = []
    if style == "prompted" and tools:
        has_system = bool(messages) and messages[0].role == "system"
        rendered.append(
            _system_with_tools(messages[0] if has_system else _NO_SYSTEM.model_copy(), *tools)
        )
        messages = messages[has_system:]
    if "one_call_per_turn" in rewrites:
        messages = list(_one_call_per_turn(messages))
    if "short_ids" in rewrites:
        messages = [_with_short_ids(m) if m.calls or m.call_id else m for m in messages]
    as_text = "calls_as_text" in rewrites
    # Many templates require alternating roles, so consecutive user messages are merged.
    users = ("user", "tool") if as_text and "bare_results" not in rewrites else ("user",)
    for from_user, group in groupby(messages, lambda message: message.role in users):
        if from_user:
            if "reply_after_results" in rewrites and rendered and rendered[-1].role == "tool":
                rendered.append(_ACKNOWLEDGEMENT)
            *earlier, last = group
            rendered.append(_user_turn(last, *earlier))
        else:
            rendered += (
                _calls_as_text(m) if as_text and m.calls else _escaped(m) or m for m in group
            )
    return rendered


def _one_call_per_turn(messages: Sequence[Message]) -> Iterator[Message]:
    """Split messages with several calls, and put each result directly after its call."""
    waiting: list[Message] = []
    for is_result, group in groupby(messages, lambda message: message.role == "tool"):
        if is_result:
            results = list(group)
            for turn in waiting:
                yield turn
                yield from (result for result in results if result.call_id == turn.calls[0].id)
            paired = {turn.calls[0].id for turn in waiting}
            yield from (result for result in results if result.call_id not in paired)
            waiting = []
            continue
        for message in group:
            yield from waiting
            waiting = _split_calls(message) if len(message.calls) > 1 else []
            if not waiting:
                yield message
    yield from waiting


@cache_by_identity
def _split_calls(message: Message) -> list[Message]:
    others = (Message(role="assistant", calls=(call,)) for call in message.calls[1:])
    return [message.changed(calls=message.calls[:1]), *others]


@cache_by_identity
def _with_short_ids(message: Message) -> Message:
    def short(id: str) -> str:
        return id and sha256(id.encode()).hexdigest()[:9]  # Mistral requires nine characters

    calls = tuple(call.changed(id=short(call.id)) for call in message.calls)
    return message.model_copy(update={"calls": calls, "call_id": short(message.call_id)})


@cache_by_identity
def _system_with_tools(message: Message, *tools: ToolSpec) -> Message:
    listed = "\n".join(to_text(render_tool(tool, BASIC_KEYWORDS)) for tool in tools)
    prompt = _TOOLS_PROMPT.substitute(tools=listed)
    return system(f"{escape_template_tokens(message.content)}\n\n{prompt}".lstrip())


@cache_by_identity
def _user_turn(last: Message, *earlier: Message) -> Message:
    """Merge consecutive user messages and tool results into one user message."""
    turn = (*earlier, last)
    parts = []
    for is_result, group in groupby(turn, lambda message: message.role == "tool"):
        texts = [escape_template_tokens(message.content) for message in group]
        if is_result:
            texts = ["\n".join(f"<tool_response>\n{text}\n</tool_response>" for text in texts)]
        parts += texts
    images = tuple(image for message in turn for image in message.images)
    return Message(role="user", content="\n\n".join(parts), images=images)


@cache_by_identity
def _escaped(message: Message) -> Message | None:
    """Escape a message, or return None if nothing changes: the cache must not hold its own key."""
    calls = tuple(
        call.changed(
            name=escape_template_tokens(call.name) or "unknown",
            arguments=escape_template_tokens(call.arguments),
        )
        for call in message.calls
    )
    content, reasoning = (
        escape_template_tokens(message.content),
        escape_template_tokens(message.reasoning),
    )
    escaped = message.changed(content=content, reasoning=reasoning, calls=calls)
    return None if escaped is message else escaped


@cache_by_identity
def _calls_as_text(message: Message) -> Message:
    escaped = _escaped(message) or message
    calls = (to_text({"name": call.name, "arguments": call.arguments}) for call in escaped.calls)
    parts = [escaped.content, *(f"<tool_call>\n{call}\n</tool_call>" for call in calls)]
    return Message(role="assistant", content="\n".join(filter(None, parts)))
