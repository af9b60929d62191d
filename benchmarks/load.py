"""`mapae serve` under load: runs at once, then memory and the inbox with many runs waiting.

The server is a real process with its default limits. The scripted model is reached over HTTP.
Memory is read from /proc, so this needs Linux.

Usage: uv run python benchmarks/load.py [RUNS_AT_ONCE [WAITING]]
"""

import asyncio
import json
import re
import statistics
import subprocess
import sys
import tempfile
import time
from collections import Counter
from datetime import timedelta
from pathlib import Path

import httpx2

from mapae.server.auth.tokens import TokenStore
from mapae.testing import ScriptedServer, call

USERS = [f"clerk{number}" for number in range(50)]
INBOXES = ["/v1/approvals", "/inbox"]
TOOLS = '''
from mapae import tool

@tool(risk="read")
async def get_order(order_id: str) -> dict:
    """Look up one order."""
    return {"order_id": order_id, "paid": 39000, "where": "Daejeon"}

@tool(risk="critical")
async def refund(order_id: str, amount: int) -> str:
    """Pay money back."""
    return "paid"
'''


def model(request):
    last = request.messages[-1]
    if asked := re.search(r"Refund (\S+)", last.content):
        return call("refund", order_id=asked[1], amount=39000)
    time.sleep(0.5)
    return "It is in Daejeon." if last.role == "tool" else call("get_order", order_id="O-17")


def megabytes(process, field):
    status = Path(f"/proc/{process.pid}/status").read_text()
    return round(int(re.search(rf"{field}:\s+(\d+)", status)[1]) / 1024, 1)


async def ask(client, token, message):
    """Sends a request, and returns how it ended and how long it took."""
    began = time.monotonic()
    reply = await client.post("/v1/agent/chat", json={"message": message}, headers=token)
    ending = json.loads(reply.text.splitlines()[-1]).get("type", reply.status_code)
    return ending, time.monotonic() - began


async def at_once(client, server, tokens, count):
    await ask(client, tokens[0], "Where is O-17?")
    asks = (ask(client, tokens[n % len(tokens)], "Where is O-17?") for n in range(count))
    endings, seconds = zip(*await asyncio.gather(*asks), strict=True)
    print(f"{count} runs at once, each of two model calls of 0.5 s: {dict(Counter(endings))}")
    print(f"  median {statistics.median(seconds):.1f} s, slowest {max(seconds):.1f} s")
    print(f"  peak memory {megabytes(server, 'VmHWM')} MB")
    return set(endings) == {"answer"}


async def waiting(client, server, tokens, approver, count):
    endings = Counter()

    async def fill(numbers):
        for n in numbers:
            endings[(await ask(client, tokens[n % len(tokens)], f"Refund O-{n} 39000"))[0]] += 1

    async def opens(path):
        began = time.monotonic()
        (await client.get(path, headers=approver)).raise_for_status()
        return time.monotonic() - began

    await fill([count])
    assert set(endings) == {"waiting"}, endings
    for path in INBOXES:
        await opens(path)
    before, numbers = megabytes(server, "VmRSS"), iter(range(1, count))
    await asyncio.gather(*(fill(numbers) for _ in range(4)))
    print(f"{count:,} runs that wait: {dict(endings)}")
    for path in INBOXES:
        seconds = [await opens(path) for _ in range(11)]
        print(f"  {path} opens in {statistics.median(seconds) * 1000:.0f} ms (median of 11)")
    after = megabytes(server, "VmRSS")
    print(f"  memory {before} MB before, {after} MB after: {after - before:+.1f} MB")
    return set(endings) == {"waiting"}


async def on_new_server(folder, model_url, measure):
    """Runs a part on a new server, so that it cannot reuse an earlier part's memory."""
    folder.mkdir()
    config = {
        "models": {"default": {"url": model_url, "name": "scripted"}},
        "users": {user: {} for user in USERS} | {a: {"roles": ["approver"]} for a in ("a", "b")},
        "sources": {"shop": {"python": "tools.py"}},
    }
    (folder / "mapae.yaml").write_text(json.dumps(config))
    (folder / "tools.py").write_text(TOOLS)
    async with TokenStore.open(folder / "mapae.yaml") as tokens:
        made = [await tokens.issue("token", user, timedelta(days=1)) for user in ["a", *USERS]]
    approver, *clerks = [{"Authorization": f"Bearer {token}"} for token in made]
    command = [sys.executable, "-m", "mapae", "serve", "--port", "0", "--json"]
    with (
        (folder / "log").open("w") as log,
        subprocess.Popen(command, cwd=folder, stdout=subprocess.PIPE, stderr=log) as server,
    ):
        try:
            url = json.loads(server.stdout.readline())["url"]
            options = {"timeout": 300, "limits": httpx2.Limits(), "trust_env": False}
            async with httpx2.AsyncClient(base_url=url, **options) as client:
                fine = await measure(client, server, clerks, approver)
        finally:
            server.terminate()
    lines = (folder / "log").read_text().splitlines()
    complaints = [line for line in lines if '"level": "info"' not in line]
    print(f"  warnings and errors in its log: {len(complaints)}", *complaints[:3], sep="\n")
    return fine and not complaints


async def main(folder, runs=200, waits=10_000):
    with ScriptedServer(model) as scripted:
        first = await on_new_server(
            folder / "1", scripted.url, lambda *parts: at_once(*parts[:3], runs)
        )
        second = await on_new_server(
            folder / "2", scripted.url, lambda *parts: waiting(*parts, waits)
        )
    return first and second


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as name:
        sys.exit(not asyncio.run(main(Path(name), *map(int, sys.argv[1:]))))
