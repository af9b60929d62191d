"""`for_each_row`: one card for many changes, each of which passes the gate and runs once."""

import pytest
from batch import trial
from support import approval_request, approve, results

from mapae import Context, Table, UsageError, tool
from mapae.audit import backup
from mapae.testing import call
from mapae.values import row_numbers

COLUMNS = {"phone": "휴대폰", "amount": "fee"}


def model(request):
    done = [message.tool for message in request.messages if message.role == "tool"]
    steps = [call("list_fees"), call("for_each_row", table="t1", tool="pay", columns=COLUMNS)]
    return steps[len(done)] if len(done) < 2 else "That is all."


@pytest.fixture
def office(open_runtime):
    async def office(amounts, lose=(), phones=None, script=model, **contract):
        ledger = []

        @tool(risk="read")
        def list_fees() -> Table:
            numbers = phones or range(len(amounts))
            rows = [(f"010-1234-{5000 + n}", fee) for n, fee in zip(numbers, amounts, strict=True)]
            return Table.from_rows(["휴대폰", "fee"], rows)

        @tool(**{"risk": "critical"} | contract)
        async def pay(phone: str, amount: int, ctx: Context) -> str:
            ledger.append((phone, amount, ctx.key))
            if amount in lose:
                raise TimeoutError
            return "paid"

        runtime = await open_runtime(script, list_fees, pay)
        return runtime, await runtime.run("Pay back every fee."), ledger

    return office


async def test_one_card_covers_the_rows_and_each_has_its_own_receipt(office):
    rule = {"rule": "args.amount < 9000", "else": "Too much."}
    runtime, waiting, ledger = await office(
        [100, 200, 9000, 400, None, 100], phones=[0, 1, 2, 3, 4, 0], require=[rule]
    )
    [pending] = await runtime.approvals("lee")
    batch = pending.card.batch
    assert (batch.count, batch.totals, ledger) == (3, {"amount": "700"}, [])
    assert [row.number for row in batch.rows if row.refused] == [3, 5, 6]
    assert "same_as_row" in [row.cause.code for row in batch.rows if row.cause]
    assert batch.rows[0].arguments["phone"] == "010-****-5000"
    with pytest.raises(UsageError, match="no row 7"):
        await runtime.approve(pending.call, "lee", without=[7])
    await runtime.approve(pending.call, "lee", without=[2])
    seen = (await runtime.approvals("park"))[0].card.batch
    assert (seen.rows[1].struck_by, seen.count, seen.totals) == ("lee", 2, {"amount": "500"})
    await runtime.send_back(pending.call, "park", comment="Why?")
    done = await approve(runtime, waiting, "kim", "lee", "park")
    assert [paid[:2] for paid in ledger] == [("010-1234-5000", 100), ("010-1234-5003", 400)]
    assert len({key for *_, key in ledger}) == 2
    assert [r.status for r in done.receipts] == ["ok", "denied", "denied", "ok", "denied"]
    told = results(done)[-1].result
    assert (told["ok"], told["receipts"]["row_count"]) == (2, 6)
    assert "1234" not in str(runtime.model.requests[-1].messages)
    assert (await runtime.audit.verify()).ok


@pytest.mark.parametrize(
    ("amounts", "roles"),
    [([400, 600], []), ([400, 601], ["approver"]), ([-5000, 900, 901, -5001], ["approver"])],
)
async def test_the_threshold_judges_the_total(office, amounts, roles):
    runtime, waiting, ledger = await office(amounts, approval={"when": "args.amount > 1000"})
    assert (approval_request(waiting).roles, ledger) == (roles, [])
    await approve(runtime, waiting, *(["lee", "park"] if roles else ["kim"]))
    assert len(ledger) == len(amounts)


async def test_a_cap_judges_the_total(office):
    _, done, ledger = await office([400, 601], cap={"sum": "args.amount", "max": 1000})
    assert ([r.status for r in done.receipts], ledger) == (["denied"] * 2, [])


