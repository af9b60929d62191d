"""The `mapae usage` command."""

from typing import TYPE_CHECKING, Annotated, Literal

from typer import Option

from mapae.cli.context import Cli
from mapae.cli.options import Since, Until, parse_period

if TYPE_CHECKING:
    from mapae.journal.budgets import BudgetStatus


async def report_usage(
    cli: Cli,
    by: Annotated[Literal["user", "tenant"], Option(help="What each row adds up.")] = "user",
    since: Since = "month",
    until: Until = "",
    user: Annotated[str | None, Option("--user", metavar="USER", help="Only this user.")] = None,
    tenant: Annotated[
        str | None, Option("--tenant", metavar="TENANT", help="Only this tenant.")
    ] = None,
) -> None:
    """Report tokens and cost by user or tenant, and how much of each budget is used."""
    from mapae.values import local_time

    out = cli.out
    async with cli.runtime() as runtime:
        start, end = parse_period(since, until, out.zone)
        rows = await runtime.usage(by=by, since=start, until=end, user=user, tenant=tenant)
    for row in rows:
        out.record(row.to_json())
    if start:
        period = (
            f"From {local_time(start, out.zone)} to {local_time(end, out.zone) if end else 'now'}"
        )
        out.line((period, "dim"))
    names = ["USER", "TENANT"] if by == "user" else ["TENANT"]
    out.table(
        [*names, "CALLS", "INPUT", "OUTPUT", "TOKENS", "COST", "BUDGETS"],
        [
            [
                *(getattr(row, name.lower()) or "-" for name in names),
                *map(_number, (row.model_calls, row.input_tokens, row.output_tokens, row.tokens)),
                _number(row.cost),
                "; ".join(map(_describe, row.budgets)) or "-",
            ]
            for row in rows
        ],
        empty="No model was called in this period.",
    )


def _describe(budget: "BudgetStatus") -> str:
    amounts = f"{_number(budget.used)} of {_number(budget.limit)}"
    state = " (used up)" if budget.used >= budget.limit else ""
    return f"{budget.unit} {amounts} per {budget.within}{state}"


def _number(value: float) -> str:
    return f"{value:,.6f}".rstrip("0").rstrip(".")
