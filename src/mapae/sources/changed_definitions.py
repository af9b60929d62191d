"""Lists and accepts the tool definitions that a server has changed since they were pinned."""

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
    """Identifies the new definition, so that a person accepts exactly what they reviewed."""
    pinned: JsonObject
    now: JsonObject


async def redefinitions(catalog: Catalog, journal: Journal, source: str) -> list[Redefinition]:
    """Return the changed definitions of one source that wait to be accepted."""
    server = _remote_source(catalog, source)
    await server.refresh()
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
    """Pin the changed definitions with these digests, and record who accepted them."""
    waiting = {change.digest: change for change in await redefinitions(catalog, journal, source)}
    if stale := set(digests) - waiting.keys():
        raise UsageError(f"{min(stale)} is not a waiting change; the tool may have changed again.")
    chosen = {digest: change for digest, change in waiting.items() if digest in digests}
    accepted = {change.tool: change.now for change in chosen.values()}
    details = {"source": source, "tools": list(accepted), "digests": list(chosen)}
    await journal.administer(by, "definitions_accepted", details)
    await _remote_source(catalog, source).accept(accepted)


def _remote_source(catalog: Catalog, name: str) -> RemoteSource:
    remote = {
        n: source for n, source in catalog.sources.items() if isinstance(source, RemoteSource)
    }
    if name not in remote:
        raise UsageError(f"There is no MCP or A2A source {name!r}.{did_you_mean(name, remote)}")
    return remote[name]
