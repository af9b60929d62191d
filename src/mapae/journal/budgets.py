"""Checks and reports `budgets`, from the usage that every process records in the journal."""

from collections import defaultdict
from datetime import datetime, timedelta
from functools import partial
from typing import Literal

import sqlalchemy as sa

from mapae.config import Config
from mapae.config.base import format_period, period_start
from mapae.config.budgets import UsageBudget
from mapae.journal.events import now
from mapae.journal.indexes import usage
from mapae.journal.indexes.projections import hour_of
from mapae.journal.journal import Journal
from mapae.messages import Usage
from mapae.values import Frozen

CLOCK_SKEW = timedelta(minutes=5)


class BudgetStatus(Frozen):
    """How much of a budget is used in its current period."""

    per: Literal["user", "tenant"]
    within: str
    unit: Literal["tokens", "cost"]
    limit: int | float
    used: int | float


class UsageRow(Frozen):
    """What one user or one tenant consumed."""

    tenant: str
    user: str | None
    """None in a row for a whole tenant."""
    model_calls: int
    input_tokens: int
    output_tokens: int
    tokens: int
    cost: float
    budgets: list[BudgetStatus]


class UsageMeter:
    def __init__(self, config: Config, journal: Journal) -> None:
        self._config = config
        self._read = journal.database.read
        self._hour = 0
        self._earlier: dict[tuple[object, ...], float] = {}
        """By budget and scope: what was used apart from the runs active since `_hour`."""

    async def exhausted(self, tenant: str, user: str) -> BudgetStatus | None:
        """Return a budget that the user has used up. Without budgets, nothing is read."""
        for number, budget in enumerate(self._config.budgets):
            if scope := budget.scope(tenant, user):
                status = _status(budget, await self._used_at_most(number, budget, scope))
                if status.used >= status.limit:
                    return status
        return None

    async def _used_at_most(self, number: int, budget: UsageBudget, scope: usage.Scope) -> float:
        """Return an upper bound, which is exact if it reaches the limit.

        The whole period is added up once an hour. In between, only recent runs are read.
        """
        moment = now().astimezone(self._config.zone)
        if (hour := hour_of((moment - CLOCK_SKEW).timestamp())) != self._hour:
            self._hour, self._earlier = hour, {}
        key, earlier = (number, *scope.values()), self._earlier
        since = period_start(budget.within, moment)

        def read(connection: sa.Connection) -> float:
            # Read first, so that a reply stored meanwhile is counted twice rather than never.
            recent = _amount(budget, usage.of_active_runs(connection, scope, hour))
            if key in earlier and earlier[key] + recent < _limit(budget):
                return earlier[key] + recent
            used = _amount(budget, sum(usage.by_user(connection, scope, since).values(), Usage()))
            earlier[key] = used - recent
            return used

        return await self._read(read)

    async def report(
        self,
        by: Literal["user", "tenant"],
        scope: usage.Scope,
        since: datetime | None,
        until: datetime | None,
    ) -> list[UsageRow]:
        """List usage in a period, largest first, with the present state of each row's budgets."""
        moment = now().astimezone(self._config.zone)
        start = since.timestamp() if since else period_start("month", moment)
        totals = await self._totals(by, scope, start, until.timestamp() if until else None)
        budgets = [
            (budget, await self._totals(by, scope, period_start(budget.within, moment)))
            for budget in self._config.budgets
            if budget.per == by and (by == "user" or "user" not in scope)
        ]
        rows = [
            UsageRow(
                tenant=tenant,
                user=user,
                **total.model_dump(include={"model_calls", "input_tokens", "output_tokens"}),
                tokens=total.tokens,
                cost=round(total.cost, 9),
                budgets=[
                    _status(budget, _amount(budget, used.get((tenant, user), Usage())))
                    for budget, used in budgets
                    if budget.scope(tenant, user or "")
                ],
            )
            for (tenant, user), total in totals.items()
        ]
        return sorted(rows, key=lambda row: (-row.tokens, row.tenant, row.user))

    async def _totals(
        self, by: str, scope: usage.Scope, since: float, until: float | None = None
    ) -> dict[tuple[str, str | None], Usage]:
        totals: dict[tuple[str, str | None], Usage] = defaultdict(Usage)
        found = await self._read(partial(usage.by_user, scope=scope, since=since, until=until))
        for (tenant, user), used in found.items():
            totals[tenant, user if by == "user" else None] += used
        return totals


def _limit(budget: UsageBudget) -> float:
    return budget.tokens or budget.cost or 0


def _amount(budget: UsageBudget, used: Usage) -> float:
    return used.tokens if budget.tokens else used.cost


def _status(budget: UsageBudget, used: float) -> BudgetStatus:
    return BudgetStatus(
        per=budget.per,
        within=format_period(budget.within),
        unit="tokens" if budget.tokens else "cost",
        limit=_limit(budget),
        used=round(used, 9),
    )
