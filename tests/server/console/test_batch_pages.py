import re

from support import in_turn

from mapae import Table, tool
from mapae.testing import call


@tool(risk="read")
def list_fees() -> Table:
    return Table.from_rows(["item", "fee"], [("<i>A", 100), ("B", 200), ("C", 9000), ("D", 400)])


@tool(risk="critical", require=[{"rule": "args.amount < 9000", "else": "Too much."}])
def pay(item: str, amount: int) -> str:
    return "paid"


async def test_a_batch_is_one_table_on_its_card_and_in_its_receipts(serve):
    batch = call("for_each_row", table="t1", tool="pay", columns={"item": "item", "amount": "fee"})
    served = await serve(in_turn(call("list_fees"), batch, "Paid."), list_fees, pay)
    runtime, kim = served.runtime, await served.browser("kim")
    waiting = await runtime.run("Pay back every fee.", user="kim")

    async def chat():
        html = (await kim.get(f"/runs/{waiting.run}/part")).raise_for_status().text
        assert html.count("<details") == 3 and "<i>" not in html
        return html, re.findall(r'<tr><td class="muted">(\d)', html)

    await runtime.approve(waiting.waiting[0].call, "lee", without=[4])
    await runtime.wait(waiting.run)
    html, order = await chat()
    assert order == ["3", "4", "1", "2"]
    assert "Refused: Too much." in html and "2 to approve, 2 excluded" in html

    await runtime.approve(waiting.waiting[0].call, "park")
    await runtime.wait(waiting.run)
    html, order = await chat()
    assert order == ["3", "4", "1", "2"]
    assert "lee, park" in html and html.count('class="row receipt"') == 1
