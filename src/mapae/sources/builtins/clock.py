"""The `get_current_time` tool."""

from datetime import datetime
from functools import cache
from zoneinfo import ZoneInfo, available_timezones

from mapae.sources.python.functions import tool
from mapae.tools import ToolError


class Clock:
    def __init__(self, zone: ZoneInfo | None) -> None:
        self._zone = zone

    @tool(risk="read", trusted=True)
    def get_current_time(self, timezone: str = "") -> dict[str, str]:
        """Get the current date and time.

        Args:
            timezone: Such as Asia/Seoul. Leave out for local time.
        """
        name = timezone.strip().lower().replace(" ", "_")
        zone = self._zone
        if name not in ("", "local"):
            if name not in _zones():
                raise ToolError("Unknown time zone. Use a name such as Asia/Seoul or UTC.")
            zone = ZoneInfo(_zones()[name])
        now = datetime.now().astimezone(zone)
        return {
            "datetime": now.isoformat(timespec="seconds"),
            "weekday": now.strftime("%A"),
            "timezone": zone.key if zone else now.tzname() or "local",
        }


@cache
def _zones() -> dict[str, str]:
    """Return time zones by lower-case name or city.

    Names with digits are left out: `Etc/GMT+9` is nine hours behind UTC, not ahead.
    """
    names = sorted(name for name in available_timezones() if not any(map(str.isdigit, name)))
    cities = {name.rpartition("/")[2].lower(): name for name in names if name.count("/") == 1}
    return {"kst": "Asia/Seoul"} | cities | {name.lower(): name for name in names}
