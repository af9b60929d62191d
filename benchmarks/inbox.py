"""Times the inbox and the audit lists over HTTP with 10,000 half-signed cards among 100,000 runs.

Usage: uv run python benchmarks/inbox.py [--postgres]
"""

import asyncio
import sys
import tempfile
import time
from contextlib import nullcontext
from datetime import timedelta
from statistics import median

import sqlalchemy as sa
from services import Postgres

from mapae import Runtime, http, tool
from mapae.journal.tables import changes, decisions, runs, search_terms
from mapae.server.process.web_server import serving
from mapae.testing import ScriptedModel

WAITING, RUNS, REAL, ROUNDS = 10_000, 100_000, 60, 7
USERS = {"kim": {}, "lee": {"roles": ["approver"]}, "park": {"roles": ["approver"]}}
USERS["seo"] = {"roles": ["auditor"]}
PAGES = [
    ("lee", "/inbox"),
    ("park", "/inbox?view=others"),
    ("lee", "/inbox?view=decided"),
    ("lee", "/inbox?search=o-1007"),
    ("lee", "/inbox?search=kim+refund"),
    ("lee", "/inbox?view=decided&search=kim"),
    ("lee", "/inbox/count"),
    ("lee", "/v1/approvals"),
    ("lee", "/v1/approvals?search=o1007"),
    ("seo", "/audit"),
    ("seo", "/audit?value=o-1007"),
    ("seo", "/audit?user=park&tool=refund"),
    ("seo", "/audit?user=nobody"),
    ("seo", "/audit?view=events"),
    ("seo", "/audit?view=events&user=seo"),
    ("seo", "/v1/audit/changes"),
    ("seo", "/runs"),
    ("seo", "/runs?search=o-1007"),
    ("seo", "/metrics"),
]


@tool(risk="critical")
def refund(order_id: str, amount: int) -> str:
    """Pay money back."""
    return "paid"


async def request(runtime, number, *approvers):
    arguments = {"order_id": f"O-{1000 + number}", "amount": 39000 + number}
    run = (await runtime.call("refund", arguments, user="kim")).run
    [wait] = (await runtime.wait(run)).waiting
    for name in approvers:
        await runtime.approve(wait.call, name)
        await runtime.wait(run)
    return run


def multiply(connection, run, count, start, end):
    """Copies a run's index rows. They lie between the real runs, so no timed page loads one."""
    first = sa.select(sa.literal(0).label("n")).cte("numbers", recursive=True)
    n = first.union_all(sa.select(first.c.n + 1).where(first.c.n + 1 < count)).c.n
    id, at = sa.literal(run).concat(sa.cast(n, sa.Text)), start + (end - start) * n / float(count)
    shared = sa.select(search_terms.c.term).group_by("term").having(sa.func.count() > REAL)
    is_shared = search_terms.c.term.in_(connection.scalars(shared).all())
    new = {"id": id, "run": id, "call": id.concat("-1"), "same": id, "started": at, "at": at}
    new |= {"term": sa.case((is_shared, search_terms.c.term), else_=search_terms.c.term + n + 1)}
    new |= {"unsealed": sa.false()}
    for table in (runs, changes, decisions, search_terms):
        copies = sa.select(*(new.get(column.name, column) for column in table.c))
        copies = copies.select_from(table.join(n.table, sa.true()))
        own = table.c.id if table is runs else table.c.run
        connection.execute(table.insert().from_select(table.c.keys(), copies.where(own == run)))


async def fill(runtime):
    waiting = [await request(runtime, number, "park") for number in range(REAL)]
    start, paid = time.time(), await request(runtime, 999, "lee", "park")
    for number in range(REAL, REAL + 50):
        await request(runtime, number, "park", *(["lee"] if number % 2 else []))
    database = runtime._journal.database
    for run, count in ((waiting[0], WAITING), (paid, RUNS - WAITING)):
        await database.write(lambda c, r=run, n=count: multiply(c, r, n, start - 1e-4, start))
    if not database.is_sqlite:  # as autovacuum would have done by now
        await database.write(lambda connection: connection.exec_driver_sql("ANALYZE"))


async def measure(url, folder):
    config = {"users": USERS, "storage": {"url": url, "folder": folder, "key": f"{folder}/key"}}
    agents = {"models": {"default": ScriptedModel([])}, "tools": [refund]}
    async with Runtime.open(config, **agents) as runtime:
        await fill(runtime)
        async with serving(runtime, port=0) as server, http.client(runtime.config) as client:
            tokens = server.app_state.authenticator.tokens
            print("| Request | Wall ms | CPU ms |\n|---|---|---|")
            for user, path in PAGES:
                token = await tokens.issue("token", user, timedelta(hours=1))
                headers, times = {"Authorization": f"Bearer {token}"}, []
                for _ in range(ROUNDS):
                    began = time.perf_counter(), time.process_time()
                    (await client.get(server.address + path, headers=headers)).raise_for_status()
                    times.append((time.perf_counter() - began[0], time.process_time() - began[1]))
                wall, cpu = (median(column) * 1000 for column in zip(*times, strict=True))
                print(f"| `{path}` | {wall:.0f} | {cpu:.0f} |", flush=True)


if __name__ == "__main__":
    service = Postgres() if "--postgres" in sys.argv else nullcontext()
    with tempfile.TemporaryDirectory() as folder, service as postgres:
        asyncio.run(measure(postgres.url if postgres else f"sqlite:///{folder}/mapae.db", folder))
