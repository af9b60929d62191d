import asyncio
import gc
import sqlite3
import stat
import weakref
from threading import get_ident

import pytest
import sqlalchemy as sa
from alembic.autogenerate import compare_metadata
from alembic.migration import MigrationContext
from support import approve, config_for, in_turn
from support.databases import on_sqlite

from mapae import Runtime
from mapae.errors import StorageError, Tampered
from mapae.journal import migrations, run_log, tables
from mapae.journal.database import Database
from mapae.journal.events import Recorded, Voted
from mapae.journal.kv_store import EncryptedKV
from mapae.journal.run_log import Superseded
from mapae.journal.security import hash_chain
from mapae.testing import ScriptedServer, call
from mapae.users import User

REFUND = in_turn(call("refund", order_id="O-17", amount=39000), "비밀스러운 답변")


async def sql(runtime, statement, **values):
    await runtime._journal.database.write(lambda c: c.execute(sa.text(statement), values))


@on_sqlite
async def test_no_text_reaches_the_disk_in_the_clear(open_runtime, shop, tmp_path):
    made_up = call("수상한도구", 수상한필드="수상한값")
    script = in_turn(made_up, call("send_mail", text="은밀한 편지"), "비밀스러운 답변")
    runtime = await open_runtime(script, *shop.tools)
    await approve(runtime, await runtime.run("남모를 질문"), "kim")
    await EncryptedKV(runtime._journal, "test").put({"숨긴 이름": "숨긴 값"})
    stored = b"".join(f.read_bytes() for f in (tmp_path / "data").rglob("*") if f.is_file())
    assert b"send_mail" in stored
    for word in ("수상한", "은밀한", "비밀스러운", "남모를", "숨긴", "mail done"):
        assert word.encode() not in stored


async def test_the_key_is_private_and_never_made_twice(open_runtime, tmp_path):
    await open_runtime([])
    key = tmp_path / "data/master.key"
    assert stat.S_IMODE(key.stat().st_mode) == 0o600
    key.unlink()
    with pytest.raises(StorageError, match="is missing"):
        await open_runtime([])
    assert not key.exists()
    key.write_text("A" * 43 + "=")
    with pytest.raises(StorageError, match="does not match"):
        await open_runtime([])


async def test_the_migrations_give_the_schema_that_the_code_uses(storage):
    database = Database(config_for(storage))
    await database.write(migrations.upgrade)
    context = MigrationContext.configure
    assert await database.read(lambda c: compare_metadata(context(c), tables.metadata)) == []
    assert await database.read(lambda c: context(c).get_current_revision()) == tables.REVISION
    await database.aclose()


async def test_a_database_from_a_newer_release_is_refused(open_runtime):
    await sql(await open_runtime([]), "UPDATE alembic_version SET version_num = '9999'")
    with pytest.raises(StorageError, match="newer Mapae"):
        await open_runtime([])


@pytest.mark.parametrize(
    "edit",
    [
        "UPDATE events SET facts = replace(facts, 'approver', 'support')",
        "DELETE FROM events WHERE seq = 3",
        "UPDATE events SET content = NULL WHERE seq = 1",
    ],
)
async def test_an_edited_run_does_not_open(open_runtime, shop, edit):
    runtime = await open_runtime(REFUND, *shop.tools)
    waiting = await runtime.run("Refund 39,000 on O-17")
    await sql(runtime, edit)
    with pytest.raises(Tampered):
        await approve(runtime, waiting, "lee")


async def test_a_vote_cannot_be_forged_without_the_key(open_runtime, shop):
    runtime = await open_runtime(REFUND, *shop.tools)
    waiting = await approve(runtime, await runtime.run("Refund 39,000 on O-17"), "lee")
    log = await runtime._journal.load(waiting.run)
    [pending] = log.state.calls.values()
    place = {"run": log.id, "seq": log.seq + 1, "call": pending.id, "asked": pending.approval.seq}
    forged = hash_chain.store(Voted(user="park", approve=True, **place), log.hash, None)
    await runtime._journal.database.write(
        lambda c: c.execute(tables.events.insert(), forged._asdict())
    )
    await sql(runtime, "UPDATE runs SET seq = :seq, hash = :hash", seq=forged.seq, hash=forged.hash)
    with pytest.raises(Tampered):
        await runtime.resume(waiting.run)
    assert shop.ledger == []


