"""The `models` section: where each model runs and how it is called."""

import re
from ipaddress import ip_address
from typing import Literal, Self
from urllib.parse import urlsplit

from pydantic import Field, JsonValue, SecretStr, field_validator, model_validator

from mapae.config.base import Section

_RESERVED_FIELDS = {
    *("model", "messages", "system", "stream", "n", "max_tokens", "truncate", "shift"),
    *("tools", "tool_choice", "response_format", "format", "grammar"),
}


class Price(Section):
    input: float = Field(0, ge=0)
    """The price per million input tokens."""
    output: float = Field(0, ge=0)
    """The price per million output tokens."""
    cached: float | None = Field(None, ge=0)
    """The price per million cached input tokens. By default the same as `input`."""
    cache_write: float | None = Field(None, ge=0)
    """The price per million tokens written to Anthropic's cache. By default 1.25 times `input`."""


class ModelConfig(Section):
    provider: Literal["openai", "anthropic"] = "openai"
    """The API: `openai` covers vLLM, llama.cpp, Ollama, SGLang and mlx-lm."""
    url: str = ""
    """The server's address, such as `http://127.0.0.1:8000/v1`."""
    name: str = ""
    """The model's name on that server."""
    local: str = ""
    """A model to run in this process: a Hugging Face name, a GGUF file or a folder."""
    api_key: SecretStr | None = None
    """The server's key. Write `${NAME}` to read it from the environment."""
    thinking: bool | None = None
    """Whether the model reasons before it replies; by default the server decides."""
    temperature: float | None = Field(None, ge=0)
    """The sampling temperature; by default the server decides."""
    top_p: float | None = Field(None, gt=0, le=1)
    """Sample only from the likeliest tokens that add up to this probability."""
    top_k: int | None = Field(None, gt=0)
    """Sample only from this many of the likeliest tokens."""
    extra_body: dict[str, JsonValue] = {}
    """More fields for each request's JSON body, such as `min_p`. A null removes a field."""
    context: int | None = Field(None, gt=0)
    """The context size in tokens; by default the server is asked."""
    max_tokens: int | None = Field(None, gt=0)
    """The maximum length of one reply, in tokens."""
    tool_style: Literal["auto", "native", "prompted"] = "auto"
    """Whether tools go in the API's own field or are described in the prompt."""
    vision: bool = False
    """Whether the model reads images."""
    unmasked_pictures: bool | None = None
    """Whether it may see attached pictures, which cannot be masked. By default only if its `url`
    is a private address, or a host name that is only valid inside a network."""
    concurrency: int = Field(64, gt=0)
    """The maximum concurrent requests to this model from one process. Others are queued."""
    retries: int = Field(3, ge=0, le=10)
    """How many times a request is retried after 408, 429, 5xx or a broken connection."""
    timeout: float = Field(300, gt=0)
    """A request times out after this many seconds without data from the server."""
    price: Price | None = None
    """What tokens cost, in the unit of `limits.cost`."""
    fallback: str = ""
    """Another entry of `models`, used when this one gives no reply."""

    @property
    def may_see_unmasked_pictures(self) -> bool:
        if self.unmasked_pictures is not None:
            return self.unmasked_pictures
        if not (host := urlsplit(self.url).hostname):
            return self.provider != "anthropic"
        try:
            return not ip_address(host).is_global
        except ValueError:
            return "." not in host or host.endswith((".local", ".internal", ".svc"))

    @field_validator("url")
    @classmethod
    def _normalize_url(cls, url: str) -> str:
        if not url:
            return url
        url = url.strip().rstrip("/").removesuffix("/chat/completions")
        parts = urlsplit(url)
        if parts.scheme not in ("http", "https") or not parts.hostname or parts.port == 0:
            raise ValueError("write the whole address, such as http://127.0.0.1:8000/v1")
        if parts.username or parts.query or parts.fragment:
            raise ValueError("write the address alone, and put a key under `api_key`")
        return url if parts.path else f"{url}/v1"

    @field_validator("api_key")
    @classmethod
    def _check_header_safe(cls, key: SecretStr | None) -> SecretStr | None:
        text = key.get_secret_value().strip() if key else ""
        if not (text.isascii() and text.isprintable()):
            raise ValueError("a key is one line of ASCII")
        return SecretStr(text) if text else None

    @field_validator("extra_body")
    @classmethod
    def _check_not_reserved(cls, body: dict[str, JsonValue]) -> dict[str, JsonValue]:
        if reserved := sorted(body.keys() & _RESERVED_FIELDS):
            raise ValueError(f"Mapae sets `{reserved[0]}` itself, so it cannot be given here")
        return body

    @model_validator(mode="after")
    def _check_local_or_remote(self) -> Self:
        if self.local:
            if self.url or self.provider != "openai":
                raise ValueError("`local` runs in this process, so it takes no `url` or `provider`")
        elif self.provider == "openai" and not self.url:
            raise ValueError("give `url` and `name`, or `local`, or `provider: anthropic`")
        elif not self.name:
            raise ValueError("give `name`, the model's name on the server")
        return self

    @property
    def is_hub_name(self) -> bool:
        is_file = self.local.lower().endswith(".gguf")
        return not is_file and re.fullmatch(r"\w[\w.-]*/[\w.-]+", self.local) is not None

    @property
    def base_url(self) -> str:
        """The URL that requests are sent to. Empty for a local model."""
        return self.url or ("https://api.anthropic.com/v1" if self.provider == "anthropic" else "")
