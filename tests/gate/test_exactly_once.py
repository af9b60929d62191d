import asyncio
from datetime import timedelta

import pytest
import time_machine
from support import approval_request, approve, in_turn, results, statuses

from mapae import Context, ToolError, tool
from mapae.errors import Refused
from mapae.gate.execution import attempt, recovery
from mapae.models.base import ModelError
from mapae.testing import call
from mapae.tools import Assessment, InputNeeded, NoReply, RemoteError, Tool, Unreachable

REFUND = call("refund", order_id="O-17", amount=39000)
REQUEST = "Refund 39,000 on O-17"
NOTE = in_turn(call("add_note", text="x"), "Done.")


@pytest.fixture(autouse=True)
def short_pauses(monkeypatch):
    monkeypatch.setattr(attempt, "READ_RETRY_DELAYS", [p / 100 for p in attempt.READ_RETRY_DELAYS])
    monkeypatch.setattr(recovery, "RESEND_DELAYS", [p / 100 for p in recovery.RESEND_DELAYS])


@pytest.mark.parametrize(
    ("fault", "contract", "status"),
    [
        (ToolError("no"), {}, "failed"),
        (Unreachable("refused"), {}, "failed"),
        (RemoteError("no"), {"errors": "definite"}, "failed"),
        (RemoteError("no"), {}, "unknown"),
        (NoReply("502"), {}, "unknown"),
        (KeyError("bug"), {}, "unknown"),
        (ConnectionResetError(), {}, "unknown"),
    ],
)
async def test_only_a_definite_refusal_is_failed(open_runtime, shop, fault, contract, status):
    shop.faults = [fault]
    runtime = await open_runtime(NOTE, *shop.tools, tools={"add_note": contract})
    outcome = await runtime.run("Note x")
    await runtime.resume(outcome.run)
    assert (statuses(await runtime.wait(outcome.run)), len(shop.keys)) == ([status], 1)


@pytest.mark.parametrize(
    ("faults", "status", "attempts"),
    [
        ([NoReply()] * 2, "ok", 3),
        ([NoReply()] * 9, "unknown", 4),
        ([NoReply(), *[ToolError("duplicate")] * 9], "unknown", 4),
    ],
)
async def test_a_key_lets_it_be_sent_again(open_runtime, shop, faults, status, attempts):
    shop.faults = list(faults)
    runtime = await open_runtime(NOTE, *shop.tools, tools={"add_note": {"idempotency": True}})
    run = (await runtime.run("Note x")).run
    await runtime.resume(run)
    assert statuses(await runtime.wait(run)) == [status]
    assert (len(shop.keys), len(set(shop.keys))) == (attempts, 1)


async def test_it_is_not_sent_again_after_an_hour(open_runtime, shop, monkeypatch):
    monkeypatch.setattr(recovery, "RESEND_WITHIN", timedelta(0))
    shop.faults = [NoReply()]
    runtime = await open_runtime(NOTE, *shop.tools, tools={"add_note": {"idempotency": True}})
    assert (statuses(await runtime.run("Note x")), len(shop.keys)) == (["unknown"], 1)


async def test_a_key_argument_is_hidden_and_differs_for_each_change(open_runtime):
    keys = []

    @tool(risk="write", idempotency={"argument": "token"})
    async def put(n: int, token: str) -> None:
        keys.append(token)

    runtime = await open_runtime([[call("put", n=1), call("put", n=2)], "ok"], put)
    await runtime.run("Go")
    assert len(set(keys)) == 2
    assert list(runtime.model.requests[0].tools[0].parameters["properties"]) == ["n"]


async def test_a_lookup_settles_it_only_by_finding_it(open_runtime, shop):
    visible = []

    @tool(risk="read")
    async def find(key: str) -> dict:
        return {"status": "saved" if key in visible else "absent"}

    reconcile = {"tool": "find", "args": {"key": "call.key"}, "done": "found.status == 'saved'"}
    runtime = await open_runtime(
        NOTE, *shop.tools, find, tools={"add_note": {"reconcile": reconcile}}
    )
    shop.faults = [NoReply()]
    waiting = await runtime.run("Note x")
    assert (statuses(waiting), waiting.waiting[0].reason) == (["unknown"], "unknown")
    visible += shop.keys
    await runtime.resume(waiting.run)
    assert statuses(await runtime.wait(waiting.run)) == ["unknown", "ok"]
    assert len(shop.keys) == 1


