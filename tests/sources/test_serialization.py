import sqlite3
from collections import deque, namedtuple
from dataclasses import dataclass
from decimal import Decimal
from types import SimpleNamespace
from typing import Any, NamedTuple

import numpy as np
import pytest
import sqlalchemy as sa
from pydantic import BaseModel, Field
from sqlalchemy import orm

from mapae import Context, User
from mapae.sources.python.functions import as_tool

ROW = {"custNm": "남궁솔", "balance": 5000}
QUERY = "select '남궁솔' as custNm, 5000 as balance"
Bare = namedtuple("Bare", "custNm balance")


class Typed(NamedTuple):
    custNm: str
    balance: Decimal


class Aliased(BaseModel):
    name: str = Field(serialization_alias="custNm")
    balance: Any
    password: str = Field("", exclude=True)


@dataclass
class Data:
    custNm: str
    balance: int


class Plain:
    def __init__(self):
        self.custNm, self.balance, self._session = "남궁솔", 5000, object()


class Base(orm.DeclarativeBase):
    pass


class Mapped(Base):
    __tablename__ = "holders"
    custNm: orm.Mapped[str] = orm.mapped_column(primary_key=True)
    balance: orm.Mapped[int]


def cursor(query=QUERY, rows=None):
    connection = sqlite3.connect(":memory:")
    connection.row_factory = rows
    return connection.execute(query)


def alchemy():
    with sa.create_engine("sqlite://", poolclass=sa.NullPool).connect() as connection:
        return connection.execute(sa.text(QUERY)).freeze()()


async def result_of(make):
    return await as_tool(lambda: make()).execute({}, Context(User(id="kim")))


@pytest.mark.parametrize(
    "rows",
    [
        lambda: [Bare(**ROW)],
        lambda: {Typed("남궁솔", Decimal("5000.00"))},
        lambda: (Bare(**ROW) for _ in range(1)),
        lambda: deque([Data(**ROW)]),
        lambda: {1: SimpleNamespace(**ROW)}.values(),
        lambda: [Plain()],
        lambda: [Mapped(**ROW)],
        lambda: [Aliased(name="남궁솔", balance=np.int64(5000), password="x")],
        lambda: np.array([("남궁솔", 5000)], dtype=[("custNm", "U3"), ("balance", "i4")]),
        cursor,
        lambda: cursor(rows=sqlite3.Row).fetchall(),
        alchemy,
        lambda: alchemy().mappings().all(),
    ],
)
async def test_rows_keep_the_names_of_their_fields(rows):
    assert await result_of(rows) == [ROW]


async def test_a_tuple_inside_a_model_keeps_its_names():
    class Page(BaseModel):
        typed: list[Typed]
        loose: Any

    page = Page(typed=[Typed(**ROW)], loose={"row": Bare(**ROW)})
    assert await result_of(lambda: page) == {"typed": [ROW], "loose": {"row": ROW}}


async def test_a_column_name_that_comes_twice_loses_no_value():
    assert await result_of(lambda: cursor("select 1 as id, 2 as id")) == [{"id": 1, "id_2": 2}]


async def test_numpy_values_become_plain_ones():
    days = np.array(["2026-01-02", "NaT"], dtype="datetime64[ns]")
    values = {np.int64(7): [np.float32(0.1), np.float64("nan"), np.True_, np.eye(1), days]}
    assert await result_of(lambda: values) == {
        "7": [0.1, None, True, [[1.0]], ["2026-01-02T00:00:00", None]]
    }


async def test_a_result_that_contains_itself_is_refused():
    loop = []
    loop.append(loop)
    with pytest.raises(ValueError, match="contains itself"):
        await result_of(lambda: loop)
