"""The one place that turns a run's messages into those that the model gets."""

import re
from collections.abc import Sequence
from itertools import groupby
from pathlib import Path
from string import Template

from mapae.messages import Message, ToolSpec, system
from mapae.models.base import ToolStyle
from mapae.models.memo import remembered
from mapae.models.schemas import STRUCTURE, Keywords, portable
from mapae.values import Json, JsonObject, to_text

_TOOLS_PROMPT = Template(Path(__file__).with_name("tools_prompt.txt").read_text("utf-8").strip())
_AFTER_RESULTS = (
    "{tool} has already run. "
    "Tell me the outcome in one plain sentence, or call a different tool if a step is left."
)
_AFTER_ERROR = (
    "If the arguments were wrong, call {tool} again with them corrected. "
    "Otherwise tell me the outcome in one plain sentence."
)
_AFTER_DENIAL = "{tool} was refused. Tell me why in one plain sentence."
_LONGEST_REPEATED_REQUEST = 600
_NO_SYSTEM = system("")

# Servers tokenize the whole rendered prompt, so these would act as the template's own markup.
_TEMPLATE_TOKEN = re.compile(
    r"""<(?= /?[|｜][^\s<>]{1,60}> | \w{1,30}\|> | </?SYS>> | /?(?:function|parameter)[=>]
           | /?(?:s|bos|eos|think|tools?|tool_calls?|tool_response|arg_key|arg_value
                 |(?:start|end)_(?:of_\w{1,10}|function_\w{1,12})|seed:\w{1,20})> | /?｜DSML｜)
      | \[(?= \|\w{1,30}\|\]
           | /?(?:INST|SYSTEM_PROMPT|AVAILABLE_TOOLS|TOOL_(?:CALLS|RESULTS|CONTENT)|ARGS|THINK)\])
    """,
    re.VERBOSE,
)


def harmless(value: Json) -> Json:
    """The value, with the first character of each chat-template token swapped for a look-alike."""
    if isinstance(value, str):
        if "<" not in value and "[" not in value:
            return value
        return _TEMPLATE_TOKEN.sub(lambda token: "‹" if token[0] == "<" else "⟦", value)
    if isinstance(value, dict):
        return {harmless(key): harmless(item) for key, item in value.items()}
    return [harmless(item) for item in value] if isinstance(value, list) else value


@remembered
def described(tool: ToolSpec, keywords: Keywords) -> JsonObject:
    """A tool as the model gets it, from a server that takes these schema keywords."""
    parameters = {"type": "object", "properties": {}} | portable(tool.parameters, keywords)
    seen = {"name": tool.name, "description": tool.description, "parameters": parameters}
    return dict(harmless(seen))


def as_seen(
    messages: Sequence[Message], tools: Sequence[ToolSpec], style: ToolStyle
) -> list[Message]:
    """The messages exactly as the model gets them. More messages only add to the end."""
    prompted = style == "prompted"
    seen = []
    if prompted and tools:
        has_system = bool(messages) and messages[0].role == "system"
        seen.append(_with_tools(messages[0] if has_system else _NO_SYSTEM.model_copy(), *tools))
        messages = messages[has_system:]
    request: Message | None = None
    answered = True
    # Many templates insist that user and assistant take turns.
    users = ("user", "tool") if prompted else ("user",)
    for from_user, group in groupby(messages, lambda message: message.role in users):
        if from_user:
            turn = list(group)
            if answered and turn[-1].role == "user":
                request = turn[-1]
            seen.append(
                _user_turn(turn[-1], request if turn[-1].role == "tool" else None, *turn[:-1])
            )
            continue
        for message in group:
            as_text = prompted and message.calls
            seen.append(_as_text(message) if as_text else _defused(message) or message)
            answered = bool(message.content) and not message.calls and message.role != "tool"
    return seen


@remembered
def _with_tools(message: Message, *tools: ToolSpec) -> Message:
    listed = "\n".join(to_text(described(tool, STRUCTURE)) for tool in tools)
    prompt = _TOOLS_PROMPT.substitute(tools=listed)
    return system(f"{harmless(message.content)}\n\n{prompt}".lstrip())


@remembered
def _user_turn(last: Message, request: Message | None, *earlier: Message) -> Message:
    turn = (*earlier, last)
    parts = [f"{m.tool} returned: {m.content}" if m.role == "tool" else m.content for m in turn]
    if request:
        # A small model takes the result for a new request unless it is reminded of the real one.
        # The reminder must not come last, or the model does it all over again.
        short = len(request.content) <= _LONGEST_REPEATED_REQUEST
        reminder = f'My request was: "{request.content}" ' if short else ""
        refused = next((message for message in turn if message.is_error), None)
        advice = _AFTER_ERROR if refused else _AFTER_RESULTS
        if refused and refused.content.startswith("denied:"):  # no correction would help
            advice = _AFTER_DENIAL
        parts.append(reminder + advice.format(tool=(refused or last).tool or "the tool"))
    images = tuple(image for message in turn for image in message.images)
    return Message(role="user", content=harmless("\n\n".join(parts)), images=images)


@remembered
def _defused(message: Message) -> Message | None:
    """None if it is harmless as it is, since what is remembered may not be the message itself."""
    calls = tuple(
        call.changed(name=harmless(call.name) or "unknown", arguments=harmless(call.arguments))
        for call in message.calls
    )
    content, reasoning = harmless(message.content), harmless(message.reasoning)
    defused = message.changed(content=content, reasoning=reasoning, calls=calls)
    return None if defused is message else defused


@remembered
def _as_text(message: Message) -> Message:
    plain = _defused(message) or message
    calls = to_text([{"name": call.name, "arguments": call.arguments} for call in plain.calls])
    return Message(
        role="assistant", content=f"{plain.content}\n<tool_call>{calls}</tool_call>".lstrip()
    )
