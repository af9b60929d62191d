"""The tools that an agent gets once its conversation has a table."""

import asyncio
from functools import partial
from importlib import import_module

from mapae.agents.batch_tool import FOR_EACH_ROW, batch_tools
from mapae.agents.run import Run
from mapae.gate.internal_tool import internal_tool
from mapae.journal.event_values import OutputFile
from mapae.journal.events import INTERNAL_SOURCE
from mapae.journal.state import Call, RunState
from mapae.run_context import RunContext
from mapae.tables.chart import chart_columns
from mapae.tables.table import Table
from mapae.tools import Context, Tool
from mapae.values import JsonObject

QUERY_TABLE, EXPORT_TABLE, PLOT_TABLE = "query_table", "export_table", "plot_table"
TABLE_TOOLS = frozenset((QUERY_TABLE, EXPORT_TABLE, PLOT_TABLE, FOR_EACH_ROW))
MAX_SQL_CHARACTERS = 10_000

_TABLE = {"type": "string", "description": "Such as t1."}


def table_tools(run: Run) -> list[Tool]:
    context = run.context
    if context.state.started.tools == []:  # the request asked for no tools at all
        return []
    sql = {"type": "string", "minLength": 1, "maxLength": MAX_SQL_CHARACTERS}
    formats = {"type": "string", "enum": ["xlsx", "csv"], "default": "xlsx"}
    chart = {
        "table": _TABLE,
        "kind": {"type": "string", "enum": ["bar", "line"], "default": "bar"},
        "x": {"type": "string", "description": "The column of labels."},
        "y": {"type": "string", "description": "The column of numbers."},
    }
    return [
        internal_tool(
            QUERY_TABLE,
            "Run one SQL SELECT (DuckDB) over the tables t1, t2 and so on. Use it for every total, "
            "count and search of a table. The result is a new table.",
            {"properties": {"sql": sql}, "required": ["sql"]},
            partial(_query, context),
        ),
        internal_tool(
            EXPORT_TABLE,
            "Give the user a table as a file to download.",
            {"properties": {"table": _TABLE, "format": formats}, "required": ["table"]},
            partial(_export, context),
        ),
        internal_tool(
            PLOT_TABLE,
            "Show the user a chart of a small table.",
            {"properties": chart, "required": ["table"]},
            partial(_plot, context),
        ),
        *batch_tools(run),
    ]


async def _query(run: RunContext, arguments: JsonObject, context: Context) -> Table:
    await asyncio.to_thread(import_module, "mapae.tables.query")  # sqlglot is slow to import
    from mapae.tables.query import query_tables

    zone, seconds = run.config.timezone or "", run.limits.tool_seconds
    return await query_tables(run.tables, run.vault, arguments["sql"], run.user.id, zone, seconds)


async def _export(run: RunContext, arguments: JsonObject, context: Context) -> JsonObject:
    """Only name the file. It is written when it is downloaded, for whoever downloads it."""
    info = await run.tables.info(arguments["table"])
    return {
        "file": f"{info.name}.{arguments['format']}",
        "row_count": info.row_count,
        "note": "The user gets the file below your answer. Do not write a link.",
    }


async def _plot(run: RunContext, arguments: JsonObject, context: Context) -> JsonObject:
    info = await run.tables.info(arguments["table"])
    chart_columns(info, arguments["kind"], arguments.get("x"), arguments.get("y"))
    return {"file": f"{info.name}.svg", "note": "The user sees the chart below your answer."}


def made_file(call: Call) -> OutputFile | None:
    """Return the file that a call made, if any. Its id is the call's."""
    result = call.result
    if not (result and result.status == "ok" and result.source == INTERNAL_SOURCE):
        return None
    is_file = result.tool in (EXPORT_TABLE, PLOT_TABLE) and result.result
    return OutputFile(id=call.id, name=result.result["file"]) if is_file else None


def output_files(state: RunState) -> list[OutputFile]:
    """List a run's files, without those that a model asked for twice."""
    made = {
        (file.name, str(call.proposed.arguments) if call.proposed.tool == PLOT_TABLE else ""): file
        for call in state.calls.values()
        if (file := made_file(call))
    }
    return list(made.values())
