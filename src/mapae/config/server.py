"""The `server`, `auth`, `telemetry`, `chat` and `prompts` sections."""

from datetime import timedelta
from string import Formatter
from typing import Annotated, Literal, Self
from urllib.parse import urlsplit

from pydantic import AfterValidator, Field, model_validator

from mapae.config.base import BaseUrl, Duration, Section


def _check_url(value: str) -> str:
    parts = urlsplit(value)
    if value and not (parts.scheme in ("http", "https") and parts.hostname and parts.port != 0):
        raise ValueError("write a full URL, such as https://host.corp.example")
    return value


def _normalize_origin(value: str) -> str:
    parts = urlsplit(_check_url(value).lower())
    if parts.path.strip("/") or parts.query or parts.username:
        raise ValueError("write only the scheme, host and port, such as https://host.corp.example")
    default_port = ":443" if parts.scheme == "https" else ":80"
    return value and f"{parts.scheme}://{parts.netloc.removesuffix(default_port)}"


Url = Annotated[str, AfterValidator(_check_url)]
Origin = Annotated[str, AfterValidator(_normalize_origin)]


class WebhookConfig(Section):
    url: Url = Field(min_length=1)
    """Receives a POST when a call needs approval, has an unknown outcome or succeeds late."""
    secret: str = Field(min_length=16, repr=False)
    """The key that signs each delivery with HMAC-SHA256."""


class ServerConfig(Section):
    url: Origin = ""
    """The server's public address, if it differs from the one that it listens on."""
    hosts: list[str] = []
    """Extra host names for the server, in addition to loopback and the host of `url`."""
    origins: list[Origin] = []
    """Other origins whose pages may call the API with a token (CORS)."""
    language: Literal["en", "ko"] = "en"
    """The default language of the console and of the lines below an answer."""
    body_bytes: int = Field(1_048_576, gt=0)
    """The maximum size of a request body."""
    requests_per_minute: int = Field(1200, gt=0)
    """Requests per user, across all servers."""
    runs_at_once: int = Field(32, gt=0)
    """Concurrent runs per user, across all servers. Runs that wait for a person do not count."""
    webhook: WebhookConfig | None = None
    """Notifies your own approval system of pending calls."""


class ClaimsConfig(Section):
    user: str = "sub"
    """The claim with the user's id. Choose one that users cannot edit."""
    roles: str = "roles"
    """The claim with their roles. Dots reach into objects, as in `realm_access.roles`."""
    tenant: str = "tenant"
    """The claim with their tenant."""
    manager: str = "manager"
    """The claim with their manager's id, spelt as in the `user` claim."""
    attributes: dict[str, str] = {}
    """Extra values for `bind` and rules, as a map from attribute name to claim."""


class AuthConfig(Section):
    issuer: str = ""
    """The single sign-on service, exactly as its tokens spell `iss`."""
    keys: str = ""
    """The issuer's public keys: a JWKS URL, or a JWKS or PEM file. By default found by discovery.
    """
    audience: str = ""
    """Accept the issuer's JWTs for this audience as bearer tokens."""
    decide_scope: str = ""
    """Only a JWT with this scope may approve, deny, resolve or reply."""
    client_id: str = ""
    """Sign people in to the console through the issuer (OpenID Connect), as this client."""
    client_secret: str = Field("", repr=False)
    """The client's secret, unless it is a public client."""
    token_url: Url = ""
    """The issuer's token endpoint, if it is on another host than `issuer`."""
    scopes: list[str] = ["openid", "profile"]
    """The scopes that the console requests."""
    claims: ClaimsConfig = ClaimsConfig()
    """Which claims identify the user."""
    public_subjects: bool = False
    """States that the issuer gives a person the same `sub` in every application."""
    accounts: dict[str, str] = {}
    """Maps single sign-on ids to configured users. No other id may use those users' names."""
    session: Duration = timedelta(hours=8)
    """How long a sign-in to the console lasts."""

    @model_validator(mode="after")
    def _check_complete(self) -> Self:
        if bool(self.issuer) != bool(self.audience or self.client_id) or (
            self.keys and not self.issuer
        ):
            raise ValueError("single sign-on takes `issuer`, and `audience` or `client_id` or both")
        if self.issuer and (self.client_id or not self.keys):
            _check_url(self.issuer)
        return self


class TelemetryConfig(Section):
    otlp: Url = ""
    """Send OpenTelemetry spans to this collector, such as http://HOST:4318/v1/traces."""
    headers: dict[str, str] = Field({}, repr=False)
    """Sent to the collector with each batch."""
    service: str = "mapae"
    """The spans' `service.name`."""


class ChatPlatformConfig(Section):
    accounts: dict[str, str] = Field(min_length=1)
    """Maps Slack member ids or Entra object ids to configured users. Other accounts are refused."""
    agent: str | None = None
    """The agent that answers, if not `default`."""
    language: Literal["en", "ko"] = "en"
    """The language of cards, buttons and notices."""


class SlackConfig(ChatPlatformConfig):
    bot_token: str = Field(min_length=1, repr=False)
    """The bot's token, which starts with `xoxb-`."""
    app_token: str = Field("", repr=False)
    """For Socket Mode, which needs no inbound port. It starts with `xapp-`."""
    signing_secret: str = Field("", repr=False)
    """For events that Slack posts to `/slack/events`."""
    api_url: BaseUrl = "https://slack.com/api/"
    """Slack's Web API."""

    ONE_OF = ("app_token", "signing_secret")


class TeamsConfig(ChatPlatformConfig):
    client_id: str = Field(min_length=1)
    """The bot's application id."""
    client_secret: str = Field(min_length=1, repr=False)
    """The bot's client secret."""
    tenant_id: str = Field(pattern=r"^[\w.-]+$")
    """The company's Entra tenant. Messages from any other are refused."""
    service_url: BaseUrl = "https://smba.trafficmanager.net/teams"
    """Where messages are sent."""
    login_url: BaseUrl = "https://login.microsoftonline.com"
    """Where the bot gets its token."""
    keys_url: BaseUrl = "https://login.botframework.com/v1/.well-known/keys"
    """The keys that sign what Teams posts to `/api/messages`."""


class ChatConfig(Section):
    slack: SlackConfig | None = None
    """Needs the extra `slack`."""
    teams: TeamsConfig | None = None
    """Needs the extra `teams`."""


class PromptConfig(Section):
    """A prompt offered to MCP clients, which usually show it as a command."""

    text: str
    """The message, with `{NAME}` for each argument. `{{` and `}}` are plain braces."""
    description: str = ""
    """A description, shown by MCP clients."""
    arguments: dict[str, str] = {}
    """What each argument means."""
    roles: list[str] | None = None
    """The user needs one of these. Without it, every user is offered the prompt."""

    @property
    def names(self) -> list[str]:
        fields = (field for _, field, _, _ in Formatter().parse(self.text) if field is not None)
        return list(dict.fromkeys(fields))

    @model_validator(mode="after")
    def _check_arguments(self) -> Self:
        if not all(name.isidentifier() for name in self.names):
            raise ValueError("write an argument as {NAME}, and a plain brace twice")
        if unused := self.arguments.keys() - self.names:
            raise ValueError(f"the text has no {{{min(unused)}}}")
        return self
