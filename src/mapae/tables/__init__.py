"""A conversation's tables and files. The rows stay out of the prompt, and the model uses a name.

- `table.py` is the `Table` value, and `extraction.py` finds tables in a tool's result.
- `store.py` stores and loads them. Inside a run, the store is `RunContext.tables`.
- `masking.py` marks personal columns, and builds the summary that the model reads.
- `query.py` answers SQL: it analyzes the query, replaces personal values with `tokens.py`, and runs
  it through `sandbox.py` in `worker.py`.
- `export.py` and `chart.py` write files.

List each stored name in the `stored` field of the event that brings it into the conversation
(`RunStarted` or `ToolResult`). That is what offers the table tools, and what `audit verify` checks.
"""
