import pytest
import sqlalchemy as sa
from support import approve, in_turn

from mapae.testing import call


@pytest.fixture
def refunding(open_runtime, shop):
    """`await refunding(**config)` opens a runtime whose model refunds order O-17."""
    script = in_turn(call("refund", order_id="O-17", amount=39000), "환불했습니다.")
    return lambda **sections: open_runtime(script, *shop.tools, **sections)


@pytest.fixture
async def paid(refunding):
    """A runtime with one approved refund, sealed while it waited and again at its end."""
    runtime = await refunding()
    waiting = await runtime.run("O-17 39,000원 환불해 주세요")
    await runtime.audit.seal()
    runtime.paid = await approve(runtime, waiting, "lee", "park")
    await runtime.audit.seal()
    return runtime


@pytest.fixture
def sql():
    """`await sql(runtime, *statements)` edits the database directly, as its administrator could."""

    async def sql(runtime, *statements, **values):
        def work(connection):
            done = [connection.execute(sa.text(statement), values) for statement in statements]
            return done[-1].all() if done[-1].returns_rows else None

        return await runtime._journal.database.write(work)

    return sql
