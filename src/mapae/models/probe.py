"""Ask a server what it is and what it can do. Every answer is optional."""

import asyncio
import json
import re
from collections.abc import Awaitable, Callable
from functools import partial
from urllib.parse import quote

import aiohttp

from mapae.config.models import ModelConfig
from mapae.models.anthropic import Anthropic
from mapae.models.api import Api, Fault, Server, encode
from mapae.models.connection import Connection
from mapae.models.ollama import Ollama
from mapae.models.openai import OpenAI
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
    elif {"chat_template_caps", "default_generation_settings"} & set(
        props := await page(f"{root}/props")
    ):
        server.kind, server.constrains = "llama.cpp", True
        server.context = _size((props.get("default_generation_settings") or {}).get("n_ctx"))
        # Without tools in its template, llama-server drops them from the request and says nothing.
        caps = props.get("chat_template_caps") or {}
        if caps.get("supports_tools") is False:
            server.style = "prompted"
        elif caps.get("supports_tool_calls") is False:
            server.rewrites = ("calls_as_text",)
        server.hermes = "<tool_call>\\n{" in str(props.get("chat_template"))
    elif "version" in await page(f"{root}/api/version"):
        await _ollama(config, server, root, page)
        return Ollama(config, server)
    return OpenAI(config, server)


async def _ollama(config: ModelConfig, server: Server, root: str, page: Page) -> None:
    shown = await page(f"{root}/api/show", encode({"model": config.name}))
    can = shown.get("capabilities") or ["tools"]
    server.kind, server.thinks = "ollama", "thinking" in can
    server.constrains = not shown.get("remote_host")  # its cloud ignores `format`
    server.style = "native" if "tools" in can else "prompted"
    # Asking for another size than the loaded one reloads the model, so a larger one is kept.
    loaded = (await page(f"{root}/api/ps")).get("models") or ()
    names = (config.name, f"{config.name}:latest")
    sizes = [_size(model.get("context_length")) for model in loaded if model.get("name") in names]
    sizes += map(int, re.findall(r"num_ctx\s+(\d+)", shown.get("parameters") or ""))
    wanted = config.context or max(filter(None, [*sizes, _OLLAMA_CONTEXT]))
    facts = shown.get("model_info") or {}
    trained = _size(facts.get(f"{facts.get('general.architecture')}.context_length"))
    server.context = min(wanted, trained or wanted)


async def _page(http: Connection, url: str, body: bytes | None = None) -> JsonObject:
    try:
        async with asyncio.timeout(_SECONDS), await http.send(url, body) as response:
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
