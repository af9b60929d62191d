"""The `mapae` command as a real process, in the starter project, on a scripted model server."""

import json
import os
import sqlite3
import subprocess
import sys
from contextlib import ExitStack, closing
from dataclasses import dataclass

import pytest
from support.cli import run_cli

from mapae.demo.shop_project import write_project
from mapae.testing import ScriptedServer


@dataclass
class Result:
    status: int
    out: str
    err: str

    @property
    def records(self):
        return [json.loads(line) for line in self.out.splitlines()]

    def of(self, type):
        return [record for record in self.records if record["type"] == type]


class Command:
    def __init__(self, folder):
        self.folder = folder

    @property
    def environment(self):
        plain = {k: v for k, v in os.environ.items() if k not in ("FORCE_COLOR", "TTY_COMPATIBLE")}
        return plain | {"TMPDIR": str(self.folder)}

    def start(self, *words, **options):
        """Starts the command in a new interpreter."""
        pipes = dict.fromkeys(["stdin", "stdout", "stderr"], subprocess.PIPE)
        return subprocess.Popen(
            [sys.executable, "-m", "mapae", *words],
            cwd=self.folder,
            env=self.environment,
            encoding="utf-8",
            **pipes | options,
        )

    def __call__(self, *words, typed=""):
        done = run_cli(*words, cwd=self.folder, input=typed, env=self.environment)
        assert "Traceback" not in done.stderr, done.stderr
        return Result(done.returncode, done.stdout, done.stderr)

    def edit(self, file, old, new):
        path = self.folder / file
        assert old in path.read_text("utf-8")
        path.write_text(path.read_text("utf-8").replace(old, new, 1), "utf-8")

    def refunds(self):
        with closing(sqlite3.connect(self.folder / "ledger.db")) as ledger:
            return ledger.execute("SELECT order_id, amount, employee FROM refunds").fetchall()


@pytest.fixture
def mapae(tmp_path):
    return Command(tmp_path)


@pytest.fixture
def shop(tmp_path):
    """`shop(replies)` writes the starter project, whose model server gives these replies."""
    with ExitStack() as servers:

        def open_shop(replies=()):
            server = servers.enter_context(ScriptedServer(replies))
            write_project(tmp_path / "mapae.yaml", server.url, "scripted")
            return server

        yield open_shop
