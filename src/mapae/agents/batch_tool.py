"""`for_each_row`: proposes one change for each row of a table, with values from its cells."""

from collections import Counter
from collections.abc import Mapping
from dataclasses import replace
from functools import partial

from mapae.agents.run import Run
from mapae.gate.batch import REVIEW, process_batch, review_tool
from mapae.gate.checks.rules import may_call
from mapae.gate.internal_tool import internal_tool
from mapae.gate.pipeline import call_events
from mapae.journal import events as ev
from mapae.journal.journal import call_id
from mapae.messages import ToolCall
from mapae.schemas import branches
from mapae.tables.masking import mask_columns
from mapae.tables.table import Column, Table
from mapae.tools import Context, Tool, ToolError
from mapae.values import Json, JsonObject, to_text, truncate

FOR_EACH_ROW = "for_each_row"
MAX_ROWS = 10_000


def batch_tools(run: Run) -> list[Tool]:
    """Return `for_each_row`, if the user may call any of the agent's tools that write."""
    changes = {
        name: tool
        for name, tool in run.tools.items()
        if tool.changes and not (tool.internal or tool.assess) and may_call(run.user, tool)
    }
    properties = {
        "table": {"type": "string", "description": "Such as t1."},
        "tool": {"type": "string", "enum": list(changes)},
        "columns": {
            "type": "object",
            "additionalProperties": {"type": "string"},
            "minProperties": 1,
            "description": "For each argument of the tool, the column that holds its value.",
        },
    }
    description = "Call a tool once for every row of a table. People review all the rows at once."
    parameters = {"properties": properties, "required": list(properties)}
    execute = partial(_for_each_row, run, changes)
    tool = internal_tool(FOR_EACH_ROW, description, parameters, execute, free=list(properties))
    return [tool] if changes else []


async def _for_each_row(
    run: Run, tools: Mapping[str, Tool], arguments: JsonObject, call: Context
) -> JsonObject:
    context, tool, name = run.context, tools[arguments["tool"]], f"batch {call.call}"
    table = await _mapped_table(run, tool, arguments)
    with run.steps.track(run.path, name) as recorded:
        if not recorded:
            step = context.state.calls[call.call].proposed.step
            calls = [ToolCall(id=name, name=REVIEW, arguments=arguments)]
            calls += await context.vault.run(table.cells, partial(_row_calls, run, tool, table))
            listed = {REVIEW: review_tool(), tool.name: tool}
            events = await call_events(context, run.path, name, calls, listed)
            recorded = await context.log.append_if_current(lambda: _as_batch(run, events(step)))
        review, *rows = (
            context.state.calls[e.call] for e in recorded if isinstance(e, ev.ToolCalled)
        )
        await process_batch(context, review, rows, tool)
    results = [row.result for row in rows if row.result]
    statuses = [result.status for result in results]
    receipts = Table.from_columns(
        [Column("row", personal=""), *table.columns, Column("status", personal=""), "result"],
        [
            range(1, len(rows) + 1),
            *table.cells,
            statuses,
            [truncate(to_text(result.result), 300) for result in results],
        ],
    )
    return {**Counter(statuses), "receipts": replace(receipts, spans=table.spans)}


async def _mapped_table(run: Run, tool: Tool, arguments: JsonObject) -> Table:
    """Load the mapped columns, each under its argument's name."""
    info, mapping = await run.context.tables.info(arguments["table"]), arguments["columns"]
    if not 0 < info.row_count <= MAX_ROWS:
        raise ToolError(
            f"A batch has 1 to {MAX_ROWS:,} rows, and {info.name} has {info.row_count:,}."
        )
    parameters = tool.spec.parameters
    if (
        mapping.keys() - parameters["properties"].keys()
        or set(parameters["required"]) - mapping.keys()
    ):
        raise ToolError(
            f"The keys of `columns` must be arguments of {tool.name}: "
            f"{', '.join(parameters['properties'])} "
            f"(required: {', '.join(parameters['required'])}). "
            "To add a column or choose rows, call query_table first."
        )
    table = (await run.context.tables.load(info.name)).table
    positions = {name: table.index(column) for name, column in mapping.items()}
    if any(table.columns[at].rule == "range" for at in positions.values()):
        raise ToolError("A column that is shown only as a range cannot be an argument.")
    columns = [replace(table.columns[at], name=name) for name, at in positions.items()]
    return replace(table, columns=columns, cells=[table.cells[at] for at in positions.values()])


def _row_calls(run: Run, tool: Tool, table: Table) -> list[ToolCall]:
    """Build each row's call. An empty cell leaves its argument out."""
    fields = tool.parameters["properties"]
    types = [
        {to_text(part.get("type")) for part in branches(fields[name], tool.parameters)}
        for name in table.names
    ]
    return [
        ToolCall(
            id=f"row {number}",
            name=tool.name,
            arguments={
                name: _as_type(cell, allowed)
                for name, allowed, cell in zip(table.names, types, row, strict=True)
                if cell not in (None, "")
            },
        )
        for number, row in enumerate(zip(*mask_columns(run.context.vault, table), strict=True), 1)
    ]


def _as_type(cell: Json, allowed: set[str]) -> Json:
    """A sheet stores a numeric id as a number, although the tool may take it as text."""
    return str(cell) if type(cell) is int and allowed - {"null"} == {"string"} else cell


def _as_batch(run: Run, called: list[ev.Event]) -> list[ev.Event]:
    # Two batches at once could each stay under a threshold that their total passes.
    if any(call.proposed.batch and not call.settled for call in run.context.state.calls.values()):
        raise ToolError("Another batch is not finished. Send one batch at a time.")
    review, *events = called
    batch = call_id(run.id, len(run.context.state.calls) + 1)
    return [review, *(event.changed(batch=batch, row=row) for row, event in enumerate(events, 1))]
