import asyncio
from datetime import UTC, datetime

import pytest
import time_machine

on_both = pytest.mark.parametrize("storage", ["sqlite", "postgresql"], indirect=True)


async def test_a_large_body_is_refused_whether_or_not_it_states_its_size(serve):
    served = await serve(["Hello."], server={"body_bytes": 1000})
    kim = await served.client("kim")

    async def pieces():
        for _ in range(3):
            yield b" " * 500

    for content in (b" " * 1001, pieces()):
        refused = await kim.post("/v1/agent/chat", content=content)
        assert refused.status_code == 413
        assert refused.json()["error"]["code"] == 413

    async def small():
        yield b'{"message": '
        yield b'"Hi"}'

    assert served.lines(await kim.post("/v1/agent/chat", content=small()))[-1]["type"] == "answer"


@on_both
async def test_the_rate_is_for_each_user_over_all_servers(serve):
    servers = [await serve([], server={"requests_per_minute": 40}) for _ in range(2)]
    kims = [await served.client("kim") for served in servers]
    han = await servers[0].client("han")
    with time_machine.travel(datetime.now(UTC).replace(second=10), tick=False) as clock:
        replies = [await kims[number % 2].get("/v1/me") for number in range(50)]
        admitted = [reply.status_code for reply in replies].count(200)
        assert 40 <= admitted <= 44
        assert (replies[-1].status_code, replies[-1].headers["retry-after"]) == (429, "50")
        assert (await han.get("/v1/me")).status_code == 200
        clock.shift(50)
        assert (await kims[0].get("/v1/me")).status_code == 200


@on_both
async def test_runs_at_once_hold_over_all_servers_and_hold_up_no_other_user(serve):
    go = asyncio.Event()

    async def script(request):
        if request.messages[-1].content == "slow":
            await go.wait()
        return "Done."

    servers = [await serve(script, server={"runs_at_once": 2}) for _ in range(2)]
    kims = [await served.client("kim") for served in servers]

    async def begin(number):
        key = {"Idempotency-Key": str(number)}
        async with kims[number % 2].stream(
            "POST", "/v1/agent/chat", json={"message": "slow"}, headers=key
        ) as response:
            return response.status_code

    statuses = await asyncio.gather(*map(begin, range(6)))
    assert sorted(statuses) == [200, 200, 429, 429, 429, 429]
    assert await begin(statuses.index(200)) == 200
    assert (await servers[0].ask(await servers[0].client("han"), "quick"))[-1]["type"] == "answer"
    go.set()
    for row in await servers[0].runtime.runs(user="kim"):
        await servers[0].runtime.wait(row.id)
    assert await begin(7) == 200


async def test_host_and_origin_are_checked_and_cors_is_off_unless_configured(serve):
    portal = "https://portal.corp.example"
    plain = await serve([])
    public = await serve([], server={"url": "https://Mapae.corp.example/", "origins": [portal]})
    for served, headers, status in [
        (plain, {"Host": "mapae.corp.example"}, 421),
        (plain, {"Host": "mapae.corp.example@localhost"}, 421),
        (plain, {"Host": "localhost:8080"}, 200),
        (plain, {"Origin": plain.url}, 200),
        (plain, {"Origin": "http://127.0.0.1:1"}, 403),
        (plain, {"Origin": "null"}, 403),
        (plain, {"Origin": portal}, 403),
        (public, {"Origin": "https://mapae.corp.example"}, 200),
        (public, {"Host": "mapae.corp.example", "Origin": portal}, 200),
    ]:
        response = await (await served.client("kim")).get("/v1/me", headers=headers)
        assert response.status_code == status, headers
        allowed = portal if served is public and headers["Origin"] == portal else None
        assert response.headers.get("access-control-allow-origin") == allowed
    probe = await plain.anyone().get("/healthz", headers={"Host": "pod-7:8080"})
    assert probe.json() == {"status": "ok"}
    signed_in = await public.anyone().get(await public.link("kim"))
    cookie = signed_in.headers["set-cookie"]
    assert cookie.startswith("__Host-") and "Secure" in cookie


async def test_a_body_with_many_wrong_values_gets_a_short_refusal(serve):
    kim = await (await serve([])).client("kim", can_decide=False)
    chat, many = "/v1/agent/chat", [1] * 40_000
    parts = {"model": "default", "messages": [{"role": "user", "content": many}]}
    hello = {"jsonrpc": "2.0", "id": 1, "method": "initialize", "params": {"icons": many}}
    for path, body, problem in [
        (chat, {"message": "a", "tools": many * 2}, "tools: a body may hold 50,000 values in all."),
        (chat, {"message": "a", "tools": many}, "tools.0: Input should be a valid string."),
        (chat, {"message": "a"} | dict.fromkeys(map(str, range(40_000))), "0: Extra inputs"),
        ("/v1/chat/completions", parts, "messages.0.content"),
        ("/mcp", hello, "params: a body may hold 2,000 values in all."),
        ("/a2a", hello, "params: a body may hold 2,000 values in all."),
    ]:
        refused = await kim.post(path, json=body)
        assert refused.status_code == 422 and len(refused.content) < 500
        assert refused.json()["error"]["message"].startswith(problem)
    for path in (chat, "/mcp"):
        for depth in (200, 100_000):
            refused = await kim.post(path, content="[" * depth + "]" * depth)
            assert refused.json()["error"]["message"] == "The body may nest 100 levels deep."
