"""`sources:` says where tools come from."""

import re
from typing import Self
from urllib.parse import quote

from pydantic import Field, model_validator

from mapae.config.base import Address
from mapae.config.mcp import McpConfig
from mapae.config.openapi import OpenApiKeys
from mapae.config.screen import ScreenConfig

KINDS = ("python", "openapi", "mcp", "a2a", "screen")

_CREDENTIAL = re.compile("auth|key|token|secret|password|cookie", re.IGNORECASE)


class SourceConfig(OpenApiKeys):
    python: str = ""
    """A Python file with `@tool` functions."""
    mcp: McpConfig | None = None
    """An MCP server."""
    a2a: Address | None = None
    """The address of an A2A agent. It becomes one tool, named like the source."""
    screen: ScreenConfig | None = None
    """A browser or a desktop."""
    prefix: str = Field("", pattern=r"^[A-Za-z0-9_-]{0,32}$")
    """Put before each tool's name, to resolve a clash."""
    only: list[str] | None = None
    """Take these tools and no others. The names are the source's own, without the prefix."""

    @property
    def kind(self) -> str:
        return next(kind for kind in KINDS if getattr(self, kind))

    @property
    def all_headers(self) -> dict[str, str]:
        return self.headers | ({"Authorization": f"Bearer {self.token}"} if self.token else {})

    def blanked(self, text: str, token: str = "") -> str:
        """For a reply, which may repeat our credentials. `token` is one that was fetched."""
        headers = self.all_headers
        # The last word, as in `Basic ...`.
        named = [headers[name].split(" ")[-1] for name in headers if _CREDENTIAL.search(name)]
        for secret in (token, self.api_key, quote(self.api_key, safe=""), *named):
            text = text.replace(secret, "[credential]") if len(secret) >= 8 else text
        return text

    @model_validator(mode="after")
    def _one_kind(self) -> Self:
        if sum(bool(getattr(self, kind)) for kind in KINDS) != 1:
            raise ValueError(f"a source needs exactly one of the keys {', '.join(KINDS)}")
        if self.all_headers and not (self.openapi or self.a2a or (self.mcp and self.mcp.url)):
            raise ValueError("`token` and `headers` belong to a source that is reached over HTTP")
        return self
