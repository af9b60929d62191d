import asyncio

import httpx2
from databases import need
from services import Postgres, Temporal

from mapae import Runtime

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
    need(Postgres, Temporal)
    from cluster import Cluster

    with Cluster([], sources={"own": {"python": "tools.py"}}) as cluster:
        (cluster.folder / "tools.py").write_text(TOOLS)
        worker = cluster.launch("worker", "--metrics-port", "0")
        port = cluster.first_line(worker)["metrics_port"]
        async with Runtime.open(cluster.config) as runtime:
            await runtime.wait((await runtime.call("calculate", {"expression": "1"})).run)
            metrics = httpx2.get(f"http://127.0.0.1:{port}/metrics", trust_env=False, timeout=30)
            assert 'mapae_tool_calls_total{status="ok",tool="calculate"} 1' in metrics.text

            cursor = await runtime.call("slow", {})
            while not (cluster.folder / "begun").exists():
                await asyncio.sleep(0.05)
            worker.terminate()
            assert await asyncio.to_thread(worker.wait) == 0
            assert [r.status for r in (await runtime.outcome(cursor.run)).receipts] == ["ok"]
            assert (await runtime.audit.seals()).unsealed == 0
        assert all(line.startswith("{") for line in worker.log.read_text().splitlines())
