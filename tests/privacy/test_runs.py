"""Personal data through whole runs."""

import logging
import re
from datetime import date
from pathlib import Path
from typing import Annotated

import pytest
from pydantic import Field
from support import USERS, approval_request, approve, config_for, results, statuses

from mapae import ToolError, tool
from mapae.errors import ConfigError, NotFound, Refused, UsageError
from mapae.privacy.policy import Policy
from mapae.testing import call

FIELDS = "name rrn frn phone email card account passport license address".split()  # noqa: SIM905


def planted(n, name):
    values = [
        name,
        f"90010{n}-1234567",
        f"92071{n}-6238941",
        f"010-731{n}-5678",
        f"planted{n}@corp.example",
        f"5412-7789-223{n}-4417",
        f"110-12{n}-456789",
        f"M4821730{n}",
        f"11-23-45678{n}-02",
        f"서울 강남구 테헤란로 15{n}",
    ]
    return dict(zip(FIELDS, values, strict=True))


def placeholders(request):
    return re.findall(r"\[[A-Z]+_\w+\]", " ".join(m.content for m in request.messages[1:]))


async def test_planted_values_reach_only_the_tool(open_runtime, storage, caplog, capfd):
    caplog.set_level(logging.DEBUG)
    sets = [planted(1, "김철수"), planted(2, "박영희"), planted(3, "최민준"), planted(4, "윤서연")]
    in_message, in_result, in_refusal, in_crash = sets
    received = []

    @tool(risk="read")
    def look(how: str) -> dict:
        """Look up."""
        if how == "refuse":
            raise ToolError(f"No match for {', '.join(in_refusal.values())}")
        if how == "crash":
            raise RuntimeError(in_crash)
        return {"rows": [{"customer": in_result}]}

    @tool(risk="critical", audit=["values"])
    def save(values: list[str]) -> str:
        """Save."""
        received.extend(values)
        return "saved"

    def script(request):
        step = sum(message.role == "assistant" for message in request.messages)
        looks = [call("look", how=how) for how in ("find", "refuse", "crash")]
        known = placeholders(request)
        found = known[: 2 * len(FIELDS)]  # a change may not use what only an error gave
        return [looks, call("save", values=found), f"{'로 '.join(known)}입니다"][step]

    runtime = await open_runtime(script, look, save)
    cursor = await runtime.start("이고 ".join(in_message.values()) + "입니다")
    outputs = [event async for event in runtime.follow(cursor.run)]
    waiting = await runtime.wait(cursor.run)
    outputs += await runtime.approvals()
    await runtime.approve(waiting.waiting[0].call, "lee")
    cursor = await runtime.approve(waiting.waiting[0].call, "park")
    outputs += [event async for event in runtime.follow(*cursor)]
    outputs += await runtime.events(cursor.run, everything=True)

    assert (await runtime.outcome(cursor.run)).content.startswith("김*수로 900101-1******로")
    assert {value for one in sets[:2] for value in one.values()} <= set(received)
    texts = repr([runtime.model.requests, outputs, caplog.text, capfd.readouterr()])
    files = [path for path in Path(storage["key"]).parent.rglob("*") if path.is_file()]
    stored = b"".join(path.read_bytes() for path in files)
    assert cursor.run.encode() in stored
    for value in (value for one in sets for value in one.values()):
        for form in (value, value.replace("-", ""), value.encode("unicode_escape").decode()):
            assert form not in texts
            assert form.encode() not in stored


async def test_a_lookup_by_phone_works_but_not_with_anothers_placeholder(open_runtime):
    seen = []

    @tool(risk="read")
    def find(phone: str) -> dict:
        """Find a customer."""
        return {"name": "허준", "found": phone == "010-1234-5678"}

    def script(request):
        seen.extend(placeholders(request))
        return "done" if request.messages[-1].role == "tool" else call("find", phone=seen[0])

    runtime = await open_runtime(script, find)
    first = await runtime.run("010-1234-5678로 고객 찾아줘")
    assert results(first)[0].result["found"] is True
    assert statuses(await runtime.run("again", conversation=first.conversation)) == ["ok"]
    assert set(statuses(await runtime.run("010-1234-5678 in a new conversation"))) == {"invalid"}


@pytest.mark.parametrize(
    ("external", "sent"), [(True, []), (["email"], []), (["Phone"], ["who is 010-1234-5678"])]
)
async def test_an_outside_tool_gets_only_the_kinds_listed(open_runtime, external, sent):
    queries = []

    @tool(risk="read", external=external)
    def search(query: str) -> str:
        """Search."""
        queries.append(query)
        return "nothing"

    runtime = await open_runtime([call("search", query="who is 010-1234-5678"), "done"], search)
    assert statuses(await runtime.run("search")) == ["ok" if sent else "denied"]
    assert queries == sent


