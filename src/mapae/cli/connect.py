"""What the commands about outside sources share, and `init --mcp` and `--openapi`."""

import os
import shlex
import tempfile
from collections.abc import AsyncIterator
from contextlib import aclosing, asynccontextmanager
from pathlib import Path

import yaml

from mapae.cli.context import Cli
from mapae.config.load import load
from mapae.demo.project import own_server
from mapae.errors import ConfigError, MapaeError, UsageError
from mapae.messages import JsonObject
from mapae.models.weights import DEFAULT_LOCAL
from mapae.runtime import Runtime
from mapae.sources.catalog import BUILTIN, Catalog
from mapae.sources.mcp.source import McpSource
from mapae.sources.review import draft_contracts
from mapae.tools import NoReply, RemoteError, ToolError


@asynccontextmanager
async def mcp_source(cli: Cli, name: str) -> AsyncIterator[tuple[Runtime, McpSource]]:
    async with cli.runtime() as runtime:
        try:
            yield runtime, runtime.catalog.mcp(name)
        except (ToolError, NoReply, RemoteError) as error:
            raise MapaeError(f"{name}: {error}") from None


async def init_connected(
    cli: Cli, mcp: str, openapi: str, api_url: str, token_env: str, model: tuple[str, str, str]
) -> None:
    """Write a config for the sources, or print what to add to the one that exists."""
    sources = _sources(cli.config, mcp, openapi, api_url, token_env)
    head = _yaml({"models": {"default": _model(*model)}})
    text = _yaml({"sources": sources})
    try:
        cli.config.parent.mkdir(parents=True, exist_ok=True)
        text += "\n" + await _contracts(cli.config.parent, text)
        if cli.config.exists():
            cli.out.notice(f"{cli.config} exists, so nothing was written. Add this to it:")
            cli.out.record({"text": text})
            cli.out.line(text)
            return
        cli.config.write_text(f"{head}\n{text}", encoding="utf-8")
    except OSError as error:
        raise UsageError(f"Cannot write {error.filename}: {error.strerror}.") from None
    if mcp and (not model[2] or model[2] in os.environ):
        async with cli.runtime():  # pins the definitions that are about to be reviewed
            pass
    cli.out.record({"file": str(cli.config)})
    cli.out.line(
        f"Wrote {cli.config}. Review each tool in it, then: ", (cli.spell("tools"), "bold")
    )


def _sources(config: Path, mcp: str, openapi: str, api_url: str, token_env: str) -> JsonObject:
    token = {"token": f"${{{token_env}}}"} if token_env else {}
    if (mcp and openapi) or bool(openapi) != bool(api_url):
        raise UsageError("Give either --mcp, or --openapi with the service's --api-url.")
    if openapi:
        file = openapi if "://" in openapi else os.path.relpath(openapi, config.parent)
        return {"api": {"openapi": file, "url": api_url} | token}
    if mcp.startswith(("http://", "https://")):
        return {"server": {"mcp": {"url": mcp}} | token}
    try:
        words = shlex.split(mcp)
    except ValueError:
        raise UsageError("A quote in --mcp is not closed.") from None
    # The server will run in the config's folder.
    moved = config.parent.absolute() != Path.cwd()
    is_path = [moved and ("/" in word or "." in word) and Path(word).exists() for word in words]
    command = [
        str(Path(w).absolute()) if path else w for w, path in zip(words, is_path, strict=True)
    ]
    return {"server": {"mcp": {"command": command}} | token}


def _model(url: str, name: str, key_env: str) -> JsonObject:
    return own_server(url, name, key_env) if url or name or key_env else {"local": DEFAULT_LOCAL}


async def _contracts(folder: Path, sources: str) -> str:
    with tempfile.NamedTemporaryFile("w", encoding="utf-8", dir=folder, suffix=".yaml") as trial:
        trial.write(_yaml({"models": {"default": _model("", "", "")}}) + sources)
        trial.flush()
        try:
            async with aclosing(Catalog(load(trial.name))) as catalog:
                await catalog.open()
                [source] = catalog.sources.values()
        except ConfigError as error:
            raise UsageError(str(error).split(": ", 1)[-1]) from None
    claims = {}
    if isinstance(source, McpSource):
        if source.problem:
            raise MapaeError("Nothing was written, because the server is down.")
        for name, pin in source.pins.items():
            hints = [key[:-4] for key, on in pin.get("annotations", {}).items() if on is True]
            claims[name] = f"The server claims: {', '.join(hints)}" if hints else ""
    return draft_contracts((t for t in catalog.tools.values() if t.source != BUILTIN), claims)


def _yaml(value: JsonObject) -> str:
    return yaml.safe_dump(value, allow_unicode=True, sort_keys=False, default_flow_style=None)
