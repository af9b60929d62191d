import asyncio

from support import in_turn

from mapae import Context, tool
from mapae.testing import call
from mapae.tools import InputNeeded, NoReply

REFUND = in_turn(call("refund", order_id="O-17", amount=39000), "Refunded.")


def stored(events):
    return [event["type"] for event in events if event["type"] != "delta"]


async def test_a_request_streams_its_calls_their_results_and_the_answer(serve, shop):
    served = await serve(
        in_turn(call("get_order", order_id="O-17"), "39,000원입니다."), *shop.tools
    )
    kim = await served.client("kim")
    response = await kim.post("/v1/agent/chat", json={"message": "O-17?", "tools": ["get_order"]})
    events = served.lines(response)
    assert response.headers["content-type"] == "application/x-ndjson"
    assert stored(events) == ["run_started", "tool_call", "tool_result", "answer"]
    assert "".join(e["text"] for e in events if e["type"] == "delta") == "39,000원입니다."
    assert [t.name for t in served.runtime.model.requests[0].tools] == ["get_order"]

    whole = await kim.post("/v1/agent/chat", json={"message": "O-17?", "stream": False})
    assert [event["type"] for event in whole.json()["results"]] == stored(events)
    runs = (await kim.get("/v1/runs")).json()["runs"]
    assert [run["run"] for run in runs] == [whole.headers["x-mapae-run"], events[0]["run"]]
    older = await kim.get("/v1/runs", params={"before": runs[0]["started"]})
    assert older.json()["runs"] == runs[1:]
    assert (await kim.get(f"/v1/runs/{runs[0]['run']}")).json()["content"] == "39,000원입니다."


async def test_tools_are_those_that_the_user_may_call(serve, shop):
    served = await serve([], *shop.tools, tools={"refund": {"roles": ["support"]}})

    async def offered(user):
        tools = (await (await served.client(user)).get("/v1/agent/tools")).json()["tools"]
        return {tool["function"]["name"] for tool in tools}

    assert await offered("kim") - await offered("lee") == {"refund"}


async def test_a_run_outlives_its_connection(serve):
    go = asyncio.Event()

    async def script(request):
        await go.wait()
        return "Here."

    served = await serve(script)
    kim = await served.client("kim")
    async with kim.stream("POST", "/v1/agent/chat", json={"message": "Hi"}) as response:
        assert "run_started" in await anext(response.aiter_lines())
    go.set()
    rest = served.lines(await kim.get(f"/v1/runs/{response.headers['x-mapae-run']}/events?after=1"))
    assert stored(rest) == ["answer"]


async def test_a_repeated_key_is_the_same_run_and_only_for_the_same_request(serve):
    served = await serve(["One.", "Two."])
    kim, han = await served.client("kim"), await served.client("han")

    def send(client, **fields):
        body = {"message": "Hi"} | fields
        return client.post("/v1/agent/chat", json=body, headers={"Idempotency-Key": "k1"})

    replies = [*await asyncio.gather(*(send(kim) for _ in range(4))), await send(kim)]
    assert len({reply.headers["x-mapae-run"] for reply in replies}) == 1
    assert {served.lines(reply)[-1]["content"] for reply in replies} == {"One."}
    assert (await send(kim, message="Bye")).status_code == 409
    assert (await send(kim, conversation="other")).status_code == 409
    assert served.lines(await send(han))[-1]["content"] == "Two."


async def test_two_others_approve_a_refund_and_it_runs_once(serve, shop):
    served = await serve(REFUND, *shop.tools)
    kim, lee, park = [await served.client(user, True) for user in ("kim", "lee", "park")]
    waiting = (await served.ask(kim))[-1]
    approve = f"/v1/calls/{waiting['call']}/approve"
    [card] = (await lee.get("/v1/approvals")).json()["approvals"]
    assert (card["call"], card["may_decide"]) == (waiting["call"], True)

    assert (await kim.post(approve)).status_code == 403
    assert (await lee.post(approve, json={"digest": "stale"})).status_code == 409
    assert (await lee.post(approve, json={"digest": card["digest"]})).status_code == 200
    assert (await lee.post(approve)).status_code == 409
    assert shop.ledger == []
    cursor = (await park.post(approve)).json()
    events = served.lines(await kim.get("/v1/runs/{run}/events?after={after}".format(**cursor)))
    ran = {"order_id": "O-17", "amount": 39000}
    assert events[-1]["receipts"] == [
        {"call": waiting["call"], "tool": "refund", "status": "ok", "arguments": ran}
    ]
    assert shop.ledger == [("refund", "O-17", 39000)]


async def test_deny_resolve_reply_and_cancel(serve, shop):
    @tool(risk="read")
    def ask(ctx: Context) -> str:
        """Needs a word."""
        if not ctx.answers:
            raise InputNeeded("Which branch?")
        return ctx.answers[0].text

    def script(request):
        last = request.messages[-1]
        if last.role == "tool":
            return last.content
        return call("ask") if last.content == "ask" else call(last.content, text="x")

    served = await serve(script, ask, *shop.tools)
    kim = await served.client("kim", True)

    async def ending(message, verb, body=None):
        waiting = (await served.ask(kim, message))[-1]
        place = f"runs/{waiting['run']}" if verb == "cancel" else f"calls/{waiting['call']}"
        assert (await kim.post(f"/v1/{place}/{verb}", json=body)).status_code == 200
        return served.lines(await kim.get(f"/v1/runs/{waiting['run']}/events"))[-1]

    assert "not today" in (await ending("send_mail", "deny", {"reason": "not today"}))["content"]
    assert (await ending("send_mail", "cancel"))["stop_reason"] == "cancelled"
    assert (await ending("ask", "reply", {"text": "강남"}))["content"] == "강남"
    shop.faults.append(NoReply("lost"))
    assert (await ending("add_note", "resolve", {"done": True}))["receipts"][0]["status"] == "ok"
    assert shop.ledger == [("note", "x")]


async def test_an_expiry_fires_with_nobody_connected(serve, shop):
    served = await serve(REFUND, *shop.tools, tools={"refund": {"approval": {"expires": "0.3s"}}})
    await served.ask(await served.client("kim"))
    async with asyncio.timeout(20):
        while not await served.runtime.runs(status="answered"):
            await asyncio.sleep(0.05)
    assert "expired" in served.runtime.model.requests[-1].messages[-1].content


async def test_bad_input_gets_its_cause(serve):
    served = await serve([])
    kim = await served.client("kim")
    for body, status, cause in [
        (b"{", 422, "not JSON"),
        (b"[]", 422, "body"),
        (b'{"message": " "}', 400, "empty"),
        (b'{"message": "x", "tool": []}', 422, "tool"),
        (b'{"message": "x", "tools": ["calculat"]}', 400, "'calculate'"),
        (b'{"message": "x", "agent": "\\ud800"}', 400, "no agent"),
        (b'{"message": "x", "agent_type": "magic"}', 422, "plan_execute"),
        (b'{"message": "x", "conversation": "a/b"}', 400, "conversation id"),
        (b"[" * 200_000, 422, "100 levels"),
        ('{"message": "안녕"}'.encode("cp949"), 400, "body"),
    ]:
        response = await kim.post("/v1/agent/chat", content=body)
        assert response.status_code == status, body[:50]
        assert cause in response.json()["error"]["message"]
    assert await served.runtime.runs() == []
