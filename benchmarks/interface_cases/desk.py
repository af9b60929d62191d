"""The project's tools and its pattern. The benchmark copies this file into the project."""

from pathlib import Path

from mapae import Table, tool

HERE = Path(__file__).parent


def record(line: str) -> None:
    with (HERE / "ledger").open("a") as ledger:
        print(line, file=ledger)


@tool(risk="read", trusted=True)
async def get_order(order_id: str) -> dict:
    """Look up one order."""
    return {"order_id": order_id, "paid": int(order_id[2:]) * 7, "state": "delivered"}


@tool(risk="read", trusted=True)
async def get_account(account: str) -> dict:
    """Look up an account."""
    return {"balance": 90_000_000, "state": "open"}


@tool(risk="write", trusted=True)
async def transfer(account: str, amount: int) -> str:
    """Send money."""
    record(f"{account} {amount}")
    return "sent"


@tool(risk="read")
def read_notes(file: str) -> str:
    """Read the notes of calls with customers."""
    return (HERE / file).read_text("utf-8")


@tool(risk="read", trusted=True)
def list_fees(first: int, count: int) -> Table:
    """List the fees to refund."""
    rows = [(f"O-{n}", 100 + n % 900) for n in range(first, first + count)]
    return Table.from_rows(["order_id", "fee"], rows)


@tool(risk="write", trusted=True)
async def refund(order_id: str, amount: int) -> str:
    """Refund a fee."""
    record(f"{order_id} {amount}")
    return "refunded"


async def one_agent_each(run) -> str:
    """Look up each order of the request in a sub-agent of its own."""
    orders = run.request.split()[1:]
    return " ".join(await run.gather(*(run.agent(order, f"Find {order}") for order in orders)))
