import asyncio
import signal

import httpx2
from services import Postgres, Temporal
from support.databases import needs_services

from mapae import Runtime
from mapae.config.loader import load

TOOLS = '''
import time
from pathlib import Path

from mapae import tool


@tool(risk="write")
def slow() -> str:
    """Takes two seconds."""
    Path("begun").touch()
    time.sleep(2)
    return "done"
'''


async def test_a_worker_has_metrics_and_lets_its_change_finish_when_told_to_stop():
    needs_services(Postgres, Temporal)
    from cluster import Cluster

    with Cluster([], sources={"own": {"python": "tools.py"}}) as cluster:
        (cluster.folder / "tools.py").write_text(TOOLS)
        worker = cluster.launch("worker", "--metrics-port", "0")
        port = cluster.first_line(worker)["metrics_port"]
        async with Runtime.open(cluster.config) as runtime:
            await runtime.wait((await runtime.call("calculate", {"expression": "1"})).run)
            metrics = httpx2.get(f"http://127.0.0.1:{port}/metrics", trust_env=False, timeout=30)
            assert 'mapae_tool_calls_total{status="ok",tool="calculate"} 1' in metrics.text

            [asked] = (await runtime.wait((await runtime.call("slow", {})).run)).waiting
            cursor = await runtime.approve(asked.call)
            while not (cluster.folder / "begun").exists():
                await asyncio.sleep(0.05)
            worker.terminate()
            assert await asyncio.to_thread(worker.wait) == 0
            assert [r.status for r in (await runtime.outcome(cursor.run)).receipts] == ["ok"]
            assert (await runtime.audit.seals()).unsealed == 0
        assert all(line.startswith("{") for line in worker.log.read_text().splitlines())


async def test_a_worker_holds_changes_while_its_file_is_invalid_and_reloads_on_sighup():
    needs_services(Postgres, Temporal)
    from cluster import Cluster

    with Cluster([], sources={"own": {"python": "tools.py"}}) as cluster:
        (cluster.folder / "tools.py").write_text(TOOLS.replace("time.sleep(2)", ""))
        cluster.first_line(worker := cluster.launch("worker"))
        valid = cluster.config.read_text()
        async with Runtime.open(load(cluster.config)) as runtime:  # which watches no file
            cluster.config.write_text(valid + "{")
            worker.send_signal(signal.SIGHUP)
            held = await runtime.wait((await runtime.call("slow", {})).run)
            assert [wait.reason for wait in held.waiting] == ["config"]
            assert not (cluster.folder / "begun").exists()

            cluster.config.write_text(valid)
            async with asyncio.timeout(60):  # an outside agent's write takes a confirmation
                while not (pending := await runtime.approvals()):
                    await asyncio.sleep(0.1)
            await runtime.approve(pending[0].call)
            async with asyncio.timeout(60):
                while not (outcome := await runtime.outcome(held.run)).ending:
                    await asyncio.sleep(0.1)
            assert [receipt.status for receipt in outcome.receipts] == ["ok"]
        assert worker.poll() is None