async def test_an_owner_that_was_replaced_can_record_no_step(open_runtime, shop):
    runtime = await open_runtime(REFUND, *shop.tools)
    run = (await runtime.run("Refund 39,000 on O-17")).run
    frozen, successor = await runtime._journal.claim(run), await runtime._journal.claim(run)
    with pytest.raises(Superseded):
        await frozen.append(Recorded(name="stale"))
    assert len(await successor.append(Recorded(name="fresh"))) == 1


@on_sqlite
async def test_a_runs_text_leaves_memory_when_it_ends(storage):
    script = [call("calculate", expression="6*7"), "42."]
    states = []
    with ScriptedServer(script) as server:
        config = config_for(storage, models={"default": {"url": server.url, "name": "m"}})
        async with Runtime.open(config) as runtime:
            observers = runtime._journal.pubsub.observers
            observers.append(lambda state, _: states.append(weakref.ref(state)))
            gc.disable()
            try:
                assert (await runtime.run("Mail kim@example.com 6*7")).content == "42."
                async with asyncio.timeout(30):  # the writing thread may still be letting go
                    while states[-1]():
                        await asyncio.sleep(0.01)
            finally:
                gc.enable()


@on_sqlite
async def test_storage_is_linear_in_steps(open_runtime, tmp_path):
    sizes = []
    for steps in (20, 80):
        script = [*(call("calculate", expression=f"{n}*7") for n in range(steps)), "Done."]
        run = (await (await open_runtime(script, limits={"steps": 99})).run("Go")).run
        with sqlite3.connect(tmp_path / "data/mapae.db") as database:
            query = "SELECT sum(length(facts) + length(content)) FROM events WHERE run = ?"
            sizes += database.execute(query, [run]).fetchone()
    assert sizes[1] < 4.1 * sizes[0]


async def test_a_conversation_in_memory_sees_what_another_process_added(open_runtime):
    here, there = [await open_runtime(lambda request: "OK.") for _ in range(2)]
    for number, runtime in enumerate((here, there, here, there)):
        last = await runtime.run(f"Call 010-1234-000{number} or 010-1234-0000", conversation="c")
    seen = [
        m.content for m in (await there.model_view(last.run))[0].messages if "Call" in m.content
    ]
    first = {text.split()[-1] for text in seen}
    assert len(seen) == 4
    assert len(first) == 1  # one placeholder for one value
    assert "010-****-0003" in (await here.outcome(last.run)).events[0].message

    await there.audit.delete_conversation("c", by=User(id="kim"))
    assert (await here.outcome(last.run)).events[0].message == ""
    assert await here.model_view(last.run) == []
    assert not here._journal.cache._entries


async def test_concurrent_runs_store_each_masked_value_once(open_runtime, monkeypatch):
    monkeypatch.setattr(run_log, "PII_BATCH", 2)
    here, there = [await open_runtime(lambda request: "OK.") for _ in range(2)]
    await here.run("Hello", conversation="c")
    texts = [" ".join(f"u{n + k}@example.com" for k in range(5)) for n in range(4)]
    outcomes = await asyncio.gather(*(here.run(text, conversation="c") for text in texts))
    log = await there._journal.load(outcomes[0].run)
    assert sorted(log.pii_values.values()) == [f"u{n}@example.com" for n in range(8)]


@on_sqlite
async def test_a_large_or_slow_lookup_leaves_the_event_loop(open_runtime):
    database = (await open_runtime([]))._journal.database
    slow = "WITH n(i) AS (SELECT 1 UNION ALL SELECT i + 1 FROM n LIMIT 300000) SELECT max(i) FROM n"
    for query in (slow, "SELECT randomblob(100000)"):
        thread = await database.lookup(lambda c, q=query: c.scalar(sa.text(q)) and get_ident())
        assert thread != get_ident()
