"""Detects the kind of model server, its context size and what its chat template supports."""

import re
from collections.abc import Awaitable, Callable, Sequence
from contextlib import suppress
from functools import partial
from itertools import combinations
from urllib.parse import quote

from mapae.config.models import ModelConfig
from mapae.messages import Message, ToolCall, ToolSpec, assistant, system, user
from mapae.models.base import Rewrite
from mapae.models.parsing.reply import THINKING_TAGS
from mapae.models.portable_schema import EXTENDED_KEYWORDS
from mapae.models.prompting import CALL_TAGS, render_messages
from mapae.models.providers.anthropic import AnthropicProvider
from mapae.models.providers.base import (
    Provider,
    ServerCapabilities,
    build_body,
    encode,
)
from mapae.models.providers.ollama import OllamaProvider
from mapae.models.providers.openai import OpenAIProvider, encode_message, encode_tool
from mapae.models.providers.vllm import VLLMProvider
from mapae.models.retry import ModelHTTPError, with_retries
from mapae.models.transport import ModelTransport
from mapae.values import Json, JsonObject

_OLLAMA_CONTEXT = 16_384  # its own default, 4,096 on most machines, is too small for tools
_GATEWAY_STATUSES = (500, 502, 504)


class _Prober:
    """Queries optional endpoints, and tells a missing one from a server that is not ready."""

    def __init__(self, config: ModelConfig, transport: ModelTransport) -> None:
        self._config, self._transport = config, transport

    async def probe(self, url: str, body: bytes | None = None, **options: float) -> JsonObject:
        send = partial(self._transport.probe, url, body, **options)
        try:
            return await with_retries(send, self._config.retries, retry_connection_errors=False)
        except ModelHTTPError as error:
            if error.status not in _GATEWAY_STATUSES:
                raise
        # Some gateways fail every path that they do not route. If the server itself is up and
        # the path still fails, it is such a path.
        try:
            await self._transport.probe(f"{self._config.base_url}/models")
        except ModelHTTPError as error:
            if error.status != 500:
                raise
        with suppress(ModelHTTPError):
            return await send()
        return {}


async def detect_provider(config: ModelConfig, transport: ModelTransport) -> Provider:
    """Probe the server's optional endpoints, and return the provider that fits it."""
    prober = _Prober(config, transport)
    if config.provider == "anthropic":
        return AnthropicProvider(config, await _detect_anthropic(config, prober))
    root = config.base_url.removesuffix("/v1")
    names, model = await _list_models(config, prober)
    server = ServerCapabilities(context=_positive_int(model.get("max_model_len")), models=names)
    if model.get("owned_by") in ("vllm", "sglang"):
        server.kind, server.constrains = model["owned_by"], True
        render = partial(_render_by_tokenizing, config, root, prober)
        await detect_template(server, render)
        server.supports_thinking = await _detect_thinking(render)
        if server.kind == "vllm":
            return VLLMProvider(config, server)
    elif {"chat_template_caps", "default_generation_settings"} & set(
        props := await prober.probe(f"{root}/props")
    ):
        if props.get("role") == "router":  # a router loads the model before it answers for it
            url = f"{root}/props?model={quote(config.name, safe='')}"
            props = await prober.probe(url, seconds=config.timeout)
        await _detect_llama_server(config, server, props, root, prober)
    elif "version" in await prober.probe(f"{root}/api/version"):
        await _detect_ollama(config, server, root, prober)
        return OllamaProvider(config, server)
    return OpenAIProvider(config, server)


