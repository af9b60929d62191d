"""Ask a model for a real tool call, send it the result, and read the server's faults from that."""

import asyncio
import time
from collections.abc import AsyncIterator, Iterator

from mapae.config import Config
from mapae.config.models import ModelConfig
from mapae.doctor.findings import Finding
from mapae.doctor.flags import context_flags, reasoning_flags, tool_flags
from mapae.errors import MapaeError
from mapae.messages import Message, ToolSpec, system, user
from mapae.models.api import Server
from mapae.models.base import Reply, Request
from mapae.models.client import ServedModel
from mapae.models.dialects import DIALECTS
from mapae.models.embeddings import Embedder, Reranker
from mapae.models.local import LocalModel
from mapae.models.pool import Models
from mapae.values import to_text

_SMALL_CONTEXT = 8192
_SECONDS = 180

_REWRITES = {
    "calls_as_text": "earlier calls and results are written as text",
    "one_call_per_turn": "several calls are sent one a turn",
    "short_ids": "call ids are shortened",
    "reply_after_results": "a short reply separates a result from the user's next message",
}

_ARGUMENTS = {"parcel_id": "P-7301"}
_PLACE = "Gwangju"
_TOOL = ToolSpec(
    name="find_parcel",
    description="Tell where a parcel is now.",
    parameters={
        "type": "object",
        "properties": {"parcel_id": {"type": "string"}},
        "required": ["parcel_id"],
    },
)
_OPENING = [system("You are an assistant that uses tools."), user("Where is parcel P-7301?")]


async def check_model(
    config: Config, models: Models, name: str, contexts: dict[str, int]
) -> AsyncIterator[Finding]:
    """It adds the model's context size to `contexts`."""
    try:
        if name in ("embedding", "reranker"):
            yield await _check_search_model(config, name)
            return
        model, settings = models.alone(name), config.models[name]
        assert isinstance(model, ServedModel | LocalModel)
        info, server = await model.prepare(), await model.server()
        if info.context:
            contexts[name] = info.context
        yield _context(name, settings, server, info.name)
        async with asyncio.timeout(_SECONDS):
            findings = await _round_trip(name, model, settings)
        for finding in findings:
            yield finding
    except MapaeError as error:
        yield Finding("model", name, "failed", str(error))
    except TimeoutError:
        fix = "If it thinks for long, set `thinking: false`."
        yield Finding("model", name, "failed", f"It took over {_SECONDS} s for one tool call.", fix)


async def _check_search_model(config: Config, name: str) -> Finding:
    endpoint = Embedder(config) if name == "embedding" else Reranker(config)
    try:
        if isinstance(endpoint, Embedder):
            [vector] = await endpoint.embed([_TOOL.description], patient=True)
            return Finding("model", name, "ok", f"It gives vectors of {len(vector)} numbers.")
        await endpoint.scores("parcel", [_TOOL.description])
        return Finding("model", name, "ok", "It scores passages.")
    finally:
        await endpoint.aclose()


def _context(name: str, settings: ModelConfig, server: Server, served: str) -> Finding:
    text = (
        f"{served}, {'in this process' if settings.local else f'on a server of kind {server.kind}'}"
    )
    if not server.context:
        fix = f"Set models.{name}.context, so that history is compacted before it overflows."
        return Finding("model", name, "warning", f"{text}, does not say its context size.", fix)
    text += f", has a context of {server.context:,} tokens."
    if server.context >= _SMALL_CONTEXT:
        return Finding("model", name, "ok", text)
    is_own = server.context == settings.context
    fix = f"Raise models.{name}.context." if is_own else context_flags(server)
    return Finding("model", name, "warning", f"{text} A few tool results will fill it.", fix)


async def _round_trip(
    name: str, model: ServedModel | LocalModel, settings: ModelConfig
) -> list[Finding]:
    began = time.monotonic()
    reply = await model.complete(Request(_OPENING, [_TOOL]), lambda text: None)
    server, calls = await model.server(), reply.message.calls
    findings = list(_server_faults(name, settings, server, reply))
    if not calls or (calls[0].name, calls[0].arguments) != (_TOOL.name, _ARGUMENTS):
        return [*findings, _no_call(name, server, reply)]
    found = to_text({"now_in": _PLACE})
    results = [Message(role="tool", content=found, call_id=c.id, tool=c.name) for c in calls]
    asked = Request([*_OPENING, reply.message, *results], [_TOOL])
    answer = (await model.complete(asked, lambda text: None)).message
    if _PLACE.lower() in answer.content.lower():
        text = f"It called a tool and used the result, in {time.monotonic() - began:.1f} s."
        return [*findings, Finding("model", name, "ok", text)]
    text = f"It called a tool, but did not answer from the result: {_said(answer)}"
    fix = "The chat template may drop tool results; try `tool_style: prompted`."
    is_native = "calls_as_text" not in reply.rewrites
    return [*findings, Finding("model", name, "failed", text, fix if is_native else "")]


def _server_faults(
    name: str, settings: ModelConfig, server: Server, reply: Reply
) -> Iterator[Finding]:
    dialect = next((d.name for d in DIALECTS if d.name in reply.repairs), "")
    if reply.style == "prompted" and settings.tool_style == "auto":
        cause = (
            "The model's chat template has no tools"
            if not server.refuses_tools
            else "The server refuses tools"
        )
        fix = "Use a model that was trained for tools."
        if not settings.local and (server.refuses_tools or server.kind in ("llama.cpp", "ollama")):
            fix = tool_flags(server)
        yield Finding("model", name, "warning", f"{cause}, so they go in the prompt.", fix)
    elif reply.style == "native" and reply.rewrites:
        text = f"To suit its chat template, {' and '.join(_REWRITES[r] for r in reply.rewrites)}."
        yield Finding("model", name, "info", text)
    if dialect and "calls_as_text" not in reply.rewrites:
        text = f"The server left the call in the text ({dialect}), where Mapae found it."
        yield Finding("model", name, "warning", text, tool_flags(server, dialect))
    if {"thinking", "unopened_thinking"} & set(reply.repairs):
        text = "The server left the model's reasoning in the text, where Mapae found it."
        yield Finding("model", name, "warning", text, reasoning_flags(server))


def _no_call(name: str, server: Server, reply: Reply) -> Finding:
    if reply.cut_off:
        fix = f"Raise models.{name}.max_tokens, or set `thinking: false`."
        return Finding("model", name, "failed", "Its reply was cut off before the call.", fix)
    fix = "Use a model that was trained for tools."
    if reply.style == "native" and not reply.message.calls:
        fix = f"{tool_flags(server)} Or set `tool_style: prompted`.".strip()
    text = f"It did not make the simple call that it was asked for: {_said(reply.message)}"
    return Finding("model", name, "failed", text, fix)


def _said(message: Message) -> str:
    calls = [f"{call.name} {call.problem or to_text(call.arguments)}" for call in message.calls]
    return f"“{' '.join([message.content, *calls]).strip()[:200]}”"
