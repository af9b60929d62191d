"""Searching the audit trail, and what the pages show of a damaged record."""

import csv
import io
import json
from pathlib import Path

import pytest
import sqlalchemy as sa
from bs4 import BeautifulSoup
from playwright.async_api import expect
from support import approve

from mapae import tool
from mapae.audit import Query
from mapae.audit.export import read_public_key, verify_export
from mapae.journal.tables import events
from mapae.testing import call
from mapae.tools import Output

ACCOUNT = "110-234-567890"
BOTH = pytest.mark.parametrize("storage", ["sqlite", "postgresql"], indirect=True)


@tool(risk="critical")
def pay(order: str, account: str, amount: int) -> Output:
    """Pay."""
    return Output("paid", reference=f"RF-{amount}")


async def ask(runtime, order, amount, user="kim"):
    arguments = {"order": order, "account": ACCOUNT, "amount": amount}
    return await runtime.wait((await runtime.call("pay", arguments, user=user)).run)


@pytest.fixture
async def bank(serve):
    """One change each is paid, denied, refused by a rule, and made in another tenant."""
    contract = {"require": [{"rule": "args.amount < 100000"}]}
    served = await serve([], pay, tools={"pay": contract}, timezone="Asia/Seoul")
    runtime = served.runtime
    served.paid = await approve(runtime, await ask(runtime, "O-1", 39000), "lee", "park")
    denied = await ask(runtime, "O-2", 52000)
    await runtime.deny(denied.waiting[0].call, "choi")
    await runtime.wait(denied.run)
    await ask(runtime, "O-3", 900000)
    served.foreign = await ask(runtime, "O-4", 1, user="yoon")
    return served


async def text_of(client, path, selector="main"):
    reply = await client.get(path, headers={"Accept": "text/html"})
    assert reply.status_code == 200, reply.text
    return " ".join(one.text for one in BeautifulSoup(reply.text, "html.parser").select(selector))


@BOTH
async def test_changes_are_found_by_value_person_and_tool_also_after_erasure(bank):
    seo = await bank.client("seo")

    async def found(**params):
        return (await seo.get("/v1/audit/changes", params=params)).json()["changes"]

    refused, denied, paid = await found()
    assert [one["state"] for one in (refused, denied, paid)] == ["refused", "declined", "ok"]
    assert (paid["user"], paid["approvers"], paid["status"]) == ("kim", ["lee", "park"], "ok")
    assert paid["at"].endswith("+09:00") and ACCOUNT not in json.dumps(paid)
    for params in ({"value": "o-1"}, {"value": "RF-39000"}, {"value": "39,000"}, {"user": "lee"}):
        assert await found(**params) == [paid]
    assert await found(value="110234567890") == await found(tool="pay") == [refused, denied, paid]
    assert await found(after=refused["call"], limit=1) == await found(user="choi") == [denied]
    assert await found(value="O-4") == await found(value="O") == await found(tool="x") == []
    listed = (await seo.get("/v1/runs", params={"search": "O-1"})).json()["runs"]
    assert [row["run"] for row in listed] == [paid["run"]]
    assert (await (await bank.client("kim")).get("/v1/audit/changes")).status_code == 403

    await bank.runtime.audit.erase_user("kim", by=await bank.runtime.users.get("oh"))
    [erased] = await found(value="O-1")
    assert (erased["call"], erased["arguments"]) == (paid["call"], {})
    assert (await bank.runtime.audit.verify()).ok


async def test_a_recalled_memory_is_hidden_in_a_change_once_it_is_forgotten(open_runtime):
    @tool(risk="write")
    def book(branch: str) -> str:
        """Book a visit."""
        return "booked"

    script = [call("book", branch="Daejeon"), "Booked."]
    runtime = await open_runtime(script, book, agents={"default": {"tools": ["book", "remember"]}})
    kim = await runtime.users.get("kim")
    await runtime.memory.remember(kim, "branch", "Daejeon")
    await runtime.run("Book a visit at my branch.")
    assert "Daejeon" in str(await runtime.audit.changes(Query()))
    await runtime.memory.forget(kim, "branch")
    [change] = await runtime.audit.changes(Query())
    assert "Daejeon" not in str(change)


async def test_access_is_labelled_and_found_by_the_name_of_the_person_affected(bank):
    await bank.token("han")
    said = await text_of(await bank.browser("seo"), "/audit?view=events&user=han", "summary")
    assert "Access granted (token): han" in said


async def test_a_tenants_export_verifies_and_names_no_other_run_nor_the_value(bank, tmp_path):
    seo, audit = await bank.browser("seo"), bank.runtime.audit
    for value in (ACCOUNT, ""):
        form = {"csrf": seo.csrf, "format": "jsonl", "value": value}
        text = (await seo.post("/audit/export", data=form)).text
        assert bank.paid.run in text and bank.foreign.run not in text and ACCOUNT not in text
        assert json.loads(text.splitlines()[0])["local_time"].endswith("+09:00")
        (file := tmp_path / "export").write_text(text)
        report = verify_export(file, read_public_key((await audit.public_key()).encode()))
        assert (report.fault, report.unsealed) == ("", 0)


@BOTH
@pytest.mark.parametrize("damage", ["removed", "forged"])
async def test_every_page_opens_and_marks_a_damaged_run(bank, damage):
    runtime, run = bank.runtime, bank.paid.run
    own = events.c.run == run
    forged = sa.func.replace(events.c.facts, '"lee"', '"mallory"')
    edit = {
        "removed": events.delete().where(own, events.c.facts.contains("approval_needed")),
        "forged": events.update().where(own).values(facts=forged),
    }[damage]
    await runtime._journal.database.write(lambda connection: connection.execute(edit))
    hq, kim, lee = [await bank.browser(user) for user in ("hq", "kim", "lee")]
    pages = [(hq, "/audit"), (hq, "/audit?view=events"), (hq, "/runs"), (hq, f"/runs/{run}")]
    pages += [(kim, "/"), (kim, f"/conversations/{bank.paid.conversation}")]
    pages += [(lee, "/inbox?view=decided"), (lee, f"/inbox/{run}-1"), (hq, f"/runs/{run}/model")]
    for client, path in pages + [(hq, "/overview")] * (damage == "removed"):
        said = await text_of(client, path)
        assert "Damaged record" in said and "mallory" not in said, path
    exported = await hq.post("/audit/export", data={"csrf": hq.csrf})
    rows = csv.DictReader(io.StringIO(exported.content.decode("utf-8-sig")))
    assert [row["type"] for row in rows if row["run"] == run] == ["damaged"]

    assert not (await runtime.audit.verify()).ok
    assert run in await text_of(hq, "/overview", ".banner")
    said = await text_of(await bank.browser("bae"), "/tools", ".banner")
    assert "fails the check" in said and run not in said


async def test_export_takes_the_filters_that_are_typed_but_not_yet_searched(bank, visit):
    page = await visit(bank, "seo", "/audit")
    await expect(page.locator(".changes li")).to_have_count(3)
    await page.get_by_role("searchbox").fill("O-1")
    async with page.expect_download() as started:
        await page.get_by_role("button", name="Export CSV").click()
    with Path(await (await started.value).path()).open(encoding="utf-8-sig") as file:
        assert {row["run"] for row in csv.DictReader(file)} == {bank.paid.run}
    await page.get_by_role("searchbox").press("Enter")
    await expect(page.locator(".changes li")).to_have_count(1)
