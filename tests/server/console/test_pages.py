"""What the pages hold, read over HTTP."""

import json
import re
from dataclasses import replace
from pathlib import Path
from string import Formatter
from typing import get_args
from urllib.parse import urljoin

import pytest
import yaml
from bs4 import BeautifulSoup
from support import USERS, approve, in_turn

from mapae import tool
from mapae.journal import events as ev
from mapae.journal.event_values import Status
from mapae.journal.tables import events
from mapae.messages import Image, Usage, assistant
from mapae.models.base import ModelError, Reply
from mapae.server import console
from mapae.server.console import inbox_pages, templating, user_pages
from mapae.server.rendering.i18n import LANGUAGES
from mapae.sources.python.functions import as_tool
from mapae.testing import call
from mapae.tools import Assessment, Output

HOSTILE = "<script>alert(1)</script><marquee>"
FOLDER = Path(console.__file__).parent


async def read(client, path, status=200, language="en"):
    reply = await client.get(path, headers={"Accept": "text/html", "Accept-Language": language})
    assert reply.status_code == status, reply.text
    assert "script-src 'self';" in reply.headers["content-security-policy"]
    return BeautifulSoup(reply.text, "html.parser")


def texts(page, selector):
    return [" ".join(found.text.split()) for found in page.select(selector)]


@pytest.mark.parametrize("language", LANGUAGES)
async def test_others_text_stays_text_on_every_page(serve, shop, language):
    shop.orders["O-17"]["memo"] = HOSTILE
    calls = [call("get_order", order_id="O-17"), call(HOSTILE, **{HOSTILE: 1})]
    script = in_turn(calls, call("refund", order_id=HOSTILE, amount=1), HOSTILE)
    users = USERS | {"kim": {"roles": ["auditor", "admin"], "tenant": "seoul"}}
    served = await serve(script, *shop.tools, users=users)
    runtime, kim = served.runtime, await served.browser("kim")
    ended = await runtime.run(HOSTILE, conversation="c")
    await runtime.deny(ended.waiting[0].call, "lee", HOSTILE)
    await runtime.wait(ended.run)
    await runtime.run(HOSTILE)
    await runtime.memory.remember(await runtime.users.get("kim"), HOSTILE, HOSTILE)
    showing = [
        "/",
        "/conversations/c",
        "/inbox?view=others",
        "/runs",
        "/memory",
        f"/audit?user={HOSTILE}",
        "/audit",
    ]
    showing += [f"/runs/{ended.run}", f"/runs/{ended.run}/model"]
    for path in [*showing, "/overview", "/tools", "/audit?view=events"]:
        page = await read(kim, path, language=language)
        assert page.html["lang"] == language
        assert not page.select("marquee, script:not([src]), [style]"), path
        assert ("&lt;marquee&gt;" in str(page)) == (path in showing), path


def test_markdown_has_no_html_images_or_hidden_addresses():
    written = "**a** <b>b</b> ![c](http://x.test/c.png) [d](javascript:e) <http://x.test>\n\n"
    page = BeautifulSoup(templating.markdown(written + "|n|\n|-:|\n|1|"), "html.parser")
    assert texts(page, "strong, td.right") == ["a", "1"]
    assert not page.select("b, img, a, [style]")
    assert "http://x.test/c.png" in page.text


def test_both_languages_have_every_word():
    table = yaml.safe_load(
        (FOLDER.parent / "rendering/translations.yaml").read_text(encoding="utf-8")
    )
    words = {f"{group}.{name}": pair for group in table for name, pair in table[group].items()}
    for key, pair in words.items():
        if key.startswith("cause.") and pair[0] is None:  # the recorded sentence is the English
            continue
        english, korean = ({part[1] for part in Formatter().parse(one)} - {None} for one in pair)
        assert english == korean, key
    templates = "".join(file.read_text(encoding="utf-8") for file in FOLDER.rglob("*.html"))
    needed = set(re.findall(rf'"((?:{"|".join(table)})\.(?!html)\w+)"', templates))
    needed |= {f"stop.{name}" for name in get_args(ev.StopReason)}
    needed |= {f"status.{name}" for name in get_args(Status) + get_args(ev.WaitReason)}
    needed |= {f"event.{name}" for name in ev.TYPES}
    assert needed - set(words) == set()


async def test_a_card_and_the_timeline_show_their_pictures(serve):
    @tool
    async def click() -> Output:
        """Click."""
        return Output("clicked", images=(Image(media_type="image/png", data="YWZ0ZXI="),))

    async def assess(arguments, context):
        return Assessment("sensitive", image=Image(media_type="image/jpeg", data="YmVmb3Jl"))

    served = await serve([call("click"), "Done."], replace(as_tool(click), assess=assess))
    outcome, kim = await served.runtime.run("Click."), await served.browser("kim")
    card = await read(kim, f"/inbox/{outcome.waiting[0].call}")
    assert card.select_one(".card img")["src"] == "data:image/jpeg;base64,YmVmb3Jl"
    await approve(served.runtime, outcome, "kim")
    page = await read(kim, f"/runs/{outcome.run}")
    assert [image["src"] for image in page.select(".event-list img")] == [
        "data:image/jpeg;base64,YmVmb3Jl",
        "data:image/png;base64,YWZ0ZXI=",
    ]


