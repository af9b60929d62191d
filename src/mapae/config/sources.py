"""The `sources` and `builtins` sections, which say where tools come from."""

import re
from collections.abc import Callable
from dataclasses import dataclass
from datetime import timedelta
from typing import Annotated, Any, Literal, Self
from urllib.parse import quote, unquote

from pydantic import Field, field_validator, model_validator

from mapae.config.base import BaseUrl, Duration, Section
from mapae.config.contract import OutcomeRules
from mapae.config.sql import SqlQuery, SqlTable


class McpConfig(Section):
    command: list[str] = []
    """The program and its arguments. It runs in the config's folder and uses stdio."""
    env: dict[str, str] = Field({}, repr=False)
    """Its environment. It inherits only HOME, LOGNAME, PATH, SHELL, TERM and USER."""
    url: BaseUrl | None = None
    """A Streamable HTTP endpoint."""
    roots: list[str] = []
    """The folders to report when the server asks for roots."""
    instructions: bool = False
    """Add the server's instructions to those of each agent that has one of its tools."""
    seconds: float = Field(30, gt=0)
    """The timeout for start-up, lists, resources and prompts. Calls use `limits.tool_seconds`."""

    ONE_OF = ("command", "url")


class McpContext(Section):
    source: str
    """An MCP source."""
    resource: str = ""
    """The URI of one of its resources."""
    prompt: str = ""
    """The name of one of its prompts."""
    arguments: dict[str, str] = {}
    """The prompt's arguments."""

    ONE_OF = ("resource", "prompt")


PageUrl = Annotated[str, Field(pattern=r"^https?://[\w.\[\]:-]+([/?#]\S*)?$")]
Pixels = Annotated[int, Field(ge=64, le=8192)]
Pointing = Literal["qwen3-vl", "qwen2.5-vl", "tree"]


class ScreenConfig(Section):
    browser: PageUrl | None = None
    """The page on which each run's browser opens."""
    origins: list[PageUrl] = []
    """Other origins that the browser may reach, such as the sign-in server."""
    chromium: str = ""
    """The browser's executable. By default the one on the PATH, or else Playwright's own."""
    size: list[Pixels] = Field([1280, 800], min_length=2, max_length=2)
    """The browser's width and height, in CSS pixels."""
    scale: float = Field(1, ge=0.5, le=4)
    """The browser's device pixels for each CSS pixel."""
    commit_words: list[Annotated[str, Field(min_length=1)]] = []
    """Extra words that mark a control as one that can commit a change."""
    safe_paths: list[Annotated[str, Field(pattern=r"^/")]] = []
    """Exact paths where a form or a POST changes nothing, such as a search."""
    desktop: bool = False
    """Use this machine's main display."""
    region: list[Annotated[int, Field(ge=0)]] | None = Field(None, min_length=4, max_length=4)
    """The part of the desktop to use: left, top, width and height."""
    seen_by: list[str] = []
    """The models that may see the desktop, where personal data cannot be hidden."""
    pointing: Pointing | None = None
    """`qwen3-vl`, `qwen2.5-vl` or `tree`. By default the first, or `tree` with no vision model."""
    computer_use: bool = False
    """Offer the actions as Qwen's one `computer_use` tool."""
    max_pixels: int = Field(1_300_000, ge=10_000, le=12_000_000)
    """A larger screenshot is scaled down. Keep it within the model server's own limit."""
    commit: Literal["write", "sensitive", "critical"] = "sensitive"
    """The risk of an action that can commit."""
    secrets: dict[str, Annotated[str, Field(min_length=1)]] = Field({}, repr=False)
    """Passwords by name. The model sees only the names."""
    keep: Duration = timedelta(minutes=15)
    """How long a run's screen stays open without an action."""
    at_once: int = Field(10, ge=1)
    """How many runs may have a browser open at the same time."""

    @model_validator(mode="after")
    def _check_screen(self) -> Self:
        if bool(self.browser) == self.desktop:
            raise ValueError("give either `browser` or `desktop: true`")
        if self.pointing == "tree" and (self.desktop or self.computer_use):
            raise ValueError("`pointing: tree` goes with neither `desktop` nor `computer_use`")
        return self