async def test_a_denied_batch_runs_no_row(office):
    runtime, waiting, ledger = await office([100, 200])
    await runtime.deny(waiting.waiting[0].call, "lee", "No.")
    done = await runtime.wait(waiting.run)
    assert ([r.status for r in done.receipts], ledger) == (["denied"] * 2, [])


async def test_unknown_outcomes_hold_the_batch_and_are_not_repeated(office):
    runtime, waiting, ledger = await office([101, 102, 103, 104, 105], lose=(101, 103, 104))
    held = await approve(runtime, waiting, "lee", "park")
    assert ([wait.reason for wait in held.waiting], len(ledger)) == (["unknown"] * 3, 4)
    for wait in held.waiting:
        for person in ("lee", "park"):
            await runtime.resolve(wait.call, person, done=True)
    done = await runtime.wait(held.run)
    assert ([r.status for r in done.receipts], len(ledger)) == (["ok"] * 5, 5)


async def test_rows_do_not_run_on_a_revoked_signature(office):
    runtime, waiting, ledger = await office([100, 200])
    await runtime.pause()
    await approve(runtime, waiting, "lee", "park")
    await runtime.users.revoke("lee")
    await runtime.unpause()
    assert ([r.status for r in (await runtime.wait(waiting.run)).receipts], ledger) == (
        ["denied"] * 2,
        [],
    )


async def test_a_batch_past_the_limit_is_refused(office):
    _, done, ledger = await office([100] * 10_001, phones=[0] * 10_001)
    assert "10,000 rows" in results(done)[-1].result and ledger == []


def test_row_numbers_as_people_type_them():
    assert row_numbers(" 2, 5 - 7 9~9,") == [2, 5, 6, 7, 9]
    for wrong in ("7-5", "x", "1-99999"):
        with pytest.raises(ValueError, match="such as"):
            row_numbers(wrong)


def test_no_row_runs_twice_after_kills():
    seen = trial(rows=40, kills=2)
    assert (seen["duplicates"], seen["receipts match"]) == (0, True)
    assert seen["kills"] >= 1 and seen["effects"] >= 38


BATCH = call("for_each_row", table="t1", tool="pay", columns=COLUMNS)
OVER_1000 = {"when": "args.amount > 1000", "count": 1}


async def test_the_rows_of_a_denied_batch_cannot_be_proposed_again(office):
    again = call("query_table", sql="select * from t1 where fee = 700")
    script = [
        call("list_fees"),
        BATCH,
        again,
        call("for_each_row", **BATCH.arguments | {"table": "t3"}),
        "No.",
    ]
    runtime, waiting, ledger = await office([400, 700], script=script, approval=OVER_1000)
    await runtime.deny(waiting.waiting[0].call, "lee", "No.")
    done = await runtime.wait(waiting.run)
    assert ([r.status for r in done.receipts], ledger) == (["denied"] * 3, [])


async def test_batches_cannot_share_out_a_total(office):
    other = call("for_each_row", table="t1", tool="pay", columns=dict(reversed(COLUMNS.items())))
    script = [call("list_fees"), [BATCH, other], "Done."]
    runtime, waiting, ledger = await office([400, 500], script=script, approval=OVER_1000)
    assert len(waiting.waiting) == 1 and "one batch at a time" in results(waiting)[-1].result
    arguments = {"phone": "010-1234-9999", "amount": 900}
    single = await runtime.call("pay", arguments, conversation=waiting.conversation)
    await approve(runtime, await runtime.wait(single.run), "kim")
    done = await approve(runtime, waiting, "kim")
    assert ([r.status for r in done.receipts], len(ledger)) == (["denied"] * 2, 1)


async def test_restored_rows_bar_their_repeats_and_need_the_approvers(office):
    runtime, _, ledger = await office([100, 200])
    await backup._suspend_runs(runtime._journal)
    unknown = [p for p in await runtime.approvals("lee") if p.reason == "unknown"]
    again = await runtime.run("Pay back every fee.")
    assert ([p.needs for p in unknown], ledger) == ([2, 2], [])
    assert [r.status for r in again.receipts] == ["denied"] * 2
