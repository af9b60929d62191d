"""Anthropic and Ollama against stub servers, and falling back from one model to another."""

import json
import re

import pytest
from support.stub_server import HANG_UP, Reply, StubServer

from mapae.messages import Image, Message, ToolSpec, assistant, system, user
from mapae.models import registry
from mapae.models.base import ContextOverflow, ModelError, Request
from mapae.testing import HttpError, ScriptedServer

CODE = {"type": "object", "properties": {"code": {"type": "string", "pattern": "^[0-9]+$"}}}
TOOLS = [ToolSpec(name="stock.price", description="주가", parameters=CODE)]
ASK = [system("Be brief."), user("Today is Monday."), user("삼성전자?")]


class Claude:
    """Refuses what the Messages API is documented to refuse."""

    def __init__(self, *replies):
        self.replies, self.bodies, self.refusals, self.signed = list(replies), [], [], {}
        self.page = {"max_input_tokens": 200000}
        self.thinking_types = ["adaptive", "disabled"]

    def __call__(self, request):
        if request.target != "/v1/messages":
            return self.page
        headers, body = request.headers, request.json
        try:
            assert (headers["x-api-key"], headers["anthropic-version"]) == ("key", "2023-06-01")
            self.check(body)
        except AssertionError as error:
            self.refusals.append(str(error).splitlines()[0])
            return Reply(400, {"type": "error", "error": {"message": self.refusals[-1]}})
        self.bodies.append(body)
        events = [f"event: {e['type']}\ndata: {json.dumps(e)}\n" for e in self.events(body)]
        return Reply(200, "\n".join(events), {"Content-Type": "text/event-stream"})

    def check(self, body):
        assert body["max_tokens"] and "temperature" not in body
        assert "tool_choice" not in body, "tool_choice: this model cannot be forced"
        names = [tool["name"] for tool in body.get("tools", ())]
        assert len(set(names)) == len(names)
        for schema in (tool["input_schema"] for tool in body.get("tools", ())):
            assert schema["type"] == "object" and not schema.keys() & {"anyOf", "oneOf", "allOf"}
            assert all(re.fullmatch(r"[\w.-]{1,64}", key, re.A) for key in schema["properties"])
        if thinking := body.get("thinking"):
            kind = thinking["type"]
            assert kind in self.thinking_types, f'"thinking.type.{kind}" is not supported'
            assert kind != "enabled" or 1024 <= thinking["budget_tokens"] < body["max_tokens"]
        asked, ids = [], []
        for at, message in enumerate(body["messages"]):
            blocks = message["content"]
            assert blocks and message["role"] == ("user", "assistant")[at % 2]
            assert [block.get("tool_use_id") for block in blocks[: len(asked)]] == asked
            assert not any(block["type"] == "tool_result" for block in blocks[len(asked) :])
            assert all(block["text"].strip() for block in blocks if block["type"] == "text")
            ids += (asked := [block["id"] for block in blocks if block["type"] == "tool_use"])
            assert names or not asked
            for block in blocks:
                if block["type"] == "thinking":
                    signed = [block["thinking"], body["system"], body["messages"][:at]]
                    assert self.signed[block["signature"]] == signed, "invalid thinking block"
        assert message["role"] == "user" and len(set(ids)) == len(ids)
        assert all(re.fullmatch(r"[\w-]+", name, re.A) for name in names + ids)

    def events(self, body):
        *blocks, stop = self.replies.pop(0)
        name = body["tools"][-1]["name"] if "tools" in body else ""
        usage = {"input_tokens": 10, "cache_read_input_tokens": 70, "output_tokens": 1}
        usage["cache_creation_input_tokens"] = 20
        yield {"type": "message_start", "message": {"usage": usage}}
        for index, (kind, text) in enumerate(blocks):
            text = text(body) if callable(text) else text
            key = "partial_json" if kind == "tool_use" else kind
            block = {"id": f"toolu_{index}", "name": name, "input": {}}
            block = {"type": kind, **(block if kind == "tool_use" else {kind: ""})}
            yield {"type": "content_block_start", "index": index, "content_block": block}
            deltas = [{key: letter} for letter in text]
            if kind == "thinking":
                self.signed[text] = [text, body["system"], body["messages"]]
                deltas.append({"signature": text})
            yield from ({"type": "content_block_delta", "index": index, "delta": d} for d in deltas)
            yield {"type": "ping"}
        if stop == "overloaded":
            yield {"type": "error", "error": {"type": "overloaded_error", "message": "Overloaded"}}
        yield {
            "type": "message_delta",
            "delta": {"stop_reason": stop},
            "usage": {"input_tokens": 10, "output_tokens": 7},
        }


USE = ("tool_use", '{"code": "005930"}')
CLAUDE = {"provider": "anthropic", "api_key": "key", "temperature": 0}


def results(message):
    return [
        Message(role="tool", call_id=made.id, tool=made.name, content="", is_error=bool(at))
        for at, made in enumerate(message.calls)
    ]


