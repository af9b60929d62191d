"""Handles A2A requests. An A2A task is a run, and an A2A context is a conversation."""

from collections.abc import AsyncGenerator, Iterator
from contextlib import contextmanager, suppress
from datetime import UTC, datetime
from typing import NoReturn

from a2a import helpers, types
from a2a.server.context import ServerCallContext
from a2a.server.events import Event
from a2a.server.request_handlers import RequestHandler
from a2a.server.routes.jsonrpc_dispatcher import JsonRpcDispatcher
from a2a.types import TaskState
from a2a.utils import errors
from fastapi import Request, Response

from mapae.errors import MapaeError, NotFound, Refused
from mapae.gate.display import full_receipts
from mapae.journal import events as ev
from mapae.journal.state import RunState
from mapae.runtime import RunRow
from mapae.server.rendering.causes import stop_text
from mapae.server.rendering.i18n import ENGLISH, Translations
from mapae.server.rendering.run_summary import late_success_line, unsupported_line
from mapae.server.responses import ServiceUnavailable, to_api_error
from mapae.server.service import UserService
from mapae.server.state import AppState
from mapae.values import JsonObject, to_text

MAX_PAGE_SIZE = 100
ROWS_PER_READ = 1000


async def handle_request(request: Request, service: UserService, agent: str) -> Response:
    dispatcher = JsonRpcDispatcher(A2ARequestHandler(service, agent), enable_v0_3_compat=True)
    return await dispatcher.handle_requests(request)


@contextmanager
def _as_a2a_errors() -> Iterator[None]:
    try:
        yield
    except MapaeError as error:
        failure = to_api_error(error)
        kind = errors.InvalidParamsError if failure.status < 500 else errors.InternalError
        raise kind(failure.message) from None


class A2ARequestHandler(RequestHandler):
    """Handles one request. The SDK's default handler would keep tasks in a second store."""

    def __init__(self, service: UserService, agent: str) -> None:
        self._service, self._agent = service, agent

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
        async for event in self._events(await self._own_run(params.id)):
            yield event

    async def on_get_task(
        self, params: types.GetTaskRequest, context: ServerCallContext
    ) -> types.Task:
        return await self._task(await self._own_run(params.id))

    async def on_cancel_task(
        self, params: types.CancelTaskRequest, context: ServerCallContext
    ) -> types.Task:
        try:
            await self._service.cancel(await self._own_run(params.id))
        except Refused as error:
            raise errors.TaskNotCancelableError(str(error)) from None
        return await self._task(params.id, wait=True)

    async def on_list_tasks(
        self, params: types.ListTasksRequest, context: ServerCallContext
    ) -> types.ListTasksResponse:
        size = min(max(params.page_size, 0) or 50, MAX_PAGE_SIZE)
        try:
            given = params.page_token
            before = datetime.fromisoformat(given).astimezone(UTC) if given else None
        except (ValueError, OverflowError):
            raise errors.InvalidParamsError("That is not a page token of this server.") from None
        since, total, page = params.status_timestamp_after.ToDatetime(UTC), 0, list[RunRow]()
        async for row in self._rows(params.context_id or None):
            if params.status in (0, _row_state(row)) and row.updated >= since:
                total += 1
                if len(page) <= size and (not before or row.started < before):
                    page.append(row)
        tasks = [await self._task(row.id) for row in page[:size]]
        if not params.include_artifacts:
            for task in tasks:
                task.ClearField("artifacts")
        token = page[size - 1].started.isoformat() if len(page) > size else ""
        return types.ListTasksResponse(
            tasks=tasks, page_size=size, total_size=total, next_page_token=token
        )

    async def _rows(self, conversation: str | None) -> AsyncGenerator[RunRow]:
        """Yield all of the caller's runs of this agent, newest first."""
        user, before = self._service.user, None
        filters = {"user": user.id, "tenant": user.tenant, "agent": self._agent}
        while rows := await self._service.runs(
            limit=ROWS_PER_READ, before=before, conversation=conversation, **filters
        ):
            for row in rows:
                yield row
            if len(rows) < ROWS_PER_READ:
                return
            before = rows[-1].started

    async def _reject_push(self, params: object, context: ServerCallContext) -> NoReturn:
        raise errors.PushNotificationNotSupportedError

    on_create_task_push_notification_config = on_get_task_push_notification_config = _reject_push
    on_list_task_push_notification_configs = on_delete_task_push_notification_config = _reject_push

    async def on_get_extended_agent_card(
        self, params: object, context: ServerCallContext
    ) -> NoReturn:
        raise errors.ExtendedAgentCardNotConfiguredError

    async def _run_for(self, message: types.Message) -> str:
        if message.task_id:
            run = await self._own_run(message.task_id)
            if (await self._service.own_state(run)).ending:
                raise errors.UnsupportedOperationError(
                    f"Task {run} has ended. Get the task to read its result, or send the message "
                    "with only its context id to go on."
                )
            return run  # a program cannot reply for its user, so it only gets the task's state
        if any(part.WhichOneof("content") in ("raw", "url") for part in message.parts):
            raise errors.ContentTypeNotSupportedError("Send text or data parts, not files.")
        data = map(to_text, helpers.get_data_parts(message.parts))
        with _as_a2a_errors():
            cursor = await self._service.start(
                "\n".join([*helpers.get_text_parts(message.parts), *data]),
                agent=self._agent,
                conversation=message.context_id or None,
                from_agent=True,
                key=message.message_id and f"a2a {message.message_id}",
            )
        return cursor.run

    async def _own_run(self, run: str) -> str:
        with _as_a2a_errors(), suppress(NotFound):
            return (await self._service.own_state(run)).started.run
        raise errors.TaskNotFoundError

    async def _task(self, run: str, *, wait: bool = False) -> types.Task:
        with _as_a2a_errors():
            if wait:
                with suppress(ServiceUnavailable):  # the caller still gets the id, to poll later
                    await self._service.wait(run)
            return build_task(self._service.app_state, await self._service.own_state(run))

    async def _events(self, run: str) -> AsyncGenerator[Event]:
        yield (first := await self._task(run))
        task = await self._task(run, wait=True)
        ids: JsonObject = {"task_id": task.id, "context_id": task.context_id}
        for artifact in task.artifacts:
            if artifact not in first.artifacts:
                yield types.TaskArtifactUpdateEvent(artifact=artifact, last_chunk=True, **ids)
        if task.status != first.status:
            yield types.TaskStatusUpdateEvent(status=task.status, **ids)


