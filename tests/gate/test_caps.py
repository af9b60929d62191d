"""Limits that look at more than one change: `approval.when` and caps."""

import asyncio
from datetime import datetime

import pytest
import time_machine
from support import approval_request, approve, call_and_confirm, results, statuses

from mapae import ToolError
from mapae.journal.indexes import cap_totals
from mapae.testing import call

OVER_1000 = {"refund": {"approval": {"when": "args.amount > 1000", "count": 1}, "trusted": True}}


def refund_what_is_asked(request):
    last = request.messages[-1]
    if last.role != "user":
        return "That is all."
    _, *amounts, _, order = last.content.split()
    return [call("refund", order_id=order, amount=int(amount)) for amount in amounts]


async def test_parts_in_one_reply_add_up(open_runtime, shop):
    runtime = await open_runtime(refund_what_is_asked, *shop.tools, tools=OVER_1000)
    waiting = await runtime.run("Refund 400 600 1 on O-17")
    assert (statuses(waiting), approval_request(waiting).roles) == (["ok", "ok"], ["approver"])


async def test_parts_add_up_across_the_runs_of_a_conversation(open_runtime, shop):
    runtime = await open_runtime(refund_what_is_asked, *shop.tools, tools=OVER_1000)

    async def refund(amount, order="O-17", conversation="one"):
        return await runtime.run(f"Refund {amount} on {order}", conversation=conversation)

    assert statuses(await approve(runtime, await refund(5000), "lee")) == ["ok"]
    shop.faults = [ToolError("Refused.")]
    assert statuses(await refund(900)) == ["failed"]
    assert statuses(await refund(600)) == ["ok"]  # neither of those counts
    assert approval_request(await refund(500, "O-18")).roles == ["approver"]
    assert statuses(await refund(501, conversation="another")) == ["ok"]


async def test_parts_that_race_add_up(open_runtime, shop):
    runtime = await open_runtime(refund_what_is_asked, *shop.tools, tools=OVER_1000)
    await runtime.run("Refund 1 on O-17", conversation="one")
    runs = (runtime.run(f"Refund {600 + n} on O-17", conversation="one") for n in range(4))
    assert sorted(o.status for o in await asyncio.gather(*runs)) == ["answered", *["waiting"] * 3]


async def test_a_long_total_counts_what_another_process_adds(open_runtime, shop, monkeypatch):
    monkeypatch.setattr(cap_totals, "LONG_TOTAL", 1)
    capped = {"risk": "write", "trusted": True, "cap": {"sum": "args.amount", "max": 1000}}
    here, there = [
        await open_runtime(refund_what_is_asked, *shop.tools, tools={"refund": capped})
        for _ in range(2)
    ]
    turns = [(here, 100), (here, 200), (there, 600), (here, 101), (here, 99), (there, 2)]
    found = [statuses(await runtime.run(f"Refund {n} on O-17")) for runtime, n in turns]
    assert found == [["ok"], ["ok"], ["ok"], ["denied"], ["ok"], ["denied"]]


async def test_a_total_of_days_adds_up_too(open_runtime):
    def take_leave(days: int, year: int) -> None: ...

    contract = {"risk": "write", "approval": {"when": "args.days > 3"}, "trusted": True}
    script = [[call("take_leave", days=days, year=2027) for days in (2, 3)]]
    runtime = await open_runtime(script, take_leave, tools={"take_leave": contract})
    waiting = await runtime.run("Take 2 days of leave, and then 3.")
    assert (statuses(waiting), approval_request(waiting).roles) == (["ok"], ["approver"])


@pytest.mark.parametrize(
    "when",
    [
        "int(args.tram) > 1000",
        "args.channel == 1 && double(args['tram']) > 1000.0",
        "int(args.tram) > 1000 && 1 == args.channel",
        "args.channel in [1] && int(args.tram) > 1000",
    ],
)
async def test_a_total_adds_what_the_rule_converts_and_keeps_its_codes(open_runtime, when):
    def send(tram: str, channel: int) -> None: ...

    contract = {"risk": "write", "approval": {"when": when}, "trusted": True}
    script = [[call("send", tram=amount, channel=1) for amount in ("600", "700")]]
    runtime = await open_runtime(script, send, tools={"send": contract})
    waiting = await runtime.run("Send 600, and then 700.")
    assert (statuses(waiting), approval_request(waiting).roles) == (["ok"], ["approver"])


CAP = {"sum": "args.amount", "max": 1000}


