from datetime import timedelta

import pytest
from support import in_turn

from mapae import ConfigError, User
from mapae.journal import budgets
from mapae.journal.events import now
from mapae.testing import call

LOOK_UP = in_turn(call("get_order", order_id="O-17"), "It is paid.")


async def test_a_budget_is_shared_between_processes_and_stops_a_run_midway(open_runtime, shop):
    unlimited = await open_runtime(LOOK_UP, *shop.tools)
    used = (await unlimited.run("Where is O-17?", user="kim")).events[-1].usage.tokens
    budget = {"per": "tenant", "tokens": 3 * used + 1, "within": "30d"}
    limited = await open_runtime(LOOK_UP, *shop.tools, budgets=[budget])
    assert (await limited.run("Where is O-17?", user="han")).status == "answered"
    await unlimited.run("Where is O-17?", user="kim")

    midway = await limited.run("Where is O-17?", user="han")
    at_once = await limited.run("Where is O-17?", user="kim")

    assert [
        (o.events[-1].stop_reason, o.events[-1].usage.model_calls) for o in (midway, at_once)
    ] == [
        ("token_limit", 1),
        ("token_limit", 0),
    ]
    assert "tenant's budget" in at_once.events[-1].message
    assert (await limited.run("Where is O-17?", user="yoon")).status == "answered"
    await limited.audit.erase_user("kim", by=User(id="admin"))
    seoul, busan = await limited.usage(by="tenant", since=now() - timedelta(days=1))
    assert (seoul.tokens, seoul.model_calls) == (3 * used + midway.events[-1].usage.tokens, 7)
    assert (busan.tenant, busan.budgets[0].used) == ("busan", used)
    assert (await limited.audit.verify()).ok


async def test_only_the_replies_inside_the_period_count(open_runtime, shop, monkeypatch):
    budget = {"per": "user", "only": ["kim"], "tokens": 1, "within": "1h"}
    runtime = await open_runtime(LOOK_UP, *shop.tools, budgets=[budget])
    outcome = await runtime.run("Where is O-17?", user="han")
    events = await runtime.events(outcome.run, everything=True)
    first, second = (event for event in events if event.type == "model_reply")
    between = first.at + (second.at - first.at) / 2

    [before] = await runtime.usage(since=events[0].at, until=between)
    [after] = await runtime.usage(since=between)

    assert (before.tokens, after.tokens) == (first.usage.tokens, second.usage.tokens)
    steps = [
        (await runtime.run("O-17?", user="kim")).events[-1].usage.model_calls for _ in range(2)
    ]
    monkeypatch.setattr(budgets, "now", lambda: now() + timedelta(minutes=61))
    assert (steps, (await runtime.run("O-17?", user="kim")).status) == ([1, 0], "answered")


async def test_a_cost_budget_needs_a_price(open_runtime):
    with pytest.raises(ConfigError, match=r"budgets\.0\.cost: no model has a `price`"):
        await open_runtime([], budgets=[{"cost": 5, "within": "day"}])
