"""The official MCP client against `/mcp`."""

import asyncio
from contextlib import asynccontextmanager

import pytest
from mcp import Client, MCPError
from mcp.client.streamable_http import streamable_http_client

from mapae import tool
from mapae.server.mcp.tools import CHECK_CALL

PHONE = "010-2345-6789"


@asynccontextmanager
async def connect(served, http, path="/mcp", **options):
    transport = streamable_http_client(served.url + path, http_client=http)
    async with Client(transport, **options) as client:
        yield client


@pytest.fixture
def sent():
    return []


@pytest.fixture
def tools(sent):
    @tool(risk="read", roles=["support"], trusted=True)
    def customer() -> dict:
        """Look up the customer."""
        return {"phone": PHONE}

    @tool(risk="sensitive")
    def text(phone: str) -> str:
        """Send a text message."""
        sent.append(phone)
        return "sent"

    return customer, text


@pytest.mark.parametrize("mode", ["auto", "legacy"])
async def test_the_list_goes_by_roles_and_so_do_calls(serve, tools, mode):
    served = await serve([], *tools, agents={"default": {"tools": ["customer", "text"]}})
    async with connect(served, await served.client("lee"), mode=mode) as client:
        assert [tool.name for tool in (await client.list_tools()).tools] == ["text", CHECK_CALL]
        denied = await client.call_tool("customer")
        assert (denied.is_error, denied.meta["mapae/status"]) == (True, "denied")
        assert "phone: required" in (await client.call_tool("text")).content[0].text
        with pytest.raises(MCPError, match="Did you mean 'text'"):
            await client.call_tool("txet")
    assert len(await served.runtime.runs(user="lee")) == 3


async def test_a_call_waits_for_its_user_and_runs_once(serve, tools, sent):
    served = await serve([], *tools)
    kim = await served.client("kim")
    async with connect(served, kim) as client:
        phone = (await client.call_tool("customer")).structured_content["phone"]
        assert phone.startswith("[PHONE_")
    async with connect(served, kim) as client:
        waiting = await client.call_tool("text", {"phone": phone})
        call = {"call": waiting.meta["mapae/call"]}
        assert waiting.is_error
        assert f'{CHECK_CALL} with {{"call": "{call["call"]}"}}' in waiting.content[0].text
        assert call["call"] in (await client.call_tool("text", {"phone": phone})).content[0].text
        assert (await kim.post(f"/v1/calls/{call['call']}/approve", json={})).status_code == 403
        assert (await client.call_tool(CHECK_CALL, call)).meta["mapae/status"] == "waiting"
        assert not sent
        await served.runtime.approve(call["call"], "kim")
        for _ in range(2):
            done = await client.call_tool(CHECK_CALL, call)
            assert (done.is_error, done.content[0].text) == (False, "sent")
        again = await client.call_tool("text", {"phone": phone})
        assert (again.meta["mapae/status"], sent) == ("waiting", [PHONE])
    for other in ("han", "seo"):
        async with connect(served, await served.client(other)) as client:
            assert "There is no call" in (await client.call_tool(CHECK_CALL, call)).content[0].text
    async with connect(served, await served.client("kim")) as client:
        assert (await client.call_tool("text", {"phone": phone})).meta["mapae/status"] == "invalid"


async def test_a_slow_call_gives_its_id(serve, monkeypatch):
    go = asyncio.Event()

    @tool(risk="read")
    async def slow() -> int:
        """Take long."""
        await go.wait()
        return 7

    served = await serve([], slow)
    async with connect(served, await served.client("kim")) as client:
        with monkeypatch.context() as patch:
            patch.setattr("mapae.server.mcp.tools.WAIT_SECONDS", 0.05)
            running = (await client.call_tool("slow")).meta
        assert running["mapae/status"] == "running"
        go.set()
        assert (await client.call_tool(CHECK_CALL, {"call": running["mapae/call"]})).content[
            0
        ].text == "7"


async def test_who_may_connect_and_to_which_agent(serve, tools):
    served = await serve([], *tools, agents={"a": {"tools": ["customer"]}, "b": {}})
    kim = await served.client("kim")
    assert (await served.anyone().post("/mcp?agent=a")).status_code == 401
    assert (await (await served.client("kim", True)).post("/mcp?agent=a")).status_code == 403
    assert "The agents are a, b" in (await kim.post("/mcp")).text
    async with connect(served, kim, "/mcp?agent=b") as client:
        assert (await client.call_tool("customer")).meta["mapae/status"] == "denied"


async def test_resources_and_prompts_go_by_roles(serve, tmp_path):
    (rules := tmp_path / "rules").mkdir()
    (rules / "환불 규정.md").write_text("# 환불\n\n7일 이내에 환불한다.", "utf-8")
    served = await serve(
        [],
        knowledge={"rules": {"path": str(rules), "roles": ["support"]}},
        prompts={"brief": {"text": "{{Brief}} on {order}.", "roles": ["support"]}},
    )
    async with connect(served, await served.client("kim")) as client:
        [resource] = (await client.list_resources()).resources
        assert "7일 이내" in (await client.read_resource(resource.uri)).contents[0].text
        prompt = await client.get_prompt("brief", {"order": "{x}"})
        assert prompt.messages[0].content.text == "{Brief} on {x}."
        with pytest.raises(MCPError, match="needs order"):
            await client.get_prompt("brief")
    async with connect(served, await served.client("lee")) as client:
        assert not (await client.list_resources()).resources + (await client.list_prompts()).prompts
        with pytest.raises(MCPError, match="no such resource"):
            await client.read_resource(resource.uri)
        with pytest.raises(MCPError, match="no prompt"):
            await client.get_prompt("brief", {"order": "1"})


async def test_a_token_goes_on_working_after_its_conversation_is_erased(serve, tools):
    served = await serve([], *tools)
    async with connect(served, await served.client("kim")) as client:
        await client.call_tool("customer")
        await served.runtime.audit.erase_user("kim", by=await served.runtime.users.get("oh"))
        assert not (await client.call_tool("customer")).is_error
    assert len({run.conversation for run in await served.runtime.runs()}) == 2


async def test_an_outside_agents_first_write_waits_for_its_user(serve, shop):
    served = await serve([], *shop.tools)
    async with connect(served, await served.client("kim")) as client:
        waiting = (await client.call_tool("add_note", {"text": "Hi"})).meta
    [pending] = await served.runtime.approvals()
    assert (waiting["mapae/status"], pending.card.why, shop.ledger) == ("waiting", "untrusted", [])
    await served.runtime.wait((await served.runtime.approve(pending.call, "kim")).run)
    assert shop.ledger == [("note", "Hi")]
