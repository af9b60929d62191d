"""A server's tools that differ from their pins, and a person's acceptance of them."""

from collections.abc import Sequence

from mapae.errors import MapaeError, UsageError, did_you_mean
from mapae.journal.journal import Journal
from mapae.sources.catalog import Catalog
from mapae.sources.remote import RemoteSource
from mapae.users import User
from mapae.values import Frozen, JsonObject


class Redefinition(Frozen):
    tool: str
    digest: str
    """Of the new definition, so that what is accepted is what was read."""
    pinned: JsonObject
    now: JsonObject


async def redefinitions(catalog: Catalog, journal: Journal, source: str) -> list[Redefinition]:
    server = _server(catalog, source)
    await server.tools()
    if server.problem or (live := server.live) is None:
        raise MapaeError(f"The source {source} is down. {server.problem}")
    return [
        Redefinition(
            tool=name,
            digest=journal.digest(name, live[name])[:12],
            pinned=server.pins[name],
            now=live[name],
        )
        for name in server.held
    ]


async def accept(
    catalog: Catalog, journal: Journal, source: str, digests: Sequence[str], by: User
) -> None:
    waiting = {one.digest: one for one in await redefinitions(catalog, journal, source)}
    if stale := set(digests) - waiting.keys():
        raise UsageError(f"{min(stale)} is not a waiting change; the tool may have changed again.")
    chosen = {digest: one for digest, one in waiting.items() if digest in digests}
    accepted = {one.tool: one.now for one in chosen.values()}
    details = {"source": source, "tools": list(accepted), "digests": list(chosen)}
    await journal.administer(by, "definitions_accepted", details)
    await _server(catalog, source).accept(accepted)


def _server(catalog: Catalog, name: str) -> RemoteSource:
    remote = {n: one for n, one in catalog.sources.items() if isinstance(one, RemoteSource)}
    if name not in remote:
        raise UsageError(f"There is no MCP or A2A source {name!r}.{did_you_mean(name, remote)}")
    return remote[name]
