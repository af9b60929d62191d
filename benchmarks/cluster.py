"""Starts real servers and workers on PostgreSQL and Temporal, and measures their throughput.

Usage: uv run python benchmarks/cluster.py [RUNS]
"""

import asyncio
import json
import subprocess
import sys
import tempfile
import time
from contextlib import ExitStack
from pathlib import Path

from services import Postgres, Temporal

from mapae import Runtime
from mapae.testing import ScriptedServer, call


class Cluster(ExitStack):
    """A project in a temporary folder. Each process's log is a file beside the config."""

    def __init__(self, script, **sections):
        super().__init__()
        self._script, self._sections = script, sections
        self.processes = []

    def __enter__(self):
        self.folder = Path(self.enter_context(tempfile.TemporaryDirectory()))
        self.postgres = self.enter_context(Postgres())
        self.temporal = self.enter_context(Temporal())
        model = self.enter_context(ScriptedServer(self._script))
        self.config = self.folder / "mapae.yaml"
        config = {
            "models": {"default": {"url": model.url, "name": "scripted"}},
            "storage": {"url": self.postgres.url},
            "engine": self.temporal.engine,
        }
        self.config.write_text(json.dumps(config | self._sections))
        return self

    def launch(self, *words):
        log = self.folder / f"{len(self.processes)}-{words[0]}.log"
        with log.open("w") as errors:
            process = subprocess.Popen(
                [sys.executable, "-m", "mapae", *words, "--json"],
                cwd=self.folder,
                stdout=subprocess.PIPE,
                stderr=errors,
            )
        process.log = log
        self.processes.append(self.enter_context(process))
        self.callback(process.kill)
        return process

    def first_line(self, process):
        line = process.stdout.readline()
        assert line, process.log.read_text()
        return json.loads(line)


def one_lookup(request):
    return "42." if request.messages[-1].role == "tool" else call("calculate", expression="6*7")


async def runs_a_second(config, runs, at_once=40):
    async with Runtime.open(config) as runtime:

        async def some(count):
            for _ in range(count):
                assert (await runtime.run("6 times 7?")).content == "42."

        await asyncio.gather(*(some(1) for _ in range(at_once)))  # warms up the workers
        began = time.monotonic()
        await asyncio.gather(*(some(runs // at_once) for _ in range(at_once)))
        return runs // at_once * at_once / (time.monotonic() - began)


if __name__ == "__main__":
    with Cluster(one_lookup) as cluster:
        for workers in (1, 2):
            cluster.first_line(cluster.launch("worker"))
            speed = asyncio.run(runs_a_second(cluster.config, int([*sys.argv, 400][1])))
            print(f"{workers} worker(s): {speed:.1f} runs a second")
