"""`models:` says where each model runs."""

from typing import Literal

from pydantic import Field, SecretStr

from mapae.config.base import Section


class Price(Section):
    input: float = Field(0, ge=0)
    """For a million input tokens."""
    output: float = Field(0, ge=0)
    """For a million output tokens."""


class ModelConfig(Section):
    provider: Literal["openai", "anthropic"] = "openai"
    url: str = ""
    name: str = ""
    local: str = ""
    api_key: SecretStr | None = None
    thinking: bool | None = None
    temperature: float | None = Field(None, ge=0)
    context: int | None = Field(None, gt=0)
    max_tokens: int | None = Field(None, gt=0)
    price: Price | None = None
    fallback: str = ""
