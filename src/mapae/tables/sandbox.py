"""Runs SQL over tables in a worker process, under limits of time and memory."""

import asyncio
import json
import os
import sys
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from decimal import Decimal
from pathlib import Path

from mapae.tables.table import MAX_ROWS, Cell, Column, Table, TableError, check_size
from mapae.values import Json

MEMORY_BYTES = 1_000_000_000
MAX_RESULT_BYTES = 200_000_000
_CHUNK_CELLS = 200_000
_MAX_DIGITS, _MAX_SCALE = 38, 18
_OUT_OF_MEMORY = f"The query needs more than {MEMORY_BYTES // 10**9} GB of memory. Simplify it."


async def run_sql(sql: str, tables: Mapping[str, Table], timezone: str, seconds: float) -> Table:
    """Return the query's result, or raise `TableError`."""
    layouts = await asyncio.to_thread(lambda: [_layout(*item) for item in tables.items()])
    request = {
        "sql": sql,
        "tables": layouts,
        "timezone": timezone,
        "seconds": seconds,
        "memory": MEMORY_BYTES,
        "max_rows": MAX_ROWS,
        "max_bytes": MAX_RESULT_BYTES,
    }
    worker = await asyncio.create_subprocess_exec(
        *(sys.executable, "-P", str(Path(__file__).with_name("worker.py"))),
        stdin=asyncio.subprocess.PIPE,
        stdout=asyncio.subprocess.PIPE,
        stderr=asyncio.subprocess.DEVNULL,
        env=os.environ | {"OPENBLAS_NUM_THREADS": "1"},  # NumPy reserves memory for each core
    )
    try:
        async with asyncio.timeout(seconds):
            await _send(worker, _input_lines(request, tables))
            output, _ = await worker.communicate()
    except TimeoutError:
        raise TableError(f"The query was stopped after {seconds:g} s. Simplify it.") from None
    finally:
        with suppress(ProcessLookupError):
            worker.kill()
        await worker.communicate()
    if worker.returncode:
        raise TableError(f"The query's process was stopped, with status {worker.returncode}.")
    return await asyncio.to_thread(_read_result, output)


async def _send(worker: asyncio.subprocess.Process, lines: Iterator[bytes]) -> None:
    assert worker.stdin
    with suppress(ConnectionError):  # it has refused the query, and its output says why
        while line := await asyncio.to_thread(next, lines, b""):
            worker.stdin.write(line)
            await worker.stdin.drain()


def _chunk_starts(table: Table) -> range:
    return range(0, len(table), _CHUNK_CELLS // len(table.columns))


def _layout(name: str, table: Table) -> Json:
    types = map(_sql_type, table.columns, table.cells)
    return name, list(zip(table.names, types, strict=True)), len(_chunk_starts(table))


def _input_lines(request: Json, tables: Mapping[str, Table]) -> Iterator[bytes]:
    yield json.dumps(request).encode() + b"\n"
    for table in tables.values():
        starts = _chunk_starts(table)
        for start in starts:
            for column, cells in zip(table.columns, table.cells, strict=True):
                chunk = cells[start : start + starts.step]
                if column.type == "integer":  # as text, or JSON would round a long one
                    chunk = [cell if cell is None else str(cell) for cell in chunk]
                yield json.dumps(chunk, ensure_ascii=False, default=str).encode() + b"\n"


def _sql_type(column: Column, cells: Sequence[Cell]) -> str:
    """Return a type that holds every cell exactly, if DuckDB has one."""
    if column.type not in ("integer", "decimal"):
        return column.type
    numbers = {cell for cell in cells if isinstance(cell, int | Decimal)} or {0}
    digits = Decimal(max(max(numbers), -min(numbers))).adjusted() + 1
    if column.type == "integer":
        return "BIGINT" if digits <= 18 else "HUGEINT" if digits <= _MAX_DIGITS else "DOUBLE"
    scale = max(0, -min(int(Decimal(number).as_tuple().exponent) for number in numbers))
    fits = scale <= _MAX_SCALE and digits + scale <= _MAX_DIGITS
    return f"DECIMAL({_MAX_DIGITS}, {scale})" if fits else "DOUBLE"


def _read_result(output: bytes) -> Table:
    lines = output.splitlines()
    if lines[-1].startswith(b"{"):
        failure = json.loads(lines[-1])
        is_memory = failure["kind"] in ("MemoryError", "OutOfMemoryException")
        raise TableError(_OUT_OF_MEMORY if is_memory else failure["error"])
    described = json.loads(lines[0])
    columns: list[list[Json]] = [[] for _ in described]
    for line in lines[1:]:
        for (_, type), column, cells in zip(described, columns, json.loads(line), strict=True):
            is_decimal = type.startswith("DECIMAL") and type.endswith(")")
            column += [cell and Decimal(cell) for cell in cells] if is_decimal else cells
        check_size(len(columns[0]), len(columns))
    return Table.from_columns([name for name, _ in described], columns)
