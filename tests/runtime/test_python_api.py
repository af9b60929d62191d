"""Agents defined in Python: deps, typed answers, streaming, and closing after an approval."""

import asyncio
import json
import re
import subprocess
import sys
from dataclasses import dataclass, field

import pytest
from pydantic import BaseModel, Field

import mapae
from mapae import Agent, Context, Runtime, errors, events, tool
from mapae.config.contract import Contract
from mapae.journal.events import TYPES
from mapae.sources.python.functions import ContractKeys
from mapae.testing import Chunks, ScriptedModel, ScriptedServer, call


@dataclass
class Shop:
    orders: dict[str, str] = field(default_factory=lambda: {"O-17": "Daejeon"})
    cancelled: list[str] = field(default_factory=list)


class Summary(BaseModel):
    city: str


@tool(risk="read")
def get_order(order_id: str, ctx: Context[Shop]) -> str:
    """Look up one order."""
    return ctx.deps.orders[order_id]


@tool(risk="sensitive")
def cancel_order(order_id: str, ctx: Context[Shop]) -> str:
    """Cancel an order."""
    ctx.deps.cancelled.append(order_id)
    return "Cancelled."


LOOK_UP = call("get_order", order_id="O-17")
CANCEL = call("cancel_order", order_id="O-17")


@pytest.fixture(autouse=True)
def in_an_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def opened(script, deps=None, **settings):
    agent = Agent(**{"tools": [get_order, cancel_order]} | settings)
    models = {"default": ScriptedModel(script)}
    return Runtime.open(agents={"default": agent}, models=models, deps=deps)


async def test_a_tool_gets_deps_and_the_answer_has_the_agents_type():
    agents = {
        "default": Agent(tools=[get_order], output=Summary),
        "other": Agent(tools=[get_order, "calculate"]),
    }
    with ScriptedServer([LOOK_UP, "It is in Daejeon.", '{"city": "Daejeon"}']) as server:
        models = {"default": {"url": server.url, "name": "any"}}
        async with Runtime.open(agents=agents, models=models, deps=Shop()) as runtime:
            outcome = await runtime.run("Where is order O-17?")
    assert outcome.raise_for_status().output == Summary(city="Daejeon")
    assert "Daejeon" in server.requests[1]["messages"][-1]["content"]
    assert list(server.requests[0]["tools"][0]["function"]["parameters"]["properties"]) == [
        "order_id"
    ]


async def test_a_typed_answer_holds_personal_data_in_full_and_content_does_not():
    class Contact(BaseModel):
        phone: str = Field(pattern=r"^\d{3}-\d{4}-\d{4}$")

    def script(request):
        placeholder = re.findall(r"\[PHONE_\w+\]", "".join(m.content for m in request.messages))[-1]
        return json.dumps({"phone": placeholder}) if request.schema else "Noted."

    async with opened(script, output=Contact) as runtime:
        outcome = await runtime.run("My number is 010-2345-6789.")
    assert outcome.output.phone == "010-2345-6789"
    assert "2345-6789" not in outcome.content + repr(outcome)


async def test_the_output_is_a_dict_for_a_schema_and_text_without_one():
    schema = Summary.model_json_schema()
    async with opened(["Daejeon.", '{"city": "Daejeon"}'], output=schema) as runtime:
        assert (await runtime.run("Name a city.")).output == {"city": "Daejeon"}
    async with opened(["Daejeon."]) as runtime:
        assert (await runtime.run("Name a city.")).output == "Daejeon."


async def test_a_run_without_an_answer_raises():
    async with opened([CANCEL], Shop()) as runtime:
        waiting = await runtime.run("Cancel order O-17.")
        stopped = await runtime.run("Hello.")
    with pytest.raises(mapae.RunWaiting, match="approval") as raised:
        waiting.raise_for_status()
    assert raised.value.calls == [waiting.waiting[0].call]
    with pytest.raises(mapae.RunStopped, match="no more replies") as raised:
        _ = stopped.output
    assert (raised.value.run, raised.value.stop_reason) == (stopped.run, "model_error")


