"""`sources:` says where tools come from."""

import re
from typing import Self
from urllib.parse import quote

from pydantic import Field, model_validator

from mapae.config.base import Address, Section
from mapae.config.contract import Outcome
from mapae.config.mcp import McpConfig
from mapae.config.screen import ScreenConfig

KINDS = ("python", "openapi", "mcp", "a2a", "screen")

_CREDENTIAL = re.compile("auth|key|token|secret|password|cookie", re.IGNORECASE)


class OAuth(Section):
    token_url: Address
    """The token endpoint."""
    client_id: str
    """Mapae's id at that endpoint."""
    client_secret: str = Field(repr=False)
    """Its secret."""
    basic: bool = True
    """Send the id and secret by HTTP Basic. `false` puts them in the form."""
    audience: str = ""
    """The service that the token is for."""
    scope: str = ""
    """Scopes, with spaces between them."""
    exchange: bool = False
    """Call as the requester, by exchanging the token with which they signed in (RFC 8693)."""


class SourceConfig(Section):
    python: str = ""
    """A Python file with `@tool` functions."""
    openapi: str = ""
    """A Swagger 2.0 or OpenAPI 3 file, in JSON or YAML."""
    url: Address | None = None
    """`openapi`: where the service is. Without a path, the document's base path is added."""
    token: str = Field("", repr=False)
    """A bearer token."""
    headers: dict[str, str] = Field({}, repr=False)
    """Sent with every request."""
    api_key: str = Field("", repr=False)
    """`openapi`: sent in the header, query or cookie that the document names for it."""
    oauth: OAuth | None = None
    """`openapi`: get tokens from an OAuth server."""
    mcp: McpConfig | None = None
    """An MCP server."""
    a2a: Address | None = None
    """The address of an A2A agent. It becomes one tool, named like the source."""
    screen: ScreenConfig | None = None
    """A browser or a desktop."""
    outcome: Outcome | None = None
    """How to read the results of its tools, unless a tool has an `outcome` of its own."""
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
    def _usable(self) -> Self:
        if self.openapi and not self.url:
            raise ValueError("give the service's `url`; a host in the document is never contacted")
        if not self.openapi and (self.url or self.api_key or self.oauth):
            raise ValueError("`url`, `api_key` and `oauth` belong to an `openapi` source")
        if self.token and self.oauth:
            raise ValueError("give either `token` or `oauth`")
        sent = [self.token, self.api_key, *self.headers, *self.headers.values()]
        if not all(text.isascii() and text.isprintable() for text in sent):
            raise ValueError("a token, key or header must be one line of ASCII")
        return self

    @model_validator(mode="after")
    def _one_kind(self) -> Self:
        if sum(bool(getattr(self, kind)) for kind in KINDS) != 1:
            raise ValueError(f"a source needs exactly one of the keys {', '.join(KINDS)}")
        if self.all_headers and not (self.openapi or self.a2a or (self.mcp and self.mcp.url)):
            raise ValueError("`token` and `headers` belong to a source that is reached over HTTP")
        return self
