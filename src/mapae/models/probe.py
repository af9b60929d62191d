"""Ask a server what it is and what it can do. Every answer is optional."""

import httpx2

from mapae.config.models import ModelConfig
from mapae.messages import JsonObject
from mapae.models.api import Api, Server
from mapae.models.openai import OpenAI

_SECONDS = 5


async def probe(config: ModelConfig, http: httpx2.AsyncClient) -> Api:
    async def page(url: str, body: JsonObject | None = None) -> JsonObject:
        try:
            response = await http.request(
                "POST" if body else "GET", url, json=body, timeout=_SECONDS
            )
            found = response.json() if response.is_success else {}
        except (httpx2.ConnectError, httpx2.ConnectTimeout, httpx2.ProxyError):
            raise
        except (httpx2.RequestError, ValueError):
            return {}
        return found if isinstance(found, dict) else {}

    root = config.base_url.removesuffix("/v1")
    listed = (await page(f"{config.base_url}/models")).get("data") or ()
    models = {str(model.get("id")): model for model in listed if isinstance(model, dict)}
    model = models.get(config.name) or next(iter(models.values()), {})
    server = Server(context=model.get("max_model_len"), models=list(models))
    if model.get("owned_by") in ("vllm", "sglang"):
        server.kind = model["owned_by"]
    elif {"chat_template_caps", "default_generation_settings"} & set(
        props := await page(f"{root}/props")
    ):
        server.kind = "llama.cpp"
        server.context = (props.get("default_generation_settings") or {}).get("n_ctx")
        # Without tools in its template, llama-server drops them from the request and says nothing.
        if (props.get("chat_template_caps") or {}).get("supports_tools") is False:
            server.style = "prompted"
    return OpenAI(config, server)
