"""`chat:` connects Slack and Teams."""

from typing import Literal

from pydantic import Field

from mapae.config.base import Address, Section


class ChatKeys(Section):
    accounts: dict[str, str] = Field(min_length=1)
    """Configured users, by Slack member id or Entra object id. Any other account is refused."""
    agent: str | None = None
    """Who answers, if not `default`."""
    language: Literal["en", "ko"] = "en"
    """For cards, buttons and notices."""


class SlackConfig(ChatKeys):
    bot_token: str = Field(min_length=1, repr=False)
    """The bot's token, which starts with `xoxb-`."""
    app_token: str = Field("", repr=False)
    """For Socket Mode, which needs no inbound port. It starts with `xapp-`."""
    signing_secret: str = Field("", repr=False)
    """For events that Slack posts to `/slack/events`."""
    api_url: Address = "https://slack.com/api/"
    """Slack's Web API."""

    ONE_OF = ("app_token", "signing_secret")


class TeamsConfig(ChatKeys):
    client_id: str = Field(min_length=1)
    """The bot's application id."""
    client_secret: str = Field(min_length=1, repr=False)
    """Its secret."""
    tenant_id: str = Field(pattern=r"^[\w.-]+$")
    """The company's Entra tenant. Messages from any other are refused."""
    service_url: Address = "https://smba.trafficmanager.net/teams"
    """Where messages are sent."""
    login_url: Address = "https://login.microsoftonline.com"
    """Where the bot gets its token."""
    keys_url: Address = "https://login.botframework.com/v1/.well-known/keys"
    """The keys that sign what Teams posts to `/api/messages`."""


class ChatConfig(Section):
    slack: SlackConfig | None = None
    """Needs the extra `slack`."""
    teams: TeamsConfig | None = None
    """Needs the extra `teams`."""