@pytest.mark.parametrize(
    ("before", "after", "others_share_it"),
    [
        (None, CAP, False),
        (CAP, CAP | {"per": "user.id"}, False),
        (CAP, CAP | {"sum": "args['amount']"}, False),
        (CAP, CAP | {"per": "tenant"}, True),
        (CAP | {"per": "args.order_id"}, CAP | {"per": "args['order_id']"}, True),
        (CAP | {"sum": "1"}, CAP, False),
    ],
)
async def test_an_edited_cap_remembers_what_was_spent(
    open_runtime, shop, before, after, others_share_it
):
    old, new = [
        await open_runtime(
            refund_what_is_asked, *shop.tools, tools={"refund": {"risk": "write", "cap": cap}}
        )
        for cap in (before, after)
    ]
    assert statuses(await old.run("Refund 700 on O-17")) == ["ok"]
    [over] = results(await new.run("Refund 301 on O-17"))
    assert (over.stage, "300 is left" in over.result) == ("cap", True)
    others = await new.run("Refund 302 on O-17", user="han")
    assert statuses(others) == ["denied" if others_share_it else "ok"]
    assert statuses(await new.run("Refund 300 on O-17")) == ["ok"]


async def call_statuses(runtime, *calls):
    return [statuses(await call_and_confirm(runtime, *one))[-1] for one in calls]


async def test_every_cap_applies_and_a_shared_one_spans_tools(open_runtime):
    def pay(to: str, amounts: list[int]) -> None: ...

    def send(payee: str, won: int) -> None: ...

    shared = {"max": 100, "shared": "payouts"}
    own = {"max": 2, "per": "user"}
    tools = {
        "pay": {"risk": "write", "cap": [own, shared | {"sum": "args.amounts", "per": "args.to"}]},
        "send": {"risk": "write", "cap": shared | {"sum": "args.won", "per": "args.payee"}},
    }
    before = await open_runtime([], pay, send, tools={"send": {"risk": "write"}})
    assert await call_statuses(before, ("send", {"payee": "a", "won": 10})) == ["ok"]
    runtime = await open_runtime([], pay, send, tools=tools)
    assert await call_statuses(
        runtime,
        ("pay", {"to": "A", "amounts": [30, 20]}),
        ("send", {"payee": "a", "won": 41}),
        ("send", {"payee": "a", "won": 40}),
        ("pay", {"to": "A", "amounts": [1]}),
        ("pay", {"to": "B", "amounts": [200, -150]}),
        ("pay", {"to": "B", "amounts": [100]}),
        ("pay", {"to": "C", "amounts": [1]}),
    ) == ["ok", "denied", "ok", "denied", "denied", "ok", "denied"]
    assert (await runtime.audit.verify()).ok


@pytest.mark.parametrize(
    ("within", "later", "status"),
    [
        ("day", "01-30T23:59", "denied"),
        ("day", "01-31T00:01", "ok"),
        ("1d", "01-31T00:01", "denied"),
        ("month", "01-31T23:59", "denied"),
        ("month", "02-01T00:01", "ok"),
    ],
)
async def test_a_calendar_period_follows_the_time_zone(open_runtime, shop, within, later, status):
    tools = {"add_note": {"cap": {"max": 1, "within": within}}}
    runtime = await open_runtime([], *shop.tools, tools=tools, timezone="Asia/Seoul")
    for moment, expected in (("01-30T08:00", "ok"), (later, status)):
        with time_machine.travel(datetime.fromisoformat(f"2031-{moment}+09:00")):
            assert await call_statuses(runtime, ("add_note", {"text": moment})) == [expected]


async def test_business_days_and_the_sum_of_a_list_in_rules(open_runtime):
    def pay(amounts: list[float]) -> None: ...

    rules = [{"rule": "business_day"}, {"rule": "sum(args.amounts) <= 0.3"}]
    runtime = await open_runtime(
        [],
        pay,
        tools={"pay": {"risk": "read", "require": rules}},
        timezone="Asia/Seoul",
        calendar={"country": "kr", "closed": ["2026-09-22"], "open": ["2026-09-19"]},
    )
    # An open Saturday, a Sunday, a Monday, a closed day, Chuseok and Labour Day.
    days = {"09-19": "", "09-20": "require.0", "09-21": "", "09-22": "require.0"}
    for day, rule in (days | {"09-25": "require.0", "05-01": "require.0"}).items():
        with time_machine.travel(datetime.fromisoformat(f"2026-{day}T00:30+09:00")):
            [result] = results(await call_and_confirm(runtime, "pay", {"amounts": [0.1, 0.2]}))
            assert result.rule == rule, day