async def test_resolving_takes_the_same_people_and_executes_nothing(open_runtime, shop):
    runtime = await open_runtime(in_turn(REFUND, REFUND, "Done."), *shop.tools)
    shop.faults = [NoReply()]
    lost = await approve(runtime, await runtime.run(REQUEST), "lee", "park")
    id = lost.waiting[0].call
    with pytest.raises(Refused):
        await runtime.resolve(id, "kim", done=False)
    for person, done in (("lee", False), ("choi", True)):
        await runtime.resolve(id, person, done=done)
    assert [entry.reason for entry in await runtime.approvals("park")] == ["unknown"]
    await runtime.resolve(id, "park", done=False)
    again = await runtime.wait(lost.run)
    assert (statuses(again), len(shop.keys)) == (["unknown", "failed"], 1)
    assert [(e.call, e.status) for e in approval_request(again).card.earlier] == [(id, "not_done")]


async def test_an_outcome_can_be_settled_after_its_run_has_ended(open_runtime, shop):
    runtime = await open_runtime([call("add_note", text="x"), "Yes."], *shop.tools)
    shop.faults = [NoReply()]
    lost = await runtime.run("Note x")
    await runtime.cancel(lost.run)
    assert [receipt.status for receipt in (await runtime.wait(lost.run)).receipts] == ["unknown"]
    await runtime.resolve(lost.waiting[0].call, "kim", done=True)
    assert [receipt.status for receipt in (await runtime.outcome(lost.run)).receipts] == ["ok"]
    await runtime.run("Did it work?", conversation=lost.conversation)
    assert runtime.model.requests[-1].messages[-2].content.endswith(": ok.")


@pytest.mark.parametrize("given_up", [False, True])
async def test_a_late_success_is_recorded(open_runtime, given_up):
    finish = asyncio.Event()

    @tool(risk="write")
    async def slow() -> str:
        await finish.wait()
        return "made it"

    runtime = await open_runtime([call("slow"), "Done."], slow, limits={"tool_seconds": 0.05})
    lost = await runtime.run("Go")
    assert statuses(lost) == ["unknown"]
    if given_up:
        await runtime.resolve(lost.waiting[0].call, "kim", done=False)
        await runtime.wait(lost.run)
    finish.set()
    while statuses(await runtime.outcome(lost.run))[-1] != "ok":
        await asyncio.sleep(0.02)
    done = await runtime.wait(lost.run)
    assert (done.status, results(done)[-1].late, done.receipts[0].status) == (
        "answered",
        True,
        "ok",
    )
    kinds = [
        getattr(event, "kind", "") for event in await runtime.events(done.run, everything=True)
    ]
    assert ("late_success" in kinds) == given_up


async def test_a_repeat_is_denied_while_the_first_is_open(open_runtime, shop):
    runtime = await open_runtime(in_turn(REFUND, "No."), *shop.tools)
    both = await asyncio.gather(runtime.run(REQUEST), runtime.run(REQUEST, user="han"))
    denied, first = sorted(both, key=lambda outcome: outcome.status)
    assert approval_request(first).call in results(denied)[0].result
    shop.faults = [NoReply()]
    await approve(runtime, first, "lee", "park")
    assert "unknown outcome" in results(await runtime.run(REQUEST))[0].result


async def test_in_one_run_a_repeat_gets_the_first_receipt(open_runtime, shop):
    same, other = (call("refund", order_id="O-17", amount=n) for n in (39000.0, 100))
    contract = {"refund": {"same_if": ["order_id"]}}
    runtime = await open_runtime([REFUND, same, other, "Done."], *shop.tools, tools=contract)
    done = await approve(runtime, await runtime.run("Refund 39,000 and 100 on O-17"), "lee", "park")
    first, repeat, changed = results(done)
    assert (repeat.status, repeat.repeat_of, repeat.result) == ("ok", first.call, first.result)
    assert (changed.status, len(shop.keys)) == ("denied", 1)
    assert [receipt.status for receipt in done.receipts] == ["ok", "denied"]


