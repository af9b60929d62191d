"""Fuzzes the parser of model replies with damaged calls in every format."""

import json
from random import Random

from fuzzing import mutate
from mapae.messages import Message, ToolSpec
from mapae.models.base import Request
from mapae.models.parsing.dialects import MARKERS
from mapae.models.parsing.reply import MAX_CALLS, THINKING_TAGS, parse_reply
from mapae.models.parsing.streaming import OverrunDetector, TextStreamFilter
from mapae.models.providers.base import StreamAccumulator

FIELDS = {
    "text": {"type": "string"},
    "count": {"type": "integer"},
    "rate": {"type": "number"},
    "urgent": {"type": ["boolean", "null"]},
    "tags": {"type": "array", "items": {"type": "integer"}},
    "where": {"type": "object", "properties": {"year": {"type": "integer"}}},
}
SCHEMA = {"type": "object", "properties": FIELDS}
WITH_TOOL = Request([], [ToolSpec(name="note", description="", parameters=SCHEMA)])
WITH_SCHEMA = Request([], schema=SCHEMA)

ARGUMENTS = (
    '{"text": "가\\n\\ud83d\\ude00", "count": 12, "rate": 1.5e3}',
    '{"count": "12", "rate": "0.5", "tags": "[1, 2]", "where": "{\\"year\\": 2027}"}',
    "{'urgent': True, tags: [1, 2,], /* why */ where: {year: 005}}",
    "{}",
)
FORMATS = (
    "%s",
    '<tool_call>\n{"name": "note", "arguments": %s}\n</tool_call>',
    '```json\n[{"name": "note", "parameters": %s}]\n```',
    "<tool_call>\n<function=note>\n<parameter=where>\n%s\n</parameter>\n</function>\n</tool_call>",
    "<tool_call>note<arg_key>text</arg_key><arg_value>%s</arg_value></tool_call>",
    "[TOOL_CALLS]note[ARGS]%s",
    '<|python_tag|>{"name": "note", "parameters": %s}<|eom_id|>',
    "[note(text='a\\x41', where=%s)]",
    "<|channel|>commentary to=functions.note <|constrain|>json<|message|>%s<|call|>",
    "<｜tool▁calls▁begin｜><｜tool▁call▁begin｜>note<｜tool▁sep｜>%s<｜tool▁call▁end｜>",
    '<｜DSML｜invoke name="note"><｜DSML｜parameter name="where" string="false">%s'
    "</｜DSML｜parameter></｜DSML｜invoke>",
    "<|tool_call_begin|>functions.note:0<|tool_call_argument_begin|>%s<|tool_call_end|>",
    ' -> tool/function_call\n[{"name": "note", "arguments": %s}]',
    "<|tool_call>call:note%s<tool_call|>",
)
PROSE = ("", "", "찾아볼게요.\n", "Write ", "<think>\nHm.\n</think>\n", "Hm.\n</thought>\n")
FRAGMENTS = (
    *(*MARKERS, *THINKING_TAGS, *THINKING_TAGS.values(), *"{}[]()\"'`\\,:=<>\n\t -.0e\x00가😀²"),
    *("```", "\\u", "\\ud800", "\ud83d", "\ude00", "\\U00110000", "\\x", "//", "/*", '<|"|>'),
    *("null", "NaN", "1e999", "9" * 200, '"name"', '"arguments"', "</tool_call>", "</parameter>"),
)


def check(random: Random) -> None:
    def damaged(text: str) -> str:
        return mutate(random, text, FRAGMENTS)

    def written() -> str:
        calls = (random.choice(FORMATS) % random.choice(ARGUMENTS) for _ in range(2))
        parts = [random.choice(PROSE), next(calls), random.choice(("", "", "\n" + next(calls)))]
        return damaged("".join(parts) + random.choice(PROSE))

    request = WITH_TOOL if random.random() < 0.85 else WITH_SCHEMA
    parts = {
        "text": written() if random.random() < 0.8 else "",
        "reasoning": written() if random.random() < 0.2 else "",
        "arguments": damaged(random.choice(ARGUMENTS)) if random.random() < 0.3 else "",
    }
    message, shown = _parse(request, parts, random.choice((1, 3, 7, 30)))
    whole, _ = _parse(request, parts, 10**6)
    assert _meaning(message) == _meaning(whole), f"the size of the chunks matters: {parts}"
    assert shown.endswith(message.content), f"the answer was not shown: {parts}"
    assert len({call.id for call in message.calls}) == len(message.calls) <= MAX_CALLS, parts
    assert not any(call.problem and call.arguments for call in message.calls), parts
    # It must be possible to store the message, and to send it back as strict JSON.
    json.dumps([shown, message.model_dump()], ensure_ascii=False, allow_nan=False).encode()
    assert Message.model_validate_json(message.model_dump_json()) == message, parts


def _parse(request: Request, parts: dict[str, str], chunk_size: int) -> tuple[Message, str]:
    """Stream the parts in chunks, and return the message and the text that a user saw."""
    shown: list[str] = []
    stream, other = StreamAccumulator(), StreamAccumulator()
    text = TextStreamFilter(shown.append, request, in_thinking=False)
    stream.on_text = text.start(stream)
    overrun = OverrunDetector(request, other)
    stream.add(stream.reasoning, parts["reasoning"])
    for start in range(0, len(parts["text"]), chunk_size):
        chunk = parts["text"][start : start + chunk_size]
        stream.add(stream.text, chunk)
        other.add(other.text, chunk)
        overrun.trim()
    if parts["arguments"]:
        stream.add(stream.open_call(0, "id", "note").arguments, parts["arguments"])
    message, _ = parse_reply(stream, request)
    text.finish(message.content)
    return message, "".join(shown)


def _meaning(message: Message) -> object:
    calls = [(call.name, call.arguments, call.problem) for call in message.calls]
    return message.content, message.reasoning, calls
