"""What all sections of the config share."""

import re
from datetime import timedelta
from typing import Annotated, Self
from urllib.parse import urlsplit

from pydantic import AfterValidator, BaseModel, BeforeValidator, ConfigDict, Field

_SECONDS = {"s": 1, "m": 60, "h": 3600, "d": 86400, "w": 7 * 86400, "y": 366 * 86400}


def _duration(value: object) -> timedelta:
    if isinstance(value, timedelta):
        return value
    match = re.fullmatch(r"(\d{1,6}(?:\.\d+)?) ?([smhdwy])", str(value).strip().lower())
    if not match:
        raise ValueError("write a time span with its unit, such as 30s, 15m, 4h, 1d or 5y")
    return timedelta(seconds=float(match[1]) * _SECONDS[match[2]])


Duration = Annotated[timedelta, BeforeValidator(_duration), Field(gt=timedelta(0))]


def _address(url: str) -> str:
    parts = urlsplit(url)
    if parts.scheme not in ("http", "https") or not parts.hostname or parts.query or parts.fragment:
        raise ValueError("write an address such as https://core.corp.example/v1")
    return url


Address = Annotated[str, AfterValidator(_address)]


class Section(BaseModel):
    """Docstrings under fields become the config reference."""

    model_config = ConfigDict(
        extra="forbid",
        frozen=True,
        populate_by_name=True,
        defer_build=True,
        allow_inf_nan=False,
    )

    def overridden_by(self, other: Self) -> Self:
        """With the keys that `other` states, and none of its defaults."""
        return self.model_copy(update={key: getattr(other, key) for key in other.model_fields_set})
