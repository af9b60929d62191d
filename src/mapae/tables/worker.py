"""Runs one query in DuckDB. It is a process of its own, so that it can be limited and killed.

Standard input has a JSON line with the query, then a line for each chunk of a column. Standard
output has a line with the result's columns, then its chunks, or ends in a line with an error.
This file imports nothing from Mapae, to start quickly.
"""

import json
import os
import sys
from collections.abc import Iterator
from typing import Any

CHUNK_ROWS = 10_000

# Division gives a DOUBLE, so 1100 / 1.1 is 999.9999999999999, which `floor` would turn into 999.
_EXACT_ROUNDING = """
CREATE MACRO as_decimal(x) AS CASE WHEN NOT isfinite(x) THEN NULL
    WHEN abs(x) < 1e14 THEN printf('%.15g', x) ELSE x::VARCHAR END::DECIMAL(38, 15);
CREATE MACRO floor(x DOUBLE) AS system.floor(as_decimal(x)), (x) AS system.floor(x);
CREATE MACRO ceil(x DOUBLE) AS system.ceil(as_decimal(x)), (x) AS system.ceil(x);
CREATE MACRO ceiling(x) AS ceil(x);
CREATE MACRO round(x DOUBLE, n := 0) AS system.round(as_decimal(x), n),
    (x, n := 0) AS system.round(x, n);
CREATE MACRO trunc(x DOUBLE, n := 0) AS system.trunc(as_decimal(x), n),
    (x, n := 0) AS system.trunc(x, n);
"""


def _limit_process(seconds: float, memory: int) -> None:
    """DuckDB's own limit misses some allocations, and nobody kills us if the server has died."""
    if sys.platform != "win32":
        import resource

        os.nice(5)
        limits = {
            resource.RLIMIT_CORE: 0,
            resource.RLIMIT_CPU: int(seconds) + 2,
            resource.RLIMIT_DATA: memory * 3 // 2,
        }
        for kind, limit in limits.items():
            _, ceiling = resource.getrlimit(kind)
            value = limit if ceiling == resource.RLIM_INFINITY else min(limit, ceiling)
            resource.setrlimit(kind, (value, value))


def _quoted(name: str) -> str:
    return '"' + name.replace('"', '""') + '"'


def _run(request: dict[str, Any]) -> Iterator[Any]:
    import duckdb

    settings: dict[str, Any] = {
        "threads": 1,
        "memory_limit": f"{request['memory']}B",
        "temp_directory": "",  # real rows must never be spilled to disk
        "autoinstall_known_extensions": False,
        "autoload_known_extensions": False,
        "python_enable_replacements": False,
    }
    database = duckdb.connect(config=settings)
    database.execute("SET enable_external_access = false")  # only after `temp_directory`
    statements = database.extract_statements(request["sql"])
    if [statement.type for statement in statements] != [duckdb.StatementType.SELECT]:
        raise ValueError("Send exactly one SELECT statement.")
    if request["timezone"]:
        database.execute("SET TimeZone = ?", [request["timezone"]])
    database.execute("SET enable_progress_bar = false; SET ieee_floating_point_ops = false")
    database.execute(f"{_EXACT_ROUNDING} SET lock_configuration = true")
    for name, columns, chunks in request["tables"]:
        defined = ", ".join(f"{_quoted(column)} {type}" for column, type in columns)
        database.execute(f"CREATE TABLE {name} ({defined})")
        values = ", ".join(["unnest(from_json(?, '[\"VARCHAR\"]'))"] * len(columns))
        for _ in range(chunks):
            cells = [sys.stdin.buffer.readline().decode() for _ in columns]
            database.execute(f"INSERT INTO {name} SELECT {values}", cells)
    result = database.execute(request["sql"])
    yield [(name, str(type)) for name, type, *_ in result.description]
    count = 0
    while rows := result.fetchmany(CHUNK_ROWS):
        if (count := count + len(rows)) > request["max_rows"]:
            raise ValueError(f"A table holds at most {request['max_rows']:,} rows. Select fewer.")
        yield list(zip(*rows, strict=True))


def main() -> None:
    request = json.loads(sys.stdin.buffer.readline())
    _limit_process(request["seconds"], request["memory"])
    room = request["max_bytes"]
    try:
        for part in _run(request):
            line = json.dumps(part, ensure_ascii=False, default=str).encode(errors="replace")
            if (room := room - len(line)) < 0:
                raise ValueError(f"The result is over {request['max_bytes'] // 10**6} MB.")
            sys.stdout.buffer.write(line + b"\n")
    except Exception as error:
        failure = {"kind": type(error).__name__, "error": str(error)[:10_000]}
        sys.stdout.buffer.write(json.dumps(failure).encode() + b"\n")
    sys.stdout.buffer.flush()


if __name__ == "__main__":
    main()
