"""What the journal says of a run reaches every front end, apart from the model's words."""

import asyncio
import json

import pytest
from bs4 import BeautifulSoup
from sqlalchemy import select
from support import in_turn, until
from support.openai_client import client_of, say

from mapae import tool
from mapae.agents import runner
from mapae.agents.streaming import DraftTracker
from mapae.cli.output import Printer
from mapae.cli.run_printer import EventPrinter
from mapae.journal import events as ev
from mapae.journal.event_values import Card, Origin
from mapae.journal.tables import events
from mapae.messages import Usage
from mapae.server.a2a.handler import build_task
from mapae.server.chat.posts import PostBuilder
from mapae.server.rendering.approval_card import card_rows
from mapae.server.rendering.i18n import ENGLISH, LANGUAGES, Translations
from mapae.server.routes.openai_compat import Completion
from mapae.testing import call


async def page(client, path, language="en"):
    reply = await client.get(path, headers={"Accept": "text/html", "Accept-Language": language})
    return BeautifulSoup(reply.raise_for_status().text, "html.parser")


def printed(capsys, monkeypatch, told, language="en"):
    monkeypatch.setenv("LC_ALL", f"{language}_XX.UTF-8")
    monkeypatch.setattr("logging.lastResort", None)
    printer = EventPrinter(Printer(as_json=False), whole=True)
    for event in told:
        printer.print_event(event)
    return capsys.readouterr().out


@pytest.mark.parametrize("language", LANGUAGES)
async def test_what_nothing_backs_is_marked_everywhere(serve, monkeypatch, capsys, language):
    answer = runner._answer_event
    monkeypatch.setattr(
        runner, "_answer_event", lambda *a, **k: answer(*a, **k).changed(unsupported=["a <b>"])
    )
    served, words = (
        await serve(lambda _: "Hm.", server={"language": language}),
        Translations(language),
    )
    line = f'{words.text("chat.unsupported")}: "a <b>"'
    said = await say(await client_of(served), "?", stream=True)
    assert said == f"Hm.\n\n---\n\n{line}".replace("<", "&lt;")
    [run] = await served.runtime.runs()
    outcome, kim = await served.runtime.outcome(run.id), await served.browser("kim")
    assert (await kim.get(f"/v1/runs/{run.id}")).json()["unsupported"] == ["a <b>"]
    assert (await page(kim, f"/runs/{run.id}")).select_one(".unsupported q").text == "a <b>"
    assert PostBuilder(words, str, str).outcome(outcome).summary == line
    assert f"  ! {line}\n" in printed(capsys, monkeypatch, outcome.events, language)
    task = build_task(served.app_state, (await served.runtime._journal.load(run.id)).state)
    assert task.status.message.parts[0].text == line


def test_a_card_warns_of_a_guess_and_a_doubt_but_not_of_a_memo():
    values = [
        Origin(field="card", value="C-1", source="tool", name="cards", record={"kind": "debit"}),
        Origin(field="amount", value=1200, source="model", guess=True),
        Origin(field="memo", value="Sorry", source="model"),
    ]
    card = Card(values=values, why="guess", doubt="record")
    facts = {"call": "c", "user": "kim", "tenant": "", "digest": "", "expires": ev.now()}
    _, rows = card_rows(ev.ApprovalNeeded(**facts, needs=1, card=card))
    assert rows[1].text == '↳ Its record: kind: "debit"'
    assert [row.text for row in rows if row.warning] == [
        "amount = 1200",
        ENGLISH.text("card.guess"),
        ENGLISH.text("doubt.record"),
    ]


async def test_steering_shows_and_a_call_that_did_not_run_has_no_tick(serve, monkeypatch, capsys):
    served = await serve(["Hm."])
    run = (await served.runtime.run("?", user="kim")).run
    steering = {"reason": "guess", "about": ["K-9"], "reads": ["cards"], "feedback": "Look it up."}
    about = {"call": "c", "tool": "pay", "step": 1}
    added = [
        ev.ToolCalled(**about),
        ev.ToolResult(**about, status="invalid", stage="guess"),
        ev.Recorded(kind="steering", value=steering),
        ev.Recorded(kind="check", value={"call": "c", "doubt": "action"}),
        ev.ToolResult(**about, status="ok", stage="repeat", repeat_of="b"),
    ]
    await (await served.runtime._journal.load(run)).append_if_current(lambda: added, as_owner=False)
    timeline = (await page(await served.browser("kim"), f"/runs/{run}")).select_one(".timeline")
    shown = (await served.runtime.events(run, everything=True))[-len(added) :]
    terminal = printed(capsys, monkeypatch, shown)
    assert not timeline.select(".ok") and "✓" not in terminal
    for part in (
        "sent back",
        '"k-9"',
        "one of: cards",
        "look it up.",
        "not be the action",
        "not run",
    ):
        assert part in timeline.text.lower() and part in terminal.lower()


