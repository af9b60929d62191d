"""A receipt says `ok` only when the change happened."""

import asyncio

import pytest
from support import results, statuses

from mapae import tool
from mapae.errors import StorageError
from mapae.testing import call

OUTCOME = {"ok": "result.rsp_cd == '0000'", "failed": "result.rsp_cd.startsWith('E')"}
MEMO = "card payment failed"

SIGNS_OF_FAILURE = [
    False,
    {"success": False},
    {"success": 0},
    {"ok": "N"},
    {"error": "No such account."},
    {"errors": [{"field": "amount"}]},
    {"rsp_cd": "E102", "rsp_msg": "잔액 부족"},
    {"dataHeader": {"resultCode": "9999"}},
    {"rt_cd": "1"},
    {"bank_res_code": "311"},
    {"code": 4001, "message": "Over the limit."},
    {"status": "FAILED"},
    {"status": "pending"},
    {"status": "declined"},
    {"status": 500},  # which is also the amount
    {"result_code": 500},
    {"status": MEMO},
    {"message": "Transfer failed."},
    {"transfer": {"status": "failed"}},
    {"결과": "잔액 부족"},
    [{"status": "ok"}, {"status": "error"}],
    '{"success": false}',
    "<reply><rsp_cd>E102</rsp_cd></reply>",
    "rsp_cd=E102&amount=500",
    "Error: the account is closed.",
    "이체 실패",
    "잔액이 부족합니다.",
    "이체할 수 없습니다.",
    "이체가 거절되었습니다.",
    "The transfer was declined.",
    "Daily limit exceeded",
    "<html><body><h1>시스템 점검 중입니다</h1></body></html>",
    {"status": "CANCELED"},
    {"transactionStatus": "RJCT"},
    {"transferred": False},
    {"procYn": "N"},
    {"code": "E102"},
    {"rsp_cd": "0000", "data": {"trns_stat": "FAIL"}},
    {"rsp_code": "A0000", "res_list": [{"bank_rsp_code": "453"}]},
]
HARMLESS = [
    None,
    True,
    0,
    "sent",
    "Sent, with no errors.",
    "Sent, so it cannot be declined.",
    "이체 완료 (취소 불가)",
    {"id": "T-1", "refunded": False},
    f"Sent: {MEMO}",
    {"success": True, "error": None, "errors": [], "failed": 0},
    {"rsp_cd": "0000", "rsp_msg": "정상 처리되었습니다."},
    {"rsp_code": "A0000"},
    {"status": 200},
    {"status": 0},
    {"result": "completed", "message": "오류 없음"},
    {"code": "WELCOME10"},
    {"sort_code": "20-00-00", "airport_code": "ICN", "trans_cd": "T01"},
    {"message": MEMO},
    {"history": [{"status": "failed"}]},
]


@pytest.fixture
def statuses_of(open_runtime):
    """Sends one transfer for each of the service's replies, and pairs each with its receipt."""

    async def statuses_of(replies, **contract):
        left = list(replies)

        @tool(risk="write", same_if=False, **contract)
        async def transfer(amount: int, memo: str):
            return left.pop(0)

        def model(request):
            is_new = request.messages[-1].role == "user"
            return call("transfer", amount=500, memo=MEMO) if is_new else "That is all."

        runtime = await open_runtime(model, transfer)
        return [(reply, *statuses(await runtime.run("Send 500."))) for reply in replies]

    return statuses_of


@pytest.mark.parametrize(("replies", "status"), [(SIGNS_OF_FAILURE, "unknown"), (HARMLESS, "ok")])
async def test_with_no_outcome_only_a_sign_of_failure_is_unknown(
    statuses_of, caplog, replies, status
):
    assert [found for found in await statuses_of(replies) if found[1:] != (status,)] == []
    assert ("tools.transfer.outcome" in caplog.text) == (status == "unknown")


