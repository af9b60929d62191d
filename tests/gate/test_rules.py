import asyncio
import traceback
from decimal import Decimal
from typing import Literal

import pytest
from pydantic import BaseModel
from support import approval_request, approve, in_turn, results, statuses

from mapae import tool
from mapae.errors import ConfigError
from mapae.gate.cel.evaluation import ExpressionError, evaluate
from mapae.testing import call
from mapae.tools import NoReply, Tool

PRECHECK = {"tool": "get_order", "args": {"order_id": "args.order_id"}}
REQUEST = "Refund 39,000 on O-17"
OWN_ORDER = {
    "precheck": PRECHECK,
    "require": [
        {"rule": "args.amount <= found.paid", "else": "That is more than was paid."},
        {"rule": "found.owner == user.id", "else": "You have no such order."},
    ],
}


def refund(amount=39000, order_id="O-17"):
    return call("refund", order_id=order_id, amount=amount)


def refund_what_is_asked(request):
    last = request.messages[-1]
    return refund(float(last.content.split()[1])) if last.role == "user" else "Done."


async def test_a_tool_needs_its_role_and_its_place_on_the_list(open_runtime, shop):
    runtime = await open_runtime(
        in_turn([call("get_order", order_id="O-17"), call("add_note", text="x")], "No."),
        *shop.tools,
        tools={"get_order": {"roles": ["support"]}},
        agents={"default": {"tools": ["get_order"]}},
    )
    assert statuses(await runtime.run("Look at O-17, and note x", user="lee")) == [
        "denied",
        "denied",
    ]
    assert (shop.lookups, shop.ledger, runtime.model.requests[0].tools) == (0, [], [])


async def test_bound_arguments_are_the_users_own(open_runtime):
    @tool(risk="read", bind={"employee": "user.id", "branch": "user.tenant"})
    async def whoami(employee: str, branch: str) -> str:
        return f"{employee}@{branch}"

    runtime = await open_runtime([call("whoami", employee="lee"), call("whoami"), "ok"], whoami)
    forged, honest = results(await runtime.run("Who?"))
    assert (forged.status, honest.result) == ("invalid", "kim@seoul")
    assert runtime.model.requests[0].tools[0].parameters["properties"] == {}


async def test_undeclared_fields_are_refused_at_any_depth(open_runtime):
    async def execute(arguments, context):
        return "ran"

    inner = {"type": "object", "properties": {"name": {"type": "string"}}}
    schema = {"properties": {"rows": {"items": {"$ref": "#/$defs/row"}}}, "$defs": {"row": inner}}
    script = [call("save", rows=[{"name": "a", "admin": True}]), "no"]
    runtime = await open_runtime(script, Tool("save", "", schema, execute))
    [result] = results(await runtime.run("Go"))
    assert result.result == "rows.0.admin: no such field (allowed: name)."


@pytest.mark.parametrize(
    ("rule", "status"),
    [
        ("args.amount <= 39000", "ok"),
        ("args.amount < 39000.5 && [1, 2].all(n, n > 0 ? true : false)", "ok"),
        ("args.order_id != 'a < b' // x > y", "ok"),
        ("now > timestamp('2020-01-01T00:00:00Z') && 'support' in user.roles", "ok"),
        ("args.amount < 39000", "denied"),
        ("args.amount", "denied"),
        ("'true'", "denied"),
        ("!(user.level > 3)", "denied"),
        ("user.roles.all(s, (s) < (args.order_id + 'x') || !(s > args.order_id))", "denied"),
        ("args.order_id.matches('^O-[0-9]+$') && type(args.amount) == int", "ok"),
        ("duration('90m').getHours() == 1 && (now - duration('1h')) < now", "ok"),
    ],
)
async def test_only_true_passes_a_rule(open_runtime, shop, rule, status):
    contract = {"refund": {"risk": "write", "require": [{"rule": rule}]}}
    runtime = await open_runtime([refund(), "ok"], *shop.tools, tools=contract)
    assert statuses(await runtime.run(REQUEST)) == [status]
    assert len(shop.ledger) == (status == "ok")


@pytest.mark.parametrize(
    ("rule", "says"),
    [
        ("args.amount <=", "not valid CEL"),
        ("args.amuont < 5", "'amount'"),
        ("arg.amount < 5", "there is no 'arg'"),
        ("found.paid > 0", "precheck"),
        ("now.getHour() < 16", "'getHours'"),
        ("now.hour < 16", "types"),
        ("now.getHours('KST') < 16", "zone such as"),
        ("true || now.getHours(9) < 16", "zone such as"),
        ("timestamp(user.since) + duration('30d') < now", "duration"),
        ("user.desk.matches('(')", "matches"),
        ("user.since >= '2027-01-01'", "text cannot be ordered"),
        ("user.level > 3 && args.order_id > 5", "types"),
        ("'support' in user.roles || args.order_id.startsWith(1)", "startsWith"),
    ],
)
async def test_a_broken_rule_stops_start_up(open_runtime, shop, rule, says):
    with pytest.raises(ConfigError, match=says):
        await open_runtime([], *shop.tools, tools={"refund": {"require": [{"rule": rule}]}})


