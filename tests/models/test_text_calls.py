"""Where generation stops when calls are text, and what each server is sent for `choices`."""

import pytest
from support import config_for

from mapae import Runtime, tool
from mapae.messages import ToolSpec, user
from mapae.models.base import Request
from mapae.models.constrained_decoding import json_grammar
from mapae.testing import Chunks, HttpError, ScriptedServer


def spec(*values, required=("text",)):
    schema = {"properties": {"text": {"enum": list(values)}}, "required": list(required)}
    return ToolSpec(name="note", description="", parameters=schema)


def written(text):
    return f'<tool_call>\n{{"name": "note", "arguments": {{"text": "{text}"}}}}\n</tool_call>'


TOOLS = [ToolSpec(name="note", description="", parameters={"properties": {"text": {}}})]
ASK = [user("?")]
A, B = written("a"), written("b")
RAMBLE = "and so on " * 50


@pytest.mark.parametrize(
    ("text", "noted"),
    [
        (f"{A}\n<tool_response>\n", ["a"]),
        (f"{A}\n{B}\n\nIt is done", ["a", "b"]),
        (f'I will note it.\n{A}\n{{"ok": true}}\n{B}', ["a"]),
        (f"<think>\n{B}\n[1] No.\n</think>\n{A}\nDone", ["a"]),
        (written("</tool_call> [x") + "\nDone", ["</tool_call> [x"]),
    ],
)
async def test_it_hangs_up_on_what_follows_the_calls(connect, text, noted):
    letters = Chunks([{"delta": {"content": letter}} for letter in text + RAMBLE])
    with ScriptedServer([letters], native_tools=False) as server:
        reply = await connect(server.url).complete(Request(ASK, TOOLS), print)
    assert [call.arguments["text"] for call in reply.message.calls] == noted
    assert reply.usage.output_tokens <= len(text) and not reply.cut_off


@pytest.mark.parametrize(
    "text", [f"Like this:\n{A}\nThat would note it.", f"```\n{A}\n[1]\n```\nSo."]
)
async def test_an_example_does_not_become_a_call(connect, text):
    with ScriptedServer([text], native_tools=False) as server:
        reply = await connect(server.url).complete(Request(ASK, TOOLS), print)
    assert all(call.problem for call in reply.message.calls)


async def test_a_comment_may_follow_a_call(connect):
    text = '{"name": "note", "arguments": {"text": "a"}} // 메모를 남깁니다.'
    with ScriptedServer([text], native_tools=False) as server:
        [call] = (await connect(server.url).complete(Request(ASK, TOOLS), print)).message.calls
    assert (call.arguments, call.problem) == ({"text": "a"}, "")


async def test_the_only_possible_call_takes_no_request(connect):
    with ScriptedServer([B]) as server:
        model = connect(server.url)
        only = await model.complete(Request(ASK, TOOLS, choices=[spec("a")]), print)
        assert not server.requests and not (await model.prepare()).constrains
        await model.complete(Request(ASK, TOOLS, choices=[spec("a", required=())]), print)
    assert only.message.calls[0].arguments == {"text": "a"} and only.message.calls[0].id
    assert (only.repairs, only.usage.tokens, len(server.requests)) == (("only_choice",), 0, 1)


@pytest.mark.parametrize(("kind", "tool_choice"), [("vllm", "none"), ("sglang", None)])
async def test_choices_add_a_schema_and_keep_the_tools(connect, kind, tool_choice):
    with ScriptedServer(lambda _: '{"name": "note", "arguments": {"text": "b"}}') as server:
        server.pages["/v1/models"]["data"][0]["owned_by"] = kind
        model = connect(server.url)
        await model.complete(Request(ASK, TOOLS), print)
        reply = await model.complete(Request(ASK, TOOLS, choices=[spec("a"), spec("b")]), print)
    free, held = server.requests
    assert held.pop("tool_choice", None) == tool_choice
    assert len(held.pop("response_format")["json_schema"]["schema"]["anyOf"]) == 2
    assert free.pop("return_token_ids", False) == (kind == "vllm")
    assert held == free and reply.message.calls[0].arguments == {"text": "b"}


async def test_a_server_that_cannot_read_the_grammar_gets_a_schema(connect):
    refusal = HttpError(400, "Failed to initialize samplers: failed to parse grammar")
    with ScriptedServer([refusal, A], native_tools=False) as server:
        await connect(server.url).complete(Request(ASK, TOOLS, choices=[spec("a", "b")]), print)
    assert ["grammar" in sent for sent in server.requests] == [True, False]
    assert "response_format" in server.requests[1]


async def test_vllm_is_asked_to_render_and_a_router_for_its_model(connect):
    with ScriptedServer(lambda _: "Hi") as vllm, ScriptedServer(lambda _: "Hi") as router:
        vllm.pages["/v1/models"]["data"][0]["owned_by"] = "vllm"
        vllm.pages |= {"/tokenize": {"tokens": [1]}, "/detokenize": {"prompt": "No tools here"}}
        router.pages["/props"] = {"role": "router", "default_generation_settings": {"n_ctx": 0}}
        router.pages["/props?model=m"] = {"chat_template_caps": {"supports_tools": False}}
        for server in (vllm, router):
            await connect(server.url).complete(Request(ASK, TOOLS), print)
            [sent] = server.requests
            assert "tools" not in sent and "note" in sent["messages"][0]["content"]


async def test_the_model_view_is_what_was_sent(storage):
    @tool(risk="read")
    def note(text: str) -> str:
        """Find a note."""
        return "found"

    with ScriptedServer([written("a"), "Done."], native_tools=False) as server:
        model, agent = {"url": server.url, "name": "m"}, {"tools": ["note"]}
        config = config_for(storage, models={"default": model}, agents={"default": agent})
        async with Runtime.open(config, tools=[note]) as runtime:
            view = await runtime.model_view((await runtime.run("Find note a")).run)
    sent = [[message["content"] for message in body["messages"]] for body in server.requests]
    assert [[message.content for message in one.messages] for one in view] == sent
    assert A in sent[1] and all(one.exact for one in view)


def test_a_grammar_keeps_a_list_within_its_length():
    def rules(most):
        return json_grammar({"type": "array", "items": {"type": "string"}, "maxItems": most})

    assert '"[" (string (", " string){0,3})? "]"' in rules(4)
    assert rules(0) is rules(5000) is None  # left to the server's own conversion
