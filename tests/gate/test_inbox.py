"""The inbox's views, search and cursor, and the states that calls are shown in."""

import asyncio

import pytest
import sqlalchemy as sa
from support import approve

from mapae import tool
from mapae.errors import UsageError
from mapae.journal.indexes import search
from mapae.journal.indexes.backfill import backfill
from mapae.journal.tables import decisions, runs, search_terms, settings
from mapae.server.rendering.i18n import ENGLISH
from mapae.server.rendering.run_summary import summary_lines
from mapae.testing import call
from mapae.tools import NoReply


@tool(risk="critical", require=[{"rule": "args.amount < 1000000", "else": "Too much."}])
def pay(account: str, amount: float, memo: str = "", lines: list[dict] | None = None) -> str:
    """Pay."""
    if memo == "lost":
        raise NoReply("No reply.")
    return "paid"


async def request(runtime, amount, user="kim", tool="pay", **more):
    arguments = {"account": "A-1", "amount": amount} | more
    return await runtime.wait((await runtime.call(tool, arguments, user=user)).run)


async def amounts(runtime, user, **options):
    return [one.arguments["amount"] for one in await runtime.approvals(user, **options)]


async def sql(runtime, *statements):
    await runtime._journal.database.write(lambda c: [c.execute(one) for one in statements])


async def test_search_ignores_spelling_and_stays_in_the_tenant(open_runtime):
    runtime = await open_runtime([], pay)
    more = {"memo": "배송 중 파손으로 010-2345-6789", "lines": [{"order": "Ord-77/b", "rate": 1.5}]}
    wanted = await request(runtime, 39000, account="110-123-456789", **more)
    await request(runtime, 15, user="han")
    await request(runtime, 39000, user="yoon", account="110-123-456789")
    found = ["110123456789", "110 123 456789", " １１０-123-456789", "39,000", "₩39,000.00", "1.50"]
    found += ["39000원", "ord77b", "ORD-77/B", "파손", "01023456789", "+82 10-2345-6789", "KIM"]
    found += ["kim 39,000", wanted.run, wanted.waiting[0].call]
    for text in found:
        assert await amounts(runtime, "lee", search=text) == [39000], text
    for text in ("110-123", "3900", "han 39000", "%", "' OR 1=1 --", "\0", "\ud800"):
        assert await amounts(runtime, "lee", search=text) == [], text
    assert await amounts(runtime, "han", search="39000") == []
    assert await amounts(runtime, "lee", requester="HAN", tool="Pay") == [15]
    with pytest.raises(UsageError, match="20 words"):
        await runtime.approvals("lee", search=" ".join(map(str, range(30))))


async def test_each_view_and_a_cursor_that_survives_decisions(open_runtime):
    runtime = await open_runtime([], pay)
    asked = {n: await request(runtime, n) for n in range(1, 6)}
    await approve(runtime, asked[1], "lee")
    await approve(runtime, asked[2], "lee", "park")
    after = asked[2].waiting[0].call
    assert await amounts(runtime, "lee", view="turn", after=after, limit=2) == [3, 4]
    assert await amounts(runtime, "lee", after=after, newest_first=True) == [1]
    assert await amounts(runtime, "lee", view="others") == [1]
    assert await amounts(runtime, "lee", view="decided", newest_first=True) == [2, 1]
    assert await amounts(runtime, "kim", view="others", offset=1) == [3, 4, 5]
    assert [await runtime.count_approvals(name) for name in ("kim", "lee", "park")] == [0, 3, 4]
    with pytest.raises(UsageError, match="must be a call"):
        await runtime.approvals("yoon", after=after)

    await runtime.wait((await runtime.send_back(asked[1].waiting[0].call, "park", comment="?")).run)
    assert await amounts(runtime, "kim", view="turn") == [1]
    await runtime.wait((await runtime.add_reason(asked[1].waiting[0].call, reason="Rent")).run)
    assert await amounts(runtime, "lee", view="turn") == [1, 3, 4, 5]

    await runtime.pause()
    await approve(runtime, asked[3], "lee", "park")
    [held] = await runtime.approvals("choi", view="others")
    assert (held.state, held.my_turn, held.signed) == ("held", False, ["lee", "park"])
    assert (await runtime.audit.verify()).ok


