"""Injects failures into two servers and three workers during transfers, and checks a ledger.

Usage: uv run python benchmarks/chaos.py [RUNS [SECONDS_WITHOUT_TEMPORAL]]
"""

import asyncio
import json
import os
import signal
import sys
import threading
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import httpx2
import psycopg
from cluster import Cluster

from mapae import Runtime
from mapae.testing import call

AT_ONCE = 12
PATIENCE_SECONDS = 240
APPROVERS = ("lee", "park")
CONTRACTS = {
    "plain": {},
    "keyed": {"idempotency": True},
    "looked_up": {
        "reconcile": {"tool": "find", "args": {"number": "args.number"}, "done": "found"}
    },
}
TOOLS = '''
import os

import httpx2

from mapae import Context, tool

ledger = httpx2.Client(base_url="{url}", timeout=120, trust_env=False)


def send(number, ctx, key=""):
    body = dict(number=number, key=key, run=ctx.run, pid=os.getpid())
    return ledger.post("/", json=body).json()


@tool(risk="critical")
def plain(number: int, ctx: Context) -> bool:
    """Transfer."""
    return send(number, ctx)


@tool(risk="critical")
def keyed(number: int, ctx: Context) -> bool:
    """Transfer, once for each key."""
    return send(number, ctx, ctx.key)


@tool(risk="critical")
def looked_up(number: int, ctx: Context) -> bool:
    """Transfer."""
    return send(number, ctx)


@tool(risk="read")
def find(number: int) -> bool:
    """Whether a transfer was made."""
    return ledger.get(f"/{{number}}").json()
'''


def tool_for(number):
    return list(CONTRACTS)[number % len(CONTRACTS)]


def script(request):
    if (last := request.messages[-1]).role == "tool":
        return "Done."
    number = int(last.content.split()[-1])
    return call(tool_for(number), number=number)


class Ledger(ThreadingHTTPServer):
    """A bank outside Mapae. A repeated request takes effect twice unless it has a key."""

    request_queue_size = 128

    def __init__(self):
        super().__init__(("127.0.0.1", 0), LedgerHandler)
        self.effects, self.keys, self.lock = Counter(), set(), threading.Lock()
        self.inject = None
        """Called once, between a transfer's effect and its reply."""


class LedgerHandler(BaseHTTPRequestHandler):
    def do_GET(self):
        self.reply(self.server.effects[int(self.path[1:])] > 0)

    def do_POST(self):
        ledger, body = self.server, json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        inject = None
        with ledger.lock:
            ledger.effects[body["number"]] += not body["key"] or body["key"] not in ledger.keys
            ledger.keys.add(body["key"])
            if tool_for(body["number"]) == "plain":
                inject, ledger.inject = ledger.inject, None
        if inject:
            inject(body)
        time.sleep(0.2)
        self.reply(True)

    def reply(self, value):
        with suppress(OSError):
            self.send_response_only(200)
            self.end_headers()
            self.wfile.write(json.dumps(value).encode())


class People:
    """Plays a requester on one server and approvers on the other, who retry after errors."""

    def __init__(self, servers, tokens):
        self._servers, self._tokens = servers, tokens
        self.http = httpx2.Client(timeout=PATIENCE_SECONDS, trust_env=False)

    def transfer(self, number):
        here, there = number % 2, 1 - number % 2
        body = {"message": f"Transfer {number}", "stream": False}
        started = self._ask(here, "kim", "POST", "/v1/agent/chat", body, key=f"key-{number}")
        run = started["results"][0]["run"]
        [waits] = self._wait_until_idle(there, run)["waiting"]
        for approver in APPROVERS:
            self._ask(there, approver, "POST", f"/v1/calls/{waits['call']}/approve")
        self._wait_until_idle(here, run)
        return run

    def _wait_until_idle(self, server, run):
        deadline = time.monotonic() + PATIENCE_SECONDS
        while (state := self._ask(server, "kim", "GET", f"/v1/runs/{run}"))["status"] == "running":
            assert time.monotonic() < deadline, f"Run {run} is stuck."
            time.sleep(0.4)
        return state

    def _ask(self, server, user, method, path, body=None, key=""):
        headers = {"Authorization": f"Bearer {self._tokens[user]}"}
        headers |= {"Idempotency-Key": key} if key else {}
        deadline = time.monotonic() + PATIENCE_SECONDS
        attempt = 0
        while True:
            reply = self.http.request(
                method, self._servers[server] + path, json=body, headers=headers
            )
            # A vote whose reply was an error may have been counted.
            if reply.is_success or (attempt and "already approved" in reply.text):
                return reply.json()
            assert reply.status_code >= 500 and time.monotonic() < deadline, reply.text
            attempt += 1
            time.sleep(0.5)