async def _detect_anthropic(config: ModelConfig, prober: _Prober) -> ServerCapabilities:
    model = await prober.probe(f"{config.base_url}/models/{quote(config.name, safe='')}")
    server = ServerCapabilities("anthropic", _positive_int(model.get("max_input_tokens")))
    match model:
        case {"capabilities": {"thinking": {"types": dict(types)}}}:
            server.thinking_types = tuple(
                name for name in server.thinking_types if types.get(name) != {"supported": False}
            )
    if model:
        return server
    # vLLM also serves this API, but without the tokens that show what its tool parser dropped.
    _, listed = await _list_models(config, prober)
    if listed.get("owned_by") == "vllm":
        render = partial(_render_by_tokenizing, config, config.base_url.removesuffix("/v1"), prober)
        server.kind, server.style = "vllm", "prompted"
        server.context = _positive_int(listed.get("max_model_len"))
        server.supports_thinking = await _detect_thinking(render)
    return server


async def _list_models(config: ModelConfig, prober: _Prober) -> tuple[list[str], JsonObject]:
    """Return the names of the server's models, and the entry of this one or else of the first."""
    listed = (await prober.probe(f"{config.base_url}/models")).get("data") or ()
    models = {str(model.get("id")): model for model in listed if isinstance(model, dict)}
    return list(models), models.get(config.name) or next(iter(models.values()), {})


async def _detect_thinking(render: Callable[..., Awaitable[str]]) -> bool | None:
    """Return whether the chat template starts or switches thinking, or None if it is unknown."""
    on, off = [await render(_REQUEST, [], thinking=thinking) for thinking in (True, False)]
    if not (on and off):
        return None
    return on != off or on.rstrip().endswith(tuple(THINKING_TAGS))


async def _detect_llama_server(
    config: ModelConfig,
    server: ServerCapabilities,
    props: JsonObject,
    root: str,
    prober: _Prober,
) -> None:
    async def render(messages: Sequence[Message], tools: Sequence[ToolSpec]) -> str:
        body = _chat_body(config, messages, tools)
        rendered = await prober.probe(f"{root}/apply-template", body)
        return str(rendered.get("prompt") or "")

    server.kind, server.constrains, server.supports_grammars = "llama.cpp", True, True
    server.context = _positive_int((props.get("default_generation_settings") or {}).get("n_ctx"))
    # Use the server's summary of the template, in case a proxy hides `/apply-template`.
    caps = props.get("chat_template_caps") or {}
    if caps.get("supports_tools") is False:
        server.style = "prompted"
    elif caps.get("supports_tool_calls") is False:
        server.rewrites = ("calls_as_text",)
    await detect_template(server, render)
    tags = encode({"model": config.name, "content": "".join(CALL_TAGS)})
    tokens = (await prober.probe(f"{root}/tokenize", tags)).get("tokens") or ()
    server.tag_tokens = tuple(tokens) if len(tokens) == len(CALL_TAGS) else ()


async def _render_by_tokenizing(
    config: ModelConfig,
    root: str,
    prober: _Prober,
    messages: Sequence[Message],
    tools: Sequence[ToolSpec],
    thinking: bool | None = None,
) -> str:
    """Render a chat on vLLM or SGLang, which return a rendered prompt only as tokens."""
    chat = _chat_body(config, messages, tools, thinking)
    tokenized = await prober.probe(f"{root}/tokenize", chat)
    if not (tokens := tokenized.get("tokens")):
        return ""
    body = encode({"model": config.name, "tokens": tokens})
    text = await prober.probe(f"{root}/detokenize", body)
    return str(text.get("prompt") or text.get("text") or "")


def _chat_body(
    config: ModelConfig,
    messages: Sequence[Message],
    tools: Sequence[ToolSpec],
    thinking: bool | None = None,
) -> bytes:
    options = None if thinking is None else {"enable_thinking": thinking}
    return build_body(
        {"model": config.name, "chat_template_kwargs": options},
        tools=[encode_tool(tool, EXTENDED_KEYWORDS) for tool in tools],
        messages=[encode_message(message) for message in messages],
    )


