"""Stores the tables in a tool's result, and puts a masked summary in the place of each."""

import asyncio
from dataclasses import replace
from functools import partial

from mapae.gate.proposal import Proposal
from mapae.tables.extraction import extract_tables, find_rows
from mapae.tables.masking import masked_records, summary
from mapae.threads import offload
from mapae.tools import Output
from mapae.values import Json


def keeps_tables(proposal: Proposal) -> bool:
    """Return whether the call's rows are stored. Code that calls a tool gets all of its rows."""
    is_for_model = proposal.call.by_model and not proposal.context.state.started.only_call
    return proposal.tool.internal or (proposal.risk == "read" and is_for_model)


async def store_tables(proposal: Proposal, output: Output) -> Output:
    """Replace the result's rows with `Output.summaries`. Raises `TableError` past the limits."""
    context, tool, keeps = proposal.context, proposal.tool, keeps_tables(proposal)
    has_lists = keeps and not tool.internal
    if not await offload(output.value, any, find_rows(output.value, lists=has_lists)):
        return output
    value = output.value
    if tool.remote:
        value = await offload(value, context.vault.adopt, value, tool.source)
    rest, tables = await asyncio.to_thread(
        extract_tables, context.vault.policy, value, tool.contract, lists=has_lists
    )
    if not tables and rest is value:
        return output
    summaries: dict[tuple[str, ...], Json] = {}
    names = []
    for path, table in tables.items():
        if not tool.internal:
            table = replace(table, trusted=tool.contract.trusted)
        if keeps and (tool.internal or len(table) > 1):  # one record needs no table
            stored = await context.tables.add(table)
            mask = partial(summary, context.vault, stored.table, stored.name)
            summaries[path] = await context.vault.run(stored.table.cells, mask)
            names.append(stored.name)
        else:
            summaries[path] = await context.vault.run(
                table.cells, partial(masked_records, context.vault, table)
            )
    return replace(output, value=rest, summaries=summaries, stored=tuple(names))
