"""Every route that the app has, as someone who has no business there."""

import re

import pytest
from fastapi.routing import iter_route_contexts
from support import in_turn

from mapae.testing import call

REFUND = in_turn(call("refund", order_id="O-17", amount=39000), "Refunded.")
SECRET = "the-request-of-kim"
REQUEST = f"{SECRET}: refund 39,000 on O-17."
OWNED = {"run", "call", "conversation", "user", "memory"}
PUBLIC = re.compile(r"/healthz|/readyz|/sign-in.*|/static/.*|/\.well-known/oauth-.*|/language.*")
BODIES = {"resolve": {"done": True}, "reply": {"text": "yes"}}
BODIES |= {"send-back": {"comment": "Why?"}, "reason": {"reason": "Rent."}}


def routes(app):
    for route in iter_route_contexts(app.routes):
        for method in sorted((route.methods or {"GET", "POST"}) - {"HEAD", "OPTIONS"}):
            yield method, route.path_format


def send(client, method, path, ids):
    url = re.sub(r"\{(\w+)\}", lambda name: ids.get(name[1], "x"), path)
    body = None if method == "GET" else BODIES.get(path.rpartition("/")[2], {})
    return client.request(method, url, json=body, headers={"X-CSRF-Token": ids.get("csrf", "")})


@pytest.fixture
async def waiting(serve, shop):
    served = await serve(REFUND, *shop.tools)
    events = await served.ask(await served.client("kim"), REQUEST)
    served.ids = {name: events[0][name] for name in ("run", "conversation", "user")}
    served.ids["call"] = events[-1]["call"]
    return served


async def test_no_route_answers_without_a_sign_in(waiting):
    closed = [(method, path) for method, path in routes(waiting.app) if not PUBLIC.fullmatch(path)]
    assert len(closed) > 20
    for client in (waiting.anyone(), waiting.anyone("mapae_made-up")):
        answers = {r: (await send(client, *r, waiting.ids)).status_code for r in closed}
        assert {route: status for route, status in answers.items() if status != 401} == {}


@pytest.mark.parametrize("stranger", ["han", "yoon", "bae", "oh"])
async def test_what_is_anothers_looks_like_what_does_not_exist(waiting, stranger):
    """A colleague, another tenant's approver, another tenant's auditor, and an administrator."""
    client, ids = await waiting.browser(stranger), waiting.ids
    made_up = {"run": "rnone", "call": "rnone-1", "conversation": "cnone", "user": "nobody"}
    before, tried = await waiting.runtime.events(ids["run"], everything=True), 0
    for method, path in routes(waiting.app):
        if OWNED & set(re.findall(r"\{(\w+)\}", path)):
            real = await send(client, method, path, ids | {"csrf": client.csrf})
            none = await send(client, method, path, made_up | {"csrf": client.csrf})
            assert real.status_code == 404, (method, path, real.text)
            text = real.text
            for name in ("call", "run", "conversation", "user"):
                text = text.replace(ids[name], made_up[name])
            assert text == none.text, (method, path)
            tried += 1
        elif method == "GET":
            for query in ("", "?user=kim", f"?conversation={ids['conversation']}"):
                page = (await send(client, method, path + query, {})).text
                assert SECRET not in page and ids["run"] not in page, path
    assert tried >= 9
    theirs = {"message": "Go on.", "conversation": ids["conversation"]}
    joined = await (await waiting.client(stranger)).post("/v1/agent/chat", json=theirs)
    assert joined.status_code == 404
    assert await waiting.runtime.events(ids["run"], everything=True) == before


async def test_approvers_read_the_run_and_auditors_read_all_but_neither_owns_it(waiting):
    run, ids = waiting.ids["run"], waiting.ids
    for user, model_view in [("lee", 403), ("seo", 200), ("hq", 200)]:
        client = await waiting.client(user, True)
        assert (await client.get(f"/v1/runs/{run}")).json()["message"] == REQUEST
        assert (await client.get(f"/v1/runs/{run}/model")).status_code == model_view
        assert (await client.post(f"/v1/runs/{run}/cancel")).status_code == 403
        listed = (await client.get("/v1/runs")).json()["runs"]
        assert [row["run"] for row in listed] == ([] if user == "lee" else [run])
    assert (await client.post(f"/v1/calls/{ids['call']}/approve")).status_code == 403


async def test_an_approver_gets_no_other_turn_of_the_conversation(serve, shop):
    served = await serve(["Hello.", call("refund", order_id="O-17", amount=39000)], *shop.tools)
    kim, lee = await served.client("kim"), await served.client("lee")
    private = (await served.ask(kim, SECRET, conversation="c1"))[0]["run"]
    asked = (await served.ask(kim, conversation="c1"))[0]["run"]
    assert [r["run"] for r in (await lee.get("/v1/conversations/c1")).json()["runs"]] == [asked]
    assert (await lee.get(f"/v1/runs/{private}")).status_code == 404


async def test_a_call_that_the_requester_confirms_is_no_approvers_business(serve, shop):
    served = await serve([call("send_mail", text="Hi")], *shop.tools)
    run = (await served.ask(await served.client("kim")))[0]["run"]
    assert (await (await served.client("lee")).get(f"/v1/runs/{run}")).status_code == 404


async def test_a_programs_token_decides_nothing(waiting):
    for user, verb in [("lee", "approve"), ("lee", "deny"), ("lee", "resolve"), ("kim", "reply")]:
        client = await waiting.client(user)
        refused = await send(client, "POST", "/v1/calls/{call}/" + verb, waiting.ids)
        assert refused.status_code == 403 and "--can-decide" in refused.text
    for user, can_decide, status in [("ops", False, 403), ("lee", True, 403), ("ops", True, 200)]:
        client = await waiting.client(user, can_decide)
        assert (await client.post("/v1/pause")).status_code == status
    assert await waiting.runtime._journal.paused()


async def test_one_tenants_admin_can_neither_pause_nor_unpause_all(serve):
    served = await serve([])
    oh, browser = await served.client("oh", True), await served.browser("oh")
    refused = await oh.post("/v1/pause")
    assert refused.status_code == 403 and "all tenants" in refused.text
    assert not await served.runtime._journal.paused()
    assert "/v1/pause" not in (await browser.get("/overview")).text
    await served.runtime.pause("ops")
    assert (await oh.post("/v1/unpause")).status_code == 403
    assert await served.runtime._journal.paused()
