"""The `a2a:` source, which offers a remote A2A agent as one tool."""

import asyncio
import re
import uuid
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any

import httpx2

from mapae import http
from mapae.config import Config
from mapae.config.contract import Contract
from mapae.journal.journal import Journal
from mapae.sources import http_errors
from mapae.sources.remote import Definitions, RemoteSource
from mapae.tools import (
    Context,
    Executor,
    InputNeeded,
    NoReply,
    Output,
    RemoteError,
    Tool,
    ToolError,
)
from mapae.values import Json, JsonObject, to_text

if TYPE_CHECKING:
    from a2a.client import Client

AGENT_CARD_PATH = "/.well-known/agent-card.json"
MAX_DESCRIPTION = 2000
MAX_FAILED_POLLS = 5
PLACEHOLDER_EXTENSION = "urn:mapae:placeholders"
"""The agent card extension by which a Mapae server says that its answers contain placeholders.

They stay valid within one A2A context, whose id the client chooses.
"""

_PARAMETERS = {
    "type": "object",
    "properties": {
        "message": {"type": "string", "minLength": 1, "description": "The whole request."}
    },
    "required": ["message"],
}


class A2aSource(RemoteSource):
    _client: "Client"
    _is_mapae = False

    def __init__(self, name: str, config: Config, journal: Journal | None = None) -> None:
        super().__init__(name, config, journal)
        self.require_extra("a2a", "a2a")
        timeout = httpx2.Timeout(None, connect=5)
        self._http = http.client(config, headers=self.settings.all_headers, timeout=timeout)

    async def fetch_definitions(self) -> Definitions:
        from a2a.client import ClientConfig, ClientFactory
        from a2a.client.card_resolver import parse_agent_card

        url = httpx2.URL(
            str(self.settings.a2a).removesuffix(AGENT_CARD_PATH).rstrip("/") + AGENT_CARD_PATH
        )
        with self._map_errors():
            response = await self._http.get(url, timeout=httpx2.Timeout(10, connect=5))
            card = parse_agent_card(response.raise_for_status().json())
        interfaces = [
            i for i in card.supported_interfaces if _is_same_origin(httpx2.URL(i.url), url)
        ]
        if not interfaces:
            raise ToolError(f"Its card names no address on {url.netloc.decode()}.")
        del card.supported_interfaces[:]
        card.supported_interfaces.extend(interfaces)
        settings = ClientConfig(
            streaming=False,
            polling=True,  # returns the task id at once, so that a timeout can name the task
            httpx_client=self._http,
            supported_protocol_bindings=["JSONRPC", "HTTP+JSON"],
        )
        self._client = ClientFactory(settings).create(card)
        self._is_mapae = any(
            extension.uri == PLACEHOLDER_EXTENSION for extension in card.capabilities.extensions
        )
        skills = [f"- {skill.name}: {skill.description}" for skill in card.skills]
        description = "\n".join([f"Ask the agent {card.name}. {card.description}", *skills])
        return {re.sub(r"[^\w-]", "_", self.name): {"description": description[:MAX_DESCRIPTION]}}

    def build_tool(self, name: str, definition: JsonObject, execute: Executor) -> Tool:
        # Another model reads the message, so it gets no personal data unless the contract says so.
        description, contract = definition["description"], Contract(external=True)
        return Tool(name, description, _PARAMETERS, execute, contract=contract, remote=True)

    async def aclose(self) -> None:
        await super().aclose()
        await self._http.aclose()

    async def call(
        self, name: str, definition: JsonObject, arguments: JsonObject, context: Context
    ) -> Json:
        try:
            await self.check_definition(name, definition)
            return await self._send(arguments, context)
        except ToolError as error:
            if context.key and context.answers:  # the task may have done part of its work
                raise NoReply(f"The answer did not reach the open task. {error}") from error
            raise

    async def _send(self, arguments: JsonObject, context: Context) -> Json:
        from a2a import types
        from a2a.utils.errors import UnsupportedOperationError

        answer = context.answers[-1] if context.answers else None
        message = types.Message(
            message_id=f"{context.key or uuid.uuid4().hex}-{len(context.answers)}",
            role=types.Role.ROLE_USER,
            parts=[types.Part(text=answer.text if answer else arguments["message"])],
            **(answer.state if answer else {}),
        )
        if self._is_mapae and self.journal and not answer:
            message.context_id = self.journal.digest("a2a", self.name, context.conversation)
        with self._map_errors():
            request = types.SendMessageRequest(message=message)
            try:
                [reply] = [reply async for reply in self._client.send_message(request)]
            except UnsupportedOperationError:
                if not (self._is_mapae and answer):
                    raise
                # The person has replied in that server's console, and the task has ended.
                ended = await self._client.get_task(types.GetTaskRequest(id=message.task_id))
                reply = types.StreamResponse(task=ended)
        if reply.HasField("message"):
            return _content(reply.message.parts)
        task = await self._poll_task(reply.task)
        state, status_message = _state(task), _content(task.status.message.parts)
        if state == "input_required":
            ids = {"task_id": task.id, "context_id": task.context_id}
            raise InputNeeded(f"{self.name} asks: {to_text(status_message)}", ids, begun=True)
        # It may continue once someone approves it there.
        if state == "auth_required" and context.key:
            raise NoReply(
                f"Task {task.id} of {self.name} waits for a person. {to_text(status_message)}"
            )
        if state != "completed":
            raise RemoteError(
                f"Task {task.id} of {self.name} ended as {state}. {to_text(status_message)}"
            )
        artifact_parts = [part for artifact in task.artifacts for part in artifact.parts]
        return Output(
            _content(artifact_parts) if artifact_parts else status_message, reference=task.id
        )

    async def _poll_task(self, task: Any) -> Any:
        """Poll until the task has ended or needs input."""
        from a2a.types import GetTaskRequest

        delay, failures = 0.02, 0
        while _state(task) in ("submitted", "working", "unspecified"):
            await asyncio.sleep(delay := min(delay * 1.5, 2))
            try:
                task, failures = await self._client.get_task(GetTaskRequest(id=task.id)), 0
            except Exception as error:  # the task was accepted, so no error is definite
                if (failures := failures + 1) == MAX_FAILED_POLLS:
                    raise NoReply(f"{self.name} took task {task.id}, then went silent.") from error
        return task

    @contextmanager
    def _map_errors(self) -> Iterator[None]:
        """Turn HTTP and A2A exceptions into tool errors."""
        from a2a.client import A2AClientError
        from a2a.utils.errors import A2AError

        try:
            yield
        except httpx2.HTTPError as error:
            raise http_errors.error_for_exception(self.name, error) from error
        except A2AError as error:
            self.mark_stale()
            if isinstance(error, A2AClientError) and isinstance(error.__cause__, httpx2.HTTPError):
                raise http_errors.error_for_exception(self.name, error.__cause__) from error
            raise RemoteError(str(error)) from error


def _is_same_origin(address: httpx2.URL, card: httpx2.URL) -> bool:
    return address.is_absolute_url and address.origin == card.origin  # a gRPC address has no scheme


def _state(task: Any) -> str:
    from a2a.types import TaskState

    return str(TaskState.Name(task.status.state)).removeprefix("TASK_STATE_").lower()


def _content(parts: Sequence[Any]) -> Json:
    """Convert message parts to text if all are text, and otherwise to JSON values."""
    from google.protobuf.json_format import MessageToDict

    values: list[Json] = [
        part.text
        if part.HasField("text")
        else MessageToDict(part.data)
        if part.HasField("data")
        else {"file": part.filename, "type": part.media_type, "url": part.url}
        for part in parts
    ]
    if all(isinstance(value, str) for value in values):
        return "\n".join(values)
    return values[0] if len(values) == 1 else values
