"""`runtime.knowledge`: searches and reads the document collections that a user may access."""

import asyncio
from collections.abc import Callable
from functools import cached_property, partial
from importlib.util import find_spec
from itertools import groupby
from typing import TYPE_CHECKING

from mapae.config import Config
from mapae.errors import NotFound, UsageError
from mapae.journal.journal import Journal
from mapae.knowledge.indexing.chunking import SEPARATOR, Chunk
from mapae.knowledge.indexing.store import (
    CollectionStore,
    Document,
    retry_if_deleted,
    stored_collections,
)
from mapae.privacy.policy import Policy
from mapae.users import User
from mapae.values import replace_surrogates

if TYPE_CHECKING:
    from mapae.knowledge.indexing.collection import Collection, IndexChanges, ProgressCallback
    from mapae.knowledge.search.ranking import SearchResults
    from mapae.knowledge.search.similarity import Similarity
    from mapae.models.embeddings import Reranker

MAX_QUERY_CHARACTERS = 20_000
MAX_TOP = 100


class Knowledge:
    """The configured collections. Each search or read first brings their indexes up to date."""

    def __init__(
        self, config: Config, journal: Journal, policy: Policy, report: Callable[[str], None] | None
    ) -> None:
        self._config, self._journal, self._policy = config, journal, policy
        self._report = report or (lambda notice: None)
        self._collections: dict[str, Collection] = {}
        self._tasks: set[asyncio.Task[IndexChanges]] = set()
        self._reported: set[str] = set()
        self._validate_config()

    @cached_property
    def similarity(self) -> "Similarity | None":
        """The embedding-based similarity scorer, or None if there is no embedding model."""
        if "embedding" not in self._config.models:
            return None
        from mapae.knowledge.search.similarity import Similarity
        from mapae.models.embeddings import Embedder

        return Similarity(Embedder(self._config))

    @cached_property
    def _reranker(self) -> "Reranker | None":
        from mapae.models.embeddings import Reranker

        return Reranker(self._config) if "reranker" in self._config.models else None

    def open_to(self, user: User) -> list[str]:
        """Return the names of the collections that the user's roles and tenant allow."""
        return [
            name
            for name, collection in self._config.knowledge.items()
            if not collection.roles or user.has_any(collection.roles)
            if not collection.tenants or user.tenant in collection.tenants
        ]

    async def search(self, query: str, user: User, top: int = 4) -> "SearchResults":
        """Return up to `top` chunks that match the query. Personal data in it is redacted."""
        from mapae.knowledge.search.ranking import Search

        if not query.strip() or len(query) > MAX_QUERY_CHARACTERS:
            raise UsageError(f"A query has 1 to {MAX_QUERY_CHARACTERS:,} characters.")
        if not 1 <= top <= MAX_TOP:
            raise UsageError(f"`top` must be from 1 to {MAX_TOP}.")
        query = self._policy.redact(replace_surrogates(query))

        async def find() -> "SearchResults":
            search = Search(await self.refresh(user), query)
            return await search.run(top, self.similarity, self._reranker)

        results = await retry_if_deleted(find)
        for fault in set(results.faults) - self._reported:
            self._report(f"{fault} Searching without it.")
        self._reported = set(results.faults)
        return results

    async def documents(self, user: User) -> list[Document]:
        """Return the documents that the user may read."""
        return [d for each in await self.refresh(user) for d in each.index.documents if d.pieces]

    async def text(self, user: User, collection: str, source: str) -> str:
        """Return a whole document as Markdown, with personal data redacted."""
        chunks = await self._chunks(user, source, collection)
        parts, previous_path = [f"# {chunks[0].title}"], list[str]()
        for section, group in groupby(chunks, lambda chunk: chunk.section):
            path = section.split(SEPARATOR) if section else []
            new = [n for n in range(len(path)) if path[: n + 1] != previous_path[: n + 1]]
            parts += [f"{'#' * min(n + 2, 6)} {path[n]}" for n in new or range(len(path))[-1:]]
            parts += [chunk.text for chunk in group]
            previous_path = path
        return "\n\n".join(parts)

    async def passage(self, user: User, source: str, section: str) -> list[Chunk]:
        """Return the current chunks of the section that a citation refers to."""
        if found := [p for p in await self._chunks(user, source) if p.section == section]:
            return found
        raise NotFound(f"{source} no longer has that section.")

    async def refresh(self, user: User) -> "list[Collection]":
        """Update and return the user's collections. Indexing continues if the caller cancels."""
        collections = [self.collection(name) for name in self.open_to(user)]
        for collection in collections:
            task = asyncio.create_task(collection.refresh(self._report_progress))
            self._tasks.add(task)
            task.add_done_callback(partial(self._on_refreshed, collection.name))
            await asyncio.shield(task)
        return collections

    async def index(
        self, progress: "ProgressCallback", rebuild: bool = False
    ) -> "dict[str, IndexChanges]":
        """Update every collection, and delete those that are no longer in the config."""
        stored = await stored_collections(self._journal).items()
        for name in stored.keys() - self._config.knowledge.keys():
            await CollectionStore(self._journal, name).destroy()
        changes = {}
        for name in self._config.knowledge:
            if rebuild:
                await self.collection(name).clear()
            changes[name] = await self.collection(name).refresh(progress)
        return changes

    def collection(self, name: str) -> "Collection":
        from mapae.knowledge.indexing.collection import Collection

        if name not in self._collections:
            embedder = self.similarity.embedder if self.similarity else None
            self._collections[name] = Collection(
                self._config, name, self._journal, self._policy, embedder
            )
        return self._collections[name]

    async def aclose(self) -> None:
        for task in self._tasks:
            task.cancel()
        await asyncio.gather(*self._tasks, return_exceptions=True)
        similarity, reranker = vars(self).get("similarity"), vars(self).get("_reranker")
        vectors = [each.embedding.vectors for each in self._collections.values() if each.embedding]
        for client in filter(None, [similarity and similarity.embedder, reranker, *vectors]):
            await client.aclose()

    def _validate_config(self) -> None:
        config = self._config
        for role in {"embedding", "reranker"} & config.models.keys():
            if not config.models[role].url or config.models[role].provider != "openai":
                raise config.error(("models", role), "give the `url` and `name` of its server.")
        for name, collection in config.knowledge.items():
            if not (path := config.path(collection.path)).exists():
                raise config.error(("knowledge", name, "path"), f"there is no folder {path}.")
            if collection.qdrant and "embedding" not in config.models:
                raise config.error(("knowledge", name, "qdrant"), "it needs `models.embedding`.")
            if collection.qdrant and not find_spec("qdrant_client"):
                raise config.error(("knowledge", name, "qdrant"), "install mapae[qdrant].")

    def _report_progress(self, activity: str, done: int, total: int) -> None:
        if done == 0 and total > 20:
            self._report(f"{activity}: {total:,} files. `mapae index` does this ahead of time.")

    def _on_refreshed(self, name: str, task: "asyncio.Task[IndexChanges]") -> None:
        self._tasks.discard(task)
        for document in [] if task.cancelled() or task.exception() else task.result().read:
            if document.problem:
                self._report(f"Left out of {name}: {document.source}: {document.problem}.")

    async def _chunks(self, user: User, source: str, name: str | None = None) -> list[Chunk]:
        async def read() -> list[Chunk]:
            return [
                chunk
                for collection in await self.refresh(user)
                for document in collection.index.documents
                if document.source == source and name in (None, collection.name)
                for chunk in await collection.store.chunks(document.refs())
            ]

        if chunks := await retry_if_deleted(read):
            return chunks
        raise NotFound(f"There is no document {source}.")
