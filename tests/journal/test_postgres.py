import asyncio

import pytest
import sqlalchemy as sa
from support import approve, in_turn, statuses
from support.databases import on_postgres, on_sqlite

from mapae.agents import results
from mapae.errors import Refused, StorageError
from mapae.journal.database import execute_raw
from mapae.testing import call
from mapae.users import User

REFUND = in_turn(call("refund", order_id="O-17", amount=39000), "환불했습니다. " * 300)


@on_postgres
async def test_a_follower_elsewhere_is_told_and_need_not_poll(open_runtime, shop, monkeypatch):
    monkeypatch.setattr(results, "POLL_SECONDS", 600)
    here, there = [await open_runtime(REFUND, *shop.tools) for _ in range(2)]
    waiting = await approve(here, await here.run("Refund 39,000 on O-17"), "lee")
    monkeypatch.setattr(here._engine, "wake", lambda run: None)
    cursor = await here.approve(waiting.waiting[0].call, "park")

    listening, next_signal = asyncio.Event(), results._next_notification
    monkeypatch.setattr(
        results, "_next_notification", lambda queue: listening.set() or next_signal(queue)
    )

    async def follow():
        return [event async for event in here.follow(*cursor)]

    following = asyncio.create_task(follow())
    await listening.wait()
    there._engine.wake(cursor.run)
    seen = await following
    streamed = "".join(event.text for event in seen if event.type == "delta")
    assert streamed.strip() == seen[-1].content.strip() != ""


@on_postgres
async def test_a_cap_and_the_pause_hold_across_processes(open_runtime, shop):
    cap = {"sum": "1", "max": 3, "per": "user", "within": "1d"}

    def model(request):
        last = request.messages[-1]
        return call("add_note", text=last.content) if last.role == "user" else "Seen."

    runtimes = [
        await open_runtime(model, *shop.tools, tools={"add_note": {"cap": cap}}) for _ in "abc"
    ]

    await runtimes[0].pause()
    held = await runtimes[1].run("held")
    assert held.waiting[0].reason == "paused"
    await runtimes[1].cancel(held.run)
    await runtimes[1].wait(held.run)
    await runtimes[2].unpause()
    outcomes = await asyncio.gather(*(runtimes[n % 3].run(str(n)) for n in range(12)))
    assert [statuses(outcome) for outcome in outcomes].count(["ok"]) == len(shop.ledger) == 3
    await asyncio.gather(*(runtime.audit.seal() for runtime in runtimes))
    report = await runtimes[0].audit.verify()
    assert (report.fault, report.unsealed) == ("", 0)


@on_sqlite
async def test_a_waiting_run_moves_to_postgres_and_only_there_goes_on(
    open_runtime, shop, storage, empty_postgres, tmp_path
):
    old, admin = await open_runtime(REFUND, *shop.tools), User(id="admin")
    waiting = await approve(old, await old.run("Refund 39,000 on O-17"), "lee")
    assert (await old.audit.migrate(empty_postgres, by=admin)).ok
    with pytest.raises(StorageError, match="has moved to PostgreSQL"):
        await approve(old, waiting, "park")
    with pytest.raises(Refused, match="holds runs"):
        await old.audit.migrate(empty_postgres, by=admin)

    storage.update(url=empty_postgres, folder=f"{tmp_path}/data")
    new = await open_runtime(REFUND, *shop.tools)
    assert (await approve(new, waiting, "park")).status == "answered"
    await new.audit.seal()
    assert (await new.audit.verify()).fault == ""
    assert len(shop.keys) == 1


@on_postgres
@pytest.mark.parametrize("how", ["read", "write"])
async def test_a_connection_lost_in_a_statement_is_one_error_with_its_cause(
    open_runtime, caplog, how
):
    runtime = await open_runtime(["Hello."])
    end_it = sa.select(sa.func.pg_terminate_backend(sa.func.pg_backend_pid()))
    with pytest.raises(StorageError, match="terminating connection"):
        await getattr(runtime._journal.database, how)(lambda c: execute_raw(c, end_it, {}))
    assert not caplog.text
    assert (await runtime.run("Hi")).content == "Hello."
