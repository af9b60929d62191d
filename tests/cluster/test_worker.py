import asyncio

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


async def test_a_worker_that_is_told_to_stop_lets_its_change_finish():
    need(Postgres, Temporal)
    from cluster import Cluster

    with Cluster([], sources={"own": {"python": "tools.py"}}) as cluster:
        (cluster.folder / "tools.py").write_text(TOOLS)
        worker = cluster.launch("worker")
        async with Runtime.open(cluster.config) as runtime:
            cursor = await runtime.call("slow", {})
            while not (cluster.folder / "begun").exists():
                await asyncio.sleep(0.05)
            worker.terminate()
            assert await asyncio.to_thread(worker.wait) == 0
            assert [r.status for r in (await runtime.outcome(cursor.run)).receipts] == ["ok"]
            assert (await runtime.audit.seals()).unsealed == 0
        assert all(line.startswith("{") for line in worker.log.read_text().splitlines())