async def test_a_status_that_the_call_was_to_set_is_no_failure(open_runtime):
    @tool(risk="write")
    async def mark_job(state: str) -> dict:
        return {"status": state}

    runtime = await open_runtime([call("mark_job", state="failed"), "Marked."], mark_job)
    assert statuses(await runtime.run("Mark the job as failed.")) == ["ok"]


async def test_a_refund_that_ends_cancelled_has_succeeded(open_runtime):
    @tool(risk="write")
    async def refund_payment() -> dict:
        return {"status": "CANCELED"}

    runtime = await open_runtime([call("refund_payment"), "That is all."], refund_payment)
    assert statuses(await runtime.run("Refund the payment.")) == ["ok"]


async def test_outcome_decides_and_a_refusal_leaves_the_cap_unspent(statuses_of):
    expected = [
        ({"rsp_cd": "E102"}, "failed"),
        ({"rsp_cd": "0000", "error": "The contract overrules this."}, "ok"),
        ({"rsp_cd": "P001"}, "unknown"),
        ({"other": 1}, "unknown"),
        ("0000", "unknown"),
        ({"rsp_cd": "0000"}, "denied"),
    ]
    cap = {"sum": "args.amount", "max": 2000}
    assert await statuses_of([r for r, _ in expected], outcome=OUTCOME, cap=cap) == expected


async def test_a_result_that_is_both_ok_and_failed_is_unknown(statuses_of):
    outcome = {"ok": "has(result.id)", "failed": "has(result.error)"}
    [(_, status)] = await statuses_of([{"id": 1, "error": "Late."}], outcome=outcome)
    assert status == "unknown"


async def test_a_sources_outcome_holds_for_each_tool_without_its_own(open_runtime, tmp_path):
    names = {"look": "read", "book": "write", "post": "write"}
    (file := tmp_path / "core.py").write_text(
        "from mapae import tool\n"
        + "".join(
            f"@tool(risk='{risk}', trusted=True)\ndef {name}(): return {{'rsp_cd': 'E102'}}\n"
            for name, risk in names.items()
        )
    )
    runtime = await open_runtime(
        [reply for name in names for reply in (call(name), "That is all.")],
        sources={"core": {"python": str(file), "outcome": OUTCOME}},
        tools={"post": {"outcome": {"ok": "result.rsp_cd == 'E102'"}}},
    )
    look, book, post = [results(await runtime.run("Go"))[0] for _ in names]
    assert (look.status, book.status, post.status) == ("failed", "failed", "ok")
    assert book.result["reply"] == {"rsp_cd": "E102"}


async def test_a_success_is_recorded_once_the_journal_can_be_written(
    open_runtime, monkeypatch, caplog
):
    monkeypatch.setattr("mapae.gate.execution.results._MAX_DELAY", 0.001)
    refusals, sent = [], []

    @tool(risk="write")
    async def pay() -> str:
        sent.append("paid")
        refusals.extend([StorageError("The disk is full.")] * 50)
        return "paid"

    runtime = await open_runtime([call("pay"), "Paid."], pay)
    write = runtime._journal.database.write

    async def failing_write(work, **options):
        if refusals:
            raise refusals.pop()
        return await write(work, **options)

    monkeypatch.setattr(runtime._journal.database, "write", failing_write)
    async with asyncio.timeout(30):
        assert (statuses(await runtime.run("Pay")), sent, refusals) == (["ok"], ["paid"], [])
    assert caplog.text.count("cannot be recorded yet") == 1


@pytest.mark.parametrize(("count", "status"), [(64, "ok"), (65, "invalid")])
async def test_all_the_changes_of_a_reply_run_or_none(open_runtime, shop, count, status):
    batch = [call("add_note", text=f"note {n}") for n in range(count)]
    outcome = await (await open_runtime([batch, "That is all."], *shop.tools)).run("Take notes")
    assert statuses(outcome) == [status] * count
    assert len(shop.ledger) == (count if status == "ok" else 0)
