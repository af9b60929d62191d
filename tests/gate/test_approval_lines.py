"""Approval lines: order, managers, tiers, deputies and sending back."""

import asyncio
import re
from datetime import date, timedelta

import pytest
from support import approval_request, approve, results, statuses

from mapae import Conflict, Refused, Runtime, UsageError, User
from mapae.config.users import Deputy
from mapae.errors import ConfigError
from mapae.testing import call

TODAY, DAY = date.today(), timedelta(days=1)
USERS = {
    "kim": {"manager": "lee"},
    "lee": {"roles": ["team_lead"], "manager": "park"},
    "seo": {"roles": ["team_lead"]},
    "park": {"roles": ["dept_head"]},
    "choi": {},
    "ahn": {"roles": ["compliance"]},
    "bae": {"roles": ["compliance"]},
}
LINE = [
    {"manager": 1},
    {"roles": ["dept_head"], "when": "args.amount > 1000"},
    {"roles": ["compliance"], "count": 2, "when": "args.amount > 100000"},
]


def refund_what_is_asked(request):
    last = request.messages[-1]
    return (
        "Done."
        if last.role != "user"
        else call("refund", order_id="O-17", amount=int(last.content.split()[1]))
    )


def away(name, deputy, start=TODAY - DAY, until=TODAY + DAY):
    return {name: USERS[name] | {"deputy": {"user": deputy, "from": start, "until": until}}}


@pytest.fixture
def bank(open_runtime, shop):
    def bank(line=LINE, **users):
        tools = {"refund": {"approval": {"line": line}, "trusted": True}}
        return open_runtime(refund_what_is_asked, *shop.tools, tools=tools, users=USERS | users)

    return bank


async def ask(runtime, amount, **options):
    outcome = await runtime.run(f"Refund {amount} on O-17", **options)
    return outcome, outcome.waiting[0].call if outcome.waiting else None


async def test_each_step_is_asked_only_after_the_one_before(bank, shop):
    runtime = await bank()
    waiting, id = await ask(runtime, 200000)
    for person, others in (
        ("lee", ["seo", "park", "ahn"]),
        ("park", ["ahn"]),
        ("ahn", []),
        ("bae", []),
    ):
        for other in others:
            assert await runtime.approvals(other) == []
            with pytest.raises(Refused, match="the turn of step"):
                await runtime.approve(id, other)
        assert shop.ledger == [] and (await runtime.approvals(person))[0].may_decide
        await runtime.approve(id, person)  # the next step needs no wait for the run
    assert statuses(await runtime.wait(waiting.run)) == ["ok"]
    [intent] = [e for e in await runtime.events(waiting.run, everything=True) if e.type == "intent"]
    assert intent.approvers == ["lee", "park", "ahn", "bae"]
    assert (await runtime.audit.verify()).ok


async def test_a_tier_cannot_be_avoided_by_splitting(bank):
    runtime = await bank()
    first, _ = await ask(runtime, 600, conversation="one")
    assert statuses(await approve(runtime, first, "lee")) == ["ok"]
    second, _ = await ask(runtime, 601, conversation="one")
    assert [step.roles for step in approval_request(second).line] == [["@lee"], ["dept_head"]]


@pytest.mark.parametrize(
    ("line", "says"),
    [
        ([{"manager": 1}, {"manager": 3}], "Step 2 .* no manager 3 levels up"),
        ([{"manager": 2}, {"roles": ["dept_head"]}], "Step 2 .* nobody signs twice"),
        ([{"manager": 1}, {"roles": ["compliance"], "count": 3}], "Step 2 .* only 2"),
    ],
)
async def test_a_line_that_cannot_be_filled_is_denied_at_once(bank, line, says):
    [result] = results((await ask(await bank(line), 5))[0])
    assert (result.status, result.rule) == ("denied", "approval.line.1")
    assert re.match(says, result.result)


async def test_nobody_signs_twice_or_leaves_a_later_step_unfillable(bank):
    line = [{"roles": ["team_lead"]}, {"roles": ["team_lead", "x"]}, {"roles": ["dept_head"]}]
    runtime = await bank(line, park={"roles": ["dept_head", "team_lead"]})
    waiting, id = await ask(runtime, 5)
    with pytest.raises(Refused, match="Step 3 needs park"):
        await runtime.approve(id, "park")
    await runtime.approve(id, "lee")
    with pytest.raises(Conflict, match="already approved"):
        await runtime.approve(id, "lee")
    assert statuses(await approve(runtime, waiting, "seo", "park")) == ["ok"]


