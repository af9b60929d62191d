"""`users:`, with their managers and deputies, and `calendar:`."""

from datetime import date
from functools import cache
from typing import TYPE_CHECKING, Self

from pydantic import Field, field_validator, model_validator

from mapae.config.base import Section

if TYPE_CHECKING:
    from holidays import HolidayBase


class Deputy(Section):
    user: str = Field(min_length=1)
    """Who signs for the absent person. They need no role of their own."""
    start: date = Field(alias="from")
    """The first day, in `timezone`."""
    until: date
    """The last day, which is included."""

    @model_validator(mode="after")
    def _check_dates(self) -> Self:
        if self.until < self.start:
            raise ValueError("`until` is before `from`")
        return self


class UserConfig(Section):
    roles: list[str] = []
    """Your own roles, and the built-in `approver`, `auditor` and `admin`."""
    tenant: str = ""
    """The user's tenant. Approvals and duplicate detection are limited to one tenant."""
    attributes: dict[str, str | int] = {}
    """Extra values that `bind` and rules can use as `user.NAME`."""
    manager: str = ""
    """The user who signs a `manager` step of this user's requests."""
    deputy: Deputy | None = None
    """Who may sign approvals for this user, and when."""


class CalendarConfig(Section):
    country: str = ""
    """An ISO code such as `KR`. Its weekends, public holidays and bank holidays are closed."""
    closed: list[date] = []
    """The company's own closed days."""
    open: list[date] = []
    """Business days that fall on a weekend or a holiday."""

    @field_validator("country")
    @classmethod
    def _check_country(cls, country: str) -> str:
        from holidays.registry import COUNTRIES

        codes = {code for _, *codes in COUNTRIES.values() for code in codes}
        if country and country.strip().upper() not in codes:
            raise ValueError("write a country's ISO code, such as KR or US")
        return country.strip().upper()

    @model_validator(mode="after")
    def _check_days(self) -> Self:
        if both := set(self.closed) & set(self.open):
            raise ValueError(f"{min(both)} is both `closed` and `open`")
        return self

    def is_business_day(self, day: date) -> bool:
        if day in self.open or day in self.closed:
            return day in self.open
        return _holidays(self.country).is_working_day(day) if self.country else day.weekday() < 5


@cache
def _holidays(country: str) -> "HolidayBase":
    import holidays

    supported = holidays.country_holidays(country).supported_categories
    categories = tuple(name for name in (holidays.PUBLIC, holidays.BANK) if name in supported)
    return holidays.country_holidays(country, categories=categories or None)
