import asyncio
import socket

import pytest
from pydantic import ValidationError

from mapae.config.models import ModelConfig
from mapae.messages import Image, Message, ToolCall, ToolSpec, system, user
from mapae.models import retry
from mapae.models.base import ContextOverflow, ModelError, Request
from mapae.testing import Chunks, Dropped, HttpError, ScriptedServer, call, raw_call

ORDER = ToolSpec(
    name="get_order",
    description="주문을 찾는다",
    parameters={"type": "object", "properties": {"id": {"type": "string"}}, "required": ["id"]},
)
CLOCK = ToolSpec(name="now", description="The time", parameters={"type": "object"})
HELLO = Request([system("Be brief."), user("안녕")], [ORDER, CLOCK])
LLAMA = {
    "chat_template_caps": {"supports_tools": True},
    "default_generation_settings": {"n_ctx": 9},
}


def ignore(text):
    pass


async def test_streams_an_answer_and_prices_it(connect):
    with ScriptedServer(["네, 안녕하세요 고객님"]) as server:
        model = connect(
            server.url,
            temperature=0,
            thinking=False,
            api_key="k\n",
            price={"input": 2, "output": 5},
        )
        shown = []
        reply = await model.complete(HELLO, shown.append)
    assert shown == ["네,", " 안녕하세요", " 고객님"]
    usage = reply.usage
    assert usage.cost == pytest.approx((usage.input_tokens * 2 + usage.output_tokens * 5) / 1e6)
    assert usage.cost > 0 and usage.model_calls == 1
    [sent] = server.requests
    assert sent["temperature"] == 0
    assert sent["chat_template_kwargs"] == {"enable_thinking": False}
    assert server.headers[0]["authorization"] == "Bearer k"


async def test_reasoning_goes_back_and_hangul_is_not_escaped(connect):
    first = Message(
        role="assistant", reasoning="찾아야 한다", calls=(call("get_order", id="가-1"),)
    )
    with ScriptedServer([first, "끝"]) as server:
        model = connect(server.url)
        shown = []
        said = (await model.complete(HELLO, shown.append)).message
        result = Message(role="tool", call_id=said.calls[0].id, tool="get_order", content="배송 중")
        await model.complete(Request([*HELLO.messages, said, result], HELLO.tools), shown.append)
    assert shown == ["끝"]
    *_, called, answered = server.requests[1]["messages"]
    assert called["reasoning"] == called["reasoning_content"] == "찾아야 한다"
    assert called["tool_calls"][0]["function"]["arguments"] == '{"id": "가-1"}'
    assert answered["tool_call_id"] == called["tool_calls"][0]["id"]


@pytest.mark.parametrize("native", [True, False])
async def test_each_request_begins_with_the_one_before(connect, native):
    replies = [
        f'<tool_call>{{"name": "get_order", "arguments": {{"id": "{n}"}}}}' for n in range(10)
    ]
    with ScriptedServer(replies, native_tools=native) as server:
        model, messages = connect(server.url), [system("Hi"), user("Today is Monday."), user("Go")]
        for _ in range(10):
            said = (await model.complete(Request(messages, HELLO.tools), ignore)).message
            messages += [said, Message(role="tool", call_id=said.calls[0].id, content="<s>")]
    for before, after in zip(server.requests, server.requests[1:], strict=False):
        assert after["messages"][:-2] == before["messages"]
        assert after.get("tools") == before.get("tools")
    assert ("tools" in after) == native != ("<tools>" in after["messages"][0]["content"])


@pytest.mark.parametrize("arguments", ["[]", "null", "42", "{", '{"id": "1"}{"id": "2"}'])
async def test_unreadable_arguments_never_go_back(connect, arguments):
    with ScriptedServer([raw_call("get_order", arguments), "Sorry"]) as server:
        model = connect(server.url)
        said = (await model.complete(HELLO, ignore)).message
        await model.complete(Request([*HELLO.messages, said], HELLO.tools), ignore)
    [made] = said.calls
    assert (made.name, made.arguments) == ("get_order", {}) and made.problem and made.id
    assert server.requests[1]["messages"][-1]["tool_calls"][0]["function"]["arguments"] == "{}"


@pytest.mark.parametrize(
    "fault",
    [
        *(HttpError(408), HttpError(429), HttpError(503), Dropped(), Dropped("It is")),
        Chunks([{"delta": {"tool_calls": [{"function": "?"}]}, "finish_reason": "stop"}]),
    ],
)
async def test_a_passing_fault_repeats_only_that_request(connect, fault):
    with ScriptedServer([fault, "It is here."]) as server:
        shown = []
        reply = await connect(server.url).complete(HELLO, shown.append)
    assert "".join(shown).splitlines()[-1] == reply.message.content == "It is here."
    assert server.requests[0] == server.requests[1]


