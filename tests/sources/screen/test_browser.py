import asyncio
import json
import re
import shutil
import subprocess
import sys
import threading
from contextlib import ExitStack
from pathlib import Path

import pytest
from support import approval_request, approve, needs, results, statuses, until
from support.stub_server import Reply, StubServer
from support.vision_model import box_of, clicking_model, picture

from mapae.errors import ConfigError
from mapae.testing import call

SEEING = {"default": {"url": "http://127.0.0.1:9/v1", "name": "scripted", "vision": True}}
GREEN, BLUE = "#00cc00", "#0000cc"


def button(code, label="next", colour=GREEN):
    return f'<button type=button style="background: {colour}" onclick="{code}">{label}</button>'


@pytest.fixture
def site(open_runtime):
    """A runtime at a page. `runtime.posts()` gives what has reached its server."""
    needs(shutil.which("chromium"), "needs Chromium")
    with ExitStack() as stack:

        async def site(html, script, redirect="", **settings):
            def answer(request):
                if request.target.startswith("/hop"):
                    location = "/hop2" if request.target == "/hop" else redirect
                    return Reply(302, "", {"Location": location})
                if request.target == "/slow":
                    until_released.wait(60)
                return f"<meta charset=utf-8>{html}"

            server = stack.enter_context(StubServer(answer))
            sources = {"old": {"screen": {"browser": server.url, "size": [512, 320], **settings}}}
            runtime = await open_runtime(script, sources=sources, models=SEEING)
            runtime.posts = lambda: [r.target for r in server.requests if r.method == "POST"]
            runtime.sources = sources
            return runtime

        until_released = threading.Event()
        yield site
        until_released.set()


@pytest.mark.parametrize(
    "code",
    [
        "fetch('/pay', {method: 'POST'})",
        "f.submit()",
        "if (confirm('sure?')) f.submit()",
        "x = new XMLHttpRequest(); x.open('POST', '/pay', false); x.send()",
    ],
)
async def test_a_request_that_a_harmless_click_sets_off_waits_for_a_person(site, code):
    html = f"<form id=f method=post action=/pay></form><script>go = () => {{ {code} }}</script>"
    runtime = await site(html + button("go()"), clicking_model(GREEN, GREEN))
    outcome = await runtime.run("Go on.")
    assert approval_request(outcome).card.current["sets off"]
    await runtime.deny(outcome.waiting[0].call)
    outcome = await runtime.wait(outcome.run)
    assert runtime.posts() == []
    outcome = await approve(runtime, outcome, "kim")
    assert (statuses(outcome), runtime.posts()) == (["ok", "denied", "ok"], ["/pay"])


async def test_a_late_request_is_stopped_and_its_action_then_asks(site):
    html = "<script>go = () => setTimeout(() => fetch('/pay', {method: 'POST'}), 3000)</script>"
    script = clicking_model(GREEN, call("wait", seconds=3), GREEN)
    runtime = await site(html + button("go()"), script)
    outcome = await runtime.run("Go on.")
    assert (outcome.status, runtime.posts()) == ("waiting", [])
    assert "was stopped" in str([result.result for result in results(outcome)])


async def test_an_approval_is_void_when_a_value_has_changed(site):
    html = "<form method=post action=/pay><input id=a name=amount value=100>"
    html += f"<button style='background: {GREEN}'>next</button></form>"
    runtime = await site(html, clicking_model(GREEN))
    outcome = await runtime.run("Pay.")
    [session] = runtime._services.catalog.sources["old"]._sessions.values()
    await session.screen._page.evaluate("a.value = 900")
    outcome = await approve(runtime, outcome, "kim")
    assert (approval_request(outcome).card.current["values"], runtime.posts()) == (
        {"amount": "900"},
        [],
    )
    await approve(runtime, outcome, "kim")
    assert runtime.posts() == ["/pay"]


async def test_no_link_redirect_or_pop_up_leaves_the_origins(site):
    with StubServer(lambda _: "out") as elsewhere:
        html = f"<img src='{elsewhere.url}'><iframe src=/hop></iframe>"
        html += button(f"location = '{elsewhere.url}'") + button("window.open('/hop')", colour=BLUE)
        runtime = await site(html, clicking_model(GREEN, BLUE), redirect=elsewhere.url)
        outcome = await runtime.run("Go.")
    assert (statuses(outcome), elsewhere.requests) == (["ok"] * 3, [])
    assert "not an allowed site" in results(outcome)[1].result["notes"][0]


async def test_personal_data_is_covered_and_a_password_never_shows(site):
    red = "style='color: #ff0000; font-size: 20px'"
    html = f"""<table><tr><th>고객명<td {red}>김하늘</table>
        <p>😀 연락처 <b {red}>010-2345</b><i {red}>-6789</i>
        <p><input {red} size=3 value=010><input {red} size=4 value=9876>
        <input {red} size=4 value=5432>
        <iframe height=40 srcdoc="<b {red}>kim@corp.example</b>"></iframe>
        <p style="color: #0000ff; font-size: 20px">50,000원
        <input type=password style="background: {GREEN}"
               oninput="document.title = e.innerText = value"> <b id=e {red}></b>"""
    steps = [call("type", secret="login"), GREEN, call("type", secret="login")]
    runtime = await site(html, clicking_model(*steps), secrets={"login": "hunter2-pw"}, scale=2)
    outcome = await runtime.run("Sign in.")
    assert statuses(outcome) == ["ok", "invalid", "ok", "ok"]
    shot = picture(results(outcome)[-1].images[0])
    assert (box_of(shot, "#ff0000"), bool(box_of(shot, "#0000ff"))) == (None, True)
    assert results(outcome)[-1].result["title"] == "[SECRET]"
    assert "hunter2" not in repr(runtime.model.requests)