class Faults:
    """Each generator injects a fault, yields so that the ledger can reply, and then recovers."""

    def __init__(self, cluster, outage):
        self._cluster, self._outage = cluster, outage
        self.takeovers = {}
        self.frozen_run = None

    def kill(self, body):
        yield from self._lose_worker(body, signal.SIGKILL)
        self._cluster.first_line(self._cluster.launch("worker"))

    def freeze(self, body):
        self.frozen_run = run = body["run"]
        yield from self._lose_worker(body, signal.SIGSTOP)
        self._until(run, lambda epoch, status: status == "waiting")
        os.kill(body["pid"], signal.SIGCONT)
        self._until(run, lambda epoch, status: status == "answered")

    def crash_postgres(self, body):
        self._cluster.postgres.stop()
        yield
        time.sleep(2)
        self._cluster.postgres.start()

    def stop_temporal(self, body):
        self._cluster.temporal.stop()
        yield
        time.sleep(self._outage)
        self._cluster.temporal.start()

    def _lose_worker(self, body, how):
        assert body["pid"] in [process.pid for process in self._cluster.processes]
        os.kill(body["pid"], how)
        began, owner = time.monotonic(), self._until(body["run"], lambda *_: True)
        yield
        self._until(body["run"], lambda epoch, status: epoch > owner)
        self.takeovers[how.name] = round(time.monotonic() - began, 1)

    def _until(self, run, holds):
        deadline, query = time.monotonic() + 90, "SELECT epoch, status FROM runs WHERE id = %s"
        with psycopg.connect(self._cluster.postgres.url, autocommit=True) as database:
            while not holds(*(row := database.execute(query, [run]).fetchone())):
                assert time.monotonic() < deadline, f"Run {run} stays {row}."
                time.sleep(0.1)
        return row[0]


def run_with_fault(fault, ledger, people, numbers):
    """Makes these transfers, and injects the fault during one of them."""
    struck, under_way = threading.Event(), []

    def inject(body):
        under_way.append(fault(body))
        next(under_way[0])
        struck.set()

    with ThreadPoolExecutor(AT_ONCE) as pool:
        ledger.inject = inject
        transfers = {number: pool.submit(people.transfer, number) for number in numbers}
        while not struck.wait(0.2):
            if all(transfer.done() for transfer in transfers.values()):
                raise AssertionError(f"No fault struck: {[t.result() for t in transfers.values()]}")
        next(under_way[0], None)
        return {number: transfer.result() for number, transfer in transfers.items()}


async def judge(config, runs, effects, frozen_run):
    async with Runtime.open(config) as runtime:
        deadline = time.monotonic() + 60
        while await runtime.runs(status="running") and time.monotonic() < deadline:
            await asyncio.sleep(0.2)
        outcomes = {number: await runtime.outcome(run) for number, run in runs.items()}
        stored = len(await runtime.runs(limit=2 * len(runs)))
        await runtime.audit.seal()
        report = await runtime.audit.verify()
        late = [e for e in await runtime.events(frozen_run) if getattr(e, "late", False)]

    def end(outcome):
        return " ".join([outcome.status, *(wait.reason for wait in outcome.waiting)])

    def is_true(number, outcome):
        said = [receipt.status for receipt in outcome.receipts]
        return said == ["unknown"] or (said == ["ok"] and effects[number] == 1)

    return {
        "runs": len(runs),
        "ends": dict(Counter(map(end, outcomes.values()))),
        "duplicate effects": sum(count > 1 for count in effects.values()),
        "lost or extra runs": abs(stored - len(runs)),
        "wrong receipts": sum(not is_true(*each) for each in outcomes.items()),
        "late results of the frozen call": len(late),
        "audit": report.fault or "verifies",
    }


def trial(count, outage):
    sections = {
        "users": {"kim": {}, **{name: {"roles": ["approver"]} for name in APPROVERS}},
        "sources": {"bank": {"python": "tools.py"}},
        "tools": CONTRACTS,
        "limits": {"tool_seconds": 120},
        "server": {"requests_per_minute": 100_000},
        "audit": {"seal_within": "5s"},
    }
    with Ledger() as ledger, Cluster(script, **sections) as cluster:
        threading.Thread(target=ledger.serve_forever, daemon=True).start()
        cluster.callback(ledger.shutdown)
        url = f"http://127.0.0.1:{ledger.server_port}"
        (cluster.folder / "tools.py").write_text(TOOLS.format(url=url))
        issuing = {
            user: cluster.launch("token", user, "--can-decide") for user in sections["users"]
        }
        servers = [cluster.launch("serve", "--port", "0") for _ in range(2)]
        for worker in [cluster.launch("worker") for _ in range(3)]:
            cluster.first_line(worker)
        people = People(
            [cluster.first_line(server)["address"] for server in servers],
            {user: cluster.first_line(process)["token"] for user, process in issuing.items()},
        )
        cluster.callback(people.http.close)

        faults, runs = Faults(cluster, outage), {}
        order = (faults.kill, faults.freeze, faults.crash_postgres, faults.stop_temporal)
        try:
            for turn, fault in enumerate(order):
                runs |= run_with_fault(fault, ledger, people, range(turn, count, len(order)))
        except BaseException:
            for process in cluster.processes:
                faulty = [line for line in process.log.open() if '"info"' not in line]
                print(process.log.name, *faulty[-15:], sep="\n", file=sys.stderr)
            raise
        found = asyncio.run(judge(cluster.config, runs, ledger.effects, faults.frozen_run))
        return found | {"takeover seconds": faults.takeovers}


def has_held(found):
    wrong = found["duplicate effects"] + found["lost or extra runs"] + found["wrong receipts"]
    return (
        not wrong
        and set(found["ends"]) <= {"answered", "waiting unknown"}
        and (found["late results of the frozen call"], found["audit"]) == (1, "verifies")
    )


if __name__ == "__main__":
    given = [int(word) for word in sys.argv[1:]]
    found = trial(*given, *[500, 60][len(given) :])
    for name, value in found.items():
        print(f"{name}: {value}")
    sys.exit(not has_held(found))