async def test_the_plan_is_drawn_by_what_each_step_needs(serve, shop):
    steps = [
        {"step_id": id, "description": f"Do {id}", "tools_needed": [], "depends_on": needs}
        for id, needs in [(3, [1, 2]), (1, []), (2, [])]
    ]
    served = await serve([json.dumps({"goal": "All", "steps": steps}), *"abcd"], *shop.tools)
    outcome = await served.runtime.run("Go.", pattern="plan_execute")
    page = await read(await served.browser("kim"), f"/runs/{outcome.run}")
    places = {box.p.text: int(box["x"]) for box in page.select(".plan foreignobject")}
    assert places["Do 1"] == places["Do 2"] < places["Do 3"]
    assert len(page.select(".plan path")) == 2
    assert texts(page, ".plan .badge") == ["Done"] * 3
    assert len(page.select(".event-list .agent_started")) == 4


async def test_a_step_whose_call_failed_is_not_drawn_as_done(serve, shop):
    step = {"step_id": 1, "description": "Look", "tools_needed": ["get_order"], "depends_on": []}
    steps = [step, step | {"step_id": 2, "depends_on": [1]}]
    attempts = [call("get_order", order_id="A"), "Done!", call("get_order", order_id="B"), "Done!"]
    script = [json.dumps({"goal": "All", "steps": steps}), *attempts, "Nothing."]
    agents = {"default": {"pattern": "plan_execute", "tools": ["get_order"], "replans": 0}}
    served = await serve(script, *shop.tools, agents=agents)
    outcome = await served.runtime.run("Look at order A or B.")
    page = await read(await served.browser("kim"), f"/runs/{outcome.run}")
    assert texts(page, ".plan .badge") == ["Failed", "Skipped"]


async def test_a_step_that_was_to_refund_and_only_talked_is_drawn_as_failed(serve, shop):
    step = {"step_id": 1, "description": "Refund", "tools_needed": ["refund"], "depends_on": []}
    plan = json.dumps({"goal": "All", "steps": [step]})
    replies = iter([plan])
    agents = {"default": {"pattern": "plan_execute", "tools": ["refund"], "replans": 0}}
    served = await serve(lambda _: next(replies, "All is well."), *shop.tools, agents=agents)
    outcome = await served.runtime.run("Refund 100 on O-17.")
    page = await read(await served.browser("kim"), f"/runs/{outcome.run}")
    assert texts(page, ".plan .badge") == ["Failed"]


async def test_a_good_read_after_a_denied_change_does_not_make_a_step_done(serve, shop):
    tools = ["refund", "get_order"]
    step = {"step_id": 1, "description": "Refund", "tools_needed": tools, "depends_on": []}
    calls = [call("refund", order_id="O-17", amount=100), call("get_order", order_id="O-17")]
    script = [json.dumps({"goal": "All", "steps": [step]}), *calls, "Done!", "Nothing."]
    agents = {"default": {"pattern": "plan_execute", "tools": tools, "replans": 0}}
    served = await serve(script, *shop.tools, agents=agents)
    [wait] = (await served.runtime.run("Refund 100 on O-17.")).waiting
    outcome = await served.runtime.wait((await served.runtime.deny(wait.call, "lee")).run)
    assert "Not done: Refund (denied)" in outcome.content
    page = await read(await served.browser("kim"), f"/runs/{outcome.run}")
    assert texts(page, ".plan .badge") == ["Denied"]


async def test_an_erased_run_still_shows_its_facts(serve, shop):
    served = await serve([call("refund", order_id="O-17", amount=1), "Paid."], *shop.tools)
    runtime, seo = served.runtime, await served.browser("seo")
    paid = await approve(runtime, await runtime.run("A secret refund of 1 on O-17."), "lee", "park")
    await runtime.audit.erase_user("kim", by=await runtime.users.get("oh"))
    runs = [link["href"] for link in (await read(seo, "/audit?view=events")).select(".steps a")]
    assert len(runs) > 1  # the erasure is on record too
    for path in [*runs, "/runs", f"/runs/{paid.run}/model", f"/conversations/{paid.conversation}"]:
        page = await read(seo, path)
        assert "secret" not in page.text
    assert texts(page, ".said") == ["The text was erased."]
    assert "Approved by lee, park" in page.text


