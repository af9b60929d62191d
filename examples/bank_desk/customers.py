"""The customer system's MCP server."""

from typing import Any

from bank import CUSTOMERS, known, sql
from mcp.server.mcpserver import MCPServer
from mcp.server.mcpserver.exceptions import ToolError

server = MCPServer("customers", log_level="ERROR")


@server.tool()
def lookup_customer(phone: str) -> dict[str, Any]:
    """Find a customer by phone number, with the desk's notes on them."""
    for customer_id, customer in CUSTOMERS.items():
        if customer["phone"].replace("-", "") == phone.replace("-", ""):
            notes = sql("SELECT text, employee FROM notes WHERE customer_id = ?", customer_id)
            return {"customer_id": customer_id, **customer, "notes": notes}
    raise ToolError("No customer has that phone number.")


@server.tool()
def add_note(customer_id: str, text: str, employee: str) -> str:
    """Add a note to a customer's file."""
    sql("INSERT INTO notes VALUES (?, ?, ?)", known(customer_id), text, employee)
    return "Noted."


@server.tool()
def open_ticket(customer_id: str, subject: str, employee: str) -> dict[str, Any]:
    """Open a ticket for the back office."""
    statement = "INSERT INTO tickets VALUES (?, ?, ?) RETURNING 'T-' || rowid AS ticket"
    return sql(statement, known(customer_id), subject, employee)[0]


if __name__ == "__main__":
    server.run()
