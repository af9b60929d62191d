"""The inbox and its cards stay current in Chromium, without a reload."""

import asyncio
from datetime import date, timedelta

import pytest
from playwright.async_api import expect
from support import USERS, approve

from mapae import tool
from mapae.server.console import inbox_pages

pytestmark = pytest.mark.parametrize("storage", ["sqlite", "postgresql"], indirect=True)


def button(page, name):
    return page.get_by_role("button", name=name, exact=True)


def link(page, name):
    return page.get_by_role("link", name=name, exact=True)


async def request(runtime, number):
    cursor = await runtime.call("pay", {"order": f"O-{number}"}, user="kim")
    return await runtime.wait(cursor.run)


async def test_the_list_is_live_searchable_and_skips_nothing(serve, visit, monkeypatch):
    monkeypatch.setattr(inbox_pages, "PAGE_SIZE", 2)
    go_on = asyncio.Event()

    @tool(risk="critical", card="Pay {order}")
    async def pay(order: str) -> str:
        """Pay."""
        await go_on.wait()
        return "paid"

    served = await serve([], pay)
    runtime, lee = served.runtime, await visit(served, "lee", "/inbox")
    titles = lee.locator(".requests b.brief")
    asked = {number: await request(runtime, number) for number in range(1, 5)}
    await expect(titles).to_have_text(["Pay O-4", "Pay O-3"])
    await expect(lee.locator(".count")).to_have_text("4")
    await link(lee, "Next").click()
    await expect(titles).to_have_text(["Pay O-2", "Pay O-1"])
    await approve(runtime, asked[3], "lee")
    await expect(lee.locator(".count")).to_have_text("3")
    await expect(titles).to_have_text(["Pay O-2", "Pay O-1"])

    await lee.get_by_role("searchbox").fill("o2")
    await lee.keyboard.press("Enter")
    await expect(titles).to_have_text(["Pay O-2"])
    await titles.click()
    await expect(button(lee, "Approve")).to_be_enabled()
    await runtime.deny(asked[2].waiting[0].call, "kim", "Wrong order")
    await expect(lee.get_by_role("status")).to_have_text("Withdrawn by kim: Wrong order")
    await expect(lee.locator(".card button")).to_have_count(0)

    kim = await visit(served, "kim", f"/conversations/{asked[3].conversation}")
    await runtime.pause()
    await approve(runtime, asked[3], "park")
    await expect(kim.get_by_role("status")).to_contain_text("Fully approved")
    await runtime.unpause()
    await expect(kim.get_by_role("status")).to_contain_text("running now")
    await expect(kim.get_by_label("2 of 2 signed")).to_have_text("lee park", use_inner_text=True)
    await expect(button(kim, "Withdraw")).to_have_count(0)
    go_on.set()
    await expect(kim.locator(".receipt")).to_contain_text("Done")

    await runtime.audit.delete_conversation(
        asked[4].conversation, by=await runtime.users.get("kim")
    )
    await lee.goto(f"/inbox/{asked[4].waiting[0].call}")
    await expect(lee.locator(".card")).to_contain_text("The text was erased.")
    await expect(lee.locator(".card")).not_to_contain_text("null")


async def test_a_deputy_sends_a_request_back_and_signs_it(serve, visit):
    @tool(approval={"line": [{"manager": 1}, {"roles": ["approver"]}]})
    def pay(order: str) -> None:
        """Pay."""

    users = USERS | {"kim": USERS["kim"] | {"manager": "lee"}}
    served = await serve([], pay, users=users)
    path = f"/inbox/{(await request(served.runtime, 1)).waiting[0].call}"
    lee = await visit(served, "lee", "/inbox")
    await lee.get_by_text("Nobody signs for you").click()
    await lee.get_by_label("The deputy's user id").fill("han")
    await lee.locator("[name=until]").fill(str(date.today() + timedelta(2)))
    await button(lee, "Set deputy").click()
    await expect(lee.locator("#deputy summary")).to_contain_text("han, ")

    han, kim = await visit(served, "han", path), await visit(served, "kim", path)
    await expect(han.locator(".card")).to_contain_text("as the deputy of lee")
    await button(han, "Send back").click()
    await han.keyboard.type("Which invoice?\n")
    await expect(kim.locator(".comment")).to_contain_text("han for lee sent it back")
    await kim.get_by_label("Your reason for this request").fill("Invoice 7.")
    await button(kim, "Resubmit").click()
    await button(han, "Approve").click()
    await expect(kim.locator(".approval-line")).to_contain_text("han for lee")
    await expect(kim.locator("[aria-current=step]")).to_contain_text("2. approver")