async def test_the_inbox_and_the_runs_are_paged(serve, shop, monkeypatch):
    for pages in (user_pages, inbox_pages):
        monkeypatch.setattr(pages, "PAGE_SIZE", 2)
    served = await serve([call("refund", order_id="O", amount=n) for n in (1, 2, 3)], *shop.tools)
    a, b, c = (f"Refund {n} on O" for n in (1, 2, 3))
    for message in (a, b, c):
        await served.runtime.run(message)
    x, y, z = (f'order_id: "O", amount: {n}' for n in (1, 2, 3))
    for user, path, selector, pages in [
        ("lee", "/inbox", ".requests span.brief", [[z, y], [x]]),
        ("kim", "/runs", ".listing a", [[c, b], [a]]),
    ]:
        client = await served.browser(user)
        first = await read(client, path)
        second = await read(client, urljoin(path, first.select_one(".pager a")["href"]))
        assert [texts(first, selector), texts(second, selector)] == pages
        assert texts(first, ".count") == ["3" if user == "lee" else ""]
    assert texts(await read(await served.browser("han"), "/inbox"), ".count, .requests") == [""]


@pytest.mark.parametrize("storage", ["sqlite", "postgresql"], indirect=True)
async def test_the_overview_counts_only_what_the_reader_covers(serve, shop):
    repaired = Reply(assistant("Fine."), Usage(), "scripted", repairs=("syntax",))
    script = [repaired, ModelError("Down."), call("refund", order_id="O", amount=1), "Paid."]
    served = await serve(script, *shop.tools)
    runtime = served.runtime
    await runtime.run("a", user="kim")
    await runtime.run("b", user="han")
    await approve(runtime, await runtime.run("Refund 1 on O", user="han"), "lee", "park")
    page = await read(await served.browser("seo"), "/overview")
    assert texts(page, ".figures dd")[:4] == ["3", "2", "0", "1"]
    assert texts(page, ".measure")[:3] == ["Model error1", "Syntax1", "Under 1 min2"]
    for user, total in [("kim", "1"), ("bae", "0"), ("hq", "3")]:
        page = await read(await served.browser(user), "/overview")
        assert texts(page, ".figures dd")[0] == total
        assert not page.select("[data-api='/v1/pause']")


async def test_auditors_search_and_export_their_own_tenant(serve, shop):
    served = await serve(in_turn(call("get_order", order_id="O-17"), "Here."), *shop.tools)
    run = (await served.runtime.run("Where?")).run
    for user, found in [("seo", True), ("bae", False)]:
        client = await served.browser(user)
        assert (
            run in (await read(client, "/audit?view=events&tool=get_order&since=&until=")).text
        ) == found
        form = {"csrf": client.csrf, "tool": "get_order", "since": "", "format": "csv"}
        exported = await client.post("/audit/export", data=form)
        assert exported.status_code == 200 and (run in exported.text) == found
    assert run not in (await read(await served.browser("seo"), "/audit?until=2001-01-01")).text
    kim = await served.browser("kim")
    assert "role auditor" in (await read(kim, "/audit", 403)).text
    for path in ("/audit/export", "/audit/verify", f"/runs/{run}/reveal"):
        assert (await kim.post(path, data={"csrf": kim.csrf, "reason": "x"})).status_code == 403


async def test_only_whoever_covers_all_tenants_learns_where_the_record_fails(serve):
    served = await serve(["Hello."])
    run = (await served.runtime.run("Hi")).run
    edit = events.update().where(events.c.run == run).values(content=b"edited")
    await served.runtime._journal.database.write(lambda connection: connection.execute(edit))
    for user, is_told in [("hq", True), ("bae", False), ("oh", False)]:
        client = await served.browser(user)
        said = (await client.post("/audit/verify", data={"csrf": client.csrf})).text
        assert "fails the check" in said
        assert (run in said, "Checked:" in said) == (is_told, is_told)


async def test_errors_are_pages_in_the_readers_language(serve):
    served = await serve([])
    signed_out = await read(served.anyone(), "/inbox", 401, "ja, ko-KR;q=0.9, en;q=0.8")
    assert texts(signed_out, "h1") == ["로그인"]
    assert "been used" in (await read(served.anyone(), "/sign-in/link?code=x", 401)).text
    assert "not yours" in (await read(await served.browser("kim"), "/runs/rnone", 404)).text


async def test_an_approver_is_shown_one_personal_value_at_a_time(serve, shop):
    script = [call("refund", order_id="O-17", amount=1)]
    served = await serve(script, *shop.tools, privacy={"reveal_roles": ["approver"]})
    run = (await served.runtime.run("Refund 1 on O-17; call 010-2345-6789 or 010-9876-5432.")).run
    lee, path = await served.browser("lee"), f"/runs/{run}/reveal"
    form = {"csrf": lee.csrf, "reason": "To call back"}
    assert (await lee.post(path, data=form)).status_code == 403
    shown = (await lee.post(path, data=form | {"only": "010-****-6789"})).text
    assert "010-2345-6789" in shown and "010-9876-5432" not in shown
