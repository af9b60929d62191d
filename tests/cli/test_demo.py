import re
import sqlite3
from contextlib import closing

import pytest

from mapae.testing import ScriptedServer, call

READS = [
    call("get_order", order_id="O-1001"),
    "It is in Daejeon.",
    call("search_knowledge", query="반품 기한"),
    "14일 이내입니다.",
]


def refunding(amount):
    """It answers both questions, and gets from the phone number to the order."""
    refund = call("refund", order_id="O-1002", amount=amount)
    # A made-up amount goes back twice before a person sees it.
    proposals = [refund] * (1 if amount == 39000 else 3)
    replies = iter([*READS, call("list_orders", customer_id="C-47"), *proposals, "Refunded."])

    def model(request):
        last = request.messages[-1]
        phone = last.role == "user" and re.search(r"\[PHONE_\w+\]", last.content)
        return call("find_customer", phone=phone[0]) if phone else next(replies)

    return model


def ledgers(mapae):
    found = []
    for file in mapae.folder.glob("mapae-demo-*/ledger.db"):
        with closing(sqlite3.connect(file)) as ledger:
            found.append(ledger.execute("SELECT order_id, amount FROM refunds").fetchall())
    return found


def demo_on(mapae, replies):
    with ScriptedServer(replies) as server:
        return mapae("demo", "--url", server.url, "--model", "scripted", "--json")


def test_the_demo_asks_in_korean_and_works_twice(mapae):
    for _ in range(2):
        done = demo_on(mapae, refunding(39000))
        assert done.status == 0
        assert "반품" in done.of("run_started")[1]["message"]
        assert "14일" in done.of("tool_result")[1]["result"]["passages"][0]["text"]
    assert ledgers(mapae) == [[("O-1002", 39000)]] * 2


@pytest.mark.parametrize(
    ("replies", "passed"),
    [
        (lambda request: "In Daejeon. 14 days. I have refunded it.", [False] * 4),
        (refunding(100), [True, True, True, False]),
    ],
    ids=["says so without tools", "wrong amount"],
)
def test_the_demo_fails_when_the_model_does(mapae, replies, passed):
    done = demo_on(mapae, replies)
    assert done.status == 1
    assert [check["passed"] for check in done.of("demo_check")] == passed
    assert not any(ledgers(mapae))


@pytest.mark.real_model
@pytest.mark.timeout(900)  # the first time includes the download
def test_the_demo_on_the_real_model(mapae):
    done = mapae("demo")
    assert done.status == 0, done.out + done.err
    assert "Receipt: refund ok" in done.out
    assert ledgers(mapae) == [[("O-1002", 39000)]]
