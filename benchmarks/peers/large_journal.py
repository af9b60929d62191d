"""Compares Mapae's speed on a journal of a million events and on a small one.

Usage: uv run python benchmarks/peers/large_journal.py [EVENTS]
"""

import asyncio
import itertools
import re
import shutil
import sqlite3
import sys
import tempfile
import time
from collections import defaultdict
from contextlib import closing
from pathlib import Path
from statistics import median

import model
import sqlalchemy as sa
import task
from contenders import print_table
from with_mapae import open_runtime

from mapae.journal.journal import new_id
from mapae.journal.security.keys import conversation_key

USERS, WAITING, DAYS, ROUNDS = 100, 20, 20, 9
amounts = itertools.count(100)


async def seed(job):
    """Creates some runs that wait for approval, and one that ended after an approved change."""
    async with open_runtime(job) as runtime:
        paid = await runtime.run(task.PAY, user="kim")
        [pending] = await runtime.approvals()
        await runtime.approve(pending.call, "kim")
        assert (await runtime.wait(paid.run)).content == task.PAID
        for _ in range(WAITING):
            await runtime.wait((await propose(runtime)).run)
    return paid.run


def propose(runtime):
    return runtime.call("transfer", {"amount": next(amounts)}, user="kim")


def multiply(file, run, events):
    """Copies a finished run's rows under new ids, users and times. The copies do not decrypt."""
    with closing(sqlite3.connect(file)) as database:
        database.executescript("PRAGMA journal_mode=OFF; PRAGMA synchronous=OFF")
        found = database.execute("SELECT conversation, seq FROM runs WHERE id = ?", [run])
        conversation, length = found.fetchone()
        ids = sorted(new_id("r") for _ in range(-(-events // length)))
        database.execute("CREATE TEMP TABLE copies (id, user, age)")
        database.executemany(
            "INSERT INTO copies VALUES (?, ?, ?)",
            (
                (id, f"user{n % USERS}" if n % USERS else "kim", DAYS * 86400 * (n + 1) / len(ids))
                for n, id in enumerate(ids)
            ),
        )
        changed = {name: f"{name} - copies.age" for name in ("started", "updated", "at")}
        changed |= dict.fromkeys(("id", "run", "conversation", "same"), "copies.id")
        changed |= {"user": "copies.user", "call": "copies.id || '-2'"}
        changed["name"] = f"'{conversation_key('')}' || copies.id"
        for table, column, value in (
            ("conversations", "id", conversation),
            ("keys", "name", conversation_key(conversation)),
            ("runs", "id", run),
            ("events", "run", run),
            ("hidden", "run", run),
            ("changes", "run", run),
        ):
            names = [row[1] for row in database.execute(f"PRAGMA table_info({table})")]
            values = ", ".join(changed.get(name, f'one."{name}"') for name in names)
            one = f"SELECT * FROM {table} WHERE {column} = ?"
            database.execute(f"CREATE TEMP TABLE one AS {one}", [value])
            database.execute(f"INSERT INTO {table} SELECT {values} FROM copies CROSS JOIN one")
            database.execute("DROP TABLE one")
        database.commit()
        count = "SELECT (SELECT count(*) FROM events), (SELECT count(*) FROM runs)"
        return database.execute(count).fetchone()


async def use(job):
    """Does each operation once, and returns its wall and CPU milliseconds."""
    took = {}

    async def timed(name, work, per=1):
        began = time.perf_counter(), time.process_time()
        result = await work
        ended = time.perf_counter(), time.process_time()
        took[name] = [(end - begin) * 1000 / per for begin, end in zip(began, ended, strict=True)]
        return result

    async def change():
        run, _ = await propose(runtime)
        [pending] = (await runtime.wait(run)).waiting
        await runtime.approve(pending.call, "kim")
        assert (await runtime.wait(run)).receipts[0].status == "ok"

    opening = open_runtime(job)
    runtime = await timed("Open the runtime", opening.__aenter__())
    try:
        await runtime.run(task.request(1), user="kim")  # the warm-up
        run, _ = await timed("Start a run", runtime.start(task.request(10), user="kim"))
        assert (await timed("A step", runtime.wait(run), per=10)).content == task.answer(10)
        await timed("Propose, approve and make a change", change())
        assert await timed("`runs`", runtime.runs(limit=20))
        assert await timed("`runs` of one user", runtime.runs(limit=20, user="kim"))
        assert await timed("`runs` that wait", runtime.runs(limit=20, status="waiting"))
        assert await timed("`runs` that answered", runtime.runs(limit=20, status="answered"))
        assert not await timed("`runs` of an idle agent", runtime.runs(limit=20, agent="idle"))
        inbox = await timed(f"The inbox, with {WAITING} waiting", runtime.approvals("kim"))
        assert len(inbox) == WAITING
        await timed("The sweep for due runs", runtime._journal.due())
        await timed("A seal", runtime.audit.seal())
    finally:
        await opening.__aexit__(None, None, None)
    return took


async def print_plans(job):
    """Prints the statements for which SQLite scans a whole table or index, or sorts."""
    statements = {}

    def note(statement):
        statements[" ".join(re.sub(r"x?'[^']*'|\b\d[\d.e+]*", "?", statement).split())] = statement

    def trace(connection, _):
        connection.set_trace_callback(note)

    sa.event.listen(sa.pool.Pool, "connect", trace)
    await use(job)
    sa.event.remove(sa.pool.Pool, "connect", trace)
    print("Plans that scan or sort:")
    with closing(sqlite3.connect(job.folder / "data/mapae.db")) as database:
        for shape, statement in statements.items():
            if shape.startswith(("SELECT", "UPDATE", "DELETE")):
                plan = [row[3] for row in database.execute(f"EXPLAIN QUERY PLAN {statement}")]
                if any(re.match(r"SCAN (?!CONSTANT|sqlite_|alembic)|USE TEMP", s) for s in plan):
                    print(f"- {re.sub('^SELECT .*? FROM', '... FROM', shape)}\n  {'; '.join(plan)}")


async def compare(url, root, events=1_000_000):
    small, large = (
        task.Job(url, root / name, needs_approval=True, bank_seconds=0)
        for name in ("small", "large")
    )
    run = await seed(small)
    shutil.copytree(small.folder, large.folder)
    events, runs = multiply(large.folder / "data/mapae.db", run, events)
    times = defaultdict(lambda: defaultdict(list))
    for job in (small, large) * ROUNDS:
        for name, took in (await use(job)).items():
            times[name][job].append(took)
    rows = [
        [name] + [f"{median(t[clock] for t in took[job]):.2f}" for clock in (0, 1) for job in took]
        for name, took in times.items()
    ]
    head = f"Large: {events:,} events in {runs:,} runs"
    print_table([head, "Wall ms, small", "Wall ms, large", "CPU ms, small", "CPU ms, large"], rows)
    await print_plans(large)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as temporary, model.running() as url:
        asyncio.run(compare(url, Path(temporary), *map(int, sys.argv[1:])))
