"""Commands that list, set and remove deputies."""

from datetime import datetime
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Option

from mapae.cli.context import Cli
from mapae.cli.options import UserName
from mapae.errors import UsageError

if TYPE_CHECKING:
    from mapae.runtime import Runtime


async def list_deputies(cli: Cli) -> None:
    """List who signs for whom, and when."""
    async with cli.runtime() as runtime:
        await _print_deputies(cli, runtime)


async def set_deputy(
    cli: Cli,
    deputy: Annotated[str, Argument(metavar="DEPUTY", help="The user who signs for you.")],
    until: Annotated[datetime, Option(formats=["%Y-%m-%d"], metavar="DATE", help="The last day.")],
    start: Annotated[
        datetime | None,
        Option("--from", formats=["%Y-%m-%d"], metavar="DATE", help="The first day, if not today."),
    ] = None,
    user: UserName = None,
) -> None:
    """Let someone sign approvals for you between two dates."""
    from mapae.config.users import Deputy

    async with cli.runtime() as runtime:
        first = (start or datetime.now(runtime.config.zone)).date()
        if until.date() < first:
            raise UsageError(f"--until is before the first day, {first}.")
        if not deputy.strip():
            raise UsageError("The deputy's name is empty.")
        person = await runtime.users.identify(user, must_exist=True)
        term = Deputy.model_validate({"user": deputy, "from": first, "until": until.date()})
        await runtime.users.set_deputy(person, term)
        await _print_deputies(cli, runtime, person.id)


async def remove_deputy(cli: Cli, user: UserName = None) -> None:
    """Remove the deputy that you set. One from the config then applies again."""
    async with cli.runtime() as runtime:
        person = await runtime.users.identify(user, must_exist=True)
        await runtime.users.set_deputy(person, None)
        await _print_deputies(cli, runtime, person.id)


async def _print_deputies(cli: Cli, runtime: "Runtime", only: str = "") -> None:
    today = datetime.now(runtime.config.zone).date()
    rows = [
        [name, deputy.user, str(deputy.start), str(deputy.until)]
        for name, deputy in sorted((await runtime.users.deputies()).items())
        if only in ("", name) and deputy.until >= today
    ]
    columns = ["user", "deputy", "from", "until"]
    for row in rows:
        cli.out.record(dict(zip(columns, row, strict=True)))
    cli.out.table(
        [name.upper() for name in columns],
        rows,
        f"{only or 'Nobody'} has {'no' if only else 'a'} deputy.",
    )
