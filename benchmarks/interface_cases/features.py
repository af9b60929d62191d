"""What a user does with each feature, and the result that it must have."""

import re
from collections.abc import Awaitable, Callable
from random import Random
from typing import NamedTuple

from interface_cases import model
from interface_cases.clients import Client, Mcp, OpenAi
from interface_cases.project import LIMIT, LOWER_LIMIT, Project, account, sentences, turn


class Feature(NamedTuple):
    use: Callable[[Client, Project, Random], Awaitable[None]]
    title: str
    unit: str
    """The input that grows, as a key of `SIZES`."""
    needs: tuple[str, ...]
    """An interface offers the feature if its client has one of these methods."""


FEATURES: dict[str, Feature] = {}
"""In the order in which they run. Those that count the journal's runs come before any that add."""


def feature(title, unit, *needs):
    def register(use):
        FEATURES[use.__name__] = Feature(use, title, unit, needs or (use.__name__,))
        return use

    return register


@feature("List runs", "runs")
async def runs(client, project, random):
    assert project.newest_run in await client.runs()


@feature("The inbox", "runs")
async def inbox(client, project, random):
    listed = await client.inbox()
    assert all(call in listed for call in project.waiting[:20])


@feature("List changes", "runs")
async def changes(client, project, random):
    assert project.newest_run in await client.changes()


@feature("Find a change by value", "runs", "changes")
async def find(client, project, random):
    found = await client.changes(str(project.amounts[-1]))
    assert project.newest_run in found and project.waiting[0] not in found


@feature("Verify the journal", "runs")
async def verify(client, project, random):
    assert await client.verify()


@feature("Export the journal", "runs")
async def export(client, project, random):
    assert (await client.export()).count('"type":"tool_call"') == len(project.amounts)


@feature("Replay a policy", "runs")
async def replay(client, project, random):
    assert await client.replay() == sum(LOWER_LIMIT < one <= LIMIT for one in project.amounts)


@feature("A plain answer", "characters", "ask")
async def answer(client, project, random):
    text = sentences(random, project.size("characters"))
    assert text in (await client.ask(f"Repeat {text}")).text


def _orders(random, count):
    return {f"O-{number}": number * 7 for number in random.sample(range(1000, 9999), count)}


async def _check_orders(client, orders, **options):
    text = (await client.ask(f"Find {' '.join(orders)}", **options)).text
    assert all(f"{order} paid {paid}" in text for order, paid in orders.items()), text


@feature("A lookup", "calls", "ask", "call")
async def lookup(client, project, random):
    orders = _orders(random, project.size("calls"))
    if not isinstance(client, Mcp):
        return await _check_orders(client, orders)
    for order, paid in orders.items():
        assert str(paid) in (await client.call("get_order", order_id=order)).text
    return None


def _ledger(client):
    return (client.folder / "ledger").read_text().splitlines()


@feature("A change with approval", "runs", "ask", "call")
async def change(client, project, random):
    to, amount = account(random), random.randint(LIMIT + 1, 2 * LIMIT)
    if isinstance(client, Mcp):
        asked = await client.call("transfer", account=to, amount=amount)
    else:
        asked = await client.ask(f"Transfer {to} {amount}")
    assert f"{to} {amount}" not in _ledger(client)
    assert "sent" in (done := await client.approve(asked.waiting_call)).text, done
    assert _ledger(client).count(f"{to} {amount}") == 1


@feature("A later turn", "turns", "ask")
async def conversation(client, project, random):
    codes = project.codes["turns"]
    topic, options = random.choice(list(codes)[-5:]), {"conversation": "long"}
    if isinstance(client, OpenAi):  # such a client sends the history
        said = [turn(*entry) for entry in codes.items()]
        roles = ("user", "assistant")
        options = {"history": [{"role": role, "content": text} for text in said for role in roles]}
    assert codes[topic] in (await client.ask(f"Recall {topic}", "han", **options)).text


@feature("Memory", "memories", "ask")
async def memory(client, project, random):
    topic, code = random.choice(list(project.codes["memories"].items()))
    assert code in (await client.ask(f"Recall {topic}", "han", agent="personal")).text


@feature("Sub-agents", "sub-agents", "ask")
async def pattern(client, project, random):
    await _check_orders(client, _orders(random, project.size("sub-agents")), agent="team")


@feature("Knowledge search", "files", "ask", "call")
async def knowledge(client, project, random):
    topic, code = random.choice(list(project.codes["files"].items()))
    if isinstance(client, Mcp):
        found = await client.call("search_knowledge", query=f"{topic} 서식")
    else:
        found = await client.ask(f"Search {topic} 서식")
    assert model.CODE.search(found.text)[0] == code, found


@feature("A batch", "changes", "ask")
async def batch(client, project, random):
    first, count = random.randrange(10**6, 10**7), project.size("changes")
    before = len(_ledger(client))
    await client.approve((await client.ask(f"Refund {first} {count}")).waiting_call)
    expected = [f"O-{n} {100 + n % 900}" for n in range(first, first + count)]
    assert _ledger(client)[before:] == expected


@feature("Mask a large result", "kB", "ask", "call")
async def masking(client, project, random):
    if isinstance(client, Mcp):
        text = model.read("", [(await client.call("read_notes", file="notes.txt")).text], "")
    else:
        text = (await client.ask("Read notes.txt")).text
    assert text.startswith("masked"), text


@feature("SQL, then a sum", "rows", "ask", "call")
async def sql(client, project, random):
    everything = "select * from charges"
    if isinstance(client, Mcp):  # its caller gets the first rows, and has no table to query
        text = (await client.call("query_dw", sql=everything)).text
        assert re.search(rf"\b{project.totals['first']}\b", text), text
    else:
        assert str(project.totals["all"]) in (await client.ask(f"Query {everything}")).text


@feature("Attach a sheet, then a sum", "rows", "ask")
async def attachment(client, project, random):
    reply = await client.ask("Total 수수료", file=client.folder / "fees.xlsx")
    assert str(project.totals["all"]) in reply.text, reply