_CREDENTIAL_HEADER = re.compile("auth|key|token|secret|password|cookie", re.IGNORECASE)


class OAuthConfig(Section):
    token_url: BaseUrl
    """The token endpoint."""
    client_id: str
    """Mapae's client id."""
    client_secret: str = Field(repr=False)
    """Mapae's client secret."""
    basic: bool = True
    """Send the id and secret by HTTP Basic. `false` puts them in the form."""
    audience: str = ""
    """The service that the token is for."""
    scope: str = ""
    """Scopes, with spaces between them."""
    exchange: bool | Literal["on_behalf_of"] = False
    """Call as the requester, by exchanging the token with which they signed in. `true` uses
    RFC 8693, as Keycloak does, and `on_behalf_of` uses Entra ID's grant.
    """


@dataclass(frozen=True)
class SourceKind:
    """Registers the `SourceConfig` field that it annotates as a kind of source.

    The two functions receive the value of that field.
    """

    implementation: str
    """The `Source` subclass, as `module:Class`. It is imported only when a config uses it."""
    uses_http: Callable[[Any], bool] = lambda _: False
    """Whether the source accepts `token` and `headers`."""
    program: Callable[[Any], str] = lambda _: ""
    """The user's code that the source runs, whose connections `mapae doctor` cannot list."""


class SourceConfig(Section):
    python: Annotated[str, SourceKind("mapae.sources.python.source:PythonSource", program=str)] = ""
    """A Python file with `@tool` functions."""
    openapi: Annotated[
        str, SourceKind("mapae.sources.openapi.source:OpenApiSource", uses_http=bool)
    ] = ""
    """A Swagger 2.0 or OpenAPI 3 file, in JSON or YAML."""
    url: BaseUrl | None = None
    """`openapi`: the service's URL. Without a path, the document's base path is added."""
    token: str = Field("", repr=False)
    """A bearer token."""
    headers: dict[str, str] = Field({}, repr=False)
    """Sent with every request."""
    api_key: str = Field("", repr=False)
    """`openapi`: sent in the header, query or cookie that the document names for it."""
    api_key_query: str = ""
    """`openapi`: the query parameter that carries `api_key`, if the document does not say."""
    encoding: str = "utf-8"
    """`openapi`: for text whose charset the service does not declare, such as `cp949`."""
    oauth: OAuthConfig | None = None
    """`openapi`: get tokens from an OAuth server."""
    mcp: Annotated[
        McpConfig | None,
        SourceKind(
            "mapae.sources.mcp.source:McpSource",
            uses_http=lambda mcp: bool(mcp.url),
            program=lambda mcp: mcp.command[0] if mcp.command else "",
        ),
    ] = None
    """An MCP server."""
    a2a: Annotated[BaseUrl | None, SourceKind("mapae.sources.a2a:A2aSource", uses_http=bool)] = None
    """The address of an A2A agent. It becomes one tool, named like the source."""
    screen: Annotated[
        ScreenConfig | None, SourceKind("mapae.sources.screen.source:ScreenSource")
    ] = None
    """A browser or a desktop."""
    sql: Annotated[str, SourceKind("mapae.sources.sql.source:SqlSource")] = Field("", repr=False)
    """A database's SQLAlchemy URL, such as `postgresql://reader@db.corp.example/dw`."""
    queries: dict[str, SqlQuery] = {}
    """`sql`: statements by name. Each becomes a tool."""
    tables: dict[str, SqlTable] = {}
    """`sql`: the tables and views that the tool `query_NAME` may select from."""
    max_rows: int = Field(100_000, ge=1, le=1_000_000)
    """`sql`: a result with more rows is refused."""
    outcome: OutcomeRules | None = None
    """How to tell success from failure in its results, for tools with no `outcome` of their own."""
    prefix: str = Field("", pattern=r"^[A-Za-z0-9_-]{0,32}$")
    """Added before each tool's name, to resolve a name clash."""
    only: list[str] | None = None
    """Take these tools and no others. The names are the source's own, without the prefix."""

    @property
    def kind(self) -> str:
        """The config key that says which kind of source this is, such as `mcp`."""
        return next(kind for kind in SOURCE_KINDS if getattr(self, kind))

    @property
    def program(self) -> str:
        return SOURCE_KINDS[self.kind].program(getattr(self, self.kind))

    @property
    def all_headers(self) -> dict[str, str]:
        return self.headers | ({"Authorization": f"Bearer {self.token}"} if self.token else {})

    def redact_credentials(self, text: str, token: str = "") -> str:
        """Remove this source's credentials from a response, and also the OAuth `token` if given."""
        headers = self.all_headers
        # Only the last word is secret, as in `Basic ...`.
        header_secrets = [
            headers[name].split(" ")[-1] for name in headers if _CREDENTIAL_HEADER.search(name)
        ]
        key = unquote(self.api_key)
        for secret in (token, self.api_key, key, quote(key, safe=""), *header_secrets):
            text = text.replace(secret, "[credential]") if len(secret) >= 8 else text
        return text

    @model_validator(mode="after")
    def _check_credentials(self) -> Self:
        if self.openapi and not self.url:
            raise ValueError("give the service's `url`; a host in the document is never contacted")
        if not self.openapi and (self.url or self.api_key or self.oauth):
            raise ValueError("`url`, `api_key` and `oauth` only apply to an `openapi` source")
        if not self.openapi and self.encoding != "utf-8":
            raise ValueError("`encoding` only applies to an `openapi` source")
        if self.api_key_query and not self.api_key:
            raise ValueError("`api_key_query` needs `api_key`")
        if self.token and self.oauth:
            raise ValueError("give either `token` or `oauth`")
        sent = [self.token, self.api_key, *self.headers, *self.headers.values()]
        if not all(text.isascii() and text.isprintable() for text in sent):
            raise ValueError("a token, key or header must be one line of ASCII")
        return self

    @model_validator(mode="after")
    def _check_sql(self) -> Self:
        if self.sql and not (self.queries or self.tables):
            raise ValueError("give `queries`, `tables` or both")
        if not self.sql and (self.queries or self.tables or "max_rows" in self.model_fields_set):
            raise ValueError("`queries`, `tables` and `max_rows` only apply to a `sql` source")
        return self

    @model_validator(mode="after")
    def _check_kind(self) -> Self:
        if sum(bool(getattr(self, kind)) for kind in SOURCE_KINDS) != 1:
            raise ValueError(f"a source needs exactly one of the keys {', '.join(SOURCE_KINDS)}")
        if self.all_headers and not SOURCE_KINDS[self.kind].uses_http(getattr(self, self.kind)):
            raise ValueError(
                "`token` and `headers` only apply to a source that is reached over HTTP"
            )
        return self