async def test_a_tool_loop_with_claude(connect):
    claude = Claude(
        ["overloaded"],
        [("thinking", "Look."), ("text", "찾아볼게요."), USE, ("tool_use", ""), "tool_use"],
        [("text", ""), USE, USE, "tool_use"],
        [("text", "7만 원"), "end_turn"],
    )
    with StubServer(claude) as server:
        model = connect(
            server.url, **CLAUDE, thinking=True, vision=True, price={"input": 10, "cached": 1}
        )
        assert (await model.prepare()).context == 200_000
        messages, shown = list(ASK), []
        for _ in range(3):
            reply = await model.complete(Request(messages, TOOLS), shown.append)
            look = Message(role="user", images=(Image(media_type="image/png", data="AAAA"),))
            messages += [reply.message, *results(reply.message), look]
    first = messages[len(ASK)]
    assert [(c.name, c.arguments) for c in first.calls] == [
        ("stock.price", {"code": "005930"}),
        ("stock.price", {}),
    ]
    assert (first.reasoning, "".join(shown), claude.refusals) == ("Look.", "찾아볼게요.7만 원", [])
    usage = reply.usage
    assert (usage.input_tokens, usage.cached_tokens, usage.output_tokens) == (100, 70, 7)
    assert usage.cost == pytest.approx((10 * 10 + 70 * 1 + 20 * 12.5) / 1e6)
    *_, before, last = claude.bodies
    assert last["messages"][:3] == before["messages"] and last["cache_control"]
    assert last["messages"][1]["content"][0] == {
        "type": "thinking",
        "thinking": "Look.",
        "signature": "Look.",
    }
    assert [block.get("is_error") for block in last["messages"][2]["content"]] == [
        False,
        True,
        None,
    ]


async def test_claude_goes_on_without_what_it_refuses(connect):
    done = [("text", '{"code": "1"}'), "end_turn"]
    claude = Claude([("thinking", "Look."), USE, "tool_use"], done, done)
    with StubServer(claude) as server:
        model = connect(server.url, **CLAUDE)
        said = (await model.complete(Request(ASK, TOOLS, force="stock.price"), print)).message
        compacted = [ASK[0], user("Summary"), assistant(""), user("Go on"), said, *results(said)]
        await model.complete(Request(compacted, TOOLS), print)
        await model.complete(Request(compacted, schema=CODE), print)
    assert claude.refusals == ["tool_choice: this model cannot be forced", "invalid thinking block"]
    assert claude.bodies[-1]["output_config"]["format"]["schema"]["additionalProperties"] is False


async def test_claudes_turn_goes_back_in_its_order(connect):
    turn = [("thinking", "A"), ("text", "\nOne. "), ("thinking", "B"), ("text", "Two.\n"), USE]
    claude = Claude([*turn, ("thinking", "C"), USE, "tool_use"], [("text", "Done"), "end_turn"])
    with StubServer(claude) as server:
        model = connect(server.url, **CLAUDE)
        said = (await model.complete(Request(ASK, TOOLS), print)).message
        stored = Message.model_validate_json(said.model_dump_json())
        await model.complete(Request([*ASK, stored, *results(said)], TOOLS), print)
    sent = claude.bodies[1]["messages"][1]["content"]
    code = {"code": "005930"}
    values = [block.get(block["type"], block.get("input")) for block in sent]
    assert values == ["A", "\nOne. ", "B", "Two.\n", code, "C", code]
    assert "One" not in str(said.signed_blocks)  # only `content` is masked


async def test_claude_gets_any_tool_under_names_that_it_accepts(connect):
    text = {"type": "string"}
    options = [{"properties": {key: text}, "required": [key]} for key in ("주문번호", "고객번호")]
    schema = {"properties": {"$top": {"type": "integer"}}, "oneOf": options}
    tools = [
        ToolSpec(name=n, description="Find", parameters=schema) for n in ("배송조회", "주문조회")
    ]

    def arguments(body):
        _, customer, top = body["tools"][-1]["input_schema"]["properties"]
        return json.dumps({customer: "7", top: 3})

    claude = Claude([("tool_use", arguments), "tool_use"], [("text", "Done"), "end_turn"])
    with StubServer(claude) as server:
        model = connect(server.url, **CLAUDE)
        said = (await model.complete(Request(ASK, tools), print)).message
        await model.complete(Request([*ASK, said, *results(said)], tools), print)
    assert [(c.name, c.arguments) for c in said.calls] == [
        ("주문조회", {"고객번호": "7", "$top": 3})
    ]
    offered, [sent] = claude.bodies[1]["tools"][1], claude.bodies[1]["messages"][1]["content"]
    assert (sent["name"], json.dumps(sent["input"])) == (
        offered["name"],
        arguments(claude.bodies[0]),
    )
    assert offered["description"] == "주문조회: Find" and not claude.refusals


