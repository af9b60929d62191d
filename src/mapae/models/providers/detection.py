"""Detects the kind of model server, its context size and what its chat template supports."""

import asyncio
import json
import re
from collections.abc import Awaitable, Callable, Sequence
from functools import partial
from itertools import combinations
from urllib.parse import quote

import aiohttp

from mapae.config.models import ModelConfig
from mapae.messages import Message, ToolCall, ToolSpec, assistant, system, user
from mapae.models.base import Rewrite
from mapae.models.portable_schema import EXTENDED_KEYWORDS
from mapae.models.prompting import CALL_TAGS, render_messages
from mapae.models.providers.anthropic import AnthropicProvider
from mapae.models.providers.base import (
    ModelHTTPError,
    Provider,
    ServerCapabilities,
    build_body,
    encode,
)
from mapae.models.providers.ollama import OllamaProvider
from mapae.models.providers.openai import OpenAIProvider, encode_message, encode_tool
from mapae.models.transport import ModelTransport
from mapae.values import Json, JsonObject

_SECONDS = 5
_OLLAMA_CONTEXT = 16_384  # its own default, 4,096 on most machines, is too small for tools

Page = Callable[..., Awaitable[JsonObject]]


async def detect_provider(config: ModelConfig, http: ModelTransport) -> Provider:
    page = partial(_page, http)
    if config.provider == "anthropic":
        model = await page(f"{config.base_url}/models/{quote(config.name, safe='')}")
        return AnthropicProvider(
            config, ServerCapabilities("anthropic", _size(model.get("max_input_tokens")))
        )
    root = config.base_url.removesuffix("/v1")
    listed = (await page(f"{config.base_url}/models")).get("data") or ()
    models = {str(model.get("id")): model for model in listed if isinstance(model, dict)}
    model = models.get(config.name) or next(iter(models.values()), {})
    server = ServerCapabilities(context=_size(model.get("max_model_len")), models=list(models))
    if model.get("owned_by") in ("vllm", "sglang"):
        server.kind, server.constrains = model["owned_by"], True
        await detect_template(server, partial(_detokenized, config, root, page))
    elif {"chat_template_caps", "default_generation_settings"} & set(
        props := await page(f"{root}/props")
    ):
        if props.get("role") == "router":  # it answers for one model, once it has loaded it
            url = f"{root}/props?model={quote(config.name, safe='')}"
            props = await page(url, seconds=config.timeout)
        await _llama_server(config, server, props, root, page)
    elif "version" in await page(f"{root}/api/version"):
        await _ollama(config, server, root, page)
        return OllamaProvider(config, server)
    return OpenAIProvider(config, server)


async def _llama_server(
    config: ModelConfig, server: ServerCapabilities, props: JsonObject, root: str, page: Page
) -> None:
    async def render(messages: Sequence[Message], tools: Sequence[ToolSpec]) -> str:
        rendered = await page(f"{root}/apply-template", _chat(config, messages, tools))
        return str(rendered.get("prompt") or "")

    server.kind, server.constrains, server.takes_grammars = "llama.cpp", True, True
    server.context = _size((props.get("default_generation_settings") or {}).get("n_ctx"))
    # Its own summary of the template counts where a proxy hides `/apply-template`.
    caps = props.get("chat_template_caps") or {}
    if caps.get("supports_tools") is False:
        server.style = "prompted"
    elif caps.get("supports_tool_calls") is False:
        server.rewrites = ("calls_as_text",)
    await detect_template(server, render)
    tags = encode({"model": config.name, "content": "".join(CALL_TAGS)})
    tokens = (await page(f"{root}/tokenize", tags)).get("tokens") or ()
    server.tag_tokens = tuple(tokens) if len(tokens) == len(CALL_TAGS) else ()


async def _detokenized(
    config: ModelConfig,
    root: str,
    page: Page,
    messages: Sequence[Message],
    tools: Sequence[ToolSpec],
) -> str:
    """vLLM and SGLang render a chat only as tokens."""
    tokens = (await page(f"{root}/tokenize", _chat(config, messages, tools))).get("tokens")
    if not tokens:
        return ""
    text = await page(f"{root}/detokenize", encode({"model": config.name, "tokens": tokens}))
    return str(text.get("prompt") or text.get("text") or "")


