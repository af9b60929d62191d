"""Which changes count as the same one, and what then happens."""

import pytest
from support import approval_request, approve, results, statuses

from mapae import tool
from mapae.testing import call
from mapae.tools import NoReply

FREEZE, UNFREEZE = (call(name, card_id="K-7") for name in ("freeze", "unfreeze"))
RENT = {"account_id": "A-1", "amount": 500, "memo": "rent"}


@pytest.fixture
def cards():
    done = []

    @tool(risk="write", trusted=True)
    async def freeze(card_id: str) -> str:
        done.append(("freeze", card_id))
        return "frozen"

    @tool(risk="write", trusted=True)
    async def unfreeze(card_id: str) -> str:
        done.append(("unfreeze", card_id))
        return "active"

    return done, (freeze, unfreeze)


async def test_a_result_is_replayed_only_if_nothing_has_changed_since(open_runtime, cards):
    done, tools = cards
    runtime = await open_runtime([FREEZE, UNFREEZE, UNFREEZE, FREEZE, "That is all."], *tools)
    waiting = await runtime.run("Freeze K-7, unfreeze it, and freeze it again.")
    _, first, replayed = results(waiting)
    assert (replayed.repeat_of, approval_request(waiting).card.why) == (first.call, "repeat")
    outcome = await approve(runtime, waiting, "kim")
    assert [name for name, _ in done] == ["freeze", "unfreeze", "freeze"]
    assert [(r.tool, r.status) for r in outcome.receipts] == [(name, "ok") for name, _ in done]


@pytest.mark.parametrize(("other_card", "is_replayed"), [("K-7", False), ("K-8", True)])
async def test_no_replay_once_another_run_has_changed_the_record(
    open_runtime, cards, other_card, is_replayed
):
    done, tools = cards
    colleague = await open_runtime([call("unfreeze", card_id=other_card), "That is all."], *tools)

    @tool(risk="read", trusted=True)
    async def meanwhile() -> None:
        await colleague.run(f"Unfreeze {other_card}.", user="han")

    script = [FREEZE, call("meanwhile"), FREEZE, "That is all."]
    runtime = await open_runtime(script, *tools, meanwhile)
    outcome = await runtime.run("Freeze K-7.")
    assert bool(results(outcome)[-1].repeat_of) == is_replayed
    if not is_replayed:
        assert approval_request(outcome).card.why == "repeat"
        await approve(runtime, outcome, "kim")
    assert done[1:] == [("unfreeze", other_card)] + [("freeze", "K-7")] * (not is_replayed)


async def test_an_unknown_change_is_found_whatever_it_was_indexed_by(open_runtime):
    sent = []

    @tool(risk="write")
    async def transfer(account_id: str, amount: int, memo: str) -> None:
        sent.append(memo)
        raise NoReply

    every_argument = {"transfer": {"same_if": list(RENT)}}  # as 0.1.0 indexed it
    before = await open_runtime([call("transfer", **RENT)], transfer, tools=every_argument)
    [lost] = results(await before.run("Send 500 to A-1."))
    runtime = await open_runtime([call("transfer", **RENT | {"memo": "for May"})], transfer)
    [earlier] = approval_request(await runtime.run("Send 500 to A-1.")).card.earlier
    assert (earlier.call, earlier.status, sent) == (lost.call, "unknown", ["rent"])


async def test_ids_that_differ_in_case_lead_to_a_question(open_runtime, cards):
    done, tools = cards
    script = [call("freeze", card_id=id) for id in ("aB-7", "Ab-7")]
    runtime = await open_runtime([*script, "That is all."], *tools)
    waiting = await runtime.run("Freeze aB-7 and Ab-7.")
    assert approval_request(waiting).card.earlier[0].arguments == {"card_id": "aB-7"}
    assert statuses(await approve(runtime, waiting, "kim")) == ["ok", "ok"]
    assert done == [("freeze", "aB-7"), ("freeze", "Ab-7")]


@pytest.mark.parametrize(
    ("first", "edit", "second"),
    [
        ("unknown", {}, "denied"),
        ("unknown", {"memo": " Rent"}, "denied"),
        ("unknown", {"memo": "the rent for May"}, "asks"),
        ("unknown", {"payee": "my landlord"}, "asks"),
        ("unknown", {"account_id": "a-1"}, "asks"),
        ("unknown", {"date": "2027-05-02"}, "asks"),
        ("ok", {"date": "2027-06-01"}, "ok"),
        ("ok", {"memo": "the rent for May"}, "asks"),
        ("unknown", {"amount": 700}, "ok"),
        ("unknown", {"account_id": "A-2"}, "ok"),
    ],
)
async def test_free_text_does_not_make_a_change_another(open_runtime, first, edit, second):
    sent = []

    @tool(risk="write")
    async def transfer(
        account_id: str, amount: int, memo: str, payee: str = "", date: str = ""
    ) -> None:
        sent.append(memo)
        if first == "unknown" and len(sent) == 1:
            raise NoReply

    script = [call("transfer", **RENT), *["That is all."] * (first == "ok")]
    runtime = await open_runtime(
        [*script, call("transfer", **RENT | edit), "That is all."], transfer
    )
    before = await runtime.run("Send 500 to A-1.")
    again = await runtime.run("Send {amount} to {account_id}, my landlord.".format(**RENT | edit))
    if second == "asks":
        [earlier] = approval_request(again).card.earlier
        assert (earlier.call, earlier.status) == (results(before)[0].call, first)
        assert earlier.arguments == RENT
    else:
        assert statuses(again) == [second]
    assert len(sent) == (2 if second == "ok" else 1)
