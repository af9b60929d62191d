"""Keep one collection's pieces and keyword index in step with its folder."""

import asyncio
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path, PurePosixPath

from mapae.config import Config
from mapae.journal.journal import Journal
from mapae.journal.kv_store import BATCH
from mapae.knowledge import readers
from mapae.knowledge.indexing.chunking import SEPARATOR, Chunk, split, title_of
from mapae.knowledge.indexing.folder_scan import FolderScanner, SourceFile
from mapae.knowledge.indexing.index import CollectionIndex
from mapae.knowledge.indexing.redaction import Markers, masking_rules, redacted
from mapae.knowledge.indexing.store import CollectionStore, Document, again_if_gone
from mapae.knowledge.readers.base import UnreadableFile
from mapae.knowledge.vectors import DatabaseVectors, VectorIndex, VectorStore
from mapae.models.embeddings import Embedder
from mapae.privacy.policy import Policy
from mapae.values import JsonObject

OUTLINE_ENTRIES = 60

ProgressCallback = Callable[[str, int, int], None]
"""What is being done, how much of it is done, and of how much."""


@dataclass
class IndexChanges:
    read: list[Document] = field(default_factory=list)
    removed: int = 0
    embedded: int = 0


class Collection:
    index: CollectionIndex

    def __init__(
        self, config: Config, name: str, journal: Journal, policy: Policy, embedder: Embedder | None
    ) -> None:
        self.name, self.store = name, CollectionStore(journal, name)
        self._config, self._journal, self._policy = config, journal, policy
        roots = {key: config.path(each.path).resolve() for key, each in config.knowledge.items()}
        self._folder = FolderScanner(
            roots[name], [*roots.values(), journal.database.folder.resolve()]
        )
        # A new release may read or detect more, so it reads everything again.
        self._reading = journal.digest(masking_rules(), config.privacy.model_dump(mode="json"))
        self._files: dict[str, SourceFile] | None = None
        self._lock = asyncio.Lock()
        self.embedding = embedder and VectorIndex(self.store, embedder, self._vectors(embedder))

    @property
    def fault(self) -> str:
        return self.embedding.fault if self.embedding else ""

    async def refresh(self, progress: ProgressCallback) -> IndexChanges:
        changes = IndexChanges()

        async def catch_up() -> None:
            if files != self._files or self.store.lost_pieces:
                await self._rebuild(files, changes, progress)
            if self.embedding:
                embedding = partial(progress, f"Embedding {self.name}")
                changes.embedded += await self.embedding.catch_up(self.index, embedding)

        async with self._lock:
            files = await asyncio.to_thread(self._scan)
            await again_if_gone(catch_up)
        return changes

    async def clear(self) -> None:
        async with self._lock:
            await self.store.destroy()
            self._files = None
            if self.embedding:
                await self.embedding.clear()

    def _vectors(self, embedder: Embedder) -> VectorStore:
        model = self._journal.digest("model", embedder.identity)
        if not (settings := self._config.knowledge[self.name].qdrant):
            return DatabaseVectors(self.store.vectors, model)
        from mapae.knowledge.qdrant import QdrantVectors

        return QdrantVectors(self._config, settings, self.store.id, model)

    def _scan(self) -> dict[str, SourceFile]:
        folder = self._folder
        if self._files is None and (saved := self.store.saved_digests.load("")):
            folder.digests = saved[0]
        before = folder.digests
        try:
            files = folder.files()
        except OSError as error:  # a share that is not mounted is not an empty folder
            problem = f"{error.filename} cannot be opened ({error.strerror})."
            raise self._config.error(("knowledge", self.name, "path"), problem) from None
        if folder.digests != before:
            self.store.saved_digests.save("", folder.digests)
        return files

    async def _rebuild(
        self, files: dict[str, SourceFile], changes: IndexChanges, progress: ProgressCallback
    ) -> None:
        keys = {
            self._journal.digest(self._reading, source, file.digest, file.problem): source
            for source, file in files.items()
        }
        stored = await self.store.documents()
        if outdated := [document for key, document in stored.items() if key not in keys]:
            await self.store.drop(outdated)
            changes.removed += sum((d.file or d.source) not in files for d in outdated)
        unread = [key for key in keys if key not in stored or not stored[key].whole]
        batch: list[tuple[Document, list[Chunk]]] = []
        for done, key in enumerate(unread, 1):
            progress(f"Reading {self.name}", done - 1, len(unread))
            batch.append(await asyncio.to_thread(self._read, key, keys[key], files[keys[key]]))
            stored[key] = batch[-1][0]
            if done == len(unread) or sum(len(pieces) + 1 for _, pieces in batch) >= BATCH:
                await self.store.add(batch)
                changes.read += [document for document, _ in batch]
                batch = []
        if unread:
            progress(f"Reading {self.name}", len(unread), len(unread))
        documents, stamp = [stored[key] for key in keys], self._journal.digest(*keys)
        indexing = partial(progress, f"Indexing {self.name}")
        self.index = await CollectionIndex.open(documents, self.store, stamp, indexing)
        self._files = files

    def _read(self, key: str, source: str, file: SourceFile) -> tuple[Document, list[Chunk]]:
        named, markers = (
            {"key": key, "collection": self.name, "file": source},
            Markers(self._policy),
        )
        try:
            if file.problem:
                raise UnreadableFile(file.problem)
            text = readers.read(Path(file.path))
        except UnreadableFile as error:
            return Document(**named, source=markers.file_name(source), problem=str(error)), []
        marked = split(source, text, markers)
        name = named["source"] = markers.file_name(source)
        title = redacted(marked[0].title) if title_of(text) else PurePosixPath(name).stem
        shared = {"collection": self.name, "source": name, "title": title}
        pieces = [piece.model_copy(update=shared | _unmarked(piece, markers)) for piece in marked]
        tops = dict.fromkeys(p.section.partition(SEPARATOR)[0] for p in pieces if p.section)
        about = {"title": pieces[0].title, "outline": list(tops)[:OUTLINE_ENTRIES]}
        return Document(**named, **about, pieces=len(pieces), problem=text.lost), pieces


def _unmarked(piece: Chunk, markers: Markers) -> JsonObject:
    """A heading that holds a value is repeated above the marked text, to bring that back too."""
    headings = [piece.title, *piece.section.split(SEPARATOR)]
    marked = "\n".join([*filter(markers.values_in, headings), piece.text])
    fields: JsonObject = {"section": redacted(piece.section), "text": redacted(piece.text)}
    values = markers.values_in(marked)
    return fields | {"marked": marked, "values": values} if values else fields
