"""Replays the traffic of a real vLLM 0.32, with the parsers `hermes` and `qwen3`, and with none.

The model was SmolLM2-135M-Instruct, with a chat template that writes Hermes calls. To show what the
parser does with each form of a call, `structured_outputs` made the model write that text. The
fields that every event repeats, such as its id, were removed from `replies/vllm.jsonl`.
"""

import json
from pathlib import Path

import pytest
from support.stub_server import Reply, StubServer

from mapae.messages import ToolSpec, user
from mapae.models.base import ContextOverflow, Request
from mapae.values import to_text

LINES = Path(__file__).with_name("replies").joinpath("vllm.jsonl").read_text("utf-8").splitlines()
RECORDED = [json.loads(line) for line in LINES]

NAME = {"type": "object", "properties": {"name": {"type": "string"}}}
CLOSE = ToolSpec(name="close", description="Close tickets.", parameters=NAME)
ASK = Request([user("Close kim's tickets.")], [CLOSE])
HELLO = Request([user("Say hello.")])
KIM = ("close", {"name": "kim"})


def replay(*cases, hide_tokens=False):
    """Return a server that gives the recorded responses of these cases, in order."""
    responses = [response for case in cases for response in RECORDED if response["case"] == case]
    if hide_tokens:
        responses = [r for r in responses if not r["path"].endswith("tokenize")]

    def reply(request):
        if hide_tokens and request.path.endswith("tokenize"):
            return Reply(404)
        response = responses.pop(0)
        assert request.path == response["path"]
        if "body" in response:
            return Reply(response["status"], response["body"])
        stream = "".join(f"data: {to_text(event)}\n\n" for event in response["events"])
        return Reply(200, stream, {"Content-Type": "text/event-stream"})

    return StubServer(reply)


def chats(server):
    paths = ("/v1/chat/completions", "/v1/messages")
    return [request.json for request in server.requests if request.path in paths]


def calls(reply):
    return [(call.name, call.arguments) for call in reply.message.calls]


@pytest.mark.parametrize(
    ("case", "content", "made"),
    [
        ("call", "", [KIM]),
        ("xml", "Closing.", [KIM]),
        ("single quotes", "Closing.", [KIM]),
        ("parameters", "", [KIM]),
        ("arguments first", "", [KIM]),
        ("second call", "", [KIM, ("close", {})]),
        ("tag in an answer", "Write `<tool_call>` first.", []),
    ],
)
async def test_what_the_tool_parser_drops_is_recovered(connect, case, content, made):
    with replay("probes", case) as server:
        shown = []
        reply = await connect(server.url).complete(ASK, shown.append)
    assert ("".join(shown), reply.message.content, calls(reply)) == (content, content, made)
    assert ("dropped_by_server" in reply.repairs) == (bool(made) and case != "call")
    assert [sent["return_token_ids"] for sent in chats(server)] == [True]


@pytest.mark.parametrize("case", ["xml", "single quotes", "parameters"])
async def test_behind_a_proxy_a_dropped_call_is_asked_for_again(connect, case):
    with replay("probes", case, "forced", hide_tokens=True) as server:
        reply = await connect(server.url).complete(ASK, print)
    assert (calls(reply), reply.style, reply.usage.input_tokens) == ([KIM], "prompted", 240)
    assert ["tools" in sent for sent in chats(server)] == [True, False]


async def test_a_server_without_parsers_gets_the_tools_in_the_prompt(connect, notices):
    with replay("probes", "no parser") as server:
        reply = await connect(server.url).complete(ASK, print)
    assert (calls(reply), reply.style) == ([KIM], "prompted")
    assert "--enable-auto-tool-choice" in notices[0]


async def test_thinking_is_off_for_a_template_without_it(connect):
    with replay("probes", "instruct") as server:
        reply = await connect(server.url).complete(HELLO, print)
    assert reply.message.content.startswith("Hello!")
    assert chats(server)[0]["chat_template_kwargs"] == {"enable_thinking": False}


async def test_an_answer_taken_for_reasoning_is_asked_for_again(connect, notices):
    with replay("probes", "hidden answer", "schema", "schema", hide_tokens=True) as server:
        model = connect(server.url)
        replies = [await model.complete(HELLO, print) for _ in range(2)]
    assert [json.loads(reply.message.content) for reply in replies] == [{"paid": True}] * 2
    assert ["chat_template_kwargs" in sent for sent in chats(server)] == [False, True, True]
    assert len(notices) == 1


async def test_a_forced_call_a_repetition_and_an_overflow(connect):
    with replay("probes", "forced", "repetition", "overflow") as server:
        model = connect(server.url)
        assert calls(await model.complete(Request(ASK.messages, [CLOSE], "close"), print)) == [KIM]
        assert (await model.complete(HELLO, print)).cut_off
        with pytest.raises(ContextOverflow):
            await model.complete(HELLO, print)


async def test_the_messages_api(connect):
    with replay("messages probes", "messages", "messages overflow") as server:
        model = connect(server.url, provider="anthropic")
        reply = await model.complete(ASK, print)
        with pytest.raises(ContextOverflow):
            await model.complete(ASK, print)
    assert reply.message.content.startswith("To my") and reply.usage.input_tokens == 12
    sent = chats(server)[0]
    assert sent["max_tokens"] == 1024 and "tools" not in sent
