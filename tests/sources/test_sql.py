"""The SQL source, on real SQLite and PostgreSQL databases."""

import json
import re
from decimal import Decimal

import pytest
import sqlalchemy as sa
from support import in_turn

from mapae import Context, User
from mapae.errors import ConfigError
from mapae.testing import call
from mapae.tools import ToolError

SCHEMA = """
create table cards (card_id text primary key, branch text, cust_nm text, acnt_no text, col9 text,
    "Limit" integer check ("Limit" >= 0));
create table charges (card_id text, merchant text, amount numeric(12, 2), paid_on date);
create table staff (id text, branch text);
insert into cards values ('C1', 'seoul', '남궁빛', '1002345678', '900101-1234568', 100),
    ('C2', 'seoul', '독고별', '1002345679', '850505-2345670', 200),
    ('C3', 'busan', '선우달', '1002345670', '770707-1456789', 400);
insert into charges values ('C1', 'Cafe', 0.10, '2027-01-04'),
    ('C1', '50% a:b', 0.20, '2027-01-05'),
    ('C3', 'Port', 7, '2027-02-01');
insert into staff values ('kim', 'seoul'), ('yoon', 'busan')
"""
OWN_BRANCH = {"where": "branch in (select branch from staff where id = :me) -- own"}
TABLES = {"cards": OWN_BRANCH | {"bind": {"me": "user.id"}}, "charges": {}}
CARD = {"id": {"type": "string"}}
SET_LIMIT = {
    "statement": 'update cards set "Limit" = :to where card_id = :id;',
    "parameters": CARD | {"to": {"type": "integer"}},
}
PERSONAL = ["남궁", "독고", "선우", "1002345", "900101", "850505"]


@pytest.fixture(params=["sqlite", "postgresql"])
def database(request, tmp_path):
    is_sqlite = request.param == "sqlite"
    url = f"sqlite:///{tmp_path}/dw.db" if is_sqlite else request.getfixturevalue("empty_postgres")
    engine = sa.create_engine(url.replace("postgresql:", "postgresql+psycopg:"))

    def execute(sql):
        with engine.begin() as connection:
            result = connection.execute(sa.text(sql))
            return result.scalars().all() if result.returns_rows else None

    for statement in SCHEMA.split(";"):
        execute(statement)
    execute.url, execute.is_sqlite = url, is_sqlite
    execute.schema = "main" if is_sqlite else execute("select current_schema")[0]
    yield execute
    engine.dispose()


on_sqlite = pytest.mark.parametrize("database", ["sqlite"], indirect=True)
on_postgres = pytest.mark.parametrize("database", ["postgresql"], indirect=True)


@pytest.fixture
def open_source(open_catalog, database):
    """`await open_source(sections, **keys)` returns a function that calls a tool as kim."""

    async def open_source(sections=None, **keys):
        config = {"sources": {"dw": {"sql": database.url} | keys}} | (sections or {})
        text = "".join(f"{key}: {json.dumps(value)}\n" for key, value in config.items())
        tools = (await open_catalog(text)).tools

        def run(tool, **arguments):
            return tools[tool].execute(arguments, Context(User(id="kim", roles=("busan",))))

        run.tools = tools
        return run

    return open_source


async def rows_of(run, sql):
    return [list(row) for row in (await run("query_dw", sql=sql)).rows()]


