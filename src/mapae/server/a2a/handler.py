"""A2A's methods on the journal. A task is a run, and a context is a conversation."""

from collections.abc import AsyncGenerator, Iterator
from contextlib import contextmanager, suppress
from datetime import datetime
from typing import NoReturn

from a2a import helpers, types
from a2a.server.context import ServerCallContext
from a2a.server.events import Event
from a2a.server.request_handlers import RequestHandler
from a2a.server.routes.jsonrpc_dispatcher import JsonRpcDispatcher
from a2a.utils import errors
from fastapi import Request, Response

from mapae.errors import MapaeError, NotFound, Refused
from mapae.server.a2a.tasks import task_of
from mapae.server.desk import Desk
from mapae.server.failures import Unavailable, failure_of
from mapae.values import JsonObject, to_text

MOST_LISTED = 100


async def answer(request: Request, desk: Desk, agent: str) -> Response:
    dispatcher = JsonRpcDispatcher(Handler(desk, agent), enable_v0_3_compat=True)
    return await dispatcher.handle_requests(request)


@contextmanager
def _as_a2a_errors() -> Iterator[None]:
    try:
        yield
    except MapaeError as error:
        failure = failure_of(error)
        kind = errors.InvalidParamsError if failure.status < 500 else errors.InternalError
        raise kind(failure.message) from None


class Handler(RequestHandler):
    """For one request of one caller. The SDK's own would keep tasks in a second store."""

    def __init__(self, desk: Desk, agent: str) -> None:
        self._desk, self._agent = desk, agent

    async def on_message_send(
        self, params: types.SendMessageRequest, context: ServerCallContext
    ) -> types.Task:
        run = await self._run_for(params.message)
        return await self._task(run, wait=not params.configuration.return_immediately)

    async def on_message_send_stream(
        self, params: types.SendMessageRequest, context: ServerCallContext
    ) -> AsyncGenerator[Event]:
        async for event in self._events(await self._run_for(params.message)):
            yield event

    async def on_subscribe_to_task(
        self, params: types.SubscribeToTaskRequest, context: ServerCallContext
    ) -> AsyncGenerator[Event]:
        async for event in self._events(await self._own(params.id)):
            yield event

    async def on_get_task(
        self, params: types.GetTaskRequest, context: ServerCallContext
    ) -> types.Task:
        return await self._task(await self._own(params.id))

    async def on_cancel_task(
        self, params: types.CancelTaskRequest, context: ServerCallContext
    ) -> types.Task:
        try:
            await self._desk.cancel(await self._own(params.id))
        except Refused as error:
            raise errors.TaskNotCancelableError(str(error)) from None
        return await self._task(params.id, wait=True)

    async def on_list_tasks(
        self, params: types.ListTasksRequest, context: ServerCallContext
    ) -> types.ListTasksResponse:
        size, user = min(max(params.page_size, 0) or 50, MOST_LISTED), self._desk.user
        try:
            before = datetime.fromisoformat(params.page_token) if params.page_token else None
        except ValueError:
            raise errors.InvalidParamsError("That is not a page token of this server.") from None
        mine = {"user": user.id, "tenant": user.tenant, "agent": self._agent}
        conversation = params.context_id or None
        rows = await self._desk.runs(limit=size, before=before, conversation=conversation, **mine)
        since = params.status_timestamp_after.ToNanoseconds()
        tasks = [
            task
            for task in [await self._task(row.id) for row in rows]
            if params.status in (0, task.status.state)
            if task.status.timestamp.ToNanoseconds() >= since
        ]
        token = rows[-1].started.isoformat() if len(rows) == size else ""
        return types.ListTasksResponse(
            tasks=tasks, page_size=size, total_size=len(tasks), next_page_token=token
        )

    async def _no_push(self, params: object, context: ServerCallContext) -> NoReturn:
        raise errors.PushNotificationNotSupportedError

    on_create_task_push_notification_config = on_get_task_push_notification_config = _no_push
    on_list_task_push_notification_configs = on_delete_task_push_notification_config = _no_push

    async def on_get_extended_agent_card(
        self, params: object, context: ServerCallContext
    ) -> NoReturn:
        raise errors.ExtendedAgentCardNotConfiguredError

    async def _run_for(self, message: types.Message) -> str:
        if message.task_id:
            # No program may answer for its user, so a message to a waiting task only asks again.
            return await self._own(message.task_id)
        if any(part.WhichOneof("content") in ("raw", "url") for part in message.parts):
            raise errors.ContentTypeNotSupportedError("Send text or data parts, not files.")
        data = map(to_text, helpers.get_data_parts(message.parts))
        with _as_a2a_errors():
            cursor = await self._desk.start(
                "\n".join([*helpers.get_text_parts(message.parts), *data]),
                agent=self._agent,
                conversation=message.context_id or None,
                from_agent=True,
                key=message.message_id and f"a2a {message.message_id}",
            )
        return cursor.run

    async def _own(self, run: str) -> str:
        with _as_a2a_errors(), suppress(NotFound):
            return (await self._desk.own(run)).started.run
        raise errors.TaskNotFoundError

    async def _task(self, run: str, *, wait: bool = False) -> types.Task:
        with _as_a2a_errors():
            if wait:
                with suppress(Unavailable):  # the caller still learns the id, to ask again
                    await self._desk.wait(run)
            return task_of(self._desk.site, await self._desk.own(run))

    async def _events(self, run: str) -> AsyncGenerator[Event]:
        yield (first := await self._task(run))
        task = await self._task(run, wait=True)
        ids: JsonObject = {"task_id": task.id, "context_id": task.context_id}
        for artifact in task.artifacts:
            if artifact not in first.artifacts:
                yield types.TaskArtifactUpdateEvent(artifact=artifact, last_chunk=True, **ids)
        if task.status != first.status:
            yield types.TaskStatusUpdateEvent(status=task.status, **ids)
