"""`sources:` says where tools come from."""

from typing import Self

from pydantic import Field, model_validator

from mapae.config.mcp import McpConfig
from mapae.config.openapi import Address, OpenApiKeys
from mapae.config.screen import ScreenConfig

KINDS = ("python", "openapi", "mcp", "a2a", "screen")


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

    @model_validator(mode="after")
    def _one_kind(self) -> Self:
        if sum(bool(getattr(self, kind)) for kind in KINDS) != 1:
            raise ValueError(f"a source needs exactly one of the keys {', '.join(KINDS)}")
        if self.all_headers and not (self.openapi or self.a2a or (self.mcp and self.mcp.url)):
            raise ValueError("`token` and `headers` belong to a source that is reached over HTTP")
        return self
