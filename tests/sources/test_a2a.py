import asyncio

import pytest
import uvicorn
from a2a import types
from a2a.helpers import new_task_from_user_message, new_text_part
from a2a.server.agent_execution import AgentExecutor
from a2a.server.request_handlers import DefaultRequestHandler
from a2a.server.routes import create_agent_card_routes, create_jsonrpc_routes
from a2a.server.tasks import InMemoryTaskStore, TaskUpdater
from starlette.applications import Starlette
from support import call_and_confirm, results, statuses, until
from support.processes import free_port
from support.stub_server import StubServer


class Lawyer(AgentExecutor):
    def __init__(self):
        self.heard = []

    async def execute(self, context, queue):
        text, task = context.get_user_input(), context.current_task
        if not task:
            await queue.enqueue_event(task := new_task_from_user_message(context.message))
        self.heard.append((task.id, text))
        updater = TaskUpdater(queue, task.id, task.context_id)
        await updater.start_work()
        await asyncio.sleep(0.05)
        if text == "review":
            await updater.requires_input(updater.new_agent_message([new_text_part("Which one?")]))
        elif text == "sign":
            await updater.requires_auth()
        elif text.startswith("break"):
            said = new_text_part(f"Out of paper.{text.removeprefix('break')}")
            await updater.failed(updater.new_agent_message([said]))
        else:
            await updater.add_artifact([new_text_part(f"{text}: 적법")])
            await updater.complete()

    async def cancel(self, context, queue):
        raise NotImplementedError


@pytest.fixture
async def legal(open_runtime, request):
    port, lawyer = free_port(), Lawyer()
    url = f"http://127.0.0.1:{port}"
    way = types.AgentInterface(url=url, protocol_binding="JSONRPC", protocol_version="1.0")
    card = types.AgentCard(name="Legal", description="Reviews.", supported_interfaces=[way])
    handler = DefaultRequestHandler(lawyer, InMemoryTaskStore(), card)
    app = Starlette(routes=[*create_agent_card_routes(card), *create_jsonrpc_routes(handler, "/")])
    server = uvicorn.Server(uvicorn.Config(app, port=port, log_config=None))
    serving = asyncio.create_task(server.serve())
    await until(lambda: server.started)
    contract = {"risk": "write"} | getattr(request, "param", {})
    sources = {"legal": {"a2a": url, "token": "a-long-token"}}
    runtime = await open_runtime([], sources=sources, tools={"legal": contract})
    runtime.heard, runtime.remote, runtime.serving = lawyer.heard, server, serving
    yield runtime
    server.should_exit = True
    await serving


async def ask(runtime, message):
    return await call_and_confirm(runtime, "legal", {"message": message})


async def test_a_question_is_passed_on_and_the_task_id_is_the_receipt(legal):
    assert legal.sources.tools["legal"].description == "Ask the agent Legal. Reviews."
    outcome = await ask(legal, "review")
    assert "Which one?" in outcome.waiting[0].text
    await legal.reply(outcome.waiting[0].call, "계약서")
    outcome = await legal.wait(outcome.run)
    task = legal.heard[0][0]
    assert legal.heard == [(task, "review"), (task, "계약서")]
    assert results(outcome)[0].result == "계약서: 적법"
    assert outcome.events[-1].receipts[0].reference == task


async def test_a_failed_task_may_have_had_its_effect(legal):
    outcome = await ask(legal, "break")
    assert statuses(outcome) == ["unknown"]
    assert (
        f"{legal.heard[0][0]} of legal ended as failed. Out of paper." in results(outcome)[0].result
    )


@pytest.mark.parametrize("legal", [{"errors": "definite"}], indirect=True)
async def test_a_task_that_is_still_open_has_not_failed(legal):
    [failed] = results(await ask(legal, "break a-long-token"))
    assert failed.status == "failed" and failed.result.endswith("Out of paper. [credential]")
    assert statuses(await ask(legal, "sign")) == ["unknown"]

    asking = await ask(legal, "review")
    legal.remote.should_exit = True
    await legal.serving
    await legal.reply(asking.waiting[0].call, "계약서")
    assert statuses(await legal.wait(asking.run)) == ["unknown"]


async def test_a_task_whose_question_is_abandoned_is_unknown(legal):
    run = (await ask(legal, "review")).run
    await legal.cancel(run)
    assert statuses(await legal.wait(run)) == ["unknown"]


async def test_a_card_cannot_send_us_to_another_address(open_runtime):
    with StubServer(lambda _: {}) as elsewhere:
        way = {"url": elsewhere.url, "protocolBinding": "JSONRPC", "protocolVersion": "1.0"}
        with StubServer(lambda _: {"name": "x", "supportedInterfaces": [way]}) as server:
            runtime = await open_runtime([], sources={"legal": {"a2a": server.url, "token": "t"}})
    assert "names no address" in runtime._services.catalog.sources["legal"].problem
    assert ("legal" in runtime.sources.tools, elsewhere.requests) == (False, [])
