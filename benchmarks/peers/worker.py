"""A contender's process: `python worker.py SCRIPT OPTION URL FOLDER speed|trials`.

It takes one JSON command a line, and answers each with a line. Standard library only.
"""

import asyncio
import importlib
import json
import multiprocessing
import os
import re
import socket
import sys
import time
from dataclasses import replace
from pathlib import Path
from urllib.parse import urlsplit
from uuid import uuid4

import task

TELEMETRY_OFF = {
    "AGNO_TELEMETRY": "false",
    "DO_NOT_TRACK": "1",
    "LANGCHAIN_TRACING_V2": "false",
    "LANGSMITH_TRACING": "false",
    "OPENAI_AGENTS_DISABLE_TRACING": "1",
    "OTEL_SDK_DISABLED": "true",
    "PYDANTIC_AI_NO_BANNER": "1",
    "PYDANTIC_AI_NO_VERSION_CHECK": "1",
}
LIFE_SECONDS = 120

# Children fork after the imports and before anything is opened, so that they start at once.
processes = multiprocessing.get_context("fork")


def confine(url):
    """Ends the process before it looks up or connects to anything but the model."""
    model = urlsplit(url)

    def guard(owner, name, address):
        original = getattr(owner, name)

        def guarded(*arguments, **options):
            host, port, *_ = address(arguments)
            if (os.fsdecode(host), port) != (model.hostname, model.port):
                print(f"Stopped: it tried to reach {host}:{port}.", file=sys.stderr, flush=True)
                os._exit(1)
            return original(*arguments, **options)

        setattr(owner, name, guarded)

    guard(socket, "getaddrinfo", lambda arguments: arguments)
    guard(socket.socket, "connect", lambda arguments: arguments[1])
    guard(socket.socket, "connect_ex", lambda arguments: arguments[1])


async def speed(opened, job, tell):
    async with opened(job) as actions:
        while line := await asyncio.to_thread(sys.stdin.readline):
            steps, first = json.loads(line)
            for number in range(first, first + steps):
                task.record(number)  # made before the clock starts
            cpu, wall = time.process_time(), time.perf_counter()
            said = await actions.start(uuid4().hex, task.request(steps, first))
            cpu, wall = time.process_time() - cpu, time.perf_counter() - wall
            # Unlike getrusage, this leaves out the process that started this one.
            peak = re.search(r"VmHWM:\s*(\d+)", Path("/proc/self/status").read_text())[1]
            tell({"said": said, "cpu": cpu, "wall": wall, "peak": int(peak) * 1024})


def trials(opened, job, tell):
    """For each command, starts `copies` processes that take one action at the same moment."""

    def run_in_child(job, action, together, endings):
        async def act():
            async with opened(job) as actions:
                await asyncio.to_thread(together.wait, LIFE_SECONDS)
                message = [task.PAY] if action == "start" else []
                return await getattr(actions, action)("payment", *message)

        try:
            endings.put(str(asyncio.run(act()))[:200])
        except Exception as error:
            endings.put(f"{type(error).__name__}: {error}"[:200])

    for line in sys.stdin:
        folder, action, copies, settings = json.loads(line)
        together, endings = processes.Barrier(copies), processes.SimpleQueue()
        arguments = (replace(job, folder=Path(folder), **settings), action, together, endings)
        children = [processes.Process(target=run_in_child, args=arguments) for _ in range(copies)]
        for process in children:
            process.start()
        for process in children:
            process.join(LIFE_SECONDS)
        codes = [process.exitcode for process in children]
        for process in children:
            process.kill()
        tell({"codes": codes, "said": sorted(endings.get() for code in codes if code == 0)})


def main(script, option, url, folder, mode):
    answers = os.fdopen(os.dup(1), "w", buffering=1)
    os.dup2(2, 1)  # whatever a framework prints stays out of the answers

    def tell(answer):
        print(json.dumps(answer), file=answers)

    os.environ.update(TELEMETRY_OFF)
    confine(url)
    opened, job = importlib.import_module(script).opened, task.Job(url, Path(folder), option)
    tell("imported")
    if mode == "speed":
        asyncio.run(speed(opened, job, tell))
    else:
        trials(opened, job, tell)


if __name__ == "__main__":
    main(*sys.argv[1:])
