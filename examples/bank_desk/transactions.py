"""The ledger's MCP server."""

from typing import Any

from bank import OPENING_BALANCES, known, sql
from mcp.server.mcpserver import MCPServer

server = MCPServer("transactions", log_level="ERROR")


@server.tool()
def get_account(customer_id: str) -> dict[str, Any]:
    """A customer's balance in won, and their transfers."""
    sent = sql("SELECT to_account, amount FROM transfers WHERE customer_id = ?", known(customer_id))
    balance = OPENING_BALANCES[customer_id] - sum(row["amount"] for row in sent)
    return {"balance": balance, "transfers": sent}


@server.tool()
def transfer(customer_id: str, to_account: str, amount: int, employee: str, key: str) -> str:
    """Send won from a customer's account to another account."""
    values = key, known(customer_id), to_account, amount, employee
    sql("INSERT OR IGNORE INTO transfers VALUES (?, ?, ?, ?, ?)", *values)  # once for each key
    return f"Sent {amount:,} won."


if __name__ == "__main__":
    server.run()