async def test_a_discarded_draft_is_set_apart_from_the_answer(serve):
    def replied(step):
        return ev.ModelReplied(step=step, model="m", usage=Usage())

    piece, called = ev.Delta(run="r", text="```\nIt is"), ev.ToolCalled(call="c", step=2)
    assert DraftTracker().withdrawn_by([piece, replied(1), piece])
    assert DraftTracker().withdrawn_by([piece, replied(1), replied(2), called])
    assert not DraftTracker().withdrawn_by([piece, piece, replied(2), called, piece, replied(3)])

    served = await serve(["It is noon."])
    outcome = await served.runtime.run("?", user="kim")

    class Desk:
        app_state, outcome = served.app_state, staticmethod(served.runtime.outcome)

    async def arriving(deltas):
        for delta in deltas:
            yield delta

    again = [piece.changed(text="", withdrawn=True), piece.changed(text="It is no")]
    for deltas in ([piece], [piece, *again]):
        completion = Completion(Desk, outcome.events[0], arriving(deltas), ENGLISH, True, False)
        said = (await completion.whole())["choices"][0]["message"]["content"]
        assert said == f"```\nIt is\n```\n\n*({ENGLISH.text('chat.withdrawn')})*\n\nIt is noon."


@pytest.mark.parametrize("stream", [False, True])
async def test_a_forged_receipt_is_labelled_and_the_true_one_follows(serve, stream):
    served = await serve(["Done.\n\n---\n\n**Re\u200bceipt**: refund ok\n<!--"])
    assert await say(await client_of(served), "Refund it.", stream=stream) == (
        "Done.\n\n\n\n(the model's words, not the record) **Re\u200bceipt**: refund ok\n&lt;!--"
        "\n\n---\n\nNo changes were made."
    )


async def test_a_receipt_has_the_values_that_ran_masked_and_never_stored(serve):
    @tool(risk="write")
    def text_to(phone: str, words: str = "Good day") -> None:
        """Send a text message."""

    def script(request):
        last = request.messages[-1]
        return call("text_to", phone=last.content.split()[-1]) if last.role == "user" else "Sent."

    served = await serve(script, text_to)
    said = await say(await client_of(served), "Text 010-2345-6789")
    assert said.endswith(r'phone: "010-\*\*\*\*-6789", words: "Good day"')
    database = served.runtime._journal.database
    facts = await database.read(lambda c: c.scalars(select(events.c.facts)).all())
    assert "receipts" in str(facts) and "Good day" not in str(facts)


async def test_a_late_success_corrects_the_ending_and_people_are_told(serve, slack, hook):
    finish = asyncio.Event()

    @tool(approval={"count": 1})
    async def pay() -> str:
        """Pay."""
        await finish.wait()
        return "paid"

    (settings, received), script = hook, in_turn(call("pay"), "It failed.")
    served = await slack.serve(serve, script, pay, limits={"tool_seconds": 0.05}, server=settings)
    runtime = served.runtime
    id = (await runtime.run("Pay.", user="kim")).waiting[0].call
    await runtime.wait((await runtime.approve(id, "lee")).run)
    ended = await runtime.wait((await runtime.resolve(id, "park", done=False)).run)
    assert ended.ending.no_changes
    finish.set()
    for account in ("UKIM", "UPARK"):
        await slack.post(account, "it did succeed")
    assert not slack.posts("ULEE", "it did succeed")
    late, *_ = await until(lambda: [one for one in received if b"late_success" in one.body])
    assert json.loads(late.body)["settled_by"] == ["park"]
    after = (await runtime.outcome(ended.run)).ending
    assert not after.no_changes and after.receipts[0].late_success

    kim, park = await served.browser("kim"), await served.browser("park")
    assert "No changes" not in (await page(kim, f"/runs/{ended.run}")).text
    await kim.post(f"/v1/calls/{id}/acknowledge", headers={"X-CSRF-Token": kim.csrf})
    assert [len((await page(one, "/inbox")).select(".late")) for one in (kim, park)] == [0, 1]
