"""A conversation's tables and files. The rows stay out of the prompt, and the model uses a name.

- `table.py`: the `Table` value. Build one with `Table.from_rows(columns, rows)`, where a column is
  a name or a `Column`. Set `Column.personal` if you know the kind; otherwise it is detected. A tool
  may return a `Table`, and the gate then stores it and gives the model its summary.
- `store.py`: `TableStore(journal, log, policy)`, which is `RunContext.tables` inside a run.
  `await store.add(table)` returns a `StoredTable`, named `t1`, `t2` and so on.
  `await store.load("t1")` returns one too, whose `.table` has the real cells and `trusted`.
  `add_file` and `load_file` keep bytes.
- `masking.py`: `summary(vault, stored.table, stored.name)` is what the model reads.
  `masked_records(vault, table)` gives rows with placeholders.

List each stored name in the `stored` field of the event that brings it into the conversation
(`RunStarted` or `ToolResult`). That is what offers the table tools, and what `audit verify` checks.
"""
