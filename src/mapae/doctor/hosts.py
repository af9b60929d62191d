"""Every host that a config makes Mapae contact, read from the config alone."""

import os
import re
from collections.abc import Iterator
from urllib.parse import urlsplit

from sqlalchemy import make_url

from mapae.config import Config
from mapae.config.deployment import TemporalConfig
from mapae.doctor import Diagnostic
from mapae.sources.builtins.web_search import SERPER_URL
from mapae.values import leaves

_URL = re.compile(r"(https?|wss?|postgresql(\+\w+)?)://")
# Prose, what is sent rather than called, and the addresses at which Mapae itself is reached.
_NOT_CONTACTED = re.compile(
    r"(agents|prompts|tools|users)\.|server\.(url|origins|hosts)|auth\.(audience|scopes|claims)"
    r"|.*\.(headers|env|command)\b|.*\.(audience|scope|token|api_key|secret|client_\w+)$"
)


def list_hosts(config: Config) -> Iterator[Diagnostic]:
    reasons: dict[str, list[str]] = {}
    for key, url in [*_written(config), *_implied(config)]:
        reasons.setdefault(_host(url), []).append(key)
    for host, keys in reasons.items():
        yield Diagnostic("host", host, "info", f"For {', '.join(keys)}.")
    if not reasons:
        yield Diagnostic("host", "none", "info", "Mapae itself contacts no host.")
    for name, source in config.sources.items():
        if code := source.python or (source.mcp and source.mcp.command and source.mcp.command[0]):
            text = f"It runs {code}, whose own connections cannot be listed."
            yield Diagnostic("host", f"sources.{name}", "info", text)


def _written(config: Config) -> Iterator[tuple[str, str]]:
    """Any key that holds a URL, so that a section added later is not missed."""
    for key, value in leaves(config.model_dump(exclude={"agents", "tools"})):
        if isinstance(value, str) and _URL.match(value) and not _NOT_CONTACTED.match(key):
            yield key, value


def _implied(config: Config) -> Iterator[tuple[str, str]]:
    for name, model in config.models.items():
        if model.is_hub_name and not config.path(model.local).exists():
            usual = os.environ.get("HF_ENDPOINT", "https://huggingface.co")
            if hub := config.network.hub if config.network.model_fields_set else usual:
                yield f"models.{name}.local (with the hub's file servers, until it is on disk)", hub
        elif model.base_url and not model.url:
            yield f"models.{name}.provider", model.base_url
    if (search := config.builtins.web_search) and not search.url:
        yield "builtins.web_search", SERPER_URL
    if config.chat.slack and config.chat.slack.app_token:
        yield "chat.slack.app_token (Slack names the host for each connection)", "wss://*.slack.com"
    if isinstance(config.engine, TemporalConfig):
        yield "engine.temporal", f"grpc://{config.engine.temporal}"


def _host(url: str) -> str:
    """Without the user, password, path and query, any of which may be secret."""
    if url.startswith("postgresql"):  # whose passwords may hold an unescaped / or #
        database = make_url(url)
        port = f":{database.port}" if database.port else ""
        return f"postgresql://{database.host or database.query.get('host', 'local socket')}{port}"
    parts = urlsplit(url)
    return f"{parts.scheme}://{parts.netloc.rpartition('@')[2]}"
