import asyncio
import os
import runpy
import socket
import sys

import uvicorn
from support import in_turn

from mapae import Runtime
from mapae.testing import ScriptedServer, call


async def test_an_outside_agent_gets_masking_roles_and_a_record(example):
    config = example("mcp_gateway")
    script = in_turn(
        call("lookup_customer", phone="010-2345-6789"),
        call("query_transaction_summary", customer_id="C-1001"),
        call("query_transaction_summary", customer_id="C-2001"),
        "Done.",
    )
    app = runpy.run_path(config.parent / "api.py")["app"]
    api = uvicorn.Server(uvicorn.Config(app, log_config=None))
    with socket.create_server(("127.0.0.1", 0)) as listener, ScriptedServer(script) as model:
        text = config.read_text("utf-8").replace("8100", str(listener.getsockname()[1]))
        config.write_text(text, "utf-8")
        serving = asyncio.create_task(api.serve([listener]))
        agent = await asyncio.create_subprocess_exec(
            *(sys.executable, config.parent / "agent.py", "kim", "What was spent?"),
            env=os.environ | {"MODEL_URL": model.url},
            stdout=asyncio.subprocess.PIPE,
        )
        customer, summary, other_branch, answer = (
            (await agent.communicate())[0].decode().splitlines()
        )
        api.should_exit = True
        await serving
    assert "gold" in customer
    for private in ("김민준", "2345", "1234568", "Late twice"):
        assert private not in customer
    assert '"count": 3' in summary
    assert "3470500" not in summary.replace(",", "")
    assert ("No such customer" in other_branch, answer) == (True, "Done.")
    async with Runtime.open(config) as runtime:
        assert [row.user for row in await runtime.runs()] == ["kim"] * 3
        assert [tool.name for tool in await runtime.tools("han")] == ["lookup_customer"]
