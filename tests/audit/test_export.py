import csv
import io
import json
from datetime import timedelta

import pytest
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey

from mapae import tool
from mapae.audit import Query
from mapae.audit.export import read_public_key, verify_export
from mapae.journal.events import now
from mapae.users import User

ADMIN = User(id="admin")


async def exported(runtime, format="jsonl", **query):
    file = io.BytesIO()
    await runtime.audit.export(file, Query(**query), by=ADMIN, format=format)
    return file.getvalue()


@pytest.fixture
async def check(paid, tmp_path):
    key = read_public_key((await paid.audit.public_key()).encode())

    def check(lines, key=key):
        (tmp_path / "export").write_bytes(b"\r\n".join(lines))
        return verify_export(tmp_path / "export", key)

    return check


@pytest.mark.parametrize("query", [{}, {"user": "lee"}])
async def test_an_export_verifies_with_the_public_key_alone(paid, check, query):
    await paid.run("Another", user="yoon")
    lines = (await exported(paid, **query)).splitlines()
    report = check(lines)
    assert (report.fault, report.runs, report.unsealed) == ("", 1 if query else 4, 0)
    assert "환불" not in str([json.loads(line) for line in lines])

    assert "another key" in check(lines, Ed25519PrivateKey.generate().public_key()).fault
    assert "was edited" in check([line.replace(b"39000", b"3900") for line in lines]).fault
    assert "was reordered" in check([lines[1], lines[0], *lines[2:]]).fault
    assert not check([line for line in lines if paid.paid.run.encode() not in line]).ok
    for gone in range(len(lines)):
        assert not check(lines[:gone] + lines[gone + 1 :]).ok


async def test_runs_are_chosen_by_time_user_tool_and_tenant(paid):
    first, between = paid.paid.run, now()
    second = (await paid.run("Another", user="yoon")).run

    async def found(**query):
        return [
            trail.run
            for trail in await paid.audit.search(Query(**query))
            if trail.agent != "config"
        ]

    assert await found() == await found(tool="refund") == [second, first]
    assert await found(user="kim") == await found(user="park") == [first]
    assert await found(since=between) == await found(tenant="busan") == [second]
    assert await found(until=between) == await found(run=first) == [first]
    assert await found(since=now() + timedelta(1)) == await found(tool="REFUND") == []
    assert await found(user="%") == await found(user="\0") == []


async def test_the_csv_says_who_did_what_and_holds_no_formula(paid):
    for name in ("=1+1", "+김", "-1", "@x", "\t=1", "＝1", "a\n=1"):
        await paid.run("Hi", user=User(id=name, tenant=name))
    data = await exported(paid, "csv")
    assert data.startswith(b"\xef\xbb\xbf")
    rows = list(csv.DictReader(io.StringIO(data.decode("utf-8-sig"), newline="")))
    assert not [
        cell for row in rows for cell in row.values() if cell.startswith(tuple("=+-@\t\r＝"))
    ]
    assert "'+김" in {row["user"] for row in rows}

    mine = [row for row in rows if row["run"] == paid.paid.run]
    told = [(row["type"], row["actor"], row["tool"], row["outcome"]) for row in mine]
    assert {
        ("run_started", "kim", "", ""),
        ("vote", "lee", "refund", "approved"),
        ("tool_result", "", "refund", "ok"),
    } <= set(told)
    assert any(row["model"] for row in mine)
    assert {json.loads(row["arguments"])["amount"] for row in mine if row["arguments"]} == {39000}


@pytest.mark.parametrize(
    ("contract", "clear"),
    [
        ({}, set()),
        ({"cap": {"sum": "args.amount", "max": 10**9}}, {"amount"}),
        ({"cap": {"sum": "args.pin > 0 ? 1 : 0", "max": 9}, "audit": ["amount"]}, {"amount"}),
    ],
)
async def test_a_number_is_a_clear_fact_only_where_the_contract_says_so(
    open_runtime, contract, clear
):
    def pay(no: int, pin: int, amount: int, urgent: bool) -> str:
        return "Paid."

    given = {"no": 4173659, "pin": 482719, "amount": 39000, "urgent": True}
    tools = {"pay": {"risk": "write", **contract}}
    runtime = await open_runtime([], tool(pay), tools=tools)
    run = (await runtime.wait((await runtime.call("pay", given)).run)).run
    facts = (await runtime.events(run, everything=True))[1].audited
    assert {name for name in given if facts[name] == given[name]} == clear | {"urgent"}
    assert set(facts["pin"]) == {"digest"}
