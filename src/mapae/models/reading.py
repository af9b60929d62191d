"""From what the server sent to what the model meant: its answer, its reasoning and its calls."""

import json
import re
import secrets
from contextlib import suppress

from mapae.messages import Message, ToolCall
from mapae.models.base import Request
from mapae.models.draft import Draft
from mapae.models.loose import CUT_OFF, Unreadable
from mapae.models.repair import Tools, read_arguments, read_json, typed, unwrapped
from mapae.models.scanning import calls_in, last_calls
from mapae.models.schemas import portable
from mapae.models.thinking import split_thinking, without_closers
from mapae.values import Json, JsonObject

MOST_CALLS = 128

_SURROGATE = re.compile("[\ud800-\udfff]")


def read_reply(draft: Draft, request: Request) -> tuple[Message, tuple[str, ...]]:
    """The message, and the names of the repairs that it took."""
    tools = Tools([*request.choices, *request.tools])
    reasoning = whole_characters("".join(draft.reasoning))
    text = whole_characters("".join(draft.text))
    thought, text, repair = split_thinking(text, tools, parsed=bool(reasoning))
    reasoning += thought
    repairs = [repair]
    calls = []
    for sent in draft.calls[: MOST_CALLS + 1]:
        arguments = whole_characters("".join(sent.arguments))
        if draft.cut_off and sent is draft.calls[-1] and not arguments.strip():
            calls.append(_unreadable(sent.name, CUT_OFF, tools))
        else:
            calls.append(_call(sent.id, sent.name, arguments, tools, repairs))
            repairs.append("" if calls[-1].problem or _is_json(arguments) else "syntax")

    block = None
    if request.schema and not (request.tools or request.choices):
        text = _structured(without_closers(text), request.schema)
    elif block := calls_in(text, tools):
        text = text[: block.start].rstrip()
    elif not (text or calls or draft.cut_off) and (block := last_calls(reasoning.strip(), tools)):
        reasoning = reasoning.strip()[: block.start]
        repairs.append("call_in_reasoning")
    if block and not block.problem:
        repairs.append(block.dialect)
        written = [_call("", *call, tools, repairs) for call in block.calls[: MOST_CALLS + 1]]
        parsed = [(call.name, call.arguments) for call in calls]  # some servers send both forms
        calls += [call for call in written if (call.name, call.arguments) not in parsed]
    elif block and not calls:
        calls.append(_unreadable(block.name, block.problem, tools))

    if draft.problem:
        calls = [_unreadable(calls[-1].name if calls else "", draft.problem, tools)]
    if len(calls) > MOST_CALLS:
        calls = [_unreadable(calls[0].name, f"a reply holds at most {MOST_CALLS} calls", tools)]
    message = Message(
        role="assistant",
        content=without_closers(text),
        reasoning=reasoning,
        calls=with_distinct_ids(calls, request),
        signed_blocks=tuple(draft.signed_blocks),
    )
    return message, tuple(dict.fromkeys(filter(None, repairs)))


def whole_characters(text: str) -> str:
    """Join the halves of characters that were sent apart; a half alone cannot be stored."""
    if not _SURROGATE.search(text):
        return text
    return text.encode("utf-16", "surrogatepass").decode("utf-16", "replace")


def _call(id: str, written_name: str, written: Json, tools: Tools, repairs: list[str]) -> ToolCall:
    name = tools.find(written_name) or unwrapped(whole_characters(written_name))
    try:
        arguments = read_arguments(written)
    except Unreadable as error:
        return _unreadable(name, str(error), tools).model_copy(update={"id": id})
    mended = typed(arguments, tools.schema(name))
    repairs += ["name" if name != written_name else "", "types" if mended != arguments else ""]
    return ToolCall(id=id, name=name, arguments=mended)


def _unreadable(name: str, problem: str, tools: Tools) -> ToolCall:
    name = tools.find(name) or unwrapped(whole_characters(name))
    return ToolCall(name=name, problem=f"The call cannot be read: {problem}.")


def _is_json(text: str) -> bool:
    with suppress(ValueError):
        return not text or isinstance(json.loads(text), dict)
    return False


def _structured(text: str, schema: JsonObject) -> str:
    """Strict JSON if the text can be mended. If not, whoever validates it says what is wrong."""
    with suppress(Unreadable):
        return json.dumps(typed(read_json(text), portable(schema)), ensure_ascii=False)
    return text


def with_distinct_ids(calls: list[ToolCall], request: Request) -> tuple[ToolCall, ...]:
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
