"""Drafts a config for the user's own MCP server or OpenAPI service, with a contract per tool."""

import os
import shlex
from contextlib import aclosing
from pathlib import Path

import yaml

from mapae.config import Config
from mapae.config.loader import read_yaml
from mapae.errors import ConfigError, MapaeError, UsageError
from mapae.models.local.weights import DEFAULT_LOCAL
from mapae.sources.catalog import BUILTIN, Catalog
from mapae.sources.draft_contracts import draft_contracts
from mapae.sources.mcp.source import McpSource
from mapae.values import JsonObject


def models_section(server: JsonObject | None = None) -> str:
    return _yaml({"models": {"default": server or {"local": DEFAULT_LOCAL}}})


def sources_section(folder: Path, mcp: str, openapi: str, api_url: str, token_env: str) -> str:
    if (mcp and openapi) or bool(openapi) != bool(api_url):
        raise UsageError("Give either --mcp, or --openapi with the service's --api-url.")
    source: JsonObject
    if openapi:
        file = openapi if "://" in openapi else os.path.relpath(openapi, folder)
        source = {"openapi": file, "url": api_url}
    elif mcp.startswith(("http://", "https://")):
        source = {"mcp": {"url": mcp}}
    else:
        source = {"mcp": {"command": _split_command(mcp, folder)}}
    token = {"token": f"${{{token_env}}}"} if token_env else {}
    return _yaml({"sources": {"api" if openapi else "server": source | token}})


async def tools_section(file: Path, sources: str) -> str:
    """Connect to the source as a config at `file` would, and draft its tools' contracts."""
    try:
        config, _ = read_yaml(file, Config, models_section() + sources)
        async with aclosing(Catalog(config)) as catalog:
            await catalog.open()
            [source] = catalog.sources.values()
    except ConfigError as error:  # drop the line number: the file does not exist yet
        raise UsageError(str(error).split(": ", 1)[-1]) from None
    claims = {}
    if isinstance(source, McpSource):
        if source.problem:
            raise MapaeError("Nothing was written, because the server is down.")
        for name, pin in source.pins.items():
            hints = [key[:-4] for key, on in pin.get("annotations", {}).items() if on is True]
            claims[name] = f"The server claims: {', '.join(hints)}" if hints else ""
    return draft_contracts((t for t in catalog.tools.values() if t.source != BUILTIN), claims)


def _split_command(line: str, folder: Path) -> list[str]:
    """Split a command, making its paths absolute, since it will run in the config's folder."""
    try:
        words = shlex.split(line)
    except ValueError:
        raise UsageError("A quote in --mcp is not closed.") from None
    if folder.absolute() == Path.cwd():
        return words
    return [
        str(Path(word).absolute()) if ("/" in word or "." in word) and Path(word).exists() else word
        for word in words
    ]


def _yaml(value: JsonObject) -> str:
    return yaml.safe_dump(value, allow_unicode=True, sort_keys=False, default_flow_style=None)