SOURCE_KINDS = {
    name: kind
    for name, field in SourceConfig.model_fields.items()
    for kind in field.metadata
    if isinstance(kind, SourceKind)
}
"""Every kind of source, by its config key."""


class FileReadConfig(Section):
    folder: str = Field(min_length=1)
    """The one folder that `file_read` may read."""
    page: int = Field(4000, ge=100)
    """Characters in one page of a long file."""
    encoding: str = "utf-8-sig"
    """The encoding of the files, such as `cp949`."""

    @field_validator("encoding")
    @classmethod
    def _check_encoding(cls, encoding: str) -> str:
        try:
            "a".encode(encoding)
        except LookupError:
            raise ValueError("expected an encoding such as utf-8 or cp949") from None
        return encoding


class WebSearchConfig(Section):
    provider: Literal["serper", "searxng"]
    """`serper` or `searxng`."""
    url: BaseUrl | None = None
    """The search service's URL. Serper's public one by default."""
    api_key: str = Field("", repr=False, pattern=r"^[!-~]*$")
    """Serper's API key."""
    language: str = ""
    """The language of the results, such as `ko`."""
    results: int = Field(5, ge=1, le=20)
    """How many results the model gets."""

    @model_validator(mode="after")
    def _check_provider(self) -> Self:
        needed = "api_key" if self.provider == "serper" else "url"
        if not getattr(self, needed):
            raise ValueError(f"{self.provider} needs `{needed}`")
        return self


class BuiltinsConfig(Section):
    file_read: FileReadConfig | None = None
    """Turns on the `file_read` tool."""
    web_search: WebSearchConfig | None = None
    """Turns on the `web_search` tool."""
