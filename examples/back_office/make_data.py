"""Writes a made-up bank's database and a sheet of its overcharged fees, next to this file."""

import random
import sqlite3
from contextlib import closing
from pathlib import Path

from xlsxwriter import Workbook

HERE = Path(__file__).parent
BRANCHES = ["Gangnam", "Jongno", "Pangyo", "Busan"]
SCHEMA = """
drop table if exists charges;
drop table if exists refunds;
create table charges (
    charge_id text primary key, branch text, customer_name text, account_number text, fee integer
);
create table refunds (
    request_key text primary key, charge_id text unique, amount integer, clerk text
);
"""


def make_charges(pick: random.Random, count: int) -> list[tuple]:
    return [
        (
            f"C-{1001 + n}",
            pick.choice(BRANCHES),
            "".join(map(pick.choice, ("김이박최정", "민서지현수", "연훈우진호"))),
            f"110-{pick.randrange(100, 999)}-{pick.randrange(10**6):06}",
            pick.randrange(5_000, 30_000, 500),
        )
        for n in range(count)
    ]


def write_sheet(rows: list[list]) -> None:
    """Save it as a person would, with a title, amounts as text and a total row."""
    with Workbook(HERE / "overcharged.xlsx") as book:
        sheet = book.add_worksheet("Overcharged")
        sheet.set_column(0, 4, 18)
        sheet.write(0, 0, "Overcharged transfer fees")
        sheet.write_row(2, 0, ["charge_id", "branch", "customer_name", "account", "overcharge"])
        total = ["Total", "", "", "", sum(row[-1] for row in rows)]
        for number, (*cells, amount) in enumerate([*rows, total], 3):
            sheet.write_row(number, 0, [*cells, f"{amount:,}원"])


def make_data(charge_count: int = 1_000) -> list[list]:
    """Write both files, and return the sheet's rows. Every fifth charge is in it."""
    pick = random.Random(1)
    charges = make_charges(pick, charge_count)
    rows = [[*charge[:4], pick.randrange(500, 5_000, 100)] for charge in charges[::5]]
    rows[6][-1] = 45_000  # a typing mistake: more than the fee itself
    with closing(sqlite3.connect(HERE / "bank.db")) as db, db:
        db.executescript(SCHEMA)
        db.executemany("insert into charges values (?, ?, ?, ?, ?)", charges)
        charge_id, *_, amount = rows[2]  # someone has already refunded this one
        db.execute("insert into refunds values ('by-hand', ?, ?, 'yoon')", (charge_id, amount))
    write_sheet(rows)
    return rows


if __name__ == "__main__":
    print(f"Wrote bank.db, and overcharged.xlsx with {len(make_data())} rows.")
