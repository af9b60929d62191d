"""Approval lines, deputies and sending back, as the front ends show them."""

import csv
import io
import json
from datetime import date, timedelta

import pytest
from support import in_turn, until

from mapae import tool
from mapae.testing import call

pytestmark = pytest.mark.usefixtures("loopback_only")

USERS = {
    "kim": {"manager": "lee"},
    "lee": {},
    "han": {},
    "park": {"roles": ["head"]},
    "yoon": {"tenant": "busan"},
    "seo": {"roles": ["auditor"]},
}
TERM = {"from": str(date.today() - timedelta(1)), "until": str(date.today() + timedelta(2))}
PAY = in_turn(call("pay", amount=500), "Paid.")


@tool(
    approval={"line": [{"manager": 1}, {"roles": ["head"], "when": "args.amount > 100"}]},
    cap=[{"sum": "args.amount", "max": 5000, "within": "month"}, {"max": 3, "shared": "out"}],
)
def pay(amount: int) -> str:
    """Pay."""
    return "paid"


async def test_a_deputy_signs_and_a_request_is_sent_back_over_http(serve, hook):
    settings, received = hook
    served = await serve(PAY, pay, users=USERS, server=settings)
    kim, lee, han, park = [await served.client(name, True) for name in list(USERS)[:4]]
    for wrong in ("yoon", "lee", "nobody"):
        assert (await lee.put("/v1/deputy", json={"user": wrong} | TERM)).status_code == 400
    program = await served.client("lee")
    assert (await program.put("/v1/deputy", json={"user": "han"} | TERM)).status_code == 403
    await lee.put("/v1/deputy", json={"user": "han"} | TERM)
    assert (await han.get("/v1/deputy")).json()["deputy_for"] == {"lee": {"user": "han"} | TERM}

    waiting = (await served.ask(kim, "Pay 500."))[-1]
    path = f"/v1/calls/{waiting['call']}"
    await han.post(f"{path}/approve")
    await until(lambda: any(json.loads(request.body)["turn"] == 1 for request in received))
    told = next(n for n in (json.loads(request.body) for request in received) if n["turn"] == 1)
    assert told["line"][0]["signed"] == [{"user": "han", "on_behalf_of": "lee"}]
    page = (await park.get(f"/runs/{waiting['run']}")).text
    assert "han for lee" in page and "their turn now" in page

    assert (await park.post(f"{path}/send-back", json={"comment": " "})).status_code == 400
    await park.post(f"{path}/send-back", json={"comment": "Why?"})
    await kim.post(f"{path}/reason", json={"reason": "Rent."})
    [card] = (await lee.get("/v1/approvals")).json()["approvals"]
    assert [one["text"] for one in card["card"]["comments"]] == ["Why?", "Rent."]
    for person in (han, park):
        await person.post(f"{path}/approve")
    await served.runtime.wait(waiting["run"])
    assert "Approved by han for lee, park" in (await kim.get(f"/runs/{waiting['run']}")).text

    export = await (await served.client("seo")).post("/audit/export", data={"user": "lee"})
    rows = csv.DictReader(io.StringIO(export.content.decode("utf-8-sig")))
    acts = [(r["actor"], r["on_behalf_of"], r["outcome"]) for r in rows if r["call"] and r["actor"]]
    assert acts[:2] == [("han", "lee", "approved"), ("park", "", "sent back")]
    assert (await lee.delete("/v1/deputy")).json()["deputy"] is None

    tools = (await kim.get("/tools")).text
    for words in ("1. manager", "2. head", "each calendar month", "3 calls", "shared as out"):
        assert words in tools


async def test_slack_asks_each_step_in_turn_and_takes_comments(slack, serve):
    await slack.serve(serve, PAY, pay, users=USERS)
    await slack.say("UKIM", "Pay 500.", "1.0")
    card = await slack.post("ULEE", "1. lee (manager): their turn now\n2. head: later")
    assert not slack.posts("UPARK")
    assert "empty" in await slack.press("ULEE", card, 2)
    await slack.press("ULEE", card, 2, typed="Why?")
    returned = await slack.post("UKIM", "lee sent it back: “Why?”")
    await slack.press("UKIM", returned, typed="Rent.")
    await slack.press("ULEE", await slack.post("ULEE", "kim gave a reason: “Rent.”"))
    await slack.press("UPARK", await slack.post("UPARK", "1. lee (manager): signed by lee"))
    await slack.post("UKIM", "Paid.")
