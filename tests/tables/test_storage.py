import json
from decimal import Decimal

import pytest
from support import results

from mapae import Table, tool
from mapae.tables.table import Column, TableError
from mapae.testing import call

NAMES = ["김민수", "이서연", "박지훈"]
FEES = [
    {"cust_nm": NAMES[n % 3], "acnt_no": f"110-123-{456000 + n}", "branch": "강남", "fee": n + 0.1}
    for n in range(200)
]


@tool(risk="read")
def fees(count: int = 200) -> dict:
    return {"total": count, "items": FEES[:count]}


async def test_many_rows_become_a_table_and_a_few_do_not(open_runtime):
    runtime = await open_runtime([call("fees", count=50), call("fees"), "Done."], fees)
    few, many = (r.result for r in results(await runtime.run("Fees?")))
    assert len(few["items"]) == 50
    table = many["items"]
    assert (many["total"], table["table"], table["row_count"]) == (200, "t1", 200)
    assert list(table["columns"].values()) == ["text, masked", "text, masked", "text", "decimal"]
    assert table["first_rows"][1]["fee"] == 1.1
    assert not any(v in json.dumps(table, ensure_ascii=False) for v in [*NAMES, "456000"])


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
        Table.from_rows(["a"], iter(lambda: (1,), None))
