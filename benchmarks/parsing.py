"""Measures the CPU time to parse 1 MB and 10 MB of adversarial text in each part of a reply.

Usage: uv run python benchmarks/parsing.py
"""

import time

from mapae.messages import ToolSpec
from mapae.models.base import Request
from mapae.models.parsing.reply import parse_reply
from mapae.models.parsing.streaming import TextStreamFilter
from mapae.models.providers.base import StreamAccumulator

REQUEST = Request([], [ToolSpec(name="note", description="", parameters={})])
CALL = '<tool_call>{"name": "note", "arguments": {}}</tool_call>'
UNITS = [
    *("[", '{"a":', "1,", "\n{", "\n", "`", "```\n", "<", "<|", '"', "\\u0041", "/*", "note(\n"),
    *("<tool_call>", "x <tool_call>{ ", "</tool_call>", "<think>", " </think> ", "</parameter> "),
    *("<function=note><parameter=a>", "[TOOL_CALLS]", CALL, f"x {CALL} y\n"),
    '\n{"name":"x","arguments":{}}',
]
PLACES = [
    ("text", ""),
    ("text", '<tool_call>{"name": "note", "arguments": {"a": ['),
    ("text", "<function=note><parameter=a>"),
    ("reasoning", ""),
    ("arguments", '{"a": ['),
]


def seconds(field: str, text: str) -> float:
    draft, began = StreamAccumulator(), time.process_time()
    draft.on_text = TextStreamFilter(lambda _: None, REQUEST, in_thinking=False).start(draft)
    to = draft.open_call(0).arguments if field == "arguments" else getattr(draft, field)
    for at in range(0, len(text), 1000):
        draft.add(to, text[at : at + 1000])
    parse_reply(draft, REQUEST)
    return time.process_time() - began


if __name__ == "__main__":
    for megabytes in (1, 10):
        worst, unit, field = max(
            (seconds(field, head + unit * (megabytes * 10**6 // len(unit))), unit, field)
            for unit in UNITS
            for field, head in PLACES
        )
        print(f"{megabytes} MB: at worst {worst:.2f} s, for {unit!r} in the {field}", flush=True)
