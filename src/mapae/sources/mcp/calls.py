"""One tool call, with the questions that the server asks on the way."""

import asyncio
from collections.abc import Awaitable, Callable, Sequence
from functools import partial
from typing import Any

import mcp_types as types
from mcp.client.session import ClientRequestContext

from mapae.sources.mcp import elicitation
from mapae.sources.mcp.connection import ConnectionManager, McpConnection, asker
from mapae.sources.mcp.content import tool_output
from mapae.tools import (
    Context,
    InputNeeded,
    NoReply,
    Output,
    RemoteError,
    ToolError,
    Unreachable,
    UserAnswer,
)
from mapae.values import Json, JsonObject

MAX_ROUNDS = 20
HOLD_SECONDS = 900
"""How long an older server's call is kept open for a person's reply."""


async def call(
    link: ConnectionManager,
    confirm: Callable[[], Awaitable[None]],
    name: str,
    arguments: JsonObject,
    context: Context,
    repeatable: bool,
) -> Output:
    if waiting := link.open_calls.pop(context.call, None):
        if not (repeatable and waiting.gave_up):
            return tool_output(await waiting.answer(context.answers[-1]))
        waiting.abandon()
    if context.answers and not context.answers[-1].state["round"] and not repeatable:
        # It asked in the middle of its work, and what it had done by then would be done again.
        raise NoReply(f"The call in which {link.name} asked its question is no longer open.")

    async def once() -> types.CallToolResult:
        await confirm()
        return await _Call(link, name, arguments, context).result()

    return tool_output(await link.renewing(once))


class _Call:
    """The current revision ends a request to ask, and older ones ask while it stays open."""

    def __init__(
        self, link: ConnectionManager, name: str, arguments: JsonObject, context: Context
    ) -> None:
        self._link, self._name, self._arguments, self._id = link, name, arguments, context.call
        self._answers = list(context.answers)
        self._questions: asyncio.Queue[InputNeeded] = asyncio.Queue()
        self._reply: asyncio.Future[None] = asyncio.Future()
        self._task = asyncio.create_task(self._run())
        self._task.add_done_callback(lambda task: task.cancelled() or task.exception())
        self._expiry: asyncio.TimerHandle | None = None

    @property
    def gave_up(self) -> bool:
        return self._task.done() or self._reply.done()

    async def result(self) -> types.CallToolResult:
        question = asyncio.create_task(self._questions.get())
        try:
            await asyncio.wait([self._task, question], return_when=asyncio.FIRST_COMPLETED)
        except asyncio.CancelledError:
            self.abandon()
            raise
        finally:
            question.cancel()
        if self._task.cancelled():
            raise NoReply(f"The call to {self._link.name} was given up.")
        if self._task.done():
            return self._task.result()
        self._link.open_calls[self._id] = self
        self._expiry = asyncio.get_running_loop().call_later(HOLD_SECONDS, self.abandon)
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
        if self._link.open_calls.get(self._id) is self:
            del self._link.open_calls[self._id]

    async def _run(self) -> types.CallToolResult:
        async with self._link.connection() as connection:
            if connection.retired:
                raise Unreachable(f"The source {self._link.name} is down.")
            if connection.is_modern:
                return await self._in_rounds(connection)
            asker.set(self._asked)
            connection.askers.append(self._asked)
            try:
                request = partial(connection.client.session.call_tool, self._name, self._arguments)
                return await connection.send(request)
            finally:
                connection.askers.remove(self._asked)

    async def _asked(self, params: Any) -> types.ElicitResult:
        while True:
            try:
                return self._response(params, None, self._answers)
            except InputNeeded as question:
                self._reply = asyncio.Future()
                self._questions.put_nowait(question)
                await self._reply

    async def _in_rounds(self, connection: McpConnection) -> types.CallToolResult:
        send = partial(connection.client.session.call_tool, self._name, self._arguments)
        saved = self._answers[-1].state["round"] if self._answers else None
        asked = saved and types.InputRequiredResult.model_validate(saved)
        answers = [answer for answer in self._answers if answer.state["round"] == saved]
        for number in range(MAX_ROUNDS):
            more: JsonObject = {"allow_input_required": True}
            if asked:
                more["input_responses"] = await self._responses(connection, asked, answers)
                more["request_state"] = asked.request_state
            try:
                asked = await connection.send(partial(send, **more))
            except RemoteError as error:
                if number or not saved or "requestState" not in str(error):
                    raise
                # A restarted server no longer knows its state, and asks from the start.
                asked, answers = None, self._answers
            if isinstance(asked, types.CallToolResult):
                return asked
        raise RemoteError(f"{self._link.name} kept asking for more.")

    async def _responses(
        self, connection: McpConnection, asked: types.InputRequiredResult, answers: list[UserAnswer]
    ) -> JsonObject | None:
        session, responses = connection.client.session, dict[str, Any]()
        saved = asked.model_dump(mode="json", by_alias=True, exclude_none=True)
        for key, request in (asked.input_requests or {}).items():
            if isinstance(request, types.ElicitRequest) and request.params.mode != "url":
                responses[key] = self._response(request.params, saved, answers)
                if responses[key].action == "decline":
                    # Left unsent, since an error in reply would make the outcome unknown.
                    raise ToolError("The user declined to answer, so the call was not made.")
                continue
            where = ClientRequestContext(session=session, request_id=key, meta=None)
            responses[key] = await session.dispatch_input_request(where, request)
            if isinstance(responses[key], types.ErrorData):
                raise RemoteError(
                    f"{self._link.name} needs {request.method}, which is not offered."
                )
        if not responses:
            await asyncio.sleep(0.25)
        return responses or None

    def _response(self, params: Any, saved: Json, answers: list[UserAnswer]) -> types.ElicitResult:
        """From the person's latest reply to this very form. A reply is used once."""
        form = {"message": params.message, "requestedSchema": params.requested_schema}
        replies: Sequence[UserAnswer] = [a for a in answers if a.state["form"] == form]
        answers[:] = [a for a in answers if a not in replies]
        problem = ""
        try:
            if replies:
                return elicitation.response(form, replies[-1].text)
        except ValueError as error:
            problem = str(error)
        text = elicitation.question(self._link.name, form, problem)
        raise InputNeeded(text, {"form": form, "round": saved}, begun=saved is None)
