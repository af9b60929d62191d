"""The document system's MCP server. Its e-mail goes to a table, and no further."""

from typing import Literal

from bank import sql
from mcp.server.mcpserver import MCPServer

server = MCPServer("documents", log_level="ERROR")

DOCUMENTS = {
    "fees": "A transfer at the desk costs 1,000 won. A replacement card costs 2,000 won.",
    "lost_card": "Block the card at once, and open a ticket. A new one arrives in five days.",
    "transfer_limits": "A clerk may send 5,000,000 won a day, with two approvers each time.",
}


@server.tool()
def read_document(name: Literal["fees", "lost_card", "transfer_limits"]) -> str:
    """Read one of the bank's guides."""
    return DOCUMENTS[name]


@server.tool()
def send_email(to: str, subject: str, body: str) -> str:
    """Send an e-mail to a customer."""
    sql("INSERT INTO outbox VALUES (?, ?, ?)", to, subject, body)
    return "Sent."


if __name__ == "__main__":
    server.run()
