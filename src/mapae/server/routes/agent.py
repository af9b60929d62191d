"""Ask an agent."""

from typing import Literal

from fastapi import Response
from pydantic import BaseModel, ConfigDict, Field

from mapae.server.entry import SignedIn, api_router
from mapae.server.routes.streams import EVENTS, IdempotencyKey, events_reply
from mapae.values import JsonObject

router = api_router("Agent")


class Chat(BaseModel):
    # A misspelt `tools` must not pass for "all tools".
    model_config = ConfigDict(
        extra="forbid", json_schema_extra={"examples": [{"message": "2^10?"}]}
    )

    message: str
    tools: list[str] | None = Field(None, description="Narrows the agent's list.")
    stream: bool = True
    agent_type: Literal["react", "plan_execute"] | None = Field(
        None, description="Replaces the agent's own pattern."
    )
    agent: str | None = None
    conversation: str | None = Field(None, description="Continues it, or starts it under this id.")


@router.post("/v1/agent/chat", responses=EVENTS)
async def chat(desk: SignedIn, body: Chat, idempotency_key: IdempotencyKey = "") -> Response:
    """Start a run. It goes on if the connection is lost."""
    cursor = await desk.start(
        body.message,
        agent=body.agent,
        conversation=body.conversation,
        tools=body.tools,
        pattern=body.agent_type or "",
        key=idempotency_key,
    )
    return await events_reply(desk, cursor, body.stream)


@router.get("/v1/agent/tools")
async def tools(desk: SignedIn, agent: str | None = None) -> JsonObject:
    """The tools that you may call, in OpenAI's form."""
    specs = [tool.spec.model_dump() for tool in await desk.tools(agent)]
    return {"tools": [{"type": "function", "function": spec} for spec in specs]}
