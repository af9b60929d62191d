"""The base class and field types that all config sections share."""

import re
from datetime import datetime, timedelta
from typing import Annotated, ClassVar, Literal, Self
from urllib.parse import urlsplit
from zoneinfo import ZoneInfo, ZoneInfoNotFoundError, available_timezones

from pydantic import AfterValidator, BaseModel, BeforeValidator, ConfigDict, Field, model_validator

from mapae.errors import did_you_mean

_UNIT_SECONDS = {"s": 1, "m": 60, "h": 3600, "d": 86400, "w": 7 * 86400, "y": 366 * 86400}


def _parse_duration(value: object) -> timedelta:
    if isinstance(value, timedelta):
        return value
    match = re.fullmatch(r"(\d{1,6}(?:\.\d+)?) ?([smhdwy])", str(value).strip().lower())
    if not match:
        raise ValueError("write a time span with its unit, such as 30s, 15m, 4h, 1d or 5y")
    return timedelta(seconds=float(match[1]) * _UNIT_SECONDS[match[2]])


def format_duration(span: timedelta) -> str:
    """Write a time span as the config does, in the largest unit that divides it."""
    seconds = span.total_seconds()
    unit = next((unit for unit in "ydhm" if seconds % _UNIT_SECONDS[unit] == 0), "s")
    return f"{seconds / _UNIT_SECONDS[unit]:.12g}{unit}"


Duration = Annotated[timedelta, BeforeValidator(_parse_duration), Field(gt=timedelta(0))]


def _parse_period(value: object) -> timedelta | str:
    if (name := str(value).strip().lower()) in ("day", "month"):
        return name
    try:
        span = _parse_duration(value)
    except ValueError:
        span = timedelta(0)
    if span <= timedelta(0):
        raise ValueError("write `day`, `month`, or a time span with its unit, such as 4h or 7d")
    return span


Period = Annotated[timedelta | Literal["day", "month"], BeforeValidator(_parse_period)]
"""A rolling time span, or the calendar's day or month."""


def period_start(period: Period, now: datetime) -> float:
    """Return the timestamp at which the current period began. Days are those of `now`'s zone."""
    if isinstance(period, timedelta):
        return now.timestamp() - period.total_seconds()
    # `astimezone(None)` gives a fixed offset, which midnight may not share.
    local = now if isinstance(now.tzinfo, ZoneInfo) else now.astimezone().replace(tzinfo=None)
    midnight = local.replace(hour=0, minute=0, second=0, microsecond=0, fold=0)
    return (midnight if period == "day" else midnight.replace(day=1)).timestamp()


def format_period(period: Period) -> str:
    return format_duration(period) if isinstance(period, timedelta) else period


def max_length(period: Period) -> timedelta:
    if isinstance(period, timedelta):
        return period
    return timedelta(days=1 if period == "day" else 31, hours=1)


def _check_base_url(url: str) -> str:
    parts = urlsplit(url)
    if parts.scheme not in ("http", "https") or not parts.hostname or parts.query or parts.fragment:
        raise ValueError("write an address such as https://core.corp.example/v1")
    return url


BaseUrl = Annotated[str, AfterValidator(_check_base_url)]


def _parse_time_zone(name: str) -> str:
    try:
        return name and ZoneInfo(name).key
    except (ZoneInfoNotFoundError, ValueError, OSError):
        known = {zone.lower(): zone for zone in available_timezones()}
    if canonical := known.get(name.strip().lower().replace(" ", "_")):
        return canonical
    hint = did_you_mean(name, known.values()) if len(name) > 4 and name[-1].isalpha() else ""
    raise ValueError(f"write a time zone such as Asia/Seoul or UTC.{hint}")


TimeZone = Annotated[str, AfterValidator(_parse_time_zone)]


class Section(BaseModel):
    """A section of the config. Its field docstrings become `docs/reference/config.md`."""

    model_config = ConfigDict(
        extra="forbid",
        frozen=True,
        populate_by_name=True,
        defer_build=True,
        allow_inf_nan=False,
    )

    ONE_OF: ClassVar[tuple[str, ...]] = ()
    """Fields of which exactly one must be given."""

    @model_validator(mode="after")
    def _check_one_of(self) -> Self:
        if self.ONE_OF and sum(bool(getattr(self, name)) for name in self.ONE_OF) != 1:
            *keys, last = (f"`{type(self).model_fields[n].alias or n}`" for n in self.ONE_OF)
            choice = f"one of {', '.join(keys)} and" if keys[1:] else f"either {keys[0]} or"
            raise ValueError(f"give {choice} {last}")
        return self

    def overridden_by(self, other: Self) -> Self:
        """Return a copy with the keys that `other` sets explicitly, ignoring its defaults."""
        return self.model_copy(update={key: getattr(other, key) for key in other.model_fields_set})