def test_a_misspelt_kind_stops_start_up(storage):
    with pytest.raises(ConfigError, match="'phones' is not a kind"):
        Policy(config_for(storage, tools={"search": {"external": ["phones"]}}))


async def test_an_approver_tells_accounts_apart_across_conversations(open_runtime):
    paid = []

    @tool(risk="critical", same_if=False)
    def pay(to: int) -> str:
        """Pay."""
        paid.append(to)
        return "paid"

    def script(request):
        is_done = request.messages[-1].role == "tool"
        return "done" if is_done else call("pay", to=placeholders(request)[0])

    runtime = await open_runtime(script, pay)
    accounts = ["110-123-456789", "110-999-996789", "110-123-456789"]
    outcomes = [await runtime.run(f"{account}로 보내") for account in accounts]
    one, another, same = (approval_request(outcome).arguments["to"] for outcome in outcomes)
    assert one == same != another
    assert runtime._journal.digest("tag", "110123456789")[:5] in one
    await approve(runtime, outcomes[1], "lee", "park")
    assert paid == [110999996789]


async def test_a_full_value_takes_a_role_and_a_reason_and_is_recorded(open_runtime):
    admins = {
        "root": {"roles": ["admin"], "tenant": "seoul"},
        "far": {"roles": ["admin"], "tenant": "busan"},
    }
    runtime = await open_runtime(["ok"], users=USERS | admins)
    run = (await runtime.run("김철수 010-1234-5678")).run
    for user in ("kim", "far"):
        with pytest.raises(Refused, match="role admin"):
            await runtime.reveal(run, user, reason="curious")
    with pytest.raises(UsageError, match="reason"):
        await runtime.reveal(run, "root", reason=" ")
    with pytest.raises(NotFound):
        await runtime.reveal(run, "root", reason="call back", only="010-****-0000")

    [one] = await runtime.reveal(run, "root", reason="call back", only="010-****-5678")
    assert one.value == "010-1234-5678"
    notices = [e for e in await runtime.events(run, everything=True) if e.type == "notice"]
    assert [(n.kind, n.user, n.text) for n in notices] == [
        ("reveal_refused", "kim", "curious"),
        ("reveal_refused", "far", "curious"),
        ("revealed", "root", "call back"),
    ]
    assert notices[-1].details == {"placeholders": [one.placeholder[1:-1]]}


async def test_a_secret_reaches_the_tool_and_no_person(open_runtime):
    given = []

    @tool(risk="critical")
    def unlock(pin: Annotated[int, Field(le=9999)], born: date) -> str:
        """Unlock an account."""
        given.append((pin, born))
        return "unlocked"

    def script(request):
        pin, born = placeholders(request)[:2]
        return pin if request.messages[-1].role == "tool" else call("unlock", pin=pin, born=born)

    users = USERS | {"root": {"roles": ["admin"], "tenant": "seoul"}}
    runtime = await open_runtime(script, unlock, users=users)
    waiting = await runtime.run("비밀번호는 7391이고 생년월일은 85년 3월 15일")
    assert approval_request(waiting).arguments == {"pin": "****", "born": "**년 *월 **일"}
    done = await approve(runtime, waiting, "lee", "park")
    assert given == [(7391, date(1985, 3, 15))] and done.content == "****"
    revealed = await runtime.reveal(done.run, "root", reason="audit")
    assert [one.value for one in revealed] == ["85년 3월 15일"]
    pin = placeholders(runtime.model.requests[0])[0]
    with pytest.raises(Refused, match="Nobody is shown"):
        await runtime.reveal(done.run, "root", reason="audit", only=pin)


async def test_a_card_never_hides_an_amount(open_runtime):
    @tool(risk="read", fields={"balance": "mask"})
    def look() -> dict:
        """Look up."""
        return {"acct_no": "1523481927", "balance": 730000}

    @tool(risk="critical", card="Send {amount}")
    def pay(amount: int | str) -> str:
        """Pay."""
        return "paid"

    def script(request):
        if request.messages[-1].role != "tool":
            return call("look")
        if sum(message.role == "tool" for message in request.messages) > 1:
            return "no"
        account, balance = placeholders(request)
        which = [m for m in request.messages if m.role == "user"][-1].content.split()[-1]
        return call("pay", amount={"same": 1523481927, "all": balance, "account": account}[which])

    runtime = await open_runtime(script, look, pay)
    for message, amount in (("same", "1523481927"), ("all", "730000")):
        card = approval_request(await runtime.run(f"1523481927원 or {message}")).card
        assert (card.summary, str(card.values[0].value)) == (f"Send {amount}", amount)
    assert statuses(await runtime.run("account")) == ["ok", "invalid"]
