"""Runs one MCP tool call, including the questions (elicitations) that the server asks during it."""

import asyncio
from collections.abc import Awaitable, Callable, Sequence
from functools import partial
from typing import Any

import mcp_types as types
from mcp.client.session import ClientRequestContext

from mapae.sources.mcp import elicitation
from mapae.sources.mcp.connection import ConnectionManager, McpConnection, current_handler
from mapae.tools import (
    Context,
    InputNeeded,
    NoReply,
    RemoteError,
    ToolError,
    Unreachable,
    UserAnswer,
)
from mapae.values import Json, JsonObject

MAX_ROUNDS = 20
KEEP_OPEN_SECONDS = 900
"""How long a call to an older server stays open while it waits for a person's reply."""


async def call_tool(
    manager: ConnectionManager,
    check_definition: Callable[[], Awaitable[None]],
    name: str,
    arguments: JsonObject,
    context: Context,
    is_repeatable: bool,
) -> types.CallToolResult:
    """Start a call, or resume one that is waiting for an answer.

    `is_repeatable` says that running the tool again from the start does no harm.
    """
    waiting: _ActiveCall | None = manager.open_calls.pop(context.call, None)
    if waiting:
        if not (is_repeatable and waiting.has_ended):
            return await waiting.answer(context.answers[-1])
        waiting.abandon()
    if context.answers and not context.answers[-1].state["round"] and not is_repeatable:
        # The server asked in the middle of its work, so a new call would repeat that work.
        raise NoReply(f"The call in which {manager.name} asked its question is no longer open.")

    async def attempt() -> types.CallToolResult:
        await check_definition()
        return await _ActiveCall(manager, name, arguments, context).result()

    return await manager.retry_after_restart(attempt)


class _ActiveCall:
    """A call in progress.

    Under the current protocol revision a server asks by ending the request, which the client then
    repeats with the answers. Under older ones it asks while the request stays open.
    """

    def __init__(
        self, manager: ConnectionManager, name: str, arguments: JsonObject, context: Context
    ) -> None:
        self._manager, self._name, self._arguments, self._id = (
            manager,
            name,
            arguments,
            context.call,
        )
        self._answers = list(context.answers)
        self._questions: asyncio.Queue[InputNeeded] = asyncio.Queue()
        self._reply: asyncio.Future[None] = asyncio.Future()
        self._task = asyncio.create_task(self._run())
        self._task.add_done_callback(lambda task: task.cancelled() or task.exception())
        self._expiry: asyncio.TimerHandle | None = None

    @property
    def has_ended(self) -> bool:
        return self._task.done() or self._reply.done()

    async def result(self) -> types.CallToolResult:
        """Wait for the result. If the server asks first, raise `InputNeeded` and stay open."""
        question = asyncio.create_task(self._questions.get())
        try:
            await asyncio.wait([self._task, question], return_when=asyncio.FIRST_COMPLETED)
        except asyncio.CancelledError:
            self.abandon()
            raise
        finally:
            question.cancel()
        if self._task.cancelled():
            raise NoReply(f"The call to {self._manager.name} was given up.")
        if self._task.done():
            return self._task.result()
        self._manager.open_calls[self._id] = self
        self._expiry = asyncio.get_running_loop().call_later(KEEP_OPEN_SECONDS, self.abandon)
        raise question.result()

    async def answer(self, answered: UserAnswer) -> types.CallToolResult:
        if self._expiry:
            self._expiry.cancel()
        self._answers = [answered]
        if not self._reply.done():
            self._reply.set_result(None)
        return await self.result()

    def abandon(self) -> None:
        self._task.cancel()
        if self._manager.open_calls.get(self._id) is self:
            del self._manager.open_calls[self._id]

    async def _run(self) -> types.CallToolResult:
        async with self._manager.connection() as connection:
            if connection.is_retired:
                raise Unreachable(f"The source {self._manager.name} is down.")
            if connection.is_modern:
                return await self._run_rounds(connection)
            current_handler.set(self._on_elicitation)
            connection.handlers.append(self._on_elicitation)
            try:
                request = partial(connection.client.session.call_tool, self._name, self._arguments)
                return await connection.send(request)
            finally:
                connection.handlers.remove(self._on_elicitation)

    async def _on_elicitation(self, params: Any) -> types.ElicitResult:
        """Answer an older server's question, waiting until a person's reply is valid."""
        while True:
            try:
                return self._answer_form(params, None, self._answers)
            except InputNeeded as question:
                self._reply = asyncio.Future()
                self._questions.put_nowait(question)
                await self._reply

    async def _run_rounds(self, connection: McpConnection) -> types.CallToolResult:
        """Repeat the request with the answers until the server returns a result."""
        send = partial(connection.client.session.call_tool, self._name, self._arguments)
        saved_round = self._answers[-1].state["round"] if self._answers else None
        input_required = saved_round and types.InputRequiredResult.model_validate(saved_round)
        answers = [answer for answer in self._answers if answer.state["round"] == saved_round]
        for number in range(MAX_ROUNDS):
            options: JsonObject = {"allow_input_required": True}
            if input_required:
                options["input_responses"] = await self._input_responses(
                    connection, input_required, answers
                )
                options["request_state"] = input_required.request_state
            try:
                input_required = await connection.send(partial(send, **options))
            except RemoteError as error:
                if number or not saved_round or "requestState" not in str(error):
                    raise
                # A restarted server has lost the request state, so the call starts over.
                input_required, answers = None, self._answers
            if isinstance(input_required, types.CallToolResult):
                return input_required
        raise RemoteError(f"{self._manager.name} kept asking for more.")

    async def _input_responses(
        self,
        connection: McpConnection,
        input_required: types.InputRequiredResult,
        answers: list[UserAnswer],
    ) -> JsonObject | None:
        session, responses = connection.client.session, dict[str, Any]()
        saved_round = input_required.model_dump(mode="json", by_alias=True, exclude_none=True)
        for key, request in (input_required.input_requests or {}).items():
            if isinstance(request, types.ElicitRequest) and request.params.mode != "url":
                responses[key] = self._answer_form(request.params, saved_round, answers)
                if responses[key].action == "decline":
                    # The refusal is not sent: an error in reply would make the outcome unknown.
                    raise ToolError("The user declined to answer, so the call was not made.")
                continue
            request_context = ClientRequestContext(session=session, request_id=key, meta=None)
            responses[key] = await session.dispatch_input_request(request_context, request)
            if isinstance(responses[key], types.ErrorData):
                raise RemoteError(
                    f"{self._manager.name} needs {request.method}, which is not offered."
                )
        if not responses:
            await asyncio.sleep(0.25)
        return responses or None

    def _answer_form(
        self, params: Any, saved_round: Json, answers: list[UserAnswer]
    ) -> types.ElicitResult:
        """Use up the latest reply to this exact form, or raise `InputNeeded` to get one."""
        form = {"message": params.message, "requestedSchema": params.requested_schema}
        replies: Sequence[UserAnswer] = [a for a in answers if a.state["form"] == form]
        answers[:] = [a for a in answers if a not in replies]
        problem = ""
        try:
            if replies:
                return elicitation.parse_reply(form, replies[-1].text)
        except ValueError as error:
            problem = str(error)
        text = elicitation.render_question(self._manager.name, form, problem)
        raise InputNeeded(text, {"form": form, "round": saved_round}, begun=saved_round is None)
