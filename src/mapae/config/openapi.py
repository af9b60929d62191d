"""The keys of a source that is an OpenAPI document."""

from typing import Self

from pydantic import Field, model_validator

from mapae.config.base import Address, Section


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


class OpenApiKeys(Section):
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
