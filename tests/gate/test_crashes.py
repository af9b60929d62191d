"""Real processes, real signals, and a ledger outside them."""

import asyncio
import json
import os
import random
import resource
import subprocess
import sys

import kills
import pytest
from support.cli import run_cli
from support.concurrent_approvals import approve_as_five_people

from mapae import Runtime
from mapae.testing import ScriptedServer, call

TOOLS = '''
import os, signal
from pathlib import Path
from mapae import tool

@tool
def transfer(amount: int) -> str:
    """Send money."""
    with open(Path(__file__).parent / "ledger", "a") as ledger:
        ledger.write("sent\\n")
    if os.environ.get("DIE_AFTER_EFFECT"):
        os.kill(os.getpid(), signal.SIGKILL)
    return "sent"
'''


@pytest.fixture
def bank(tmp_path):
    def model(request):
        return "Sent." if request.messages[-1].role == "tool" else call("transfer", amount=5)

    with ScriptedServer(model) as server:

        def project(risk):
            config = {
                "models": {"default": {"url": server.url, "name": "scripted"}},
                "users": {"kim": {}, **{f"a{n}": {"roles": ["approver"]} for n in range(10)}},
                "default_user": "kim",
                "sources": {"bank": {"python": "tools.py"}},
                "tools": {"transfer": {"risk": risk}},
            }
            (tmp_path / "mapae.yaml").write_text(json.dumps(config))
            (tmp_path / "tools.py").write_text(TOOLS)
            return tmp_path

        yield project


def mapae(folder, *words, **options):
    done = run_cli(*words, "--json", cwd=folder, **options)
    return done, [json.loads(line) for line in done.stdout.splitlines()]


def test_a_kill_between_effect_and_result_gives_one_effect_and_unknown(bank):
    folder = bank("write")
    killed, _ = mapae(folder, "run", "Send 5", env=os.environ | {"DIE_AFTER_EFFECT": "1"})
    assert killed.returncode == -9
    _, [row] = mapae(folder, "runs")
    resumed, (result, waiting) = mapae(folder, "resume", row["run"])
    assert (resumed.returncode, result["status"], waiting["reason"]) == (3, "unknown", "unknown")
    resolved, events = mapae(folder, "resolve", result["call"], "--user", "kim", "--done")
    assert (resolved.returncode, events[-1]["receipts"][0]["status"]) == (0, "ok")
    assert kills.lines(folder / "ledger") == ["sent"]


@pytest.mark.parametrize("kind", kills.CONTRACTS)
def test_kills_at_boundaries_lose_and_repeat_nothing(kind):
    chance = random.Random(kind)
    for first in chance.sample(range(8, 28), 3):
        seen = kills.trial(kind, {"boundary": first}, {"boundary": chance.randrange(3, 8)})
        assert seen["kills"] >= 1
        assert set(+seen) <= {"kills", "runs", "needed a person"}


@pytest.mark.parametrize("boundary", [14, 19])
def test_kills_in_an_approval_line_on_postgresql(empty_postgres, boundary):
    seen = kills.trial("line", {"boundary": boundary}, {"boundary": 5}, url=empty_postgres)
    assert seen["kills"] >= 1 and set(+seen) <= {"kills", "runs", "needed a person"}


def test_twenty_simultaneous_approvals_give_one_effect(bank):
    folder = bank("critical")
    waiting = mapae(folder, "run", "Send 5")[1][-1]
    barrier = kills.processes.Barrier(4)
    arguments = [(folder / "mapae.yaml", waiting["call"], n, barrier) for n in range(4)]
    approvers = [kills.processes.Process(target=approve_as_five_people, args=a) for a in arguments]
    for process in approvers:
        process.start()
    for process in approvers:
        process.join()
    assert [process.exitcode for process in approvers] == [0] * 4
    assert kills.lines(folder / "ledger") == ["sent"]
    assert mapae(folder, "runs")[1][0]["status"] == "answered"


async def test_a_disk_that_takes_no_more_stops_changes(bank):
    folder = bank("critical")
    async with Runtime.open(folder / "mapae.yaml") as runtime:
        waiting = (await runtime.run("Send 5")).waiting[0]
        await runtime.pause()
        for person in ("a1", "a2"):
            await runtime.wait((await runtime.approve(waiting.call, person)).run)
        await runtime._journal.set_paused(False, await runtime.users.get("kim"))

        def full():
            # Room for the ledger's line, and none for the journal, whose log is longer already.
            resource.setrlimit(resource.RLIMIT_FSIZE, (1000, 1000))

        resume = [sys.executable, "-m", "mapae", "resume", waiting.run, "--json"]
        stopped = await asyncio.to_thread(
            subprocess.run, resume, cwd=folder, capture_output=True, text=True, preexec_fn=full
        )
        assert stopped.returncode == 1
        assert "The journal cannot be used" in stopped.stderr + stopped.stdout
        assert kills.lines(folder / "ledger") == []
        assert (await runtime.wait((await runtime.resume(waiting.run)).run)).status == "answered"
    assert kills.lines(folder / "ledger") == ["sent"]