async def test_in_another_run_a_repeat_needs_a_confirmation(open_runtime, shop):
    runtime = await open_runtime(NOTE, *shop.tools)
    first = await runtime.run("Note x")
    assert statuses(await runtime.run("Note x", user="yoon")) == ["ok"]
    others = await runtime.run("Note x", user="han")
    [hint] = approval_request(others).card.earlier
    assert (hint.status, hint.call, hint.user, hint.arguments) == ("ok", "", "", None)
    await runtime.cancel(others.run)
    await runtime.wait(others.run)
    card = approval_request(await runtime.run("Note x")).card
    assert (card.why, card.earlier[0].call) == ("repeat", first.receipts[0].call)


async def test_a_tool_can_be_meant_to_be_repeated(open_runtime, shop):
    script = [[call("add_note", text="x")] * 4, "Done."]
    runtime = await open_runtime(script, *shop.tools, tools={"add_note": {"same_if": False}})
    await runtime.run("Note x")
    assert len(shop.ledger) == 4


async def test_reads_are_tried_three_times_and_then_fall_back(open_runtime):
    tries = []

    @tool(risk="read", fallback=["broken", "cached"])
    async def price(code: str) -> int:
        tries.append("price")
        raise ConnectionError

    @tool(risk="read")
    async def broken(code: str) -> int:
        tries.append("broken")
        raise ToolError("no")

    @tool(risk="read")
    async def cached(code: str) -> int:
        return 70000

    runtime = await open_runtime([call("price", code="005930"), "ok"], price, broken, cached)
    [result] = results(await runtime.run("Go"))
    assert (result.result, result.answered_by, tries) == (
        70000,
        "cached",
        ["price"] * 3 + ["broken"],
    )
    assert "cached" in runtime.model.requests[1].messages[-1].content


async def test_a_model_error_after_a_change_does_not_repeat_it(open_runtime, shop):
    runtime = await open_runtime([call("add_note", text="x"), ModelError("Down.")], *shop.tools)
    stopped = await runtime.run("Note x")
    replay = [event.type async for event in runtime.follow(*await runtime.resume(stopped.run))]
    assert (replay, [r.status for r in stopped.ending.receipts]) == (["error"], ["ok"])
    assert len(shop.keys) == 1


async def test_a_tool_can_ask_the_requester_first(open_runtime):
    @tool(risk="write")
    async def book(ctx: Context) -> str:
        if not ctx.answers:
            raise InputNeeded("Which seat?", state=7)
        return f"{ctx.answers[0].text} {ctx.answers[0].state}"

    runtime = await open_runtime([call("book"), "Booked."], book)
    [wait] = (await runtime.run("Book")).waiting
    assert (wait.reason, wait.text) == ("question", "Which seat?")
    with pytest.raises(Refused):
        await runtime.reply(wait.call, "aisle", "han")
    await runtime.reply(wait.call, "window", "kim")
    assert results(await runtime.wait(wait.run))[0].result == "window 7"


async def test_a_result_too_large_to_keep_fails_a_read_but_not_a_change(open_runtime):
    @tool(risk="read")
    async def dump() -> str:
        return "x" * 10_000_001

    @tool(risk="write")
    async def export() -> str:
        return "x" * 10_000_001

    outcome = await (await open_runtime([[call("dump"), call("export")], "ok"], dump, export)).run(
        "Go"
    )
    assert statuses(outcome) == ["failed", "ok"]
    assert "over 10 MB" in results(outcome)[0].result


@pytest.mark.parametrize(
    ("first", "second", "is_repeat"),
    [
        ("010-1234-5678", "01012345678", True),
        ("Kim@example.com", "kim@example.com ", True),
        ("O-17", "o-17\u200b", True),
        ("1-12", "11-2", False),
    ],
)
async def test_spelling_does_not_hide_a_repeat(open_runtime, shop, first, second, is_repeat):
    script = [call("add_note", text=first), "Done.", call("add_note", text=second), "Done."]
    runtime = await open_runtime(script, *shop.tools)
    await runtime.run("Go")
    assert ((await runtime.run("Go", user="han")).status == "waiting") == is_repeat


