"""Keeps a collection's chunks, keyword index and vectors up to date with its folder."""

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
from mapae.knowledge.indexing.redaction import Markers, masking_rules, redact_markers
from mapae.knowledge.indexing.store import CollectionStore, Document, retry_if_deleted
from mapae.knowledge.readers.base import DocumentText, UnreadableFile
from mapae.knowledge.readers.process import ReaderProcess
from mapae.knowledge.vectors import DatabaseVectors, VectorIndex, VectorStore
from mapae.models.embeddings import Embedder
from mapae.privacy.policy import Policy
from mapae.values import JsonObject

OUTLINE_ENTRIES = 60

ProgressCallback = Callable[[str, int, int], None]
"""Receives the name of the activity, the number of items done and the total."""


@dataclass
class IndexChanges:
    """What a refresh did: the documents read, the files removed and the chunks embedded."""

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
        # Part of each document's key, so that new masking rules cause a full reindex.
        self._rules_digest = journal.digest(masking_rules(), config.privacy.model_dump(mode="json"))
        self._files: dict[str, SourceFile] | None = None
        self._lock = asyncio.Lock()
        self.embedding = (
            VectorIndex(self.store, embedder, self._vector_store(embedder)) if embedder else None
        )

    @property
    def fault(self) -> str:
        """The last embedding error, or "" if there is none."""
        return self.embedding.fault if self.embedding else ""

    async def refresh(self, progress: ProgressCallback) -> IndexChanges:
        """Scan the folder, and index the files that were added, changed or removed."""
        changes = IndexChanges()

        async def update() -> None:
            if files != self._files or self.store.has_missing_chunks:
                await self._rebuild(files, changes, progress)
            if self.embedding:
                embedding = partial(progress, f"Embedding {self.name}")
                changes.embedded += await self.embedding.embed_missing(self.index, embedding)

        async with self._lock:
            files = await asyncio.to_thread(self._scan)
            await retry_if_deleted(update)
        return changes

    async def clear(self) -> None:
        async with self._lock:
            await self.store.destroy()
            self._files = None
            if self.embedding:
                await self.embedding.clear()

    def _vector_store(self, embedder: Embedder) -> VectorStore:
        model = self._journal.digest("model", embedder.identity)
        if not (settings := self._config.knowledge[self.name].qdrant):
            return DatabaseVectors(self.store.vectors, model)
        from mapae.knowledge.qdrant import QdrantVectors

        return QdrantVectors(self._config, settings, self.store.id, model)

    def _scan(self) -> dict[str, SourceFile]:
        folder = self._folder
        if self._files is None and (saved := self.store.digest_cache.load("")):
            folder.digests = saved[0]
        before = folder.digests
        try:
            files = folder.files()
        except OSError as error:  # an unmounted share must not be treated as an empty folder
            problem = f"{error.filename} cannot be opened ({error.strerror})."
            raise self._config.error(("knowledge", self.name, "path"), problem) from None
        if folder.digests != before:
            self.store.digest_cache.save("", folder.digests)
        return files

    async def _rebuild(
        self, files: dict[str, SourceFile], changes: IndexChanges, progress: ProgressCallback
    ) -> None:
        keys = {
            self._journal.digest(self._rules_digest, source, file.digest, file.problem): source
            for source, file in files.items()
        }
        stored = await self.store.documents()
        if outdated := [document for key, document in stored.items() if key not in keys]:
            await self.store.drop(outdated)
            changes.removed += sum((d.file or d.source) not in files for d in outdated)
        unread = [key for key in keys if key not in stored or not stored[key].whole]
        batch: list[tuple[Document, list[Chunk]]] = []
        with ReaderProcess() as reader:
            for done, key in enumerate(unread, 1):
                progress(f"Reading {self.name}", done - 1, len(unread))
                source = keys[key]
                batch.append(
                    await asyncio.to_thread(self._read, reader, key, source, files[source])
                )
                stored[key] = batch[-1][0]
                if done == len(unread) or sum(len(chunks) + 1 for _, chunks in batch) >= BATCH:
                    await self.store.add(batch)
                    changes.read += [document for document, _ in batch]
                    batch = []
        if unread:
            progress(f"Reading {self.name}", len(unread), len(unread))
        documents, previous = [stored[key] for key in keys], self.index if self._files else None
        indexing = partial(progress, f"Indexing {self.name}")
        self.index = await CollectionIndex.open(documents, self.store, previous, indexing)
        self._files = files

    def _read(
        self, reader: ReaderProcess, key: str, source: str, file: SourceFile
    ) -> tuple[Document, list[Chunk]]:
        """Read one file into a document and its redacted chunks."""
        identity, markers = (
            {"key": key, "collection": self.name, "file": source},
            Markers(self._policy),
        )
        try:
            if file.problem:
                raise UnreadableFile(file.problem)
            text = reader.read(readers.read_text, file.path, readers.load(Path(file.path)))
        except UnreadableFile as error:
            return Document(**identity, source=markers.file_name(source), problem=str(error)), []
        chunks = redacted_chunks(source, text, markers, self.name)
        summary = {"source": chunks[0].source, "title": chunks[0].title, "outline": outline(chunks)}
        return Document(**identity, **summary, pieces=len(chunks), problem=text.lost), chunks


def redacted_chunks(
    source: str, text: DocumentText, markers: Markers, collection: str = ""
) -> list[Chunk]:
    marked, name = split(source, text, markers), markers.file_name(source)
    title = redact_markers(marked[0].title) if title_of(text) else PurePosixPath(name).stem
    shared = {"collection": collection, "source": name, "title": title}
    return [chunk.model_copy(update=shared | _redacted_fields(chunk, markers)) for chunk in marked]


def outline(chunks: list[Chunk]) -> list[str]:
    """Return a document's top headings."""
    headings = dict.fromkeys(p.section.partition(SEPARATOR)[0] for p in chunks if p.section)
    return list(headings)[:OUTLINE_ENTRIES]


def _redacted_fields(chunk: Chunk, markers: Markers) -> JsonObject:
    """Return a chunk's fields with markers redacted, keeping the marked text for full display.

    A heading that contains a personal value is put above the marked text, so it can be shown too.
    """
    headings = [chunk.title, *chunk.section.split(SEPARATOR)]
    marked = "\n".join([*filter(markers.values_in, headings), chunk.text])
    fields: JsonObject = {
        "section": redact_markers(chunk.section),
        "text": redact_markers(chunk.text),
    }
    values = markers.values_in(marked)
    return fields | {"marked": marked, "values": values} if values else fields