def _chat(config: ModelConfig, messages: Sequence[Message], tools: Sequence[ToolSpec]) -> bytes:
    return build_body(
        {"model": config.name},
        tools=[encode_tool(tool, EXTENDED_KEYWORDS) for tool in tools],
        messages=[encode_message(message) for message in messages],
    )


async def _ollama(config: ModelConfig, server: ServerCapabilities, root: str, page: Page) -> None:
    shown = await page(f"{root}/api/show", encode({"model": config.name}))
    can = shown.get("capabilities") or ["tools"]
    server.kind, server.thinks = "ollama", "thinking" in can
    server.constrains = not shown.get("remote_host")  # its cloud ignores `format`
    server.style = "native" if "tools" in can else "prompted"
    template = str(shown.get("template"))  # it renders a prompt only by loading the model
    if ".Tools" in template and ".ToolCalls" not in template:
        server.rewrites = ("calls_as_text",)
    # Asking for another size than the loaded one reloads the model, so a larger one is kept.
    loaded = (await page(f"{root}/api/ps")).get("models") or ()
    names = (config.name, f"{config.name}:latest")
    sizes = [_size(model.get("context_length")) for model in loaded if model.get("name") in names]
    sizes += map(int, re.findall(r"num_ctx\s+(\d+)", shown.get("parameters") or ""))
    wanted = config.context or max(filter(None, [*sizes, _OLLAMA_CONTEXT]))
    facts = shown.get("model_info") or {}
    trained = _size(facts.get(f"{facts.get('general.architecture')}.context_length"))
    server.context = min(wanted, trained or wanted)


async def _page(
    http: ModelTransport, url: str, body: bytes | None = None, seconds: float = _SECONDS
) -> JsonObject:
    try:
        async with asyncio.timeout(seconds), await http.send(url, body) as response:
            if response.status == 503:  # still loading: what it can do is not known yet
                raise ModelHTTPError(
                    503, "it is not ready", response.headers.get("retry-after", "")
                )
            found = json.loads(await response.read()) if response.status < 300 else {}
    except (aiohttp.ClientConnectorError, aiohttp.ClientHttpProxyError, TimeoutError):
        raise
    except (aiohttp.ClientError, ValueError):
        return {}
    return found if isinstance(found, dict) else {}


def _size(value: Json) -> int | None:
    return value if isinstance(value, int) and value > 0 else None


Render = Callable[[Sequence[Message], Sequence[ToolSpec]], Awaitable[str]]
"""The prompt for these messages and tools. Empty if the template raises, or the server cannot."""

_FIXES: tuple[Rewrite, ...] = ("one_call_per_turn", "short_ids", "reply_after_results")
_TOOL = ToolSpec(
    name="probe",
    description="DESCRIPTION",
    parameters={"type": "object", "properties": {"key": {"type": "string", "description": "Any"}}},
)


def _step(*numbers: int) -> list[Message]:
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
# Every shape that a run sends: two calls at once, and a user's turn after results and answers.
_SAMPLE = [
    system("You use tools."),
    *(*_REQUEST, *_step(1, 2), user("FEEDBACK"), assistant("Done.")),
    *(user("Go on."), *_step(3)),
]
_KEPT = ("DESCRIPTION", "CALL1", "CALL2", "CALL3", "RESULT1", "RESULT2", "RESULT3", "FEEDBACK")


async def detect_template(server: ServerCapabilities, render: Render) -> None:
    """Choose the fewest rewrites that lose nothing. If nothing renders, `server` stays as it is."""
    opening = await render(_REQUEST, [_TOOL])
    if _TOOL.description not in opening:
        if opening or await render(_REQUEST, []):
            server.style, server.rewrites = "prompted", ()
        return
    server.style = "native"
    for count in range(len(_FIXES) + 1):
        for rewrites in combinations(_FIXES, count):
            prompt = await render(render_messages(_SAMPLE, [_TOOL], "native", rewrites), [_TOOL])
            if all(word in prompt for word in _KEPT):
                server.rewrites = rewrites
                server.hermes = f'<tool_call>\n{{"name": "{_TOOL.name}"' in prompt
                return
    # A model that was trained on results as plain user turns calls less after a wrapped one.
    call, result = _step(1)
    shown = [await render([*_REQUEST, call, turn], [_TOOL]) for turn in (result, user("RESULT1"))]
    is_bare = "RESULT1" in shown[0] and shown[0] == shown[1]
    server.rewrites = ("calls_as_text", "bare_results") if is_bare else ("calls_as_text",)
