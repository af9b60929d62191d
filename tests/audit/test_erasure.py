import asyncio
import random
import sqlite3
import subprocess
from contextlib import closing
from datetime import timedelta

import pytest
import time_machine
from support import approve
from support.databases import on_sqlite

from mapae import tool
from mapae.audit import database
from mapae.errors import NotFound, Refused, StorageError
from mapae.journal.events import now
from mapae.journal.security.keys import conversation_key
from mapae.journal.tables import conversations
from mapae.testing import call
from mapae.users import User

ADMIN = User(id="admin")


async def message(runtime, outcome):
    return (await runtime.events(outcome.run))[0].message


def on_disk(runtime):
    files = runtime._journal.database.folder.glob("mapae.db*")
    # Closing a file that this process has open would drop SQLite's locks on it.
    return subprocess.run(["cat", *files], capture_output=True, check=True).stdout


async def test_erasure_destroys_content_cancels_and_keeps_the_facts(paid, shop):
    waiting, other = await paid.run("Again"), await paid.run("Mine", user="yoon")
    people = [await paid.users.get(name) for name in ("kim", "yoon")]
    for user in people:
        await paid.memory.remember(user, "tea", "black")
    erased = await paid.audit.erase_user("kim", by=ADMIN)
    assert (erased.conversations, erased.cancelled) == (2, 1)

    assert [await message(paid, run) for run in (paid.paid, waiting, other)] == ["", "", "Mine"]
    assert [len(await paid.memory.entries(user)) for user in people] == [0, 1]
    assert (await paid.outcome(paid.paid.run)).receipts[0].status == "ok"
    assert (await paid.outcome(waiting.run)).ending.stop_reason == "cancelled"
    with pytest.raises(Refused):
        await paid.approve(waiting.waiting[0].call, "lee")
    assert (await paid.audit.verify()).fault == ""
    assert len(shop.ledger) == 1


async def test_it_is_refused_while_an_outcome_is_unknown(refunding, shop):
    runtime = await refunding()
    shop.faults.append(TimeoutError())
    unknown = await approve(runtime, await runtime.run("Refund 39,000 on O-17"), "lee", "park")
    with pytest.raises(Refused, match=unknown.waiting[0].call):
        await runtime.audit.erase_user("kim", by=ADMIN)
    assert await message(runtime, unknown) == "Refund 39,000 on O-17"
    assert (await runtime.outcome(unknown.run)).status == "waiting"


async def test_a_run_that_is_working_elsewhere_is_stopped(open_runtime):
    started = asyncio.Event()

    @tool(risk="read")
    async def slow() -> str:
        """Takes its time."""
        started.set()
        await asyncio.Event().wait()

    busy = await open_runtime([call("slow")], slow)
    cursor = await busy.start("Go")
    await started.wait()
    await (await open_runtime([])).audit.erase_user("kim", by=ADMIN)
    outcome = await busy.wait(cursor.run)
    assert [event.type for event in outcome.events].count("error") == 1
    assert (await busy.audit.verify()).fault == ""


async def test_deleting_a_conversation_takes_its_memories_and_no_others(paid):
    name, kim = paid.paid.conversation, await paid.users.get("kim")
    for topic, made_in in (("tea", name), ("coffee", "another")):
        await paid.memory.remember(kim, topic, "black", conversation=made_in)
    with pytest.raises(NotFound):
        await paid.audit.delete_conversation(name, by=ADMIN, owner=await paid.users.get("han"))
    await paid.audit.delete_conversation(name, by=kim, owner=kim)
    assert [entry.topic for entry in await paid.memory.entries(kim)] == ["coffee"]
    with pytest.raises(Refused, match="erased"):
        await paid.run("More", conversation=name)
    assert (await paid.audit.verify()).fault == ""


