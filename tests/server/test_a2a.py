"""The a2a-sdk's client against our card."""

import json
import uuid
from contextlib import AsyncExitStack

import httpx
import pytest
from a2a import helpers, types
from a2a.client import ClientConfig, create_client
from a2a.types import TaskState
from a2a.utils import errors
from support import in_turn

from mapae import tool
from mapae.testing import call


@pytest.fixture
async def connect():
    async with AsyncExitStack() as stack:

        async def connect(served, user="kim", path="", streaming=False):
            headers = {"Authorization": f"Bearer {await served.token(user)}"}
            http = httpx.AsyncClient(headers=headers, trust_env=False, timeout=30)
            config = ClientConfig(
                httpx_client=await stack.enter_async_context(http), streaming=streaming
            )
            return await create_client(served.url + path, config)

        yield connect


async def send(client, text, **fields):
    fields = {"message_id": uuid.uuid4().hex, "role": types.Role.ROLE_USER} | fields
    message = types.Message(parts=[types.Part(text=text)], **fields)
    return [e async for e in client.send_message(types.SendMessageRequest(message=message))]


async def test_a_task_is_a_run_and_a_message_id_starts_it_once(serve, connect):
    served = await serve(lambda request: f"You said: {request.messages[-1].content}")
    client = await connect(served)
    for _ in range(2):
        [event] = await send(client, "Call 010-2345-6789", message_id="m1")
    task = event.task
    assert task.status.state == TaskState.TASK_STATE_COMPLETED
    assert "Call [PHONE_" in helpers.get_artifact_text(task.artifacts[0])
    assert [row.id for row in await served.runtime.runs()] == [task.id]
    assert await client.get_task(types.GetTaskRequest(id=task.id)) == task

    streamed = await send(await connect(served, streaming=True), "Hi", context_id=task.context_id)
    statuses = [
        e.status_update.status if e.HasField("status_update") else e.task.status for e in streamed
    ]
    assert statuses[-1].state == TaskState.TASK_STATE_COMPLETED
    assert "You said" in "".join(map(helpers.get_stream_response_text, streamed))
    first = await client.list_tasks(types.ListTasksRequest(context_id=task.context_id, page_size=1))
    second = await client.list_tasks(types.ListTasksRequest(page_token=first.next_page_token))
    assert [t.id for t in (*first.tasks, *second.tasks)] == [streamed[0].task.id, task.id]
    assert (first.total_size, second.total_size, second.next_page_token) == (2, 2, "")
    assert not first.tasks[0].artifacts
    for state, count in [(TaskState.TASK_STATE_COMPLETED, 2), (TaskState.TASK_STATE_FAILED, 0)]:
        found = await client.list_tasks(
            types.ListTasksRequest(status=state, include_artifacts=True)
        )
        assert found.total_size == len([t for t in found.tasks if t.artifacts]) == count

    for stranger in (await connect(served, "han"), await connect(served, "seo")):
        with pytest.raises(errors.TaskNotFoundError):
            await stranger.get_task(types.GetTaskRequest(id=task.id))
        with pytest.raises(errors.InvalidParamsError):
            await send(stranger, "Hi", context_id=task.context_id)
        assert not (await stranger.list_tasks(types.ListTasksRequest())).tasks


async def test_only_a_person_ends_a_wait(serve, connect):
    paid = []

    @tool
    def pay(to: str) -> None:
        """Pay."""
        paid.append(to)

    served = await serve(in_turn(call("pay", to="a"), "Paid."), pay)
    client = await connect(served)
    [event] = await send(client, "Pay a.")
    assert served.app_state.link(event.task.id) in helpers.get_message_text(
        event.task.status.message
    )
    [event] = await send(client, "I approve.", task_id=event.task.id)
    assert (event.task.status.state, paid) == (TaskState.TASK_STATE_AUTH_REQUIRED, [])
    await served.runtime.approve(f"{event.task.id}-1", "kim")
    await served.runtime.wait(event.task.id)
    with pytest.raises(errors.UnsupportedOperationError):
        await send(client, "And now?", task_id=event.task.id)
    task = await client.get_task(types.GetTaskRequest(id=event.task.id))
    [data] = helpers.get_data_parts(task.artifacts[1].parts)
    assert (data["receipts"][0]["status"], paid) == ("ok", ["a"])
    with pytest.raises(errors.TaskNotCancelableError):
        await client.cancel_task(types.CancelTaskRequest(id=event.task.id))

    [event] = await send(client, "Pay a again.")
    cancelled = await client.cancel_task(types.CancelTaskRequest(id=event.task.id))
    assert (cancelled.status.state, paid) == (TaskState.TASK_STATE_CANCELED, ["a"])


async def test_each_agent_has_a_card_and_a_failure_is_passed_on(serve, connect):
    legal = {"description": "Reads contracts.", "instructions": "SECRET", "limits": {"steps": 1}}
    agents = {"default": {}, "legal": legal | {"tools": ["calculate"]}}
    served = await serve(lambda request: call("calculate", expression="1+1"), agents=agents)
    path = "/a2a/legal/.well-known/agent-card.json"
    card = (await (await served.client("kim")).get(path)).json()
    assert card["description"] == "Reads contracts."
    assert "SECRET" not in json.dumps(card)
    assert (await served.anyone().get(path)).status_code == 401
    assert (await (await served.client("kim", True)).post("/a2a")).status_code == 403
    [event] = await send(await connect(served, path="/a2a/legal"), "Read this.")
    assert event.task.status.state == TaskState.TASK_STATE_FAILED


async def test_the_older_revision(serve):
    served = await serve(["Hello."])
    message = {"messageId": "m", "role": "user", "parts": [{"kind": "text", "text": "Hi"}]}
    request = {"jsonrpc": "2.0", "id": 1, "method": "message/send", "params": {"message": message}}
    task = (await (await served.client("kim")).post("/a2a", json=request)).json()["result"]
    assert task["artifacts"][0]["parts"] == [{"kind": "text", "text": "Hello."}]


async def test_a_write_that_another_agent_asks_for_waits_for_its_user(serve, connect, shop):
    served = await serve(in_turn(call("add_note", text="Hi"), "Noted."), *shop.tools)
    [event] = await send(await connect(served), "Note Hi.")
    [pending] = await served.runtime.approvals()
    assert (event.task.status.state, shop.ledger) == (TaskState.TASK_STATE_AUTH_REQUIRED, [])
    assert pending.card.why == "untrusted"
