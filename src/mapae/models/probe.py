"""Ask a server what it is and what it can do. Every answer is optional."""

import asyncio
import json
import re
from collections.abc import Awaitable, Callable, Sequence
from functools import partial
from urllib.parse import quote

import aiohttp

from mapae.config.models import ModelConfig
from mapae.messages import Message, ToolSpec
from mapae.models.anthropic import Anthropic
from mapae.models.api import Api, Fault, Server, assemble, encode
from mapae.models.connection import Connection
from mapae.models.ollama import Ollama
from mapae.models.openai import OpenAI, chat_message, function
from mapae.models.prompting import CALL_TAGS
from mapae.models.schemas import BOUNDED
from mapae.models.templates import learn_template
from mapae.values import Json, JsonObject

_SECONDS = 5
_OLLAMA_CONTEXT = 16_384  # its own default, 4,096 on most machines, is too small for tools

Page = Callable[..., Awaitable[JsonObject]]


async def probe(config: ModelConfig, http: Connection) -> Api:
    page = partial(_page, http)
    if config.provider == "anthropic":
        model = await page(f"{config.base_url}/models/{quote(config.name, safe='')}")
        return Anthropic(config, Server("anthropic", _size(model.get("max_input_tokens"))))
    root = config.base_url.removesuffix("/v1")
    listed = (await page(f"{config.base_url}/models")).get("data") or ()
    models = {str(model.get("id")): model for model in listed if isinstance(model, dict)}
    model = models.get(config.name) or next(iter(models.values()), {})
    server = Server(context=_size(model.get("max_model_len")), models=list(models))
    if model.get("owned_by") in ("vllm", "sglang"):
        server.kind, server.constrains = model["owned_by"], True
        await learn_template(server, partial(_detokenized, config, root, page))
    elif {"chat_template_caps", "default_generation_settings"} & set(
        props := await page(f"{root}/props")
    ):
        if props.get("role") == "router":  # it answers for one model, once it has loaded it
            url = f"{root}/props?model={quote(config.name, safe='')}"
            props = await page(url, seconds=config.timeout)
        await _llama_server(config, server, props, root, page)
    elif "version" in await page(f"{root}/api/version"):
        await _ollama(config, server, root, page)
        return Ollama(config, server)
    return OpenAI(config, server)


async def _llama_server(
    config: ModelConfig, server: Server, props: JsonObject, root: str, page: Page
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
    await learn_template(server, render)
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
    return assemble(
        {"model": config.name},
        tools=[function(tool, BOUNDED) for tool in tools],
        messages=[chat_message(message) for message in messages],
    )


async def _ollama(config: ModelConfig, server: Server, root: str, page: Page) -> None:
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
    http: Connection, url: str, body: bytes | None = None, seconds: float = _SECONDS
) -> JsonObject:
    try:
        async with asyncio.timeout(seconds), await http.send(url, body) as response:
            if response.status == 503:  # still loading: what it can do is not known yet
                raise Fault(503, "it is not ready", response.headers.get("retry-after", ""))
            found = json.loads(await response.read()) if response.status < 300 else {}
    except (aiohttp.ClientConnectorError, aiohttp.ClientHttpProxyError, TimeoutError):
        raise
    except (aiohttp.ClientError, ValueError):
        return {}
    return found if isinstance(found, dict) else {}


def _size(value: Json) -> int | None:
    return value if isinstance(value, int) and value > 0 else None