@on_sqlite
async def test_no_byte_of_an_erased_key_or_text_stays_on_disk(paid, sql, monkeypatch):
    query = "SELECT wrapped FROM keys WHERE name = :key"
    query += " UNION SELECT content FROM events WHERE run = :run"
    key = conversation_key(paid.paid.conversation)
    secrets = [row[0][:40] for row in await sql(paid, query, key=key, run=paid.paid.run)]
    assert all(secret in on_disk(paid) for secret in secrets)
    monkeypatch.setattr(database, "PURGE_SECONDS", 0)
    with closing(sqlite3.connect(paid._journal.database.folder / "mapae.db")) as reader:
        reader.execute("BEGIN")
        reader.execute("SELECT * FROM events").fetchone()
        with pytest.raises(StorageError, match="still holds a copy"):
            await paid.audit.erase_user("kim", by=ADMIN)
        monkeypatch.undo()
        asyncio.get_running_loop().call_later(0.4, reader.rollback)
        await paid.audit.erase_user("kim", by=ADMIN)
    stored = on_disk(paid)
    assert not any(secret in stored for secret in secrets)


@on_sqlite
async def test_no_key_stays_behind_where_sqlite_has_moved_rows_about(open_runtime, sql):
    runtime, chance = await open_runtime([]), random.Random(1)
    users = [f"user{number}" for number in range(8)]

    def fill(connection):
        for number in range(800):
            name = f"{number}-" + "c" * chance.randrange(60)
            row = {"id": name, "user": chance.choice(users), "tenant": ""}
            connection.execute(conversations.insert(), row)
            runtime._journal.keys.get_or_make(connection, f"conversation:{name}")

    await runtime._journal.database.write(fill)
    before = set(await sql(runtime, "SELECT wrapped FROM keys"))
    for user in users[:-1]:
        await runtime.audit.erase_user(user, by=ADMIN)
    gone, stored = before - set(await sql(runtime, "SELECT wrapped FROM keys")), on_disk(runtime)
    assert len(gone) > 600
    assert sum(key in stored for (key,) in gone) == 0


async def test_retention_takes_content_then_facts_but_never_a_run_that_waits(paid, refunding, shop):
    shop.faults.append(TimeoutError())
    unknown = await approve(paid, await paid.run("Again"), "lee", "park")
    await paid.cancel(unknown.run)
    await paid.wait(unknown.run)
    waiting = await paid.call("send_mail", {"text": "Hello"})
    assert (await paid.wait(waiting.run)).status == "waiting"

    async def after(days):
        with time_machine.travel(now() + timedelta(days)):
            runtime = await refunding()
        assert (await runtime.audit.verify()).fault == ""
        return {row.id: (await runtime.events(row.id))[0].message for row in await runtime.runs()}

    kept = {unknown.run: "Again", waiting.run: "An outside agent calls send_mail."}
    assert await after(89) == kept | {paid.paid.run: "O-17 39,000원 환불해 주세요"}
    assert await after(91) == await after(5 * 365) == kept | {paid.paid.run: ""}
    assert await after(5 * 367) == kept


async def test_retention_goes_on_in_a_process_that_stays_up(open_runtime):
    audit = {"seal_within": "0.1s", "retention": {"facts": "1d"}}
    runtime = await open_runtime(["Hello."], audit=audit)
    await runtime.run("Hi")
    with time_machine.travel(now() + timedelta(2)):
        while await runtime.runs():
            await asyncio.sleep(0.05)
        assert (await runtime.audit.verify()).fault == ""


async def test_retention_does_not_empty_a_cap(refunding):
    cap = {"sum": "args.amount", "max": 50000, "per": "user", "within": "30d"}
    config = {"tools": {"refund": {"cap": cap}}, "audit": {"retention": {"facts": "1d"}}}
    runtime = await refunding(**config)
    await approve(runtime, await runtime.run("Refund 39,000 on O-17"), "lee", "park")
    with time_machine.travel(now() + timedelta(2)):
        runtime = await refunding(**config)
        assert (await runtime.run("Refund 39,000 on O-17")).receipts[0].status == "denied"
