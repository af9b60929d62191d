"""The `queries` and `tables` of a SQL source."""

from typing import Annotated, Self

from pydantic import Field, model_validator

from mapae.config.base import Section
from mapae.values import JsonObject


class SqlQuery(Section):
    description: str = ""
    """What the model is told about the tool."""
    statement: str = Field(pattern=r"\S")
    """One SQL statement, with `:name` for each parameter."""
    parameters: dict[str, JsonObject] = {}
    """Each parameter's JSON Schema. One with a `default` is optional."""


class SqlTable(Section):
    description: str = ""
    """What the model is told about the table, such as the meaning of its codes."""
    columns: list[str] | None = Field(None, min_length=1)
    """The only columns that a query may use. By default all."""
    where: str = ""
    """A SQL condition. A query sees only the rows that meet it."""
    bind: dict[str, Annotated[str, Field(pattern=r"^user\.\w+$")]] = {}
    """The value of each `:name` in `where`: `user.id`, `user.tenant`, `user.roles`, `user.NAME`."""

    @model_validator(mode="after")
    def _check_bind(self) -> Self:
        if self.bind and not self.where.strip():
            raise ValueError("`bind` filters nothing without `where`")
        return self
