from decimal import Decimal
from itertools import repeat

import pytest
from support import in_turn, results

from mapae import Table, User, tool
from mapae.journal.tables import records
from mapae.tables.table import Column, TableError
from mapae.testing import call


async def test_many_rows_become_a_table_and_a_few_do_not(open_runtime, fees):
    runtime = await open_runtime([call("fees", count=50), call("fees"), "Done."], fees)
    few, many = (r.result for r in results(await runtime.run("Fees?")))
    assert len(few["items"]) == 50
    table = many["items"]
    assert (many["total"], table["table"], table["row_count"]) == (200, "t1", 200)
    assert (
        table["columns"]
        == "cust_nm masked, acnt_no masked, branch text, fee decimal, day date, memo text"
    )
    assert table["first_rows"][1]["fee"] == 1.1
    read = runtime.model.requests[-1].messages[-1].content
    assert "김민수" not in read and "456000" not in read


async def test_code_that_calls_a_tool_gets_every_row(open_runtime, fees):
    runtime = await open_runtime([], fees)
    [result] = results(await runtime.wait((await runtime.call("fees", {})).run))
    assert len(result.result["items"]) == 200


async def test_a_contract_applies_to_the_columns(open_runtime, fees):
    rules = {"cust_nm": "show", "items.branch": "mask", "fee": "range", "memo": "drop"}
    listed = [f"items.{name}" for name in ("cust_nm", "branch", "fee", "memo")]
    contracts = {"fees": {"fields": rules, "result": listed}}
    runtime = await open_runtime([call("fees"), "Done."], fees, tools=contracts)
    [result] = results(await runtime.run("Go."))
    row = result.result["items"]["first_rows"][0]
    assert row.pop("branch").startswith("****") and row == {"cust_nm": "김민수", "fee": "0~1만"}


async def test_tables_are_numbered_verified_and_erased(open_runtime, fees):
    runtime = await open_runtime(
        in_turn([call("fees", count=n) for n in (60, 70, 60)], "Done."), fees
    )
    outcome = await runtime.run("Go.")
    names = {(r.result["total"], r.result["items"]["table"]) for r in results(outcome)}
    assert sorted(name for _, name in names) == ["t1", "t2"]
    await runtime.run("Again.", conversation=outcome.conversation)
    assert "query_table" in [spec.name for spec in runtime.model.requests[-2].tools]
    assert (await runtime.audit.verify()).ok

    database, ours = runtime._journal.database, records.c.space.startswith("conversation:")
    await database.write(lambda c: c.execute(records.delete().where(ours, records.c.id == "t2/0")))
    assert "t2" in (await runtime.audit.verify()).fault
    await runtime.audit.delete_conversation(outcome.conversation, by=User(id="kim"))
    assert not await database.read(lambda c: c.execute(records.select().where(ours)).all())


async def test_a_marked_column_is_masked_whatever_it_is_called(open_runtime):
    @tool(risk="read")
    def query() -> Table:
        return Table.from_rows([Column("a", personal="NAME"), "b"], [("zed", 1), ("yan", 2)])

    runtime = await open_runtime([call("query"), "Done."], query)
    [result] = results(await runtime.run("Go."))
    assert result.result["rows"] == [{"a": "z*d", "b": 1}, {"a": "y*n", "b": 2}]


def test_cells_are_exact_and_typed():
    table = Table.from_rows(
        ["a", "A", "", "d"], [(0.1 + 0.2, 1, "2026-01-31", None), (2, "x", None, True)]
    )
    assert table.names == ["a", "A_2", "column_3", "d"]
    assert [column.type for column in table.columns] == ["decimal", "text", "date", "boolean"]
    assert next(table.rows()) == (Decimal("0.3"), "1", "2026-01-31", None)


def test_an_endless_table_is_refused():
    with pytest.raises(TableError, match="1,000,000 rows"):
        Table.from_rows(["a"], repeat((1,)))