async def test_backs_off_and_obeys_retry_after(connect, monkeypatch):
    waits, sleep = [], asyncio.sleep
    monkeypatch.setattr(retry.asyncio, "sleep", lambda seconds: waits.append(seconds) or sleep(0))
    faults = [HttpError(500), HttpError(500), HttpError(429, headers={"Retry-After": "7"})]
    faults.append(HttpError(503, "overloaded"))
    with (
        ScriptedServer(faults) as server,
        pytest.raises(ModelError, match="503 for 'm': overloaded"),
    ):
        await connect(server.url).complete(HELLO, ignore)
    first, second, third = filter(None, waits)
    assert first < second < third == 7


@pytest.mark.parametrize(
    ("fault", "said"),
    [
        (HttpError(404, "The model `m` does not exist."), "no model 'm'. It serves scripted."),
        (HttpError(401, "bad key sk-123"), "check `api_key`"),
        (HttpError(400, {"object": "error", "message": "no\nsk-123"}), r"'m': no \*\*\*\.$"),
        (HttpError(429, headers={"Retry-After": "3600"}), "429"),
        (HttpError(307, headers={"Location": "/v1/chat/completions"}), "307"),
    ],
)
async def test_a_lasting_fault_is_one_sentence(connect, fault, said):
    with ScriptedServer([fault]) as server, pytest.raises(ModelError, match=said):
        await connect(server.url, api_key="sk-123").complete(HELLO, ignore)
    assert len(server.requests) == 1


async def test_an_unreachable_server(connect):
    with socket.socket() as unused:
        unused.bind(("127.0.0.1", 0))
        with pytest.raises(ModelError, match="cannot be reached: nothing is listening"):
            await connect(f"http://127.0.0.1:{unused.getsockname()[1]}").prepare()


@pytest.mark.parametrize(
    "body",
    [
        "This model's maximum context length is 4096 tokens. However, you requested 5000",
        {"error": {"message": "request (9 tokens) exceeds the available context size (8 tokens)"}},
        {"object": "error", "message": "The input is longer than the model's context length"},
    ],
)
async def test_overflow_is_told_apart_after_a_try_without_max_tokens(connect, body):
    with ScriptedServer(lambda _: HttpError(400, body)) as server, pytest.raises(ContextOverflow):
        await connect(server.url, max_tokens=100).complete(HELLO, ignore)
    assert [sent.get("max_tokens") for sent in server.requests] == [100, None]


async def test_learns_the_context_and_asks_for_no_more(connect):
    with ScriptedServer(["Hi"], context=4096) as server:
        model = connect(server.url, max_tokens=4090)
        assert (await model.prepare()).context == 4096
        assert (await connect(server.url, context=2000).prepare()).context == 2000
        await model.complete(HELLO, ignore)
    assert "max_tokens" not in server.requests[0]


async def test_hangs_up_past_the_budget_and_estimates_usage(connect):
    with ScriptedServer(["go " * 1000]) as server:
        reply = await connect(server.url).complete(Request([user("?")], token_budget=20), ignore)
    assert reply.cut_off and reply.usage.output_tokens == 21 and reply.usage.input_tokens > 0


async def test_a_server_that_refuses_tools_gets_them_in_the_prompt(connect, notices):
    refusal = HttpError(400, '"auto" tool choice requires --enable-auto-tool-choice')
    with ScriptedServer([refusal, '[{"name": "now", "arguments": {}}]']) as server:
        reply = await connect(server.url).complete(HELLO, ignore)
    assert (reply.style, reply.message.calls[0].name) == ("prompted", "now")
    assert "주문을 찾는다" in server.requests[1]["messages"][0]["content"]
    assert "--enable-auto-tool-choice" in notices[0]


async def test_a_call_that_the_server_cannot_parse_is_the_models_to_mend(connect):
    with ScriptedServer([HttpError(500, "Failed to parse tool call arguments as JSON")]) as server:
        [made] = (await connect(server.url).complete(HELLO, ignore)).message.calls
    assert made.problem


async def test_each_server_is_forced_in_its_own_way(connect):
    forced = Request(HELLO.messages, HELLO.tools, force="get_order")
    with ScriptedServer(lambda _: "") as server:
        await connect(server.url).complete(forced, ignore)
        await connect(server.url, tool_style="prompted").complete(forced, ignore)
        server.pages["/props"] = LLAMA
        await connect(server.url).complete(forced, ignore)
    named, prompted, llama = server.requests
    assert named["tool_choice"]["function"] == {"name": "get_order"} and len(named["tools"]) == 2
    schema = prompted["response_format"]["json_schema"]["schema"]
    assert schema["properties"]["arguments"]["required"] == ["id"]
    assert llama["tool_choice"] == "none" and len(llama["tools"]) == 2
    assert llama["response_format"] == prompted["response_format"]


async def test_a_structured_answer_is_constrained_and_mended(connect):
    schema = {
        "type": "object",
        "properties": {"name": {"type": "string"}, "n": {"type": "integer"}},
    }
    with ScriptedServer(["<think>Hm</think>```json\n{'name': '김', 'n': '3',}\n```"]) as server:
        reply = await connect(server.url).complete(Request([user("?")], schema=schema), ignore)
    assert reply.message.content == '{"name": "김", "n": 3}'
    assert server.requests[0]["response_format"]["json_schema"]["schema"] == schema