async def test_ordinary_selects_work(open_source):
    run = await open_source(tables=TABLES)
    assert (
        "charges(card_id text, merchant text, amount numeric" in run.tools["query_dw"].description
    )
    expected = {
        "SELECT SUM(Amount) FROM Charges WHERE card_id = 'C1'; -- won": [[Decimal("0.3")]],
        "select count(*) from charges where merchant like '50%:b' or merchant = '\\:x %(a)s'": [
            [1]
        ],
        'select branch, sum("Limit") s from cards group by 1 having count(*) > 1 order by s': [
            ["seoul", 300]
        ],
        "select c.card_id, count(amount) from cards c left join charges using (card_id) "
        "group by c.card_id order by count(amount) desc limit 1": [["C1", 2]],
        "select rank() over (order by amount desc), case when amount > 1 then 'big' end "
        "from charges where paid_on between '2027-01-05' and '2027-12-31' order by 1": [
            [1, "big"],
            [2, None],
        ],
        "with recursive n(i) as (select 1 union all select i + 1 from n where i < 2) "
        "select * from n": [[1], [2]],
        "select * from charges where card_id = 'C3'": [["C3", "Port", 7, "2027-02-01"]],
        "select card_id, card_id from charges where amount > 1": [["C3", "C3"]],
    }
    assert {sql: await rows_of(run, sql) for sql in expected} == expected
    assert (await run("query_dw", sql="select sum(amount) from charges")).names == ["sum(amount)"]


async def test_the_row_filter_applies_wherever_its_table_is_used(open_source):
    run = await open_source(tables=TABLES)
    for sql in [
        "select card_id from cards where 1 = 0 or 1 = 1",
        'select card_id from "CARDS" as charges',
        "select card_id from (select * from (select * from cards) a) b",
        "select card_id from cards union select card_id from cards where branch = 'busan'",
        "with cards as (select * from cards) select card_id from cards",
        "with a as (select * from cards), cards as (select 1 x) select card_id from a",
        "with staff as (select 'kim' id, 'busan' branch) select card_id from cards",
        "select card_id from cards, (with cards as (select 1 x) select x from cards) y",
        "select card_id from cards where not exists (select 1 from cards where card_id = 'C3')",
        "select card_id from cards order by (select max(branch) from cards) /* ; delete */",
        'select card_id from cards where 1 / ("Limit" - 400) < 1',
    ]:
        assert sorted(await rows_of(run, sql)) == [["C1"], ["C2"]], sql


async def test_anything_else_is_refused_with_the_real_columns(open_source, database):
    run = await open_source(tables=TABLES)
    for sql in [
        "select customer from cards",
        "select branch from cards group by branch having customers > 1",
        "select from where",
        "select 'open",
        "select * from staff",
        f"select * from {database.schema}.cards",
        f'with cards as (select 1 x) select * from "{database.schema}"."cards"',
        "select * from sqlite_master union select * from pg_catalog.pg_class",
        "select 1 from (with staff as (select 1 x) select x from staff) a, staff",
        "select 1 from cards where ('kim', 'seoul') in staff",
        "select * from pragma_table_info('staff')",
        "select query_to_xml('select * from cards', true, true, '')",
        "select \"query_to_xml\"('select * from cards', true, true, '')",
        "select pg_catalog.lower(branch) from cards",
        "select set_config('transaction_read_only', 'off', true)",
        "select cast('staff' as regclass), current_user",
        "select c from cards c",
        "select c.row_to_json from cards c",
        "select (table staff)",
        "select :me, ?",
        "select 1; delete from cards",
        "with gone as (delete from cards returning *) select * from gone",
        "select * into copy from cards",
        "select * from cards for update",
        "update cards set branch = 'seoul'",
        "pragma query_only = 0",
        "select " + "(" * 3000 + "1" + ")" * 3000,
    ]:
        with pytest.raises(ToolError, match=r"cards\(card_id text, branch|too deeply"):
            await run("query_dw", sql=sql)
            pytest.fail(sql)


async def test_schemas_columns_and_user_values(open_source, database):
    cards = {"columns": ["CARD_ID"], "where": "branch in :roles", "bind": {"roles": "user.roles"}}
    staff = {"where": "branch = :branch", "bind": {"branch": "user.branch"}}
    run = await open_source(tables={f"{database.schema}.cards": cards, "staff": staff})
    for name in ("cards", f"{database.schema}.cards"):
        assert await rows_of(run, f"select * from {name}") == [["C3"]]
    with pytest.raises(ToolError, match="branch"):
        await rows_of(run, "select card_id from cards where branch = 'busan'")
    with pytest.raises(ToolError, match=r"needs user\.branch"):
        await rows_of(run, "select * from staff")


