import re

from mapae.testing import call

ASK = "Refund 39000 won for O-1002"
REFUND = call("refund", order_id="O-1002", amount=39000)
PAID = [("O-1002", 39000, "kim")]


def confirmed_by_the_requester(mapae):
    mapae.edit("mapae.yaml", "risk: critical", "risk: sensitive")
    mapae.edit("mapae.yaml", "approval: {", "# {")


def test_two_others_approve_and_it_runs_once(mapae, shop):
    shop([*[REFUND] * 3, "Refunded."])  # it insists on an amount that nobody gave
    asked = mapae("run", "Refund O-1002")
    waits = re.search(r"mapae approve (\S+)", asked.out)[1]
    assert asked.status == 3
    assert """order_id = "O-1002"  (from the requester's words)""" in asked.out
    assert re.search(r"amount = 39000  \(.*the model", asked.out)
    assert "paid: 39000" in asked.out

    own = mapae("approve", waits)
    assert (own.status, own.out, len(own.err.splitlines())) == (1, "", 1)
    assert mapae("approve", waits, "--user", "lee").status == 3
    assert re.search(r"Signed +lee\n", mapae("approvals").out)
    assert mapae.refunds() == []

    decided = mapae("approve", waits, "--user", "park")
    assert decided.status == 0 and f"Receipt: refund ok  {waits}" in decided.out
    assert mapae.refunds() == PAID
    record = mapae("show", re.search(r"Run (\w+)", asked.out)[1]).out
    assert re.findall(r"(\w+) \(account .*\) approved", record) == ["lee", "park"]


def test_the_model_reads_why_a_call_was_denied(mapae, shop):
    server = shop([REFUND, "I have refunded it!", "I have refunded it!"])
    [waiting] = mapae("run", ASK, "--json").of("waiting")
    done = mapae("deny", waiting["call"], "--user", "lee", "--reason", "사진이 없음")
    assert done.status == 0 and "No changes were made" in done.out
    assert "사진이 없음" in server.requests[1]["messages"][-1]["content"]
    assert mapae.refunds() == []


def test_cancel_ends_the_approval(mapae, shop):
    shop([REFUND])
    [waiting] = mapae("run", ASK, "--json").of("waiting")
    done = mapae("cancel", waiting["run"], "--json")
    assert (done.status, done.of("error")[0]["stop_reason"]) == (0, "cancelled")
    assert mapae("approvals", "--json").records == []


def test_pause_holds_a_change_until_unpause(mapae, shop):
    shop([REFUND, "Refunded."])
    confirmed_by_the_requester(mapae)
    assert mapae("pause").status == 0
    held = mapae("chat", "--json", typed=f"{ASK}\ny\n")
    assert (held.of("waiting")[-1]["reason"], mapae.refunds()) == ("paused", [])
    assert "Receipt: refund ok" in mapae("unpause").out
    assert mapae.refunds() == PAID


def test_a_crash_after_the_effect_is_unknown_until_resolved(mapae, shop):
    shop([REFUND, "Refunded."])
    confirmed_by_the_requester(mapae)
    mapae.edit("mapae.yaml", "idempotency: true", "idempotency: false")
    die = "import os; os.kill(os.getpid(), 9)"
    mapae.edit("tools.py", '    return {"refund_id"', f'    {die}\n    return {{"refund_id"')
    killed = mapae("chat", "--json", typed=f"{ASK}\ny\n")
    [waiting] = killed.of("waiting")
    assert killed.status == -9

    resumed = mapae("resume", waiting["run"])
    assert resumed.status == 3 and f"mapae resolve {waiting['call']}" in resumed.out
    [answer] = mapae("resolve", waiting["call"], "--done", "--json").of("answer")
    assert [receipt["status"] for receipt in answer["receipts"]] == ["ok"]
    assert mapae.refunds() == PAID


def test_chat_takes_only_a_yes_for_a_yes(mapae, shop):
    other = call("refund", order_id="O-1001", amount=1000)
    shop([REFUND, "Not refunded.", other, "It waits for you."])
    confirmed_by_the_requester(mapae)
    typed = f"\ufeff{ASK}\r\n아니요\n\nAnd 1000 for O-1001\n승인 언제 돼요?\n"
    done = mapae("chat", "--json", typed=typed)
    started = done.of("run_started")
    assert [run["message"] for run in started] == [ASK, "And 1000 for O-1001", "승인 언제 돼요?"]
    assert len({run["conversation"] for run in started}) == 1
    assert [result["status"] for result in done.of("tool_result")] == ["denied"]
    [pending] = mapae("approvals", "--json").records
    assert (pending["arguments"]["order_id"], mapae.refunds()) == ("O-1001", [])


def test_a_question_is_answered_with_reply_or_in_chat(mapae, shop):
    lookup = call("get_order", order_id="O-1001")
    shop([lookup, "First.", lookup, "Second."])
    asks = (
        "ctx: Context) -> str:\n"
        "    from mapae.tools import InputNeeded\n"
        "    if not ctx.answers: raise InputNeeded('Which branch?')\n"
        "    return ctx.answers[0].text"
    )
    mapae.edit("tools.py", "order_id: str) -> dict[str, str | int]:", f"order_id: str, {asks}")
    asked = mapae("run", "Where is O-1001?")
    assert asked.status == 3 and "Which branch?" in asked.out
    replied = mapae("reply", re.search(r"mapae reply (\S+)", asked.out)[1], "Seoul", "--json")
    assert [result["result"] for result in replied.of("tool_result")] == ["Seoul"]
    chatted = mapae("chat", "--json", typed="Where is O-1001?\nBusan\n")
    assert [result["result"] for result in chatted.of("tool_result")] == ["Busan"]


def test_a_deputy_finds_a_request_sends_it_back_and_it_is_withdrawn(mapae, shop):
    shop([REFUND, "Nothing was paid."])
    [waiting] = mapae("run", ASK, "--json").of("waiting")
    mapae.edit("mapae.yaml", "users:\n", "users:\n  temp: {}\n")
    [term] = mapae("deputy", "set", "temp", "--until=2999-01-01", "--user=lee", "--json").records
    assert (term["user"], term["deputy"]) == ("lee", "temp")
    [card] = mapae("approvals", "--search", "o1002 39,000", "--user", "temp", "--json").records
    assert (card["call"], card["on_behalf_of"]) == (waiting["call"], "lee")

    returned = mapae("send-back", waiting["call"], "Photo?", "--user", "temp").out
    assert "temp for lee sent it back" in returned and f"mapae reason {waiting['call']}" in returned
    assert "kim gave a reason: “Lost it.”" in mapae("reason", waiting["call"], "Lost it.").out
    ended = mapae("deny", waiting["call"], "--reason", "Wrong order").out
    assert "Receipt: refund withdrawn" in ended and "Withdrawn by kim: Wrong order" in ended