async def test_one_action_a_step_on_the_screen_and_no_circles(site):
    idle = call("click", x=900, y=900)
    runtime = await site(
        "still", clicking_model(call("click", x=1001, y=5), [idle, idle], *[idle] * 9)
    )
    outcome = await runtime.run("Click.")
    assert statuses(outcome)[:2] == ["ok", "invalid"]
    assert sorted(statuses(outcome)[2:4]) == ["invalid", "ok"]
    assert outcome.events[-1].stop_reason == "loop"


async def test_an_expectation_is_reported_with_its_screenshot(site):
    runtime = await site("x", clicking_model(call("done", result="fail", summary="No total.")))
    report = results(await runtime.run("Expect a total."))[-1]
    assert (report.result["result"], len(report.images)) == ("fail", 1)


async def test_a_screen_that_was_kept_too_long_is_gone_and_the_run_looks_again(site):
    script = clicking_model(GREEN, call("screenshot"))
    runtime = await site(button("fetch('/pay', {method: 'POST'})", "결 재"), script, keep="3s")
    outcome = await runtime.run("Approve.")
    await asyncio.sleep(3.2)
    outcome = await approve(runtime, outcome, "kim")
    assert (statuses(outcome), runtime.posts()) == (["ok", "invalid", "ok"], [])
    assert "is gone" in results(outcome)[1].result


async def test_an_action_in_flight_at_a_crash_is_unknown_and_not_replayed(site, storage):
    html = f"<form method=post action=/slow><button style='background: {GREEN}'>go</button></form>"
    runtime = await site(html, clicking_model(GREEN))
    program = f"""
import asyncio, support
from support.vision_model import clicking_model
from mapae import Runtime
from mapae.testing import ScriptedModel
async def main():
    config = support.config_for({storage}, sources={runtime.sources}, models={SEEING})
    model = ScriptedModel(clicking_model("{GREEN}"))
    async with Runtime.open(config, models={{"default": model}}) as runtime:
        await support.approve(runtime, await runtime.run("Pay."), "kim")
asyncio.run(main())
"""
    with subprocess.Popen([sys.executable, "-c", program], cwd=Path(__file__).parents[2]) as child:
        try:
            await until(runtime.posts)
        finally:
            child.kill()
    [run] = await runtime.runs()
    await runtime.resume(run.id)
    outcome = await runtime.wait(run.id)
    assert (statuses(outcome), runtime.posts()) == (["ok", "unknown"], ["/slow"])


async def test_a_desktop_needs_the_config_s_word_for_each_model(open_runtime):
    with pytest.raises(ConfigError, match="list the model 'default' under `seen_by`"):
        await open_runtime([], sources={"pc": {"screen": {"desktop": True}}}, models=SEEING)


async def test_a_form_by_references_is_listed_pointed_at_and_not_sent_empty(site):
    html = """<h1>Pass: [1]</h1><form method=post action=/apply>
        <table><tr><th>Note<td><input title=Note><tr><th>Room<td><input title=Room></table>
        <label>Zone <select><option>North<option>South</select></label>
        <label><input type=checkbox> Covered</label><button>Apply</button></form>"""
    steps = iter([("Apply", ""), ("Room", 'a: "b"'), ("Zone", "South"), ("Apply", "")])

    def model(request):
        pages = [m.content for m in request.messages if m.role == "tool" and not m.is_error]
        if not pages:
            return call(request.force)
        if not (step := next(steps, None)):
            return "Finished."
        ref = refs(json.loads(pages[0])["page"])[step[0]]
        return call("type", ref=ref, text=step[1]) if step[1] else call("click", ref=ref)

    def refs(page):
        return {next(iter(item.values())): item["ref"] for item in page[1:]}

    runtime = await site(html, model, pointing="tree")
    outcome = await approve(runtime, await runtime.run("Apply for the South zone."), "kim")
    assert (statuses(outcome), runtime.posts()) == (["ok", "invalid", "ok", "ok", "ok"], ["/apply"])
    assert "the form is empty" in results(outcome)[1].result
    page = results(outcome)[3].result["page"]
    ref = refs(page)
    assert page == [
        "Pass: [1]",
        {"ref": ref["Note"], "textbox": "Note", "value": ""},
        {"ref": ref["Room"], "textbox": "Room", "value": 'a: "b"'},
        {"ref": ref["Zone"], "combobox": "Zone", "value": "South", "options": ["North", "South"]},
        {"ref": ref["Covered"], "checkbox": "Covered", "checked": False},
        {"ref": ref["Apply"], "button": "Apply"},
    ]
    *reminders, last = [request.messages[-1] for request in runtime.model.requests[1:]]
    assert all(m.content.startswith("Apply for the South zone.\n") for m in reminders)
    pointed = [re.findall(r"ref (\w+)", message.content) for message in reminders]
    assert (pointed, last.role) == ([[ref["Note"]], [ref["Note"]], [ref["Zone"]], []], "tool")
