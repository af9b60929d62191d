"""Arguments and options that several commands take, and the parsing of their times."""

from datetime import UTC, date, datetime, time, timedelta, tzinfo
from typing import Annotated

from typer import Argument, Option

from mapae.errors import UsageError

RunId = Annotated[str, Argument(metavar="RUN", help="A run's id, as `mapae runs` lists it.")]
CallId = Annotated[str, Argument(metavar="CALL", help="The id of the waiting call.")]

UserName = Annotated[
    str | None,
    Option("--user", metavar="USER", help="Act as this user instead of default_user."),
]
AgentName = Annotated[
    str | None, Option("--agent", metavar="AGENT", help="Use this agent instead of `default`.")
]
ConversationId = Annotated[
    str | None, Option("--conversation", metavar="ID", help="Continue this conversation.")
]
Limit = Annotated[
    int, Option("--limit", min=1, max=100_000, metavar="N", help="List at most this many.")
]
Reason = Annotated[
    str, Option("--reason", metavar="TEXT", help="The reason, which the model sees.")
]

ServerUrl = Annotated[
    str, Option("--url", metavar="URL", help="Your model server, such as http://HOST:8000/v1.")
]
ModelName = Annotated[str, Option("--model", metavar="NAME", help="The model on that server.")]
KeyVariable = Annotated[
    str, Option("--api-key-env", metavar="NAME", help="The variable that holds its API key.")
]

_TIME_HELP = (
    "A day or a time in `timezone`, such as 2026-03-01 or 2026-03-01T09:00; "
    "a span before now, such as 30d; or the start of this `day` or `month`."
)
Since = Annotated[str, Option("--since", metavar="WHEN", help=_TIME_HELP)]
Until = Annotated[
    str, Option("--until", metavar="WHEN", help="As --since. A day includes its last moment.")
]


def parse_period(
    since: str, until: str, zone: tzinfo | None
) -> tuple[datetime | None, datetime | None]:
    """Parse `--since` and `--until`. An empty one gives None."""
    start, end = _parse_time(since, 0, zone), _parse_time(until, 1, zone)
    if start and end and start >= end:
        raise UsageError("--since must come before --until.")
    return start, end


def _parse_time(text: str, days_later: int, zone: tzinfo | None) -> datetime | None:
    from pydantic import TypeAdapter

    from mapae.config.base import Period, period_start

    if not (text := text.strip()):
        return None
    try:
        if text[-1].lower() in "smhdwy":
            period = TypeAdapter(Period).validate_python(text.lower())
            start = period_start(period, datetime.now().astimezone(zone))
            return datetime.fromtimestamp(max(start, 0), UTC)
        if len(text) > len("2026-03-01"):
            moment = datetime.fromisoformat(text)
            return moment.replace(tzinfo=moment.tzinfo or zone).astimezone(zone)
        day = date.fromisoformat(text) + timedelta(days_later)
        return datetime.combine(day, time(), zone).astimezone(zone)
    except (ValueError, OverflowError):
        raise UsageError(f"{text!r} is not a time. {_TIME_HELP}") from None
