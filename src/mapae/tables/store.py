"""Stores and loads one conversation's tables and files."""

import asyncio
import hashlib
import json
import re
import zlib
from collections.abc import Callable, Collection, Sequence
from dataclasses import asdict, dataclass
from decimal import Decimal
from itertools import accumulate, pairwise

import sqlalchemy as sa

from mapae.errors import NotFound
from mapae.journal.conversation_items import ConversationItems
from mapae.journal.journal import Journal, new_id
from mapae.journal.run_log import RunLog
from mapae.privacy.spans import Span
from mapae.privacy.vault import Policy
from mapae.tables.masking import mark_columns
from mapae.tables.table import Cell, Column, Table, TableError
from mapae.values import Json, JsonObject

TABLE_NAME = re.compile(r"t[0-9]+")
MAX_TABLES = 500
MAX_STORED_BYTES = 200_000_000
"""For one table, after compression."""
_CHUNK_CELLS = 50_000
"""Cells are encoded in chunks, because one call to `json` holds the interpreter's lock."""


@dataclass(frozen=True)
class StoredTable:
    name: str
    table: Table
    """The real cells, with the personal columns marked."""


@dataclass(frozen=True)
class TableInfo:
    name: str
    columns: list[Column]
    row_count: int


@dataclass(frozen=True)
class StoredFile:
    id: str
    name: str
    media_type: str
    data: bytes


class TableStore:
    """The caller must have checked that its user may read the log's conversation."""

    def __init__(self, journal: Journal, log: RunLog, policy: Policy) -> None:
        self._journal, self._conversation, self._policy = journal, log.conversation, policy

    async def add(self, table: Table) -> StoredTable:
        """Mark a table's personal columns and store it. An identical table keeps its name."""
        table = await asyncio.to_thread(mark_columns, self._policy, table)
        header, body = await asyncio.to_thread(_encode, table)

        def next_name(names: list[str]) -> str:
            if (count := sum(1 for name in names if TABLE_NAME.fullmatch(name))) >= MAX_TABLES:
                raise TableError(f"A conversation holds {MAX_TABLES} tables. Start a new one.")
            return f"t{count + 1}"

        return StoredTable(await self._add(header, body, next_name), table)

    async def tables(self) -> dict[str, TableInfo]:
        headers = await self._journal.database.read(lambda c: self._items(c).headers())
        names = sorted(filter(TABLE_NAME.fullmatch, headers), key=lambda name: int(name[1:]))
        return {
            name: TableInfo(name, _columns(headers[name]), headers[name]["rows"]) for name in names
        }

    async def info(self, name: str) -> TableInfo:
        """Describe a table without loading it. Raises `TableError` if there is none."""
        tables = await self.tables()
        if info := tables.get(name.strip().lower()):
            return info
        raise TableError(
            f"There is no table {name}. The tables are: {', '.join(tables) or 'none'}."
        )

    async def load(self, name: str, columns: Collection[str] | None = None) -> StoredTable:
        """Load a table, or only some of its columns. Raises `TableError` if there is none."""
        name = (await self.info(name)).name
        found = await self._load(name)
        assert found
        return StoredTable(name, await asyncio.to_thread(_decode, *found, columns))

    async def add_file(self, name: str, media_type: str, data: bytes) -> StoredFile:
        id = await self._add({"name": name, "media_type": media_type}, data, lambda _: new_id("f"))
        return StoredFile(id, name, media_type, data)

    async def load_file(self, id: str) -> StoredFile:
        if TABLE_NAME.fullmatch(id) or not (found := await self._load(id)):
            raise NotFound(f"There is no file {id}.")
        header, data = found
        return StoredFile(id, header["name"], header["media_type"], data)

    def _items(self, connection: sa.Connection) -> ConversationItems:
        return ConversationItems(connection, self._journal.keys, self._conversation)

    async def _add(
        self, header: JsonObject, body: bytes, new_name: Callable[[list[str]], str]
    ) -> str:
        content = await asyncio.to_thread(hashlib.sha256, body)
        digest = self._journal.digest(header, content.hexdigest())
        return await self._journal.database.write(
            lambda c: self._items(c).add(digest, header, body, new_name), serial=True
        )

    async def _load(self, name: str) -> tuple[JsonObject, bytes] | None:
        def read(connection: sa.Connection) -> tuple[JsonObject, bytes] | None:
            items = self._items(connection)
            header = items.headers().get(name)
            return (header, b"".join(items.parts(name, header))) if header else None

        return await self._journal.database.read(read)


def _encode(table: Table) -> tuple[JsonObject, bytes]:
    """Compress each column apart, so that a query decodes only those that it names."""
    segments = [*map(_compress, table.cells), _compress(sorted(table.spans.items()))]
    sizes = list(map(len, segments))
    if sum(sizes) > MAX_STORED_BYTES:
        raise TableError(f"The table is over {MAX_STORED_BYTES // 10**6} MB, even compressed.")
    columns = list(map(asdict, table.columns))
    header = {"columns": columns, "rows": len(table), "trusted": table.trusted, "sizes": sizes}
    return header, b"".join(segments)


def _compress(values: Sequence[Json]) -> bytes:
    compressor, parts = zlib.compressobj(1), []
    for start in range(0, len(values), _CHUNK_CELLS):
        chunk = values[start : start + _CHUNK_CELLS]
        line = json.dumps(chunk, ensure_ascii=False, separators=(",", ":"), default=str)
        parts.append(compressor.compress(f"{line}\n".encode(errors="replace")))
    return b"".join([*parts, compressor.flush()])


def _decompress(segment: bytes) -> list[Json]:
    values: list[Json] = []
    for line in zlib.decompress(segment).splitlines():
        values += json.loads(line)
    return values


def _columns(header: JsonObject) -> list[Column]:
    return [Column(**column) for column in header["columns"]]


def _decode(header: JsonObject, body: bytes, wanted: Collection[str] | None) -> Table:
    *segments, spans = (body[a:b] for a, b in pairwise([0, *accumulate(header["sizes"])]))
    columns: list[Column] = []
    cells: list[Sequence[Cell]] = []
    for column, segment in zip(_columns(header), segments, strict=True):
        if wanted is None or column.name in wanted:
            values = _decompress(segment)
            if column.type == "decimal":
                values = [value if value is None else Decimal(value) for value in values]
            columns.append(column)
            cells.append(values)
    known = {text: [Span(*span) for span in found] for text, found in _decompress(spans)}
    return Table(columns, cells, header["trusted"], known)
