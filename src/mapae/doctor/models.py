"""Checks a model with a real tool call, and suggests the server flags that fix what fails."""

import asyncio
import time
from collections.abc import AsyncIterator, Iterator

from mapae.config import Config
from mapae.config.models import ModelConfig
from mapae.doctor import Diagnostic
from mapae.errors import MapaeError
from mapae.messages import Message, ToolSpec, system, user
from mapae.models.base import Reply, Request
from mapae.models.client import ServedModel
from mapae.models.embeddings import Embedder, Reranker
from mapae.models.local.server import LocalModel
from mapae.models.parsing.dialects import DIALECTS
from mapae.models.parsing.reply import DROPPED_BY_SERVER
from mapae.models.providers.base import ServerCapabilities
from mapae.models.registry import ModelRegistry
from mapae.values import to_text

_SMALL_CONTEXT = 8192
_TIMEOUT_SECONDS = 180

_REWRITE_DESCRIPTIONS = {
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
_PROMPT = [system("You are an assistant that uses tools."), user("Where is parcel P-7301?")]


async def check_model(
    config: Config, models: ModelRegistry, name: str, context_sizes: dict[str, int]
) -> AsyncIterator[Diagnostic]:
    """Check one configured model, and record its context size in `context_sizes`."""
    try:
        if name in ("embedding", "reranker"):
            yield await _check_search_model(config, name)
            return
        model, settings = models.without_fallback(name), config.models[name]
        assert isinstance(model, ServedModel | LocalModel)
        info, server = await model.prepare(), await model.server()
        if info.context:
            context_sizes[name] = info.context
        yield _check_context(name, settings, server, info.name)
        async with asyncio.timeout(_TIMEOUT_SECONDS):
            diagnostics = await _check_tool_call(name, model, settings)
        for diagnostic in diagnostics:
            yield diagnostic
    except MapaeError as error:
        yield Diagnostic("model", name, "failed", str(error))
    except TimeoutError:
        fix = "If it thinks for long, set `thinking: false`."
        yield Diagnostic(
            "model", name, "failed", f"It took over {_TIMEOUT_SECONDS} s for one tool call.", fix
        )


async def _check_search_model(config: Config, name: str) -> Diagnostic:
    endpoint = Embedder(config) if name == "embedding" else Reranker(config)
    try:
        if isinstance(endpoint, Embedder):
            [vector] = await endpoint.embed([_TOOL.description], indexing=True)
            return Diagnostic("model", name, "ok", f"It gives vectors of {len(vector)} numbers.")
        await endpoint.scores("parcel", [_TOOL.description])
        return Diagnostic("model", name, "ok", "It scores passages.")
    finally:
        await endpoint.aclose()


def _check_context(
    name: str, settings: ModelConfig, server: ServerCapabilities, served_name: str
) -> Diagnostic:
    location = "in this process" if settings.local else f"on a server of kind {server.kind}"
    text = f"{served_name}, {location}"
    if not server.context:
        fix = f"Set models.{name}.context, so that history is compacted before it overflows."
        return Diagnostic("model", name, "warning", f"{text}, does not say its context size.", fix)
    text += f", has a context of {server.context:,} tokens."
    if server.context >= _SMALL_CONTEXT:
        return Diagnostic("model", name, "ok", text)
    set_in_config = server.context == settings.context
    fix = f"Raise models.{name}.context." if set_in_config else context_flags(server)
    return Diagnostic("model", name, "warning", f"{text} A few tool results will fill it.", fix)


async def _check_tool_call(
    name: str, model: ServedModel | LocalModel, settings: ModelConfig
) -> list[Diagnostic]:
    """Ask for a call, send its result back, and check that the answer uses the result."""
    started = time.monotonic()
    reply = await model.complete(Request(_PROMPT, [_TOOL]), lambda text: None)
    server, calls = await model.server(), reply.message.calls
    diagnostics = list(_check_server_setup(name, settings, server, reply))
    if not calls or (calls[0].name, calls[0].arguments) != (_TOOL.name, _ARGUMENTS):
        return [*diagnostics, _explain_missing_call(name, server, reply)]
    found = to_text({"now_in": _PLACE})
    results = [Message(role="tool", content=found, call_id=c.id, tool=c.name) for c in calls]
    follow_up = Request([*_PROMPT, reply.message, *results], [_TOOL])
    answer = (await model.complete(follow_up, lambda text: None)).message
    if _PLACE.lower() in answer.content.lower():
        text = f"It called a tool and used the result, in {time.monotonic() - started:.1f} s."
        return [*diagnostics, Diagnostic("model", name, "ok", text)]
    text = f"It called a tool, but did not answer from the result: {_quote(answer)}"
    fix = "The chat template may drop tool results; try `tool_style: prompted`."
    is_native = "calls_as_text" not in reply.rewrites
    return [*diagnostics, Diagnostic("model", name, "failed", text, fix if is_native else "")]


def _check_server_setup(
    name: str, settings: ModelConfig, server: ServerCapabilities, reply: Reply
) -> Iterator[Diagnostic]:
    """Report the problems that Mapae had to work around to get this reply."""
    dialect = next((d.name for d in DIALECTS if d.name in reply.repairs), "")
    is_dropped = DROPPED_BY_SERVER in reply.repairs
    if is_dropped:
        text = "The server's tool parser dropped all or part of the call, which Mapae recovered."
        yield Diagnostic("model", name, "warning", text, tool_flags(server, dialect))
    elif settings.provider == "anthropic" and server.kind == "vllm":
        text = "This is vLLM's Messages API, where Mapae cannot constrain or check a call."
        yield Diagnostic("model", name, "warning", text, "Remove `provider: anthropic`.")
    elif reply.style == "prompted" and settings.tool_style == "auto":
        cause = (
            "The model's chat template has no tools"
            if not server.refuses_tools
            else "The server refuses tools"
        )
        fix = "Use a model that was trained for tools."
        if not settings.local and (server.refuses_tools or server.kind in ("llama.cpp", "ollama")):
            fix = tool_flags(server)
        yield Diagnostic("model", name, "warning", f"{cause}, so they go in the prompt.", fix)
    elif reply.style == "native" and reply.rewrites:
        changes = " and ".join(_REWRITE_DESCRIPTIONS[rewrite] for rewrite in reply.rewrites)
        text = f"To suit its chat template, {changes}."
        yield Diagnostic("model", name, "info", text)
    if dialect and not is_dropped and "calls_as_text" not in reply.rewrites:
        text = f"The server left the call in the text ({dialect}), where Mapae found it."
        yield Diagnostic("model", name, "warning", text, tool_flags(server, dialect))
    if {"thinking", "unopened_thinking"} & set(reply.repairs):
        text = "The server left the model's reasoning in the text, where Mapae found it."
        yield Diagnostic("model", name, "warning", text, reasoning_flags(server))


def _explain_missing_call(name: str, server: ServerCapabilities, reply: Reply) -> Diagnostic:
    if reply.cut_off:
        fix = f"Raise models.{name}.max_tokens, or set `thinking: false`."
        return Diagnostic("model", name, "failed", "Its reply was cut off before the call.", fix)
    fix = "Use a model that was trained for tools."
    if reply.style == "native" and not reply.message.calls:
        fix = f"{tool_flags(server)} Or set `tool_style: prompted`.".strip()
    text = f"It did not make the simple call that it was asked for: {_quote(reply.message)}"
    return Diagnostic("model", name, "failed", text, fix)


def _quote(message: Message) -> str:
    calls = [f"{call.name} {call.problem or to_text(call.arguments)}" for call in message.calls]
    return f"“{' '.join([message.content, *calls]).strip()[:200]}”"


_VLLM_PARSERS = {
    "hermes": "hermes",
    "qwen_xml": "qwen3_coder",
    "mistral": "mistral",
    "llama": "llama3_json",
    "pythonic": "pythonic",
    "harmony": "openai",
    "deepseek": "deepseek_v3",
    "kimi": "kimi_k2",
    "glm": "glm45",
}
_SGLANG_PARSERS = {"hermes": "qwen", "qwen_xml": "qwen3_coder"}
_CONTEXT_FLAGS = {
    "vllm": "Start vLLM with --max-model-len 32768.",
    "sglang": "Start SGLang with --context-length 32768.",
    "llama.cpp": "Start llama-server with --ctx-size 32768; its --parallel slots may share that.",
    "ollama": "Set `context: 32768` on the model, if it was trained for that many.",
}


def tool_flags(server: ServerCapabilities, dialect: str = "") -> str:
    """Say how to turn on tool calling. `dialect` is the format that the model wrote."""
    parsers = _SGLANG_PARSERS if server.kind == "sglang" else _VLLM_PARSERS
    parser = f"--tool-call-parser {parsers.get(dialect or 'hermes', 'NAME')}"
    parser += "" if dialect in parsers else " (the parser must be the one for your model's family)"
    vllm = f"--enable-auto-tool-choice {parser}"
    return {
        "vllm": f"Start vLLM with {vllm}.",
        "sglang": f"Start SGLang with {parser}.",
        "llama.cpp": "Start llama-server with --jinja, and a --chat-template-file that has tools.",
        "ollama": "Use a model for which `ollama show` lists the capability `tools`.",
        "anthropic": "",
    }.get(server.kind, f"Turn on the server's tool calling; for vLLM, {vllm}.")


def reasoning_flags(server: ServerCapabilities) -> str:
    if server.kind == "llama.cpp":
        return "Start llama-server with --reasoning-format deepseek, or set `thinking: false`."
    return (
        "For Qwen3, start vLLM or SGLang with --reasoning-parser qwen3, or set `thinking: false`."
    )


def context_flags(server: ServerCapabilities) -> str:
    return _CONTEXT_FLAGS.get(server.kind, "Give the server a larger context.")
