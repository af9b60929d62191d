"""Reads a message's attachments as tables, documents and pictures, or refuses one by name."""

import asyncio
import hashlib
import os
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from typing import NamedTuple

from mapae.knowledge import readers
from mapae.knowledge.attachments.files import Attachment, FileSource, check_file_count, refusal
from mapae.knowledge.indexing.chunking import Chunk
from mapae.knowledge.indexing.redaction import Markers
from mapae.knowledge.readers.base import UnreadableFile
from mapae.knowledge.readers.process import ReaderProcess
from mapae.messages import Image
from mapae.privacy.policy import Policy
from mapae.tables.table import Table, TableError

MAX_TABLES = 50
MAX_CELLS = 20_000_000
MAX_CHARACTERS = 20_000_000
"""These three limits are for all the files of one message."""
MAX_PASTED_CHARACTERS = 4_000
"""The model is given documents whole until they add up to this. It searches the others."""

# Its own threads, so that slow files cannot use up those that every other request needs.
_READERS = ThreadPoolExecutor(4, "mapae-attachments")


class SheetTable(NamedTuple):
    sheet: str
    table: Table
    outside: list[str]
    problems: dict[str, str]


@dataclass
class FileContent:
    """What one attachment holds. It has tables, a short text, chunks or a picture."""

    name: str
    """The file's name, with personal data redacted."""
    tables: list[SheetTable] = field(default_factory=list)
    text: str = ""
    chunks: list[Chunk] = field(default_factory=list)
    picture: Image | None = None
    lost: str = ""


async def load_files(sources: Sequence[FileSource]) -> list[tuple[Attachment, str]]:
    """Return each file with the SHA-256 of its content. A file that is given twice counts once."""
    if isinstance(sources, str | os.PathLike | Attachment):
        sources = [sources]
    check_file_count(len(sources))

    def load() -> list[tuple[Attachment, str]]:
        files = [
            each if isinstance(each, Attachment) else Attachment.load(each) for each in sources
        ]
        distinct = {(f.name, hashlib.sha256(f.data).hexdigest()): f for f in files}
        return [(file, digest) for (_, digest), file in distinct.items()]

    return await asyncio.to_thread(load)


async def read_files(policy: Policy, files: Sequence[Attachment]) -> list[FileContent]:
    def read_all() -> list[FileContent]:
        with ReaderProcess() as process:
            return list(map(_MessageReader(policy, process).read, files))

    return await asyncio.get_running_loop().run_in_executor(_READERS, read_all)


class _MessageReader:
    def __init__(self, policy: Policy, process: ReaderProcess) -> None:
        self._policy, self._process = policy, process
        self._tables = self._cells = self._characters = self._pasted = 0

    def read(self, file: Attachment) -> FileContent:
        markers = Markers(self._policy)
        try:
            if file.name.lower().endswith(readers.PICTURE_SUFFIXES):
                data = self._process.read(readers.read_picture, file.name, file.data)
                picture = Image(media_type="image/jpeg", data=data)
                return FileContent(markers.file_name(file.name), picture=picture)
            if file.name.lower().endswith(readers.SHEET_SUFFIXES):
                return FileContent(markers.file_name(file.name), tables=self._read_tables(file))
            return self._read_document(file, markers)
        except (UnreadableFile, TableError) as error:
            raise refusal(file.name, str(error).rstrip(".")) from None

    def _read_tables(self, file: Attachment) -> list[SheetTable]:
        sheets = self._process.read(readers.read_tables, file.name, file.data)
        self._tables += len(sheets)
        self._cells += sum(len(column) for sheet in sheets for column in sheet.values)
        if self._tables > MAX_TABLES or self._cells > MAX_CELLS:
            raise UnreadableFile(f"a message may bring {MAX_TABLES} tables and {MAX_CELLS:,} cells")
        return [
            SheetTable(s.name, Table.from_columns(s.columns, s.values), s.outside, s.problems)
            for s in sheets
        ]

    def _read_document(self, file: Attachment, markers: Markers) -> FileContent:
        from mapae.knowledge.indexing.collection import redacted_chunks

        text = self._process.read(readers.read_text, file.name, file.data)
        size = sum(len(line.text) + 1 for line in text.lines if line.text)
        self._characters += size
        if self._characters > MAX_CHARACTERS:
            raise UnreadableFile(f"a message may bring {MAX_CHARACTERS:,} characters of text")
        chunks = redacted_chunks(file.name, text, markers)
        if self._pasted + size > MAX_PASTED_CHARACTERS:
            return FileContent(chunks[0].source, chunks=chunks, lost=text.lost)
        self._pasted += size
        whole = "\n".join(line.text for line in text.lines if line.text)
        return FileContent(chunks[0].source, text=whole, lost=text.lost)