async def _detect_ollama(
    config: ModelConfig, server: ServerCapabilities, root: str, prober: _Prober
) -> None:
    details = await prober.probe(f"{root}/api/show", encode({"model": config.name}))
    capabilities = details.get("capabilities") or ["tools"]
    server.kind, server.supports_thinking = "ollama", "thinking" in capabilities
    server.constrains = not details.get("remote_host")  # its cloud ignores `format`
    server.style = "native" if "tools" in capabilities else "prompted"
    template = str(details.get("template"))  # rendering a sample would load the model
    if ".Tools" in template and ".ToolCalls" not in template:
        server.rewrites = ("calls_as_text",)
    # A different context size makes Ollama reload the model, so keep a larger one if it is loaded.
    loaded = (await prober.probe(f"{root}/api/ps")).get("models") or ()
    names = (config.name, f"{config.name}:latest")
    sizes = [
        _positive_int(model.get("context_length")) for model in loaded if model.get("name") in names
    ]
    sizes += map(int, re.findall(r"num_ctx\s+(\d+)", details.get("parameters") or ""))
    wanted = config.context or max(filter(None, [*sizes, _OLLAMA_CONTEXT]))
    model_info = details.get("model_info") or {}
    architecture = model_info.get("general.architecture")
    trained = _positive_int(model_info.get(f"{architecture}.context_length"))
    server.context = min(wanted, trained or wanted)


def _positive_int(value: Json) -> int | None:
    return value if isinstance(value, int) and value > 0 else None


Render = Callable[[Sequence[Message], Sequence[ToolSpec]], Awaitable[str]]
"""Renders messages and tools as a prompt. It returns "" if the template or the server fails."""

_REWRITES: tuple[Rewrite, ...] = ("one_call_per_turn", "short_ids", "reply_after_results")
_TOOL = ToolSpec(
    name="probe",
    description="DESCRIPTION",
    parameters={"type": "object", "properties": {"key": {"type": "string", "description": "Any"}}},
)


def _sample_step(*numbers: int) -> list[Message]:
    calls = tuple(
        ToolCall(id=f"call_{number:012}", name=_TOOL.name, arguments={"key": f"CALL{number}"})
        for number in numbers
    )
    results = (
        Message(role="tool", content=f"RESULT{number}", call_id=call.id, tool=call.name)
        for number, call in zip(numbers, calls, strict=True)
    )
    return [Message(role="assistant", calls=calls), *results]


_REQUEST = [user("REQUEST")]
# The sample has every sequence that a run sends: two calls in one message, and a user message
# after a result and after an answer.
_SAMPLE = [
    system("You use tools."),
    *(*_REQUEST, *_sample_step(1, 2), user("FEEDBACK"), assistant("Done.")),
    *(user("Go on."), *_sample_step(3)),
]
_MARKERS = ("DESCRIPTION", "CALL1", "CALL2", "CALL3", "RESULT1", "RESULT2", "RESULT3", "FEEDBACK")


async def detect_template(server: ServerCapabilities, render: Render) -> None:
    """Find the fewest rewrites with which the chat template keeps all of a sample conversation.

    The result is stored in `server`, which stays unchanged if the server renders nothing.
    """
    with_tool = await render(_REQUEST, [_TOOL])
    if _TOOL.description not in with_tool:
        if with_tool or await render(_REQUEST, []):
            server.style, server.rewrites = "prompted", ()
        return
    server.style = "native"
    for count in range(len(_REWRITES) + 1):
        for rewrites in combinations(_REWRITES, count):
            prompt = await render(render_messages(_SAMPLE, [_TOOL], "native", rewrites), [_TOOL])
            if all(word in prompt for word in _MARKERS):
                server.rewrites = rewrites
                server.uses_hermes = f'<tool_call>\n{{"name": "{_TOOL.name}"' in prompt
                return
    # If the template renders a result as a plain user turn, keep that form: a model trained on it
    # makes fewer calls after a result that is wrapped in tags.
    call, result = _sample_step(1)
    prompts = [await render([*_REQUEST, call, turn], [_TOOL]) for turn in (result, user("RESULT1"))]
    is_bare = "RESULT1" in prompts[0] and prompts[0] == prompts[1]
    server.rewrites = ("calls_as_text", "bare_results") if is_bare else ("calls_as_text",)
