"""The console as people use it, in Chromium."""

import asyncio

import pytest
from playwright.async_api import expect
from support import approve, in_turn

from mapae.testing import ScriptedModel, call
from mapae.tools import NoReply

pytestmark = pytest.mark.parametrize("storage", ["sqlite", "postgresql"], indirect=True)

REFUND = in_turn(
    call("get_order", order_id="O-17"), call("refund", order_id="O-17", amount=39000), "Refunded."
)
SCRIPT = "<script>window.hacked = 1</script><img src=x onerror='window.hacked = 1'>"


def button(page, name):
    return page.get_by_role("button", name=name, exact=True)


async def open_request(page):
    """Wait for the card's page to load, since its buttons are shown before its script has run."""
    async with page.expect_navigation():
        await page.locator(".requests a").click()


async def say(page, message):
    await page.locator("#composer textarea").fill(message)
    await page.keyboard.press("Enter")


async def test_a_refund_takes_two_others_and_ends_in_a_receipt(serve, visit, shop):
    shop.orders["O-17"]["memo"] = SCRIPT
    served = await serve(REFUND, *shop.tools)
    kim = await visit(served, "kim")
    await say(kim, "Refund O-17.")
    await expect(kim.locator(".values")).to_contain_text("result of get_order")
    await kim.locator("summary", has_text="get_order").click()
    await expect(kim.get_by_text(SCRIPT).first).to_be_visible()

    await expect(button(kim, "Approve")).to_be_disabled()
    await button(kim, "Approve").evaluate("button => button.disabled = false")
    await button(kim, "Approve").click()
    await expect(kim.get_by_role("alert")).to_contain_text("kim made this request")

    lee = await visit(served, "lee", "/inbox")
    await open_request(lee)
    await button(lee, "Approve").click()
    await expect(lee.get_by_label("1 of 2 signed")).to_contain_text("lee")
    assert shop.ledger == []
    park = await visit(
        served, "park", "/inbox", locale="ko", viewport={"width": 360, "height": 740}
    )
    assert await park.evaluate("main.scrollWidth <= main.clientWidth")
    await open_request(park)
    await button(park, "승인").press("Enter")
    await expect(park.get_by_role("status")).to_contain_text("refund done")
    await expect(park.locator(".count")).to_be_hidden()

    await expect(kim.locator(".receipt")).to_contain_text("Approved by lee, park")
    await expect(kim.get_by_text(SCRIPT).first).to_be_visible()
    await kim.get_by_role("link", name="Timeline").click()
    await expect(kim.locator(".event-list")).to_contain_text("Vote refused")
    assert await kim.evaluate("window.hacked") is None
    assert shop.ledger == [("refund", "O-17", 39000)]


async def test_an_approver_denies_settles_and_cannot_sign_a_changed_card(serve, visit, shop):
    served = await serve(REFUND, *shop.tools)
    runtime = served.runtime
    denied = await runtime.run("Refund O-17.")
    lee = await visit(served, "lee", "/inbox")
    await open_request(lee)
    await lee.locator("[name=digest]").evaluate("field => field.value = 'of an earlier card'")
    await button(lee, "Approve").click()
    await expect(lee.get_by_role("alert")).to_contain_text("read its card again")
    await button(lee, "Deny").click()
    await lee.keyboard.type("No proof of damage.")
    await lee.keyboard.press("Enter")
    await expect(lee.get_by_role("status")).to_contain_text("No proof of damage.")
    assert (await runtime.wait(denied.run)).receipts[0].status == "denied"

    shop.faults.append(NoReply())
    lost = await approve(runtime, await runtime.run("Refund O-17."), "lee", "park")
    await runtime.resolve(lost.waiting[0].call, "park", done=True)
    await lee.get_by_role("link", name="Back to the inbox").click()
    await open_request(lee)
    await button(lee, "It was carried out").click()
    await expect(lee.get_by_role("status")).to_contain_text("park and lee checked: this was carr")
    assert len(shop.ledger) == 1


async def test_chat_streams_stops_and_confirms_in_place(serve, visit, shop):
    go_on = asyncio.Event()

    class Slow(ScriptedModel):
        async def complete(self, request, on_text):
            if "안녕" in request.messages[-1].content:
                on_text("첫 문장입니다. 그리고 다음 문장이 이어집니다.\n" * 20)
                await go_on.wait()
            return await super().complete(request, on_text)

    served = await serve(Slow(in_turn(call("send_mail", text="Hi"), "Sent.")), *shop.tools)
    kim = await visit(served, "kim")
    await kim.locator("#composer textarea").fill("안")
    keyboard = await kim.context.new_cdp_session(kim)
    await keyboard.send(
        "Input.imeSetComposition", {"text": "녕", "selectionStart": 1, "selectionEnd": 1}
    )
    await keyboard.send("Input.dispatchKeyEvent", {"type": "rawKeyDown", "key": "Enter"})
    await keyboard.send("Input.insertText", {"text": "녕하세요"})
    await kim.keyboard.press("Enter")
    await expect(kim.locator(".draft")).to_contain_text("첫 문장입니다.")
    await expect(kim.locator(".said")).to_have_text(["안녕하세요"])
    await kim.reload()
    await expect(kim.locator(".draft")).to_contain_text(
        "첫 문장입니다. 그리고 다음 문장이 이어집니다. " * 5
    )
    await button(kim, "Stop").click()
    await expect(kim.locator(".turn")).to_contain_text("Stopped · Cancelled")
    await expect(kim.locator(".prose")).to_contain_text("첫 문장입니다.")
    [run] = await served.runtime.runs()
    assert (await served.runtime.snapshot(run.id)).state.worked > 0
    go_on.set()

    await say(kim, "Send Hi.")
    await button(kim, "Confirm").click()
    await expect(kim.locator(".receipt")).to_contain_text("send_mail")
    assert shop.ledger == [("mail", "Hi")]

    await kim.get_by_role("link", name="New conversation").click()
    await button(kim, "Light or dark").click()
    await button(kim, "한국어").click()
    await kim.get_by_label("지난 대화").get_by_role("link", name="안녕하세요").click()
    await expect(kim.locator(".said")).to_have_text(["안녕하세요", "Send Hi."])
    await expect(kim.locator("html")).to_have_attribute("data-theme", "dark")
    kim.on("dialog", lambda question: question.accept())
    await button(kim, "대화 삭제").click()
    await expect(kim.locator(".welcome")).to_be_visible()
    await expect(kim.locator("#history a")).to_have_count(0)
    await button(kim, "로그아웃").click()
    await expect(kim.get_by_text("mapae token USER --link")).to_be_visible()


