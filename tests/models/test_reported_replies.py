"""Model-written replies in shapes that people have reported, through a real HTTP exchange."""

import json
from pathlib import Path

import pytest
from jsonschema import Draft202012Validator

from mapae.messages import ToolSpec, user
from mapae.models.base import Request
from mapae.testing import Chunks, Raw, ScriptedServer

FOLDER = Path(__file__).with_name("replies")
TOOLS = [ToolSpec(**t["function"]) for t in json.loads((FOLDER / "tools.json").read_bytes())]
CASES = [json.loads(line) for line in (FOLDER / "cases.jsonl").read_bytes().splitlines()]


def valid(call):
    schemas = [tool.parameters for tool in TOOLS if tool.name == call.name]
    return schemas and not call.problem and Draft202012Validator(*schemas).is_valid(call.arguments)


def letter_by_letter(case):
    if "chunks" in case:
        deltas = [chunk["delta"] for chunk in case["chunks"]]
        finish = case["chunks"][-1]["finish_reason"]
    else:
        message, finish = case["reply"]["message"], case["reply"]["finish_reason"]
        calls = [{"index": i, **call} for i, call in enumerate(message.get("tool_calls") or ())]
        deltas = [{**message, "tool_calls": calls}]
    for delta in deltas:
        for key in ("reasoning", "reasoning_content", "content"):
            yield from ({"delta": {key: letter}} for letter in delta.get(key) or "")
        for call in delta.get("tool_calls", ()):
            arguments = call["function"]["arguments"]
            first, *rest = arguments if arguments and isinstance(arguments, str) else [arguments]
            opening = {**call, "function": {**call["function"], "arguments": first}}
            yield {"delta": {"tool_calls": [opening]}}
            for letter in rest:
                more = {"index": call.get("index"), "function": {"arguments": letter}}
                yield {"delta": {"tool_calls": [more]}}
    yield {"delta": {}, "finish_reason": finish}


@pytest.mark.parametrize("case", CASES, ids=lambda case: case["id"])
async def test_reply(case, connect):
    sent = Chunks(case["chunks"]) if "chunks" in case else Raw(**case["reply"])
    expect = case["expect"]
    with ScriptedServer([sent, Chunks(list(letter_by_letter(case)))]) as server:
        model = connect(server.url)
        for attempt in range(2):
            shown = []
            message = (await model.complete(Request([user("?")], TOOLS), shown.append)).message
            if "calls" in expect:
                made = [{"name": call.name, "arguments": call.arguments} for call in message.calls]
                assert made == expect["calls"]
                assert all(map(valid, message.calls))
                assert len({call.id for call in message.calls if call.id}) == len(made)
                assert not set("<[{|") & set(message.content)
            elif "retry" in expect:
                assert not message.content and not any(map(valid, message.calls))
            else:
                assert not message.calls and expect["answer_contains"] in message.content
                assert not [part for part in expect["answer_lacks"] if part in message.content]
            if case["kind"] == "missing-opening-think" and not attempt:
                assert "</think>" not in "".join(shown)  # only this marker shows what the text was
            else:
                assert "".join(shown) == message.content