async def test_sampling_settings_and_an_extra_body(connect):
    extra = {"min_p": 0, "stream_options": None, "chat_template_kwargs": {"effort": "low"}}
    with ScriptedServer(["Hi"]) as server:
        model = connect(server.url, top_p=0.8, top_k=20, thinking=False, extra_body=extra)
        await model.complete(HELLO, ignore)
    [sent] = server.requests
    assert (sent["top_p"], sent["top_k"], sent["min_p"]) == (0.8, 20, 0)
    assert sent["chat_template_kwargs"] == {"enable_thinking": False, "effort": "low"}
    assert "stream_options" not in sent
    with pytest.raises(ValidationError, match="sets `messages` itself"):
        ModelConfig(url=server.url, name="m", extra_body={"messages": []})


@pytest.mark.parametrize("opener", ["<thought>\n", ""])
async def test_exaones_thought_is_thinking(connect, opener):
    with ScriptedServer([f"{opener}Hm, now().\n</thought>\n\nIt is late."]) as server:
        shown = []
        reply = await connect(server.url, thinking=True).complete(HELLO, shown.append)
    assert "".join(shown) == reply.message.content == "It is late."
    assert reply.message.reasoning == "Hm, now()."


async def test_a_full_shared_context_is_not_an_overflow(connect):
    full = HttpError(500, "Context size has been exceeded.")
    with ScriptedServer([full, "Hi", full, full]) as server:
        model = connect(server.url, retries=0)
        assert (await model.complete(HELLO, ignore)).message.content == "Hi"
        with pytest.raises(ModelError, match=r"is busy.*`concurrency`"):
            await model.complete(HELLO, ignore)


async def test_requests_in_flight_are_limited(connect):
    running, most = set(), []

    async def script(request):
        running.add(id(request))
        most.append(len(running))
        await asyncio.sleep(0.02)
        running.remove(id(request))
        return "ok"

    with ScriptedServer(script) as server:
        model = connect(server.url, concurrency=2)
        await asyncio.gather(*(model.complete(HELLO, ignore) for _ in range(8)))
    assert len(most) == 8 and max(most) <= 2


async def test_images_go_only_to_a_model_that_sees(connect):
    look = Message(role="user", content="?", images=(Image(media_type="image/png", data="AAAA"),))

    def echo(request):
        [sent] = request.messages
        return sent.images[0].data if sent.images else sent.content

    with ScriptedServer(echo) as server:
        reply = await connect(server.url, vision=True).complete(Request([look]), ignore)
        blind = await connect(server.url).complete(Request([look]), ignore)
    assert reply.message.content == "AAAA" and "image is left out" in blind.message.content


def piece(arguments="", name=None, **keys):
    return {"delta": {"tool_calls": [{"function": {"name": name, "arguments": arguments}, **keys}]}}


@pytest.mark.parametrize(
    "pieces",
    [
        [
            piece('{"id"', "get_order", index=0),
            piece("", "get_order", index=1),
            piece(':"1"}', index=0),
            piece('{"id":"2"}', index=1),
        ],
        [piece('{"id":"1"}', "get_order"), piece('{"id"', "get_order"), piece(':"2"}')],
        [
            piece('{"id":"1"}', "get_order", index=0, id="a"),
            piece('{"id":"2"}', "get_order", index=1, id="a"),
        ],
        [
            piece("", "get_", index=0),
            piece("", "order", index=0),
            piece('{"id":"1"}', index=0),
            piece({"id": "2"}, "get_order", index=1),
        ],
        [
            piece('{"id"', "get_order", index=0, id="a"),
            piece(':"1"}', "", index=0, id="b"),
            piece('{"id":"2"}', "get_order", index=0, id="c"),
        ],
    ],
    ids=["interleaved", "no index or id", "one id", "name in pieces", "new id in each piece"],
)
async def test_streamed_calls_are_told_apart(connect, pieces):
    with ScriptedServer([Chunks(pieces)]) as server:
        calls = (await connect(server.url).complete(HELLO, ignore)).message.calls
    bare = [ToolCall(name=made.name, arguments=made.arguments) for made in calls]
    assert bare == [call("get_order", id="1"), call("get_order", id="2")]


@pytest.mark.parametrize(
    ("keys", "said"),
    [
        ({}, "give `url` and `name`"),
        ({"url": "http://h/v1"}, "give `name`"),
        ({"url": "localhost:8000", "name": "m"}, "whole address"),
        ({"url": "http://me:secret@h/v1", "name": "m"}, "under `api_key`"),
        ({"url": "http://h/v1", "local": "a/b"}, "takes no `url`"),
    ],
)
def test_a_model_needs_one_place_to_run(keys, said):
    with pytest.raises(ValidationError, match=said):
        ModelConfig(**keys)


@pytest.mark.parametrize("url", ["http://h:1", "http://h:1/v1/", "http://h:1/v1/chat/completions"])
def test_an_address_as_people_paste_it(url):
    assert ModelConfig(url=url, name="m").base_url == "http://h:1/v1"
