"""The `schedules` section: requests that start at set times."""

from datetime import UTC, datetime, tzinfo

from cronsim import CronSim, CronSimError
from pydantic import Field, field_validator

from mapae.config.base import Section

_ALIASES = {
    "@hourly": "0 * * * *",
    "@daily": "0 0 * * *",
    "@weekly": "0 0 * * 0",
    "@monthly": "0 0 1 * *",
    "@yearly": "0 0 1 1 *",
}


class Schedule(Section):
    cron: str
    """Minute, hour, day, month and weekday in `timezone`, such as `0 8 * * 1-5`."""
    user: str = Field(pattern=r"\S")
    """The requester of each run, who is told of its result."""
    agent: str | None = None
    """The agent's name. By default the only agent, or `default`."""
    message: str
    """What to ask the agent."""

    @field_validator("cron")
    @classmethod
    def _check_cron(cls, cron: str) -> str:
        fields = _ALIASES.get(cron.strip().lower(), cron).split()
        # Other programs disagree on what a sixth field means.
        if len(fields) != 5:
            raise ValueError("write five fields (minute hour day month weekday), as in 0 8 * * 1-5")
        try:
            next_tick(" ".join(fields), UTC, datetime.now(UTC).timestamp())
        except CronSimError as error:
            raise ValueError(f"{str(error).lower()} in this cron line") from None
        except StopIteration:
            raise ValueError("no date matches this cron line") from None
        return " ".join(fields)

    @field_validator("message")
    @classmethod
    def _check_message(cls, message: str) -> str:
        if not message.strip():
            raise ValueError("the message is empty")
        return message


def next_tick(cron: str, zone: tzinfo, after: float) -> float:
    """Return the first time that matches a cron line and is later than `after`."""
    ticks = (tick.timestamp() for tick in CronSim(cron, datetime.fromtimestamp(after, zone)))
    # In an hour that daylight saving repeats, the library also yields ticks of its first pass.
    return next(tick for tick in ticks if tick > after)
