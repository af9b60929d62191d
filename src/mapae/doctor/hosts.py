"""Lists every host that a config makes Mapae contact, without contacting any."""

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

_URL = re.compile(r"(https?|wss?|(postgres(ql)?|mysql|mariadb|oracle)(\+\w+)?)://")
# Keys whose URLs are not contacted: free text, values that are only sent, and Mapae's own address.
_NOT_CONTACTED = re.compile(
    r"(agents|prompts|tools|users)\.|server\.(url|origins|hosts)|auth\.(audience|scopes|claims)"
    r"|.*\.(headers|env|command)\b|.*\.(audience|scope|token|api_key|secret|client_\w+)$"
)


def list_hosts(config: Config) -> Iterator[Diagnostic]:
    keys_by_host: dict[str, list[str]] = {}
    for key, url in [*_configured_urls(config), *_implied_urls(config)]:
        keys_by_host.setdefault(_host(url), []).append(key)
    for host, keys in keys_by_host.items():
        yield Diagnostic("host", host, "info", f"For {', '.join(keys)}.")
    if not keys_by_host:
        yield Diagnostic("host", "none", "info", "Mapae itself contacts no host.")
    for name, source in config.sources.items():
        if code := source.program:
            text = f"It runs {code}, whose own connections cannot be listed."
            yield Diagnostic("host", f"sources.{name}", "info", text)


def _configured_urls(config: Config) -> Iterator[tuple[str, str]]:
    """Yield every key that holds a URL, so that a config section added later is not missed."""
    for key, value in leaves(config.model_dump(exclude={"agents", "tools"})):
        if isinstance(value, str) and _URL.match(value) and not _NOT_CONTACTED.match(key):
            yield key, value


def _implied_urls(config: Config) -> Iterator[tuple[str, str]]:
    """Yield the hosts that a setting implies without naming them."""
    for name, model in config.models.items():
        if model.is_hub_name and not config.path(model.local).exists():
            default = os.environ.get("HF_ENDPOINT", "https://huggingface.co")
            if hub := config.network.hub if config.network.model_fields_set else default:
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
    """Return the scheme, host and port. The rest of a URL may hold secrets."""
    if not url.startswith(
        ("http", "ws", "grpc")
    ):  # a database's password may hold an unescaped / or #
        database = make_url(url)
        port = f":{database.port}" if database.port else ""
        host = database.host or database.query.get("host", "local socket")
        return f"{database.get_backend_name()}://{host}{port}"
    parts = urlsplit(url)
    return f"{parts.scheme}://{parts.netloc.rpartition('@')[2]}"
