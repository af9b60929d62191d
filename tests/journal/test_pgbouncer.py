import uuid

import pytest
import sqlalchemy as sa
from services import PgBouncer
from support import approve, in_turn, statuses
from support.databases import needs_services

from mapae.testing import call


@pytest.fixture
def storage(postgres, tmp_path):
    import psycopg

    needs_services(PgBouncer)
    name = f"test_{uuid.uuid4().hex}"
    with psycopg.connect(postgres.url, autocommit=True) as connection:
        connection.execute(f"CREATE DATABASE {name}")
        connection.execute(f"ALTER DATABASE {name} SET synchronous_commit = off")
    with PgBouncer(postgres) as pooler:
        yield {"url": pooler.url(name), "folder": f"{tmp_path}/data", "key": f"{tmp_path}/key"}


@pytest.mark.parametrize("storage", ["pgbouncer"], indirect=True)
async def test_a_change_runs_through_pgbouncer_with_our_session_settings(open_runtime, shop):
    script = in_turn(call("refund", order_id="O-17", amount=39000), "Refunded.")
    runtime = await open_runtime(script, *shop.tools)
    waiting = await runtime.run("Refund 39,000 on O-17")
    assert statuses(await approve(runtime, waiting, "lee", "park")) == ["ok"]
    names = "idle_in_transaction_session_timeout", "synchronous_commit"
    settings = sa.select(*map(sa.func.current_setting, names))
    assert await runtime._journal.database.read(lambda c: c.execute(settings).one()) == ("5s", "on")