_STOP_STATES = {
    "cancelled": TaskState.TASK_STATE_CANCELED,
    "blocked": TaskState.TASK_STATE_REJECTED,
}


def _row_state(row: RunRow) -> TaskState:
    """Return a task's state from its row, so that counting tasks loads no run."""
    if row.status == "stopped":
        return _STOP_STATES.get(row.reason, TaskState.TASK_STATE_FAILED)
    if row.status == "waiting" and row.reason == "approval":
        return TaskState.TASK_STATE_AUTH_REQUIRED
    if row.status == "waiting":
        return TaskState.TASK_STATE_INPUT_REQUIRED
    is_answered = row.status == "answered"
    return TaskState.TASK_STATE_COMPLETED if is_answered else TaskState.TASK_STATE_WORKING


def build_task(app_state: AppState, state: RunState) -> types.Task:
    """Convert a run to a task. Another model reads it, so personal data stays as placeholders."""
    run, ending = state.started.run, state.ending
    task = types.Task(id=run, context_id=state.started.conversation)
    task.status.state, text = _status(app_state, state)
    text = "\n".join(
        filter(None, [text, *_warnings(state, Translations(app_state.config.server.language))])
    )
    task.status.timestamp.FromDatetime(state.events[-1].at)
    if text:
        message = helpers.new_text_message(text, context_id=task.context_id, task_id=run)
        message.message_id = f"{run}-status-{state.events[-1].seq}"
        task.status.message.CopyFrom(message)
    if ending and ending.content:
        task.artifacts.add(artifact_id="answer", parts=[helpers.new_text_part(ending.content)])
    if isinstance(ending, ev.Answer) and ending.unsupported:
        unsupported = helpers.new_data_part({"unsupported": ending.unsupported})
        task.artifacts.add(artifact_id="unsupported", parts=[unsupported])
    for file in ending.files if isinstance(ending, ev.Answer) else ():
        part = types.Part(url=app_state.file_link(file.id), filename=file.name)
        task.artifacts.add(artifact_id=file.id, name=file.name, parts=[part])
    if state.receipts:
        receipts = {"receipts": [receipt.model_dump() for receipt in full_receipts(state)]}
        task.artifacts.add(artifact_id="receipts", parts=[helpers.new_data_part(receipts)])
    return task


def _warnings(state: RunState, i18n: Translations) -> list[str]:
    lines = [late_success_line(one, i18n) for one in full_receipts(state) if one.late_success]
    if isinstance(state.ending, ev.Answer) and state.ending.unsupported:
        lines.append(unsupported_line(state.ending, i18n))
    return lines


def _status(app_state: AppState, state: RunState) -> tuple[TaskState, str]:
    if isinstance(ending := state.ending, ev.Error):
        # A model error's own message names the model server's address.
        text = stop_text(ending, ENGLISH) if ending.stop_reason == "model_error" else ending.message
        return _STOP_STATES.get(ending.stop_reason, TaskState.TASK_STATE_FAILED), text
    if ending:
        return TaskState.TASK_STATE_COMPLETED, ""
    if not state.waiting:
        return TaskState.TASK_STATE_WORKING, ""
    reasons = " ".join(wait.text for wait in state.waiting)
    link = app_state.link(state.started.run)
    text = f"{reasons} A person must do this, at {link}. Then get the task again."
    if all(wait.reason == "approval" for wait in state.waiting):
        return TaskState.TASK_STATE_AUTH_REQUIRED, text
    return TaskState.TASK_STATE_INPUT_REQUIRED, text
