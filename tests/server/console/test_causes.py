"""Refusals, waits, stops and errors in the reader's language; reveal, memory and sessions."""

import ast
import re
from pathlib import Path
from string import Formatter

import yaml
from bs4 import BeautifulSoup
from playwright.async_api import expect
from support import approve, in_turn

import mapae
from mapae.models.base import ModelError
from mapae.server.rendering.i18n import Translations
from mapae.server.rendering.run_summary import summary_lines
from mapae.testing import call
from mapae.tools import NoReply

SOURCE, KOREAN = Path(mapae.__file__).parent, Translations("ko")
REFUND = in_turn(call("refund", order_id="O-17", amount=39000), "안 됩니다.")


async def text_of(client, path, language="ko"):
    reply = await client.get(path, headers={"Accept": "text/html", "Accept-Language": language})
    return BeautifulSoup(reply.text, "html.parser").main.text


def test_every_code_has_a_korean_wording_that_uses_only_its_values():
    words = yaml.safe_load((SOURCE / "server/rendering/translations.yaml").read_bytes())["cause"]
    texts = [file.read_text(encoding="utf-8") for file in SOURCE.rglob("*.py")]
    calls = [
        node
        for text in texts
        if "Cause.of(" in text
        for node in ast.walk(ast.parse(text))
        if isinstance(node, ast.Call) and getattr(node.func, "attr", "") == "of"
        if ast.unparse(node.func) == "Cause.of" and isinstance(node.args[0], ast.Constant)
    ]
    assert len(calls) > 50
    for node in calls:
        korean = words[node.args[0].value][1]
        used = {part[1] for part in Formatter().parse(korean)} - {None}
        assert re.search("[가-힣]", korean) and used <= {k.arg for k in node.keywords}, korean


async def test_a_refusal_is_korean_for_staff_and_english_for_the_model(serve, shop):
    cap = {"sum": "args.amount", "max": 10000, "within": "1d"}
    served = await serve(REFUND, *shop.tools, tools={"refund": {"cap": cap}})
    outcome, kim = await served.runtime.run("O-17 39000 환불"), await served.browser("kim")
    english = "That would pass the cap of 10,000 for this period; 10,000 is left."
    korean = "이번 기간의 한도(10,000)를 초과합니다. 남은 한도: 10,000"
    assert [e.result for e in outcome.events if e.type == "tool_result"] == [english]
    assert korean in summary_lines(outcome, KOREAN)[0]
    page = await text_of(kim, f"/conversations/{outcome.conversation}")
    assert korean in page and english not in page
    assert english in await text_of(kim, f"/runs/{outcome.run}", "en")


async def test_staff_do_not_see_the_model_servers_address(serve):
    def down(request):
        raise ModelError('http://models.invalid:8000 replied {"error": "overloaded"}')

    served = await serve(down)
    outcome, kim = await served.runtime.run("안녕"), await served.browser("kim")
    assert "models.invalid" in outcome.ending.message
    for language in ("en", "ko"):
        said = Translations(language).text("cause.stop_model_error")
        shown = [" ".join(summary_lines(outcome, Translations(language)))]
        for path in (f"/conversations/{outcome.conversation}", f"/runs/{outcome.run}"):
            shown.append(await text_of(kim, path, language))
        assert all(said in text and "models.invalid" not in text for text in shown)
    assert "models.invalid" in await text_of(await served.browser("seo"), f"/runs/{outcome.run}")


async def test_an_admin_reveals_one_named_value_and_an_auditor_is_told_who_can(serve):
    served = await serve(["네."])
    run = (await served.runtime.run("010-2345-6789 로 연락 주세요")).run
    assert "관리자 권한이 있는 사람만" in await text_of(await served.browser("seo"), f"/runs/{run}")
    page = await text_of(await served.browser("oh"), f"/runs/{run}")
    assert "개인정보 원문 보기" in page and "연락" not in page
    shown = "010-****-6789"
    tries = [("oh", shown, 200), ("oh", "", 404), ("oh", "PHONE", 404)]
    for user, only, status in [*tries, ("ops", shown, 404), ("han", shown, 404)]:
        client = await served.browser(user)
        form, headers = {"reason": "민원", "only": only}, {"X-CSRF-Token": client.csrf}
        reply = await client.post(f"/runs/{run}/reveal", data=form, headers=headers)
        assert (reply.status_code, "2345" in reply.text.replace(run, "")) == (status, status == 200)


async def test_deleting_saving_and_an_ended_session_say_what_is_true(serve, visit, shop):
    shop.faults.append(NoReply("lost"))
    served = await serve(REFUND, *shop.tools)
    runtime, user = served.runtime, await served.runtime.users.get("kim")
    outcome = await runtime.run("O-17 39000 환불", conversation="c")
    assert "결재자 결재를 기다리고" in summary_lines(outcome, KOREAN)[0]
    await approve(runtime, outcome, "lee", "park")
    await runtime.memory.remember(user, "지점", "대전", conversation="c")
    await runtime.memory.remember(user, "호칭", "대리")
    kim, asked = await visit(served, "kim", "/conversations/c", locale="ko"), []

    async def accept(dialog):
        asked.append(dialog.message)
        await dialog.accept()

    kim.on("dialog", accept)
    await kim.get_by_role("button", name="대화 삭제").click()
    await expect(kim.get_by_role("alert")).to_contain_text("먼저 결과를 확인하세요")
    await expect(kim.get_by_text("권한이 없습니다.", exact=True)).to_be_hidden()
    assert asked[0].endswith("함께 삭제됩니다: 지점")

    await kim.goto("/memory")
    await kim.get_by_label("호칭").fill("과장")
    await kim.get_by_label("지점").fill("부산")
    entry = kim.locator(".entry", has_text="지점")
    await entry.get_by_role("button", name="저장").click()
    await expect(entry.locator("output")).to_be_visible()
    await expect(kim.get_by_label("지점")).to_have_value("부산")
    await entry.get_by_role("button", name="삭제").click()
    await expect(entry).to_have_count(0)
    await expect(kim.get_by_label("호칭")).to_have_value("과장")

    await kim.goto("/conversations/c")
    await kim.context.clear_cookies()
    await kim.get_by_role("link", name="로그인").first.click()
    await expect(kim.get_by_role("heading", name="로그인")).to_be_visible()