async def test_each_ending_has_its_own_state_and_reason(open_runtime):
    @tool(approval={"expires": "0.01s"})
    def hurry(account: str, amount: int) -> None:
        """Pay soon."""

    runtime = await open_runtime([], pay, hurry)
    asked = [await request(runtime, n) for n in (1, 2, 3, 2_000_000)]
    await runtime.deny(asked[0].waiting[0].call, "kim", "Wrong order")
    await runtime.deny(asked[1].waiting[0].call, "lee", "No photo")
    await runtime.cancel(asked[2].run)
    asked.append(await request(runtime, 4, tool="hurry"))
    await asyncio.sleep(0.02)
    ended = [await runtime.wait(one.run) for one in asked]
    states = [one.receipts[0].state for one in ended]
    assert states == ["withdrawn", "declined", "cancelled", "refused", "expired"]
    reasons = ["by kim: Wrong order", "by lee: No photo", "ended first", "Too much.", "in time"]
    for outcome, reason in zip(ended, reasons, strict=True):
        assert reason in " ".join(summary_lines(outcome, ENGLISH))


async def test_opposite_verdicts_are_a_dispute_for_both_to_look_at_again(open_runtime):
    runtime = await open_runtime([], pay)
    lost = await approve(runtime, await request(runtime, 1, memo="lost"), "lee", "park")
    await runtime.resolve(lost.waiting[0].call, "lee", done=True, reason="In the ledger")
    assert await amounts(runtime, "lee", view="turn") == []
    await runtime.resolve(lost.waiting[0].call, "park", done=False, reason="Not there")
    [card] = await runtime.approvals("lee", view="turn")
    verdicts = [(one.user, one.done, one.reason) for one in card.verdicts]
    assert verdicts == [("lee", True, "In the ledger"), ("park", False, "Not there")]
    assert (card.state, card.my_turn) == ("disputed", True)


async def test_a_card_quotes_earlier_messages_only_to_explain_a_reply(open_runtime, shop):
    reason = "O-17이 파손되어 39000원을 돌려줘야 해요."

    def script(request):
        said = " ".join(message.content for message in request.messages if message.role == "user")
        if "그렇게" in said or "Refund" in said:
            return call("refund", order_id="O-17", amount=39000)
        return "환불해 드릴까요?" if reason in said else "Noted."

    runtime, cards = await open_runtime(script, *shop.tools), []
    for name, last in (("a", "네, 그렇게 해 주세요"), ("b", "Refund 39000 on O-17.")):
        for message in ("I am on leave.", reason, last):
            outcome = await runtime.run(message, conversation=name)
        cards += await runtime.approvals()
        await runtime.wait((await runtime.cancel(outcome.run)).run)
    first, second = cards
    assert first.card.earlier_messages == [reason]
    assert second.card.earlier_messages == []


async def test_the_index_is_rebuilt_verified_and_loses_words_on_erasure(open_runtime):
    runtime = await open_runtime([], pay)
    asked = await request(runtime, 7, account="110-123-456789", memo="broken vase")
    paid = await approve(runtime, asked, "lee", "park")
    due = settings.insert().values(name="backfilled_up_to", value="")

    async def finds(text):
        journal = runtime._journal

        def find(connection):
            matches = search.matching(connection, journal.digest, text, runs.c.id)
            return connection.scalars(sa.select(runs.c.id).where(matches)).all()

        return await journal.database.read(find) == [paid.run]

    for table in (search_terms, decisions):
        await sql(runtime, table.delete())
        assert "index" in (await runtime.audit.verify()).fault
        await sql(runtime, due)
        await backfill(runtime._journal)
        assert (await runtime.audit.verify()).ok
    assert await amounts(runtime, "lee", view="decided", search="vase") == [7]

    await runtime.audit.delete_conversation(paid.conversation, by=await runtime.users.get("kim"))
    assert await finds("110123456789") and not await finds("vase")
    [card] = await runtime.approvals("lee", view="decided")
    assert (card.erased, card.state, card.signed) == (True, "ok", ["lee", "park"])
    await sql(runtime, sa.delete(search_terms), due)
    await backfill(runtime._journal)
    assert await finds("110-123-456789")
