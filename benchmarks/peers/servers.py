"""Compares the CPU of one request to Mapae's server, to Agno's, and to a plain MCP server.

Usage: uv run python benchmarks/peers/servers.py [--rounds N] [--calls N]
"""

import argparse
import socket
import subprocess
import sys
import tempfile
import time
from collections import defaultdict
from contextlib import closing, contextmanager
from functools import partial
from itertools import count
from pathlib import Path
from statistics import median
from urllib.parse import urlencode

import model
import task
from contenders import HERE, interpreter, print_table
from mapae_process import Client, Project, chat, cpu_seconds

REQUESTS_PER_ROUND = 10
MCP_HEADERS = {
    "Accept": "application/json, text/event-stream",
    "MCP-Protocol-Version": "2025-11-25",
}
numbers = count()


@contextmanager
def peer(script, url, folder):
    folder.mkdir()
    with socket.create_server(("127.0.0.1", 0)) as listener:
        listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        command = [interpreter(script), HERE / f"{script}.py", url, str(listener.fileno())]
        options = {"env": {"HOME": str(folder), "LANG": "C.UTF-8"}, "stdout": subprocess.DEVNULL}
        process = subprocess.Popen(command, cwd=folder, pass_fds=[listener.fileno()], **options)
        port = listener.getsockname()[1]
    with process, closing(Client(process.pid, port)) as client:
        try:
            yield client
        finally:
            process.terminate()


def expect(wanted, text):
    if wanted not in text:
        sys.exit(f"The reply lacks {wanted!r}: {text[-500:]}")


def mapae_run(client, stream):
    events = chat(client, task.request(1, next(numbers)), stream=stream)
    expect(task.answer(1), str(events[-1]))


def agno_run(client, stream):
    form = urlencode({"message": task.request(1, next(numbers)), "stream": str(stream).lower()})
    kind = {"Content-Type": "application/x-www-form-urlencoded"}
    expect(task.answer(1), client.post("/agents/desk/runs", form, kind))


def mcp_call(client):
    call = {"name": "read_record", "arguments": {"number": (number := next(numbers))}}
    body = {"jsonrpc": "2.0", "id": 1, "method": "tools/call", "params": call}
    expect(task.last_words(number), client.post("/mcp", body, MCP_HEADERS))


def mapae_change(approver, client):
    """A model proposes a transfer, and another person approves it. Then it is made and reported."""
    *_, waiting = chat(client, task.PAY_ONLY.format(amount=next(numbers) + 1), stream=False)
    approver.post(f"/v1/calls/{waiting['call']}/approve", {})
    path = f"/v1/runs/{waiting['run']}/events?stream=false&after={waiting['seq']}"
    expect(task.PAID, client.request("GET", path))


def measure(cases, rounds):
    """Runs the cases in turns, and prints each one's median round."""
    figures = defaultdict(list)
    for _ in range(1 + rounds):  # the first is the warm-up
        for name, (request, client) in cases.items():
            cpu, wall = cpu_seconds(client.pid), time.perf_counter()
            for _ in range(REQUESTS_PER_ROUND):
                request(client)
            figures[name].append((cpu_seconds(client.pid) - cpu, time.perf_counter() - wall))
    rows = []
    for name, (_, *times) in figures.items():
        cpu, wall = (median(each) / REQUESTS_PER_ROUND for each in zip(*times, strict=True))
        rows.append([name, f"{cpu * 1000:.1f}", f"{1 / cpu:.0f}", f"{wall * 1000:.1f}"])
    print_table(["", "CPU ms", "In a CPU second", "Wall ms"], rows)


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--rounds", type=int, default=7)
    parser.add_argument("--calls", type=int, default=1000, help="earlier MCP calls on one token")
    options = parser.parse_args()
    with (
        tempfile.TemporaryDirectory() as temporary,
        model.running() as url,
        (project := Project(url, Path(temporary, "mapae"))).serving() as mapae,
        peer("serve_agno", url, Path(temporary, "agno")) as agno,
        peer("serve_mcp", url, Path(temporary, "mcp")) as plain,
    ):
        runs = {
            f"{name}, {'streamed' if stream else 'whole'}": (partial(run, stream=stream), client)
            for stream in (False, True)
            for name, run, client in (("Mapae", mapae_run, mapae), ("Agno", agno_run, agno))
        }
        measure(runs, options.rounds)
        with closing(Client(mapae.pid, mapae.port, project.token("lee", "--can-decide"))) as lee:
            measure({"An approved change": (partial(mapae_change, lee), mapae)}, options.rounds)
        for _ in range(options.calls):
            mcp_call(mapae)
        with closing(Client(mapae.pid, mapae.port, project.token("kim"))) as fresh:
            calls = {
                "The MCP SDK": (mcp_call, plain),
                "Mapae, a new token": (mcp_call, fresh),
                f"Mapae, after {options.calls:,} calls": (mcp_call, mapae),
            }
            measure(calls, options.rounds)


if __name__ == "__main__":
    main()
