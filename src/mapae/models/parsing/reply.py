"""Turns a finished stream into a message with an answer, reasoning and tool calls."""

import json
import re
import secrets
from contextlib import suppress

from mapae.messages import Message, ToolCall
from mapae.models.base import Request
from mapae.models.parsing.dialects import CLOSER, RawCalls
from mapae.models.parsing.json_repair import (
    CUT_OFF,
    MalformedOutput,
    OfferedTools,
    coerce_types,
    parse_arguments,
    parse_json,
    strip_name_affixes,
)
from mapae.models.parsing.tool_calls import find_calls, find_trailing_calls, scan
from mapae.models.portable_schema import portable_schema
from mapae.models.providers.base import PartialCall, StreamAccumulator
from mapae.values import Json, JsonObject

MAX_CALLS = 128

DROPPED_BY_SERVER = "dropped_by_server"
"""The name of the repair when the server's own parser lost part of the reply."""

_SURROGATE = re.compile("[\ud800-\udfff]")


def parse_reply(stream: StreamAccumulator, request: Request) -> tuple[Message, tuple[str, ...]]:
    """Return the assistant's message, and the names of the repairs that it needed."""
    tools = OfferedTools([*request.choices, *request.tools])
    reasoning = join_surrogates("".join(stream.reasoning))
    text = join_surrogates("".join(stream.text))
    thought, text, repair = split_thinking(text, tools, parsed=bool(reasoning))
    reasoning += thought
    repairs = [repair]

    # The calls that the server parsed.
    calls = []
    for partial_call in stream.calls[: MAX_CALLS + 1]:
        arguments = join_surrogates("".join(partial_call.arguments))
        if stream.cut_off and partial_call is stream.calls[-1] and not arguments.strip():
            calls.append(_malformed_call(partial_call.name, CUT_OFF, tools))
        else:
            calls.append(_parse_call(partial_call.id, partial_call.name, arguments, tools, repairs))
            repairs.append("" if calls[-1].problem or _is_json(arguments) else "syntax")

    # The calls that the server left in the text, or at the end of the reasoning.
    block = None
    if request.schema and not (request.tools or request.choices):
        text = _repair_json_answer(strip_closing_tokens(text), request.schema)
    elif block := find_calls(text, tools):
        text = text[: block.start].rstrip()
    elif not (text or calls or stream.cut_off) and (
        block := find_trailing_calls(reasoning.strip(), tools)
    ):
        reasoning = reasoning.strip()[: block.start]
        repairs.append("call_in_reasoning")
    if block and not block.problem:
        if stream.server_calls is None:
            repairs.append(block.dialect)
        elif not _same_calls(stream.server_calls, block.calls):
            repairs += [DROPPED_BY_SERVER, block.dialect]
        text_calls = [
            _parse_call("", *call, tools, repairs) for call in block.calls[: MAX_CALLS + 1]
        ]
        parsed = [(call.name, call.arguments) for call in calls]  # some servers send both forms
        calls += [call for call in text_calls if (call.name, call.arguments) not in parsed]
    elif block and not calls:
        calls.append(_malformed_call(block.name, block.problem, tools))

    if stream.problem:
        calls = [_malformed_call(calls[-1].name if calls else "", stream.problem, tools)]
    if len(calls) > MAX_CALLS:
        calls = [_malformed_call(calls[0].name, f"a reply holds at most {MAX_CALLS} calls", tools)]
    message = Message(
        role="assistant",
        content=strip_closing_tokens(text),
        reasoning=reasoning,
        calls=with_distinct_ids(calls, request),
        signed_blocks=tuple(stream.signed_blocks),
    )
    return message, tuple(dict.fromkeys(filter(None, repairs)))


def join_surrogates(text: str) -> str:
    """Join UTF-16 surrogate pairs that arrived in separate chunks, and replace lone halves."""
    if not _SURROGATE.search(text):
        return text
    return text.encode("utf-16", "surrogatepass").decode("utf-16", "replace")


def _parse_call(
    id: str, raw_name: str, raw_arguments: Json, tools: OfferedTools, repairs: list[str]
) -> ToolCall:
    name = tools.find(raw_name) or strip_name_affixes(join_surrogates(raw_name))
    try:
        arguments = parse_arguments(raw_arguments)
    except MalformedOutput as error:
        return _malformed_call(name, str(error), tools).model_copy(update={"id": id})
    coerced = coerce_types(arguments, tools.schema(name))
    repairs += ["name" if name != raw_name else "", "types" if coerced != arguments else ""]
    return ToolCall(id=id, name=name, arguments=coerced)


def _malformed_call(name: str, problem: str, tools: OfferedTools) -> ToolCall:
    name = tools.find(name) or strip_name_affixes(join_surrogates(name))
    return ToolCall(name=name, problem=f"The call cannot be read: {problem}.")


