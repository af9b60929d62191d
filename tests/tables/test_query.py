import re
from decimal import Decimal

import pytest
from support import approval_request, statuses

from mapae import Table, tool
from mapae.privacy.vault import Policy
from mapae.tables.query_analysis import analyze
from mapae.tables.sandbox import run_sql
from mapae.tables.store import TableInfo
from mapae.tables.table import Column, TableError
from mapae.testing import call

PERSONAL = re.compile("김민수|이서연|박지훈|456[01]|9876|5432")


def query(sql):
    """`@KIND` in the SQL stands for the placeholder of that kind in the user's message."""

    def reply(request):
        said = " ".join(m.content for m in request.messages if m.role == "user")
        filled = re.sub(r"@(\w+)", lambda kind: re.search(rf"\[{kind[1]}_\w+\]", said)[0], sql)
        return call("query_table", sql=filled)

    return reply


async def test_sums_are_exact_and_held(with_fees):
    sql = "select branch, sum(fee) total, floor(1100 / 1.1) net from t1 group by 1 order by 1"
    runtime, outcome, [result] = await with_fees(query(sql), "The totals are 9,910 and 10,010.")
    assert result["table"] == "t2"
    assert [list(row.values()) for row in result["rows"]] == [
        ["강남", 9910, 1000],
        ["종로", 10010, 1000],
    ]
    assert (outcome.content, outcome.ending.unsupported) == ("The totals are 9,910 and 10,010.", [])
    offered = [[spec.name for spec in request.tools] for request in runtime.model.requests]
    assert "query_table" not in offered[0] and "query_table" in offered[1]


async def test_a_change_may_use_a_cell_but_not_a_selected_constant(open_runtime, fees):
    @tool(risk="write")
    def refund(amount: float) -> str:
        return "Refunded."

    sql = "select fee, 987654 as other from t1 where memo like '연락처%'"
    script = [call("fees"), call("query_table", sql=sql)]
    script += [call("refund", amount=987654), call("refund", amount=77.1), "Done."]
    outcome = await (await open_runtime(script, fees, refund)).run("Refund the disputed fee.")
    assert statuses(outcome) == ["ok", "ok", "invalid"]
    assert approval_request(outcome).arguments == {"amount": 77.1}
    assert approval_request(outcome).card.why == "untrusted"


async def test_personal_data_stays_masked(with_fees):
    runtime, _, [found, cut, error, refused] = await with_fees(
        query(
            "select a.cust_nm x, upper(b.cust_nm) || '님' y, a.fee, a.memo z from t1 a join t1 b "
            "using (acnt_no) where a.acnt_no = @ACCOUNT or a.memo like '%@PHONE%' order by 3"
        ),
        query("select substr(m, 9, 9) from (select memo m from t1)"),
        query("select cast(x as int) from (select cust_nm from t1) s(x)"),
        query("select count(*) from t1 where cust_nm like '김%'"),
        message="Account 110123456007, phone 010-9876-5432.",
    )
    assert [row["fee"] for row in found["rows"]] == [7.1, 77.1]
    assert all(row["y"] == f"{row['x']}님" and row["x"][:6] == "[NAME_" for row in found["rows"])
    assert cut["row_count"] == 200 and "[NAME_" in error and "cust_nm is masked" in refused
    assert not PERSONAL.search(" ".join(m.content for m in runtime.model.requests[-1].messages))


@pytest.mark.parametrize(
    ("sql", "computed", "taken_apart"),
    [
        ("select memo as name, count(memo) n from t1 group by 1 having n > 1", False, False),
        (
            "select row_number() over (partition by memo order by memo) r from t1 qualify r < 2",
            False,
            False,
        ),
        ("select 'x' || memo from t1", True, False),
        ("with c as (select max(memo) m from t1) select left(m, 2) from c", True, True),
        ("select left((select memo m from t1 limit 1), 2)", True, True),
        ("select count(*) from t1 where memo > 'a'", True, True),
        ("select left(a, 2) from t1 s(a)", True, False),
        ("select array(select memo from t1)[1][:2]", True, True),
        ("select left(#1, 2) from t1", True, False),
        ("select memo.left(2) from t1", True, False),
        ("select left(columns('m.*'), 2) from t1", True, False),
        ("select left(s::text, 20) from t1 s", True, False),
        ("select left(s::text, 20) from (select memo from t1) s", True, False),
        ("select left(x, 2) from (select * rename (memo as x) from t1)", True, False),
        ("select left(x, 2) from (select '' x union select memo from t1)", True, False),
        ("select left(memo_1, 2) from (select memo, memo from t1)", True, False),
        ("select left(x, 2) from (select (select * from t1 limit 1) x)", True, False),
        ("select left(x, 2) from (select #1 x from (select memo from t1))", True, False),
    ],
)
def test_a_column_is_followed_through_a_query(sql, computed, taken_apart):
    found = analyze(sql, {"t1": TableInfo("t1", [Column("memo")], 1)}, Policy().placeholder)
    assert (("t1", "memo") in found.computed) == computed
    assert bool(found.taken_apart) >= taken_apart and bool(found.taken_apart) <= computed


async def test_a_query_reaches_nothing_else(with_fees, tmp_path):
    file = tmp_path / "secret.csv"
    file.write_text("a\nhunter2\n")
    refused = [f"select * from read_csv('{file}'), t1", f"select * from '{file}'", "drop table t1"]
    refused += [f"copy t1 to '{file}'", "select 1 from t1; select 2", "selec", "select * from t9"]
    _, outcome, errors = await with_fees(*map(query, refused))
    assert statuses(outcome)[1:] == ["failed"] * len(refused)
    assert "The tables are: t1." in errors[-1]
    # DuckDB itself refuses too, should the check above ever miss a way.
    with pytest.raises(TableError, match="disabled"):
        await run_sql(f"select * from '{file}'", {}, "", 90)


async def test_time_and_memory_are_limited():
    with pytest.raises(TableError, match="stopped after"):
        await run_sql("select sum(hash(a)) from range(1000000000000) r(a)", {}, "", 0.5)
    with pytest.raises(TableError, match="GB of memory"):
        await run_sql("select repeat('x', 3000000000)", {}, "", 90)


async def test_values_survive_the_trip():
    row = (10**20 + 1, Decimal("12345678901234567.89"), "007", "a\0'\"\n", None, True, "2026-02-28")
    table = Table.from_rows(list("abcdefg"), [row])
    assert list((await run_sql("from t1", {"t1": table}, "Asia/Seoul", 90)).rows()) == [row]
