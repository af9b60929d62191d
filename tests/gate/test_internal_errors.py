"""A rule, a lookup or Mapae itself fails: nothing runs, and the operator can see why."""

import pytest
from support import results

from mapae import tool
from mapae.gate.checks.rules import RULE_ERROR
from mapae.testing import call

PRECHECK = {"tool": "get_order", "args": {"order_id": "args.order_id"}}
OWN = {"rule": "found.owner == user.id", "else": "You have no such order."}
TYPO = OWN | {"rule": "found.onwer == user.id"}
NAME = "Hong Gildong"


@tool(risk="read")
async def crash(order_id: str) -> dict:
    raise KeyError(NAME)


@pytest.mark.parametrize(
    ("contract", "key", "cause"),
    [
        ({"precheck": PRECHECK, "require": [TYPO]}, "require", "no key 'onwer'"),
        ({"require": [{"rule": "args.amount"}]}, "require", "neither true nor false"),
        ({"precheck": PRECHECK | {"tool": "crash"}, "require": [OWN]}, "precheck", "KeyError"),
        ({"precheck": PRECHECK | {"args": {"order_id": "user.desk"}}}, "precheck", "'desk'"),
        ({"precheck": PRECHECK | {"args": {"order_id": "args.amount"}}}, "precheck", "refused"),
        ({"approval": {"when": "user.level > 1"}}, "approval.when", "'level'"),
        ({"cap": {"sum": "user.level", "max": 1}}, "cap", "'level'"),
    ],
)
async def test_what_errs_denies_and_is_on_record(open_runtime, shop, caplog, contract, key, cause):
    shop.orders["O-17"]["memo"] = NAME
    script = [call("refund", order_id="O-17", amount=39000), "No."]
    runtime = await open_runtime(script, *shop.tools, crash, tools={"refund": contract})
    outcome = await runtime.run("Refund 39,000 on O-17")
    [result] = results(outcome)
    assert (result.status, shop.ledger) == ("denied", [])
    assert (result.result == RULE_ERROR) == (key in ("require", "precheck"))
    record = await runtime.events(outcome.run, everything=True)
    [error] = [event.details for event in record if getattr(event, "kind", "") == "rule_error"]
    assert error["key"] == key and cause in error["cause"]
    assert f"tools.refund.{key} failed" in caplog.text
    assert NAME not in caplog.text + str(error)


async def test_a_missing_record_is_no_error(open_runtime, shop, caplog):
    contract = {"refund": {"precheck": PRECHECK, "require": [OWN]}}
    script = [call("refund", order_id="O-99", amount=1), "No."]
    outcome = await (await open_runtime(script, *shop.tools, tools=contract)).run("Refund 1, O-99")
    assert (results(outcome)[0].result, caplog.text) == (OWN["else"], "")


async def test_mapaes_own_fault_is_not_blamed_on_the_pattern(
    open_runtime, shop, caplog, monkeypatch
):
    async def own_pattern(run):
        raise KeyError(NAME)

    agents = {"default": {"tools": ["add_note"]}, "own": {"pattern": own_pattern}}
    runtime = await open_runtime([call("add_note", text=NAME)], *shop.tools, agents=agents)
    monkeypatch.setattr("mapae.gate.checks.duplicates.WINDOW_SECONDS", None)
    reasons = [(await runtime.run("Go", agent=name)).ending.stop_reason for name in agents]
    assert (reasons, shop.ledger) == (["internal_error", "pattern_error"], [])
    assert "duplicates.py" in caplog.text and "KeyError" in caplog.text
    assert NAME not in caplog.text
