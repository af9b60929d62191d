"""The made-up bank behind the three servers: one SQLite file."""

import sqlite3
from contextlib import closing
from pathlib import Path

from mcp.server.mcpserver.exceptions import ToolError

TABLES = """
CREATE TABLE IF NOT EXISTS notes (customer_id, text, employee);
CREATE TABLE IF NOT EXISTS tickets (customer_id, subject, employee);
CREATE TABLE IF NOT EXISTS outbox (recipient, subject, body);
CREATE TABLE IF NOT EXISTS transfers (key PRIMARY KEY, customer_id, to_account, amount, employee);
"""
CUSTOMERS = {
    "C-1001": {"name": "김민준", "phone": "010-2345-6789", "email": "minjun@example.com"},
    "C-1002": {"name": "이서연", "phone": "010-9876-5432", "email": "seoyeon@example.com"},
}
OPENING_BALANCES = {"C-1001": 8_000_000, "C-1002": 350_000}


def sql(statement: str, *values: object) -> list[dict]:
    with closing(sqlite3.connect(Path(__file__).with_name("bank.db"))) as database, database:
        database.row_factory = sqlite3.Row
        database.executescript(TABLES)
        return [dict(row) for row in database.execute(statement, values)]


def known(customer_id: str) -> str:
    if customer_id not in CUSTOMERS:
        raise ToolError(f"There is no customer {customer_id}.")
    return customer_id