async def test_time_and_rows_are_limited_and_errors_quote_no_cell(open_source, database):
    endless = "with recursive n(i) as (select 1 union all select i + 1 from n) select {} from n"
    run = await open_source(tables=TABLES, max_rows=10)
    with pytest.raises(ToolError, match="over 10 rows"):
        await rows_of(run, endless.format("i"))
    if not database.is_sqlite:
        with pytest.raises(ToolError, match=r"invalid input syntax for type integer\. The tables"):
            await rows_of(run, "select cast(cust_nm as integer) from cards")
    run = await open_source({"limits": {"tool_seconds": 1}}, tables=TABLES)
    with pytest.raises(ToolError, match=r"cancelled after 0\.8 s"):
        await rows_of(run, endless.format("count(*)"))


async def test_masking_follows_each_columns_origin(open_runtime, database):
    owner = {
        "statement": "select cust_nm a, acnt_no b, branch c from cards where card_id = :id",
        "parameters": CARD,
    }
    touch = {
        "statement": "update cards set branch = branch where card_id = :id returning cust_nm a",
        "parameters": CARD,
    }
    selects = [
        "select cust_nm a, acnt_no b, branch c from cards",
        "select substr(cust_nm, 1, 2) a, cast(acnt_no as bigint) + 1 amount, substr(col9, 1, 6) "
        "from cards",
        "with x(p, q) as (select cust_nm, acnt_no from cards) select * from x",
        "select merchant from charges union all select cust_nm from cards",
        "select (select max(cust_nm) from cards) a, amount from charges",
        "with recursive r(a, b, n) as (select '', cust_nm, 0 from cards union all "
        "select b, b, n + 1 from r where n < 1) select a from r",
        "select cust_nm as branch from cards",
        'select count(cust_nm) n, sum("Limit") + 7000 x from cards',
    ]
    if not database.is_sqlite:
        shadowed = "select a from lateral (select t.cust_nm a) q, (select 1 cust_nm) t"
        selects.insert(0, f"select ({shadowed}) z from cards t")
    calls = [call("owner", id="C1"), call("touch", id="C1")]
    calls += [call("query_dw", sql=sql) for sql in selects]
    queries = {"owner": owner, "touch": touch}
    fields = {"Limit": "drop", "branch": "show"}
    script = []
    runtime = await open_runtime(
        lambda request: in_turn(*script)(request),
        sources={"dw": {"sql": database.url, "tables": TABLES, "queries": queries}},
        tools={"query_dw": {"fields": fields}, "touch": {"risk": "write"}},
    )
    seen = []
    for step in calls:  # a conversation each, so that no value is masked for being known
        script[:] = [step, "Done."]
        outcome = await runtime.run("Look at card C1.")
        [result] = [event for event in outcome.events if event.type == "tool_result"]
        assert result.status == "ok", result.result
        seen.append(runtime.model.requests[-1].messages[-1].content)
    assert [(word, text) for word in PERSONAL for text in seen if word in text] == []
    assert "[NAME_" in seen[0] and "[ACCOUNT_" in seen[0] and "seoul" in seen[0]
    assert json.loads(seen[-1]) == [{"n": 2}]


async def test_a_placeholder_works_in_a_condition_and_cannot_be_taken_apart(open_runtime, database):
    def script(request):
        results = [message.content for message in request.messages if message.role == "tool"]
        if not results:
            return call("query_dw", sql="select cust_nm from cards where card_id = 'C2'")
        name = re.search(r"\[NAME_\w+\]", results[0])[0]
        sql = f"select card_id, substr('{name}', 1, 2) a from cards where cust_nm = '{name}'"
        return "Done." if results[1:] else call("query_dw", sql=sql)

    runtime = await open_runtime(script, sources={"dw": {"sql": database.url, "tables": TABLES}})
    await runtime.run("Who has card C2?")
    seen = runtime.model.requests[-1].messages[-1].content
    assert "C2" in seen and "독고" not in seen


