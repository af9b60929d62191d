"""The shop's tools. What each may do is stated in mapae.yaml."""

import sqlite3
from contextlib import closing
from pathlib import Path

from mapae import Context, ToolError, tool

HERE = Path(__file__).parent

ORDERS: dict[str, dict[str, str | int]] = {
    "O-1001": {"item": "Celadon tea set", "paid": 58000, "status": "in transit", "at": "Daejeon"},
    "O-1002": {"item": "Stone rice bowl", "paid": 39000, "status": "delivered"},
    "O-1003": {"item": "Hanji floor lamp", "paid": 240000, "status": "delivered"},
}
CUSTOMERS = {"010-0000-1001": "C-31", "010-0000-1002": "C-47"}
ORDERS_OF = {"C-31": ["O-1001"], "C-47": ["O-1003", "O-1002"]}


def open_ledger() -> sqlite3.Connection:
    """The shop's own books. Mapae's journal is another database."""
    ledger = sqlite3.connect(HERE / "ledger.db", isolation_level=None)
    ledger.execute(
        "CREATE TABLE IF NOT EXISTS refunds (number INTEGER PRIMARY KEY, key TEXT UNIQUE,"
        " order_id TEXT, amount INTEGER, employee TEXT)"
    )
    return ledger


@tool
def find_customer(phone: str) -> dict[str, str]:
    """Find a customer by phone number."""
    if phone not in CUSTOMERS:
        raise ToolError("No customer has that phone number.")
    return {"customer_id": CUSTOMERS[phone]}


@tool
def list_orders(customer_id: str) -> list[dict[str, str | int]]:
    """List a customer's orders."""
    return [
        {"order_id": order_id, "item": ORDERS[order_id]["item"], "paid": ORDERS[order_id]["paid"]}
        for order_id in ORDERS_OF.get(customer_id, [])
    ]


@tool
def get_order(order_id: str) -> dict[str, str | int]:
    """Look up an order and where it is."""
    if order_id not in ORDERS:
        raise ToolError(f"There is no order {order_id}. An order id looks like O-1234.")
    with closing(open_ledger()) as ledger:
        refunds = ledger.execute("SELECT amount FROM refunds WHERE order_id = ?", [order_id])
        return {**ORDERS[order_id], "refunded": sum(amount for (amount,) in refunds)}


@tool
def refund(order_id: str, amount: int, employee: str, ctx: Context) -> dict[str, str | int]:
    """Refund an amount in won for an order."""
    with closing(open_ledger()) as ledger:
        # The key is the same on every attempt at one refund, so a second attempt pays nothing.
        ledger.execute(
            "INSERT OR IGNORE INTO refunds (key, order_id, amount, employee) VALUES (?, ?, ?, ?)",
            [ctx.key, order_id, amount, employee],
        )
        [(number,)] = ledger.execute("SELECT number FROM refunds WHERE key = ?", [ctx.key])
    return {"refund_id": f"R-{number}", "amount": amount, "status": "refunded"}
