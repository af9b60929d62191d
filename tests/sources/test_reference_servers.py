"""Against the servers that the MCP project publishes."""

import os
import shutil

from support import approve, call_and_confirm, needs, results, statuses
from support.processes import free_port, server_process

# server-everything has no option for its address, and would listen on all of them.
ON_LOOPBACK = """
const server = require("net").Server.prototype, listen = server.listen;
server.listen = function (port, ready) { return listen.call(this, port, "127.0.0.1", ready); };
"""


def program(name):
    return needs(shutil.which(name), f"needs {name}; see .ci/setup/mcp-servers.sh")


async def use(runtime, tool, **arguments):
    return await runtime.wait((await runtime.call(tool, arguments)).run)


async def test_everything_over_stdio(open_runtime, call):
    settings = {"command": [program("mcp-server-everything")], "instructions": True}
    contracts = {"trigger-elicitation-request": {"risk": "write"}}
    runtime = await open_runtime([], sources={"all": {"mcp": settings}}, tools=contracts)
    tools, server = runtime.sources.tools, runtime.sources.mcp("all")
    assert "안녕" in (await call(tools["echo"], message="안녕")).value
    assert (await call(tools["get-tiny-image"])).images[0].media_type == "image/png"
    assert "temperature" in (await call(tools["get-structured-content"], location="Chicago")).value
    link = (await call(tools["get-resource-links"], count=2)).value[-1]
    assert await server.resource(link["uri"])
    assert server.instructions
    assert await server.listing("resources")
    assert await server.listing("resource_templates")
    assert "Seoul" in await server.prompt("args-prompt", {"city": "Seoul"})
    outcome = await call_and_confirm(runtime, "trigger-elicitation-request", {})
    await runtime.reply(outcome.waiting[0].call, "name: Tester; check: yes; integer: 7")
    assert "Tester" in str(results(await runtime.wait(outcome.run))[0].result)


async def test_everything_over_http_across_a_restart(open_runtime, call, tmp_path):
    command, port = [program("mcp-server-everything"), "streamableHttp"], free_port()
    (shim := tmp_path / "loopback.cjs").write_text(ON_LOOPBACK)
    environment = {"PATH": os.environ["PATH"], "PORT": str(port), "NODE_OPTIONS": f"-r {shim}"}
    async with server_process(command, port, env=environment):
        sources = {"all": {"mcp": {"url": f"http://127.0.0.1:{port}/mcp"}}}
        runtime = await open_runtime([], sources=sources)
        add = runtime.sources.tools["get-sum"]
        assert "3" in (await call(add, a=1, b=2)).value
    async with server_process(command, port, env=environment):
        assert "7" in (await call(add, a=3, b=4)).value


async def test_filesystem_with_roots_and_time(open_runtime, tmp_path):
    (folder := tmp_path / "shared").mkdir()
    sources = {
        "files": {"mcp": {"command": [program("mcp-server-filesystem")], "roots": [str(folder)]}},
        "time": {"mcp": {"command": [program("mcp-server-time")]}},
    }
    runtime = await open_runtime([], sources=sources, tools={"convert_time": {"risk": "read"}})
    zones = {"source_timezone": "UTC", "target_timezone": "Asia/Seoul"}
    converted = results(await use(runtime, "convert_time", time="01:00", **zones))[0].result
    assert "T10:00" in converted["target"]["datetime"]
    assert runtime.sources.tools["get_current_time"].source == "time"
    outcome = await use(runtime, "write_file", path=str(folder / "메모.txt"), content="한글")
    assert not list(folder.iterdir())
    assert statuses(await approve(runtime, outcome, "kim")) == ["ok"]
    assert (folder / "메모.txt").read_text("utf-8") == "한글"