def _same_calls(parsed: list[PartialCall], written: RawCalls) -> bool:
    """Return whether the server found each call that the model wrote, with its arguments."""
    names = [call.name for call in parsed if call.arguments]
    return names == [name for name, _ in written]


def _is_json(text: str) -> bool:
    with suppress(ValueError):
        return not text or isinstance(json.loads(text), dict)
    return False


def _repair_json_answer(text: str, schema: JsonObject) -> str:
    """Return the answer as strict JSON, or unchanged so that the validator reports the error."""
    with suppress(MalformedOutput):
        return json.dumps(
            coerce_types(parse_json(text), portable_schema(schema)), ensure_ascii=False
        )
    return text


def with_distinct_ids(calls: list[ToolCall], request: Request) -> tuple[ToolCall, ...]:
    """Give a new id to each call whose id is missing, malformed or already used."""
    used = {call.id for message in request.messages for call in message.calls}
    distinct: dict[str, ToolCall] = {}
    for call in calls:
        if (
            not re.fullmatch(r"[\w.:-]{1,64}", call.id, re.A)
            or call.id in distinct
            or call.id in used
        ):
            call = call.model_copy(update={"id": f"call_{secrets.token_hex(6)}"})
        distinct[call.id] = call
    return tuple(distinct.values())


THINKING_TAGS = {
    "<think>": "</think>",
    "<thought>": "</thought>",
    "<thinking>": "</thinking>",
    "[THINK]": "[/THINK]",
    "◁think▷": "◁/think▷",
    "<|channel>thought": "<channel|>",
    "<|channel|>analysis<|message|>": "<|end|>",
}
TEMPLATE_THINKING_TAGS = ("<think>", "<thought>")
"""The tags that a chat template may write itself, so that the reply only closes them."""

_ROLE = r"(?:<\|start\|>assistant)?"
_OPENER = re.compile(rf"\s*+{_ROLE}({'|'.join(map(re.escape, THINKING_TAGS))})")
_ANSWER_CHANNEL = re.compile(rf"\A{_ROLE}<\|channel\|>(?:final|commentary)<\|message\|>")
_TRAILING_CLOSERS = re.compile(rf"(?:\s*+(?:{CLOSER.pattern}))++\Z")
_MAX_THINKING_BLOCKS = 8


def split_thinking(text: str, tools: OfferedTools, *, parsed: bool) -> tuple[str, str, str]:
    """Return the reasoning in the text, the remaining text, and the name of the repair.

    `parsed` says that the server has already returned reasoning separately.
    """
    thoughts: list[str] = []
    while len(thoughts) < _MAX_THINKING_BLOCKS and (opener := _OPENER.match(text)):
        text, closer = text[opener.end() :], THINKING_TAGS[opener[1]]
        end = _find_thinking_end(text, closer, tools)
        end = end if end >= 0 else text.find(closer)
        thoughts.append(text[:end] if end >= 0 else text)
        text = text[end + len(closer) :] if end >= 0 else ""
    repair = "thinking" if thoughts else ""
    for tag in TEMPLATE_THINKING_TAGS:
        if (end := _find_thinking_end(text, THINKING_TAGS[tag], tools)) < 0:
            continue
        before, after = text[:end], text[end + len(THINKING_TAGS[tag]) :]
        answer, opened, thought = before.rpartition(f"\n{tag}")
        if opened or not before.strip():
            thoughts.append(thought)
            text, repair = f"{answer.rstrip()}\n{after.lstrip()}", "thinking"
        elif not (thoughts or parsed or tag in before):  # the template wrote the opening tag
            thoughts, text, repair = [before], after, "unopened_thinking"
    return "\n".join(thoughts).strip(), _ANSWER_CHANNEL.sub("", text.strip()).strip(), repair


def strip_closing_tokens(text: str) -> str:
    """Remove end-of-call and end-of-turn tokens that a server left at the end of the text."""
    tail = _TRAILING_CLOSERS.search(text, max(0, len(text) - 200))
    is_quoted = tail and tail[0].startswith(" ")
    return text[: tail.start()].rstrip() if tail and not is_quoted else text


def _find_thinking_end(text: str, closer: str, tools: OfferedTools) -> int:
    """Return the index of a closing tag outside code, call values and sentences, or -1."""
    if closer in text:
        for block in scan(text, tools):
            after_word = text[block.start - 1 : block.start] in (" ", '"', "'", "(", "“", "‘")
            is_closer = block.dialect == "thought" and text.startswith(closer, block.start)
            if is_closer and (not after_word or text.startswith("\n", block.end)):
                return block.start
    return -1
