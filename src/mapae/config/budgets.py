"""The `budgets` section: limits on model usage over many runs."""

from typing import Literal

from pydantic import Field

from mapae.config.base import Period, Section


class UsageBudget(Section):
    per: Literal["user", "tenant"] = "user"
    """Whether each `user` or each `tenant` has this budget."""
    only: list[str] | None = Field(None, min_length=1)
    """The users or tenants that it applies to. By default all."""
    tokens: int | None = Field(None, ge=1)
    """The maximum number of input and output tokens."""
    cost: float | None = Field(None, gt=0)
    """The maximum cost, in the unit of the models' `price`."""
    within: Period
    """A calendar `day` or `month` in `timezone`, or a rolling span such as `24h`."""

    ONE_OF = ("tokens", "cost")

    def scope(self, tenant: str, user: str) -> dict[str, str] | None:
        """Return whose usage shares this user's budget, or None if it does not apply to them."""
        scope = {"tenant": tenant} | ({"user": user} if self.per == "user" else {})
        return scope if self.only is None or scope[self.per] in self.only else None