@pytest.mark.parametrize(
    ("expression", "cause"),
    [
        ("found.custmer == 1", "no key 'custmer'"),
        ("found[found.name] == 1", "no such key"),
        ("int(found.name) > 1", "int() cannot read its argument"),
        ("'a'.matches(found.name + '(')", "matches() cannot read its argument"),
        ("result.ok", "result has no value"),
        ("1 / found.count > 0", "division by zero"),
    ],
)
def test_an_error_names_its_cause_and_no_value(expression, cause):
    with pytest.raises(ExpressionError) as raised:
        evaluate(expression, {"found": {"name": "Hong", "count": 0}})
    assert str(raised.value) == f"{expression} ({cause})"
    assert "Hong" not in "".join(traceback.format_exception(raised.value, limit=0))


async def test_decimals_reach_rules_as_numbers(open_runtime):
    class Balance(BaseModel):
        left: Decimal

    @tool(risk="read")
    async def balance() -> Balance:
        return Balance(left=Decimal("39000.50"))

    @tool(risk="write", precheck={"tool": "balance"}, require=[{"rule": "args.sum <= found.left"}])
    async def pay(sum: Decimal) -> None: ...

    script = [[call("pay", sum=39000.25), call("pay", sum=1000000)], "ok"]
    runtime = await open_runtime(script, balance, pay)
    assert statuses(await runtime.run("Pay 39000.25 and 1000000")) == ["ok", "denied"]


async def test_anothers_order_and_a_missing_one_look_the_same(open_runtime, shop):
    script = [refund(1, "O-18"), refund(1, "O-99"), "No."]
    runtime = await open_runtime(script, *shop.tools, tools={"refund": OWN_ORDER})
    outcome = await runtime.run("Refund 1 on O-18 and on O-99")
    seen = {(r.status, r.stage, r.result) for r in results(outcome)}
    assert seen == {("denied", "allowed", "You have no such order.")}
    assert await runtime.approvals() == []


async def test_rules_run_again_just_before_execution(open_runtime, shop):
    runtime = await open_runtime([refund(), "No."], *shop.tools, tools={"refund": OWN_ORDER})
    waiting = await runtime.run(REQUEST)
    shop.orders["O-17"]["paid"] = 100
    [result] = results(await approve(runtime, waiting, "lee", "park"))
    assert (result.result, shop.ledger) == ("That is more than was paid.", [])


async def test_a_cap_holds_across_simultaneous_runs(open_runtime, shop):
    contract = {"refund": {"risk": "write", "cap": {"sum": "args.amount", "max": 100000}}}
    runtimes = [
        await open_runtime(refund_what_is_asked, *shop.tools, tools=contract) for _ in "12345"
    ]
    outcomes = await asyncio.gather(
        *(r.run(f"Refund {30000 + n} on O-17") for n, r in enumerate(runtimes))
    )
    assert sorted(statuses(o)[0] for o in outcomes) == ["denied", "denied", "ok", "ok", "ok"]
    assert len(shop.ledger) == 3
    assert statuses(await runtimes[0].run("Refund 90000 on O-17", user="han")) == ["ok"]


async def test_an_unknown_outcome_counts_and_a_negative_term_denies(open_runtime, shop):
    contract = {
        "refund": {"risk": "write", "cap": {"sum": "args.amount", "max": 100, "per": "all"}}
    }
    runtime = await open_runtime(refund_what_is_asked, *shop.tools, tools=contract)
    shop.faults = [NoReply("lost")]
    outcomes = [await runtime.run(f"Refund {amount} on O-17") for amount in (80, -50, 21, 20)]
    assert [statuses(o)[0] for o in outcomes] == ["unknown", "denied", "denied", "ok"]


async def test_a_default_cannot_choose_an_action(open_runtime):
    @tool
    async def change(mode: Literal["cancel", "move"] = "cancel", fee: int = 500) -> None: ...

    runtime = await open_runtime([call("change"), call("change", mode="move")], change)
    outcome = await runtime.run("Move it")
    assert statuses(outcome) == ["invalid"]
    assert approval_request(outcome).arguments == {"mode": "move", "fee": 500}
    assert runtime.model.requests[0].tools[0].parameters["required"] == ["mode"]


async def test_a_pause_holds_changes_on_every_process_and_lets_reads_go_on(open_runtime, shop):
    script = in_turn([call("get_order", order_id="O-17"), call("add_note", text="late")], "Done.")
    operator, worker = [await open_runtime(script, *shop.tools) for _ in "ab"]
    await operator.pause()
    outcome = await worker.run("Look at O-17, and note: late")
    assert (statuses(outcome), outcome.waiting[0].reason, shop.ledger) == (["ok"], "paused", [])
    [cursor] = await operator.unpause()
    assert (await operator.wait(cursor.run)).status == "answered"
    assert shop.ledger == [("note", "late")]


async def test_a_default_object_or_list_cannot_choose_either(open_runtime):
    class Options(BaseModel):
        mode: Literal["cancel", "keep"] = "cancel"

    @tool(risk="write")
    async def by_object(options: Options = Options()) -> None: ...  # noqa: B008

    @tool(risk="write")
    async def by_list(modes: tuple[Literal["cancel", "keep"], ...] = ("cancel",)) -> None: ...

    script = [[call("by_object"), call("by_object", options={}), call("by_list")], "No."]
    runtime = await open_runtime(script, by_object, by_list)
    assert statuses(await runtime.run("Go")) == ["invalid"] * 3