async def test_simultaneous_votes_fill_one_step_once(bank, shop):
    runtime = await bank([{"roles": ["team_lead"]}, {"roles": ["dept_head"]}])
    waiting, id = await ask(runtime, 5)
    votes = [runtime.approve(id, name) for name in ("lee", "seo", "lee")]
    refused = await asyncio.gather(*votes, return_exceptions=True)
    assert sum(isinstance(error, Refused) for error in refused) == 2
    assert statuses(await approve(runtime, waiting, "park")) == ["ok"] and len(shop.keys) == 1


async def test_a_deputy_signs_for_one_person_once_and_on_record(bank):
    runtime = await bank(**away("lee", "choi"), **away("park", "choi"))
    waiting, id = await ask(runtime, 2000)
    await runtime.approve(id, "choi")
    [pending] = await runtime.approvals("park")
    assert [(s.user, s.on_behalf_of) for s in pending.line[0].signed] == [("choi", "lee")]
    with pytest.raises(Conflict):
        await runtime.approve(id, "choi")
    assert statuses(await approve(runtime, waiting, "park")) == ["ok"]


async def test_a_person_and_their_deputy_are_one_signature(bank):
    runtime = await bank([{"roles": ["compliance"], "count": 2}], **away("ahn", "choi"))
    _, id = await ask(runtime, 5)
    await runtime.approve(id, "ahn")
    with pytest.raises(Conflict, match="ahn has already"):
        await runtime.approve(id, "choi")


@pytest.mark.parametrize(
    ("users", "requester", "voter"),
    [
        (away("lee", "choi", TODAY + 2 * DAY, TODAY + 3 * DAY), "kim", "choi"),
        (away("lee", "choi", until=TODAY - DAY), "kim", "choi"),
        (away("lee", "kim"), "kim", "kim"),
        (away("lee", "choi"), "lee", "choi"),
        (away("lee", "choi") | away("choi", "ahn"), "kim", "ahn"),
        ({"choi": {"roles": ["@seo"]}}, "kim", "choi"),
    ],
    ids=["too early", "too late", "own request", "absent requester", "passed on", "role as name"],
)
async def test_who_may_not_sign_as_a_deputy(bank, users, requester, voter):
    runtime = await bank([{"roles": ["team_lead", "@seo"]}], **users)
    _, id = await ask(runtime, 5, user=requester)
    with pytest.raises(Refused):
        await runtime.approve(id, voter)


async def test_a_deputy_that_people_set_themselves(bank):
    runtime = await bank()
    lee, (waiting, id) = await runtime.users.get("lee"), await ask(runtime, 5)
    with pytest.raises(UsageError, match="no user"):
        await runtime.users.set_deputy(lee, Deputy(user="nobody", start=TODAY, until=TODAY + DAY))
    await runtime.users.set_deputy(lee, Deputy(user="choi", start=TODAY, until=TODAY + DAY))
    assert [pending.call for pending in await runtime.approvals("choi")] == [id]
    await runtime.users.set_deputy(lee, None)
    assert await runtime.approvals("choi") == []
    assert statuses(await approve(runtime, waiting, "lee")) == ["ok"]


async def test_a_revoked_signature_returns_the_request_to_its_step(bank, shop):
    runtime = await bank([{"roles": ["team_lead"]}, {"roles": ["dept_head"]}])
    waiting, _ = await ask(runtime, 5)
    await approve(runtime, waiting, "lee")
    await runtime.users.revoke("lee")
    again = await approve(runtime, waiting, "park")
    assert (approval_request(again).turn, shop.ledger) == (0, [])
    assert statuses(await approve(runtime, waiting, "seo")) == ["ok"]


async def test_a_manager_from_sign_on_and_a_change_of_manager(bank, shop):
    runtime = await bank()
    waiting, _ = await ask(runtime, 5, user=User(id="new", manager="lee"))
    await runtime.users.identify(User(id="new", manager="seo"))
    again = await approve(runtime, waiting, "lee")
    assert (approval_request(again).roles, shop.ledger) == (["@seo"], [])
    assert statuses(await approve(runtime, waiting, "seo")) == ["ok"]