@pytest.mark.parametrize("is_listed", [True, False])
@pytest.mark.parametrize(
    ("thinking", "accepted", "sent"),
    [
        (True, ["enabled", "disabled"], "enabled"),
        (False, ["adaptive", "disabled"], "disabled"),
        (False, ["adaptive", "between_tools"], "between_tools"),
        (False, ["adaptive"], None),
    ],
)
async def test_claude_thinks_as_its_model_allows(connect, thinking, accepted, sent, is_listed):
    claude = Claude([("text", "Hi"), "end_turn"])
    claude.thinking_types = accepted
    if is_listed:
        kinds = ("adaptive", "enabled", "disabled", "between_tools")
        types = {kind: {"supported": kind in accepted} for kind in kinds}
        claude.page["capabilities"] = {"thinking": {"types": types}}
    with StubServer(claude) as server:
        model = connect(server.url, **CLAUDE, thinking=thinking, max_tokens=500)
        await model.complete(Request(ASK), print)
    assert claude.bodies[0].get("thinking", {}).get("type") == sent
    assert not (is_listed and claude.refusals)


async def test_claudes_stop_reasons(connect):
    with StubServer(
        Claude([("tool_use", '{"code": "00'), "max_tokens"], [USE, "refusal"])
    ) as server:
        model = connect(server.url, **CLAUDE)
        reply = await model.complete(Request(ASK, TOOLS), print)
        assert reply.cut_off and reply.message.calls[0].problem
        with pytest.raises(ModelError, match="declined"):
            await model.complete(Request(ASK, TOOLS), print)


async def test_ollama_is_told_the_context_and_never_to_drop_messages(connect):
    bodies = []
    facts = {"general.architecture": "q", "q.context_length": 40960}
    pages = {
        "/api/version": {"version": "0.24.0"},
        "/api/show": {"capabilities": ["tools", "thinking"], "model_info": facts},
        "/api/ps": {"models": [{"name": "m:latest", "context_length": 32768}]},
    }

    def ollama(request):
        if request.target != "/api/chat":
            return pages.get(request.target, Reply(404, "not found"))
        bodies.append(body := request.json)
        if len(body["messages"]) > 2:
            return Reply(400, {"error": "the input length exceeds the context length"})
        made = {"function": {"name": "stock.price", "arguments": {"code": "005930"}}}
        said = {"message": {"thinking": "Hm", "tool_calls": [made, made]}}
        lines = map(json.dumps, [said, {"done": True, "prompt_eval_count": 50}])
        return Reply(200, "\n".join(lines), {"Content-Type": "application/x-ndjson"})

    with StubServer(ollama) as server:
        extra = {"options": {"min_p": 0.1}}
        model = connect(server.url, thinking=False, temperature=0, top_k=20, extra_body=extra)
        reply = await model.complete(Request(ASK, TOOLS), print)
        with pytest.raises(ContextOverflow):
            await model.complete(Request([*ASK, reply.message], TOOLS), print)
    assert [made.arguments for made in reply.message.calls] == [{"code": "005930"}] * 2
    assert (reply.message.reasoning, reply.usage.input_tokens) == ("Hm", 50)
    assert [bodies[0][key] for key in ("truncate", "shift", "think")] == [False] * 3
    assert bodies[0]["options"] == {"num_ctx": 32768, "temperature": 0, "top_k": 20, "min_p": 0.1}
    assert (
        "^[0-9]+$"
        in bodies[0]["tools"][0]["function"]["parameters"]["properties"]["code"]["description"]
    )


PROPS = {"default_generation_settings": {"n_ctx": 512}}


@pytest.mark.parametrize("failure", [Reply(429), Reply(500), Reply(502), Reply(503), HANG_UP])
async def test_a_probe_that_fails_for_a_moment_is_repeated(connect, failure):
    answers = iter([failure, {}, failure, failure, PROPS])
    with StubServer(lambda _: next(answers, {})) as server:
        assert (await connect(server.url).prepare()).context == 512


async def test_a_gateway_error_is_never_taken_for_the_kind_of_server(connect):
    pages = {}
    with StubServer(lambda request: pages.get(request.path, Reply(502))) as server:
        model = connect(server.url, retries=0)
        with pytest.raises(ModelError, match="502"):
            await model.prepare()
        pages |= {"/v1/models": {}, "/props": PROPS}  # it does not route the other paths
        assert (await model.prepare()).context == 512


async def test_fallback_spares_a_failed_model_for_a_while(connect, notices, monkeypatch):
    with ScriptedServer([HttpError(500), "Back"]) as main, ScriptedServer(["One", "Two"]) as spare:
        others = {"spare": {"url": spare.url, "name": "s", "fallback": "default"}}
        model = connect(main.url, others, fallback="spare", retries=0)
        replies = [await model.complete(Request(ASK), print) for _ in range(2)]
        monkeypatch.setattr(registry, "monotonic", lambda: 1e12)
        replies.append(await model.complete(Request(ASK), print))
        assert [(r.model, r.message.content) for r in replies] == [
            ("s", "One"),
            ("s", "Two"),
            ("m", "Back"),
        ]
        assert len(notices) == 1 and "Falling back to 'spare'" in notices[0]
        with pytest.raises(ModelError, match=r"for 'm'.*for 's'"):
            await model.complete(Request(ASK), print)