async def test_citations_questions_memory_and_the_pause_switch(serve, visit, tmp_path):
    (tmp_path / "rules").mkdir()
    (tmp_path / "rules/returns.md").write_text("# Returns\n## Period\nA return takes 14 days.\n")
    script = [
        call("ask_user", question="Which rule?"),
        call("search_knowledge", query="return period"),
        "A return takes 14 days.",
    ]
    served = await serve(
        script,
        knowledge={"rules": {"path": str(tmp_path / "rules")}},
        agents={"default": {"tools": ["search_knowledge"], "ask_user": True}},
    )
    page = await visit(served, "oh")
    await say(page, "Look the rule up for 010-2345-6789.")
    await page.get_by_label("Reply").fill("Returns")
    await button(page, "Reply").click()
    await page.locator(".citation").click()
    await expect(page.get_by_role("dialog")).to_contain_text("A return takes 14 days.")

    await page.keyboard.press("Escape")
    await page.get_by_role("link", name="Timeline").click()
    await page.get_by_label("Reason (it is recorded)").fill("To call back")
    assert "010-2345-6789" not in await page.content()
    await button(page, "Show personal data").click()
    await expect(page.get_by_role("dialog")).to_contain_text("010-2345-6789")

    oh, memory = await served.runtime.users.get("oh"), served.runtime.memory
    await memory.remember(oh, "desk", "Busan")
    page.on("dialog", lambda question: question.accept())
    await page.goto("/memory")
    await page.get_by_label("desk").fill("Seoul")
    await button(page, "Save").click()
    await expect(page.get_by_text("Saved")).to_be_visible()
    assert [entry.value for entry in await memory.entries(oh)] == ["Seoul"]
    await button(page, "Forget").click()
    await expect(page.get_by_text("Nothing is remembered")).to_be_visible()

    page = await visit(served, "ops", "/overview")
    page.on("dialog", lambda dialog: dialog.accept())
    await button(page, "Pause all changes").click()
    await expect(page.locator(".banner")).to_contain_text("Changes are paused")
    assert await served.runtime._journal.paused()
    await button(page, "Verify the record").click()
    await expect(page.get_by_role("dialog")).to_contain_text("The record is intact")


async def test_deleting_a_conversation_names_those_that_hold_its_memory(serve, visit):
    served = await serve(["Yes."] * 3, agents={"default": {"tools": ["recall"]}})
    runtime = served.runtime
    for name in ("made", "plain"):
        await runtime.run("Hello.", user="kim", conversation=name)
    user = await runtime.users.get("kim")
    await runtime.memory.remember(user, "allergy", "peanuts", conversation="made")
    await runtime.run("Any allergy?", user="kim", conversation="recalled")

    async def delete(name):
        page = await visit(served, "kim", f"/conversations/{name}")
        page.on("dialog", lambda dialog: dialog.accept())
        await button(page, "Delete conversation").click()
        await expect(page.locator(".welcome")).to_be_visible()
        return page.locator(".thread .note")

    await expect(await delete("plain")).to_have_count(0)
    note = await delete("made")
    await note.get_by_role("link", name="recalled").click()
    await expect(note.page.locator(".said")).to_have_text("Any allergy?")


async def test_a_refused_file_keeps_the_message_and_a_good_one_goes_with_it(serve, visit):
    kim = await visit(await serve(["Read."]), "kim")
    files = {"<b>fees.csv": b"branch,fee\nA,1\nB,2", "cut.xlsx": b"PK\x03\x04"}
    await kim.locator("input[type=file]").set_input_files(
        [{"name": name, "mimeType": "text/plain", "buffer": data} for name, data in files.items()]
    )
    await say(kim, "Read these.")
    await expect(kim.get_by_role("alert")).to_contain_text("cut.xlsx cannot be attached")
    await expect(kim.locator("#composer textarea")).to_have_value("Read these.")
    await button(kim, "Remove this file").last.click()
    await kim.keyboard.press("Enter")
    await expect(kim.locator(".thread .file")).to_have_text("<b>fees.csv")
    await expect(kim.locator("#composer .file")).to_have_count(0)