@pytest.mark.parametrize("with_reason", [True, False])
async def test_a_request_that_is_sent_back_starts_again(bank, shop, with_reason):
    runtime = await bank()
    waiting, id = await ask(runtime, 2000)
    await runtime.approve(id, "lee")
    await runtime.send_back(id, "park", comment="Who asked? Call 010-1234-5678.")
    assert "sent it back" in (await runtime.wait(waiting.run)).waiting[0].text
    for person in ("lee", "park"):
        with pytest.raises(Refused):
            await runtime.approve(id, person)
    await (
        runtime.add_reason(id, "kim", reason="It was broken.")
        if with_reason
        else runtime.approve(id, "kim")
    )
    await runtime.wait(waiting.run)
    [pending] = await runtime.approvals("lee")
    texts = ["Who asked? Call 010-****-5678.", "It was broken."][: 1 + with_reason]
    assert ([c.text for c in pending.card.comments], pending.signed, shop.ledger) == (texts, [], [])
    assert statuses(await approve(runtime, waiting, "lee", "park")) == ["ok"]


async def test_a_plain_approval_that_was_sent_back_still_needs_its_approvers(open_runtime, shop):
    runtime = await open_runtime(refund_what_is_asked, *shop.tools)
    waiting, id = await ask(runtime, 5)
    await runtime.send_back(id, "lee", comment="Why?")
    again = await approve(runtime, waiting, "kim")
    assert (approval_request(again).roles, shop.ledger) == (["approver"], [])
    assert statuses(await approve(runtime, waiting, "lee", "park")) == ["ok"]


async def test_the_last_step_settles_an_unknown_outcome(bank, shop):
    runtime = await bank(**away("park", "choi"))
    shop.faults = [TimeoutError()]
    waiting, id = await ask(runtime, 2000)
    await approve(runtime, waiting, "lee", "park")
    with pytest.raises(Refused):
        await runtime.resolve(id, "lee", done=True)
    await runtime.resolve(id, "choi", done=True)
    assert statuses(await runtime.wait(waiting.run)) == ["unknown", "ok"]


@pytest.mark.parametrize(
    ("text", "says"),
    [
        ("tools: {refund: {approval: {line: [{}]}}}", "either `roles` or `manager`"),
        ("tools: {refund: {approval: {line: [{manager: 1, count: 2}]}}}", "one person"),
        ("tools: {refund: {approval: {count: 2, line: [{manager: 1}]}}}", "in its steps"),
        ("tools: {refund: {approval: {line: [{manager: 1, when: args.amt > 1}]}}}", "amt"),
        ("users: {kim: {manager: le}, lee: {}}", "lee"),
        ("users: {kim: {manager: lee}, lee: {manager: kim}}", "circle"),
        ("users: {kim: {deputy: {user: kim, from: 2027-01-04, until: 2027-01-05}}}", "own deputy"),
        ("users: {a: {}, b: {deputy: {user: a, from: 2027-01-06, until: 2027-01-05}}}", "before"),
        ("tools: {refund: {cap: [{max: 1}, {max: 2, within: week}]}}", r"cap\W1\W+within.*`month`"),
        ("tools: {refund: {cap: {max: 1, witin: 1d}}}", "within"),
        ("tools: {refund: {cap: [{max: 1, sum: args.amt}]}}", "amt"),
        (
            "tools: {refund: {cap: {max: 1, shared: x}}, add_note: {cap: {max: 2, shared: x}}}",
            "another",
        ),
        ("tools: {refund: {require: [{rule: business_day}]}}", "needs a calendar"),
        ("calendar: {country: Korea}", "ISO code"),
    ],
)
async def test_a_wrong_policy_stops_start_up_with_its_line(tmp_path, shop, text, says):
    file = tmp_path / "mapae.yaml"
    file.write_text(f"models: {{default: {{url: 'http://127.0.0.1:9', name: x}}}}\n{text}\n")
    with pytest.raises(ConfigError, match=f"2.*{says}"):
        async with Runtime.open(file, tools=shop.tools):
            pass