async def test_a_tool_that_needs_deps_does_not_run_without_them():
    async with opened([LOOK_UP, "Sorry."]) as runtime:
        outcome = await runtime.run("Where is order O-17?")
    [result] = [event for event in outcome.events if isinstance(event, events.ToolResult)]
    assert result.status == "failed"
    assert "`deps`" in str(result.result)


async def test_a_reply_that_arrives_in_one_chunk_is_streamed_whole():
    text = "The parcel was delivered on time. " * 100 + "Goodbye."
    reply = Chunks([{"delta": {"content": text}}, {"delta": {}, "finish_reason": "stop"}])
    with ScriptedServer([reply]) as server:
        async with Runtime.open(models={"default": {"url": server.url, "name": "any"}}) as runtime:
            seen = [event async for event in runtime.stream("Tell me about parcels.")]
    assert "".join(event.text for event in seen if isinstance(event, events.Delta)) == text


async def test_stream_yields_the_events_and_the_text():
    async with opened(["Hello.", LOOK_UP, "It is in Daejeon."], Shop()) as runtime:
        first = await runtime.run("Hello.")
        seen = [e async for e in runtime.stream("And O-17?", conversation=first.conversation)]
    stored = [type(event) for event in seen if not isinstance(event, events.Delta)]
    assert stored == [events.RunStarted, events.ToolCalled, events.ToolResult, events.Answer]
    assert (seen[0].conversation, seen[-1].content) == (first.conversation, "It is in Daejeon.")


async def test_leaving_after_an_approval_sends_the_change():
    shop = Shop()
    async with opened([CANCEL, "Done."], shop) as runtime:
        outcome = await runtime.run("Cancel order O-17.")
        await runtime.approve(outcome.waiting[0].call)
    assert shop.cancelled == ["O-17"]
    async with opened([]) as runtime:
        assert (await runtime.outcome(outcome.run)).status == "answered"


async def test_leaving_by_an_exception_logs_the_unsent_change(caplog):
    shop = Shop()
    with pytest.raises(asyncio.CancelledError):
        async with opened([CANCEL], shop) as runtime:
            outcome = await runtime.run("Cancel order O-17.")
            await runtime.approve(outcome.waiting[0].call)
            raise asyncio.CancelledError
    assert shop.cancelled == []
    assert f"mapae resume {outcome.run}" in caplog.text


async def test_agents_from_python_survive_a_reload_of_the_file(tmp_path):
    file = tmp_path / "mapae.yaml"
    file.write_text("models: {default: {url: 'http://127.0.0.1:9/v1', name: any}}\n")
    async with Runtime.open(agents={"desk": Agent(tools=[get_order])}) as runtime:
        file.write_text(file.read_text() + "tools: {get_order: {risk: critical}}\n")
        await runtime.reload()
        assert [(t.name, t.risk) for t in await runtime.tools()] == [("get_order", "critical")]


async def test_misspellings_are_errors():
    async with opened([]) as runtime:
        with pytest.raises(TypeError, match="Did you mean 'conversation'"):
            await runtime.run("Hello.", converstion="c1")
        with pytest.raises(TypeError, match="staus"):
            await runtime.runs(staus=None)
        with pytest.raises(mapae.UsageError, match="waiting"):
            await runtime.runs(status="wating")
    with pytest.raises(mapae.ConfigError, match=r"models\.default\.nme: unknown key"):
        async with Runtime.open(models={"default": {"url": "http://127.0.0.1:9", "nme": "x"}}):
            pass


def test_the_public_names_are_complete():
    defined = {name for name, value in vars(errors).items() if isinstance(value, type)}
    assert defined - {"Any", "Iterable"} <= set(mapae.__all__)
    assert all(getattr(mapae, name) for name in mapae.__all__)
    assert {kind.__name__ for kind in TYPES.values()} <= set(events.__all__)
    assert {"name", *ContractKeys.__annotations__} == Contract.model_fields.keys()


def test_importing_the_package_loads_no_library():
    code = "import sys, mapae; assert not {'pydantic', 'sqlalchemy'} & sys.modules.keys()"
    subprocess.run([sys.executable, "-c", code], check=True)