@pytest.mark.parametrize(("risk", "status"), [("read", "failed"), ("write", "unknown")])
async def test_a_tool_that_awaits_something_cancelled_has_a_result(open_runtime, risk, status):
    @tool(risk=risk)
    async def pooled() -> None:
        raise asyncio.CancelledError

    assert statuses(await (await open_runtime([call("pooled"), "No."], pooled)).run("Go")) == [
        status
    ]


async def test_a_read_that_is_assessed_as_a_change_is_sent_once(open_runtime):
    sent = []

    async def execute(arguments, context):
        sent.append(context.key)
        raise NoReply

    async def assess(arguments, context):
        return Assessment("write")

    click = Tool("click", "", {}, execute, assess=assess)
    runtime = await open_runtime([call("click")], click, tools={"click": {"risk": "read"}})
    assert (statuses(await runtime.run("Go")), len(sent)) == (["unknown"], 1)


async def test_the_day_for_repeats_counts_from_when_the_outcome_was_settled(open_runtime, shop):
    runtime = await open_runtime(NOTE, *shop.tools)
    shop.faults = [NoReply()]
    lost = await runtime.run("Note x")
    with time_machine.travel(timedelta(days=3)):
        await runtime.resolve(lost.waiting[0].call, done=True)
        await runtime.wait(lost.run)
        assert approval_request(await runtime.run("Note x")).card.why == "repeat"


async def test_not_done_needs_a_new_approval_also_where_repeats_are_meant(open_runtime, shop):
    script = [call("add_note", text="x")] * 2
    runtime = await open_runtime(script, *shop.tools, tools={"add_note": {"same_if": False}})
    shop.faults = [NoReply()]
    lost = await runtime.run("Note x")
    await runtime.resolve(lost.waiting[0].call, done=False)
    assert [e.status for e in approval_request(await runtime.wait(lost.run)).card.earlier] == [
        "not_done"
    ]


async def test_a_pause_does_not_hide_an_unknown_outcome(open_runtime):
    sent = []

    @tool(risk="write", idempotency=True)
    async def pay(ctx: Context) -> None:
        sent.append(ctx.key)
        if len(sent) == 1:
            await runtime.pause()
            raise NoReply

    runtime = await open_runtime([call("pay"), "Paid."], pay)
    assert statuses(await runtime.run("Pay")) == ["unknown"]
    assert [pending.reason for pending in await runtime.approvals()] == ["unknown"]
    [cursor] = await runtime.unpause()
    assert statuses(await runtime.wait(cursor.run)) == ["unknown", "ok"]


@pytest.mark.parametrize(
    "batch",
    [
        [call("add_note", text="x"), call("send_mail", txet="y")],
        [call("get_order"), call("add_note", text="x")],
        [call("refund", order_id="O-17", amount=1), call("add_note", text="x")],
    ],
)
async def test_no_change_runs_from_a_reply_that_went_wrong(open_runtime, shop, batch):
    contract = {"refund": {"require": [{"rule": "false"}]}}
    outcome = await (await open_runtime([batch, "No."], *shop.tools, tools=contract)).run(
        "Refund 1 on O-17, and note x"
    )
    assert (results(outcome)[-1].stage, shop.ledger) == ("batch", [])


@pytest.mark.parametrize(("begun", "status"), [(False, "denied"), (True, "unknown")])
async def test_a_change_left_at_its_question_is_unknown_if_it_had_begun(
    open_runtime, begun, status
):
    @tool(risk="write")
    async def book() -> None:
        raise InputNeeded("Which seat?", begun=begun)

    runtime = await open_runtime([call("book")], book)
    cursor = await runtime.cancel((await runtime.run("Book")).run)
    assert [receipt.status for receipt in (await runtime.wait(cursor.run)).receipts] == [status]
