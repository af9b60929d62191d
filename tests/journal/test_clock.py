"""The machine's clock steps back an hour."""

from datetime import datetime, timedelta

import pytest
import time_machine
from support import approve, in_turn


@pytest.fixture(params=["12:30", "01:30"])  # the second also steps back over midnight
def step_back(request):
    with time_machine.travel(datetime.fromisoformat(f"2027-03-10T{request.param}Z")) as clock:
        yield lambda: clock.shift(timedelta(hours=-1))


async def test_turns_and_runs_keep_their_order(open_runtime, step_back):
    runtime, runs = await open_runtime(in_turn("ok")), []
    for word in ("first", "second", "third", "fourth"):
        runs.append((await runtime.run(word, conversation="c")).run)
        step_back()
    said = [m.content for m in runtime.model.requests[-1].messages if m.role == "user"]
    requests = [text for text in said if not text.startswith("Today is")]
    assert requests == ["first", "second", "third", "fourth"]
    assert [row.id for row in await runtime.runs()] == runs[::-1]
    await runtime.audit.seal()
    assert (await runtime.audit.verify()).ok


async def test_the_inbox_and_decisions_keep_their_order(open_runtime, shop, step_back):
    runtime, calls = await open_runtime([], *shop.tools), []
    for amount in (1, 2, 3):
        cursor = await runtime.call("refund", {"order_id": "O-17", "amount": amount})
        calls.append((await runtime.wait(cursor.run)).waiting[0].call)
        step_back()
    assert [card.call for card in await runtime.approvals("lee")] == calls
    for id in calls:
        await runtime.wait((await runtime.approve(id, "lee")).run)
        step_back()
    decided = await runtime.approvals("lee", view="decided", newest_first=False)
    assert [card.call for card in decided] == calls
    await approve(runtime, await runtime.outcome(calls[0].partition("-")[0]), "park")
    assert shop.ledger == [("refund", "O-17", 1)]


async def test_revoking_and_forgetting_cover_what_came_before(open_runtime, step_back):
    runtime = await open_runtime(
        in_turn("ok"), agents={"default": {"tools": ["remember", "recall", "forget"]}}
    )
    kim = await runtime.users.get("kim")
    await runtime.memory.remember(kim, "pet", "Marmalade")
    started = (await runtime.run("My pet is Marmalade", conversation="c")).events[0]
    step_back()
    await runtime.memory.forget(kim, "pet")
    await runtime.run("Which pet?", conversation="c")
    assert "Marmalade" not in str(runtime.model.requests[-1].messages)
    await runtime.users.revoke("kim")
    assert await runtime.users.has_left(started)
    assert not await runtime.users.has_left((await runtime.run("Hello")).events[0])
