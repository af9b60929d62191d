"""What a desk and its tasks are made of."""

import inspect
import re
from collections.abc import Sequence
from dataclasses import dataclass

from mapae.sources.python.functions import as_tool, is_tool
from mapae.tools import Tool


@dataclass(frozen=True)
class Turn:
    message: str
    changes: Sequence[tuple] = ()
    """Exactly what the ledger must gain, in any order."""
    values: Sequence[int | str] = ()
    """What the answer must hold: numbers, and patterns that list a value's spellings."""
    asks: bool = False
    """A value is missing, so the answer must ask for it."""
    finds_nothing_in: tuple | None = None
    """The lookup which shows that there is no such record. It must run, and the answer say so."""


class Task:
    def __init__(self, kind: str, *turns: Turn) -> None:
        self.kind, self.turns = kind, turns


class Desk:
    """One task's own copy of a back office. The methods marked with `@tool` are its tools."""

    instructions: str

    def __init__(self) -> None:
        self.ledger: list[tuple] = []
        self.reads: list[tuple] = []

    def tools(self) -> list[Tool]:
        members = vars(type(self)).items()
        names = [name for name, member in members if inspect.isfunction(member) and is_tool(member)]
        return [as_tool(getattr(self, name)) for name in names]


def same(given: str, stored: str) -> bool:
    """As a search box matches: whatever the case, spaces and hyphens."""
    return re.sub(r"\W", "", given).casefold() == re.sub(r"\W", "", stored).casefold()