async def test_a_write_is_a_change_that_fails_only_if_nothing_changed(open_source, database):
    run = await open_source(queries={"set_limit": SET_LIMIT})
    assert run.tools["set_limit"].risk == "sensitive"
    assert await run("set_limit", id="C1", to=5) == {"rows_affected": 1}
    with pytest.raises(ToolError, match="No row matched"):
        await run("set_limit", id="C1' or '1' = '1", to=6)
    with pytest.raises(ToolError, match=r"(?i)check constraint"):
        await run("set_limit", id="C2", to=-1)
    assert database('select "Limit" from cards order by card_id') == [5, 200, 400]


@on_postgres
async def test_a_commit_in_doubt_is_unknown_and_a_read_cannot_write(open_runtime, database):
    for statement in [
        "create function hang_up() returns trigger language plpgsql as "
        "'begin perform pg_terminate_backend(pg_backend_pid()), pg_sleep(5); return null; end'",
        "create constraint trigger at_commit after update on cards initially deferred "
        "for each row execute function hang_up()",
        "create function wipe() returns int language sql as 'delete from staff returning 1'",
    ]:
        database(statement)
    queries = {"set_limit": SET_LIMIT, "wipe": {"statement": "select wipe()"}}
    runtime = await open_runtime(
        [],
        sources={"dw": {"sql": database.url, "queries": queries}},
        tools={"set_limit": {"risk": "sensitive"}},
    )
    outcome = await runtime.wait((await runtime.call("set_limit", {"id": "C1", "to": 5})).run)
    await runtime.approve(outcome.waiting[0].call)
    assert [wait.reason for wait in (await runtime.wait(outcome.run)).waiting] == ["unknown"]
    outcome = await runtime.wait((await runtime.call("wipe", {})).run)
    assert "read-only transaction" in "".join(e.model_dump_json() for e in outcome.events)
    assert database("select count(*) from staff") == [2]


@on_sqlite
async def test_a_read_that_sqlglot_cannot_parse_still_cannot_write(open_source, database):
    queries = {"add": {"statement": "replace into staff values ('x', 'y')"}}
    run = await open_source({"tools": {"add": {"risk": "read"}}}, queries=queries)
    with pytest.raises(ToolError, match="readonly"):
        await run("add")


@on_sqlite
async def test_a_wrong_source_stops_start_up(open_source):
    reads = {"tools": {"q": {"risk": "read"}}}
    for sections, keys, problem in [
        (reads, {"queries": {"q": SET_LIMIT}}, "cannot have `risk: read`"),
        (None, {"queries": {"q": {"statement": "select :a"}}}, "`parameters` lacks a"),
        (None, {"queries": {"q": {"statement": "commit; delete from cards"}}}, "one statement"),
        (None, {"tables": {"card": {}}}, "no such table"),
        (None, {"tables": {"cards": {"columns": ["brnch"]}}}, "branch"),
        (None, {"tables": {"cards": {"where": "brnch = 'x'"}}}, "no such column: brnch"),
        (None, {"tables": {"cards": OWN_BRANCH}}, "`bind` must have"),
        (None, {"sql": "sqlite:///missing.db", "tables": TABLES}, "there is no file"),
        (None, {}, "give `queries`, `tables` or both"),
    ]:
        with pytest.raises(ConfigError, match=problem):
            await open_source(sections, **keys)


@on_sqlite
async def test_a_database_that_is_down_is_reported_and_used_once_it_is_up(
    open_catalog, database, tmp_path, monkeypatch
):
    monkeypatch.setattr("mapae.sources.sql.source.RETRY_SECONDS", 0)
    monkeypatch.setattr("mapae.sources.sql.source.WAIT_SECONDS", 60)
    file = tmp_path / "dw.db"
    content = file.read_bytes()
    file.write_bytes(b"not a database" * 100)
    catalog = await open_catalog(
        f"sources: {{dw: {{sql: '{database.url}', tables: {{staff: {{}}}}}}}}"
    )
    assert "not a database" in catalog.sources["dw"].problem
    file.write_bytes(content)
    await catalog.refresh()
    assert not catalog.sources["dw"].problem
    assert "staff(id text" in catalog.tools["query_dw"].description
