"""What the commands of the audit trail share."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from typing import TYPE_CHECKING

from mapae.cli.context import Cli

if TYPE_CHECKING:
    from mapae.audit import Audit
    from mapae.users import User


@asynccontextmanager
async def open_audit(cli: Cli) -> "AsyncIterator[Audit]":
    from mapae.audit import Audit
    from mapae.config.loader import load

    async with Audit.open(load(cli.config)) as audit:
        yield audit


def administrator() -> "User":
    """Whoever runs the command holds the key. `--user` here names whom it is about."""
    from mapae.users import User, os_account

    return User(id=os_account())


def counted(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"
