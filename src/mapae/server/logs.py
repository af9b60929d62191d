"""The server's log: one JSON object a line, on standard error, with facts and no one's text."""

import logging
import re
import traceback
from datetime import UTC, datetime
from pathlib import Path

from mapae.errors import StorageError
from mapae.journal import events as ev
from mapae.journal.journal import ADMINISTRATION
from mapae.journal.state import RunState
from mapae.server.wire import encoded

_LOGGED = {"run", "call", "user", "agent", "tool", "status", "reason", "stop_reason", "approve"}
_LOGGED |= {"done", "kind"}
_QUOTING = ("a2a", "mcp", "slack_", "microsoft_teams", "asyncio")
"""Libraries whose messages go on to quote a request or an exception."""

_events = logging.getLogger("mapae.runs")


class JsonLines(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        message = record.getMessage()
        if record.name.startswith(_QUOTING):
            message = re.split(r"[^A-Za-z -]", message, maxsplit=1)[0].strip()
        line = {
            "at": datetime.fromtimestamp(record.created, UTC).isoformat(timespec="milliseconds"),
            "level": record.levelname.lower(),
            "logger": record.name,
            "message": message,
            **getattr(record, "facts", {}),
        }
        if record.exc_info and (error := record.exc_info[1]):
            # An exception's own message often quotes the value that it failed on.
            frames = traceback.extract_tb(error.__traceback__)
            line["error"] = str(error) if isinstance(error, StorageError) else type(error).__name__
            line["trace"] = [f"{frame.filename}:{frame.lineno} {frame.name}" for frame in frames]
        return encoded(line).decode()


def log_as_json(file: Path | None = None) -> None:
    handler = logging.FileHandler(file, encoding="utf-8") if file else logging.StreamHandler()
    handler.setFormatter(JsonLines())
    # Below warnings, libraries log whole addresses and bodies.
    logging.basicConfig(handlers=[handler], level=logging.WARNING, force=True)
    logging.captureWarnings(True)
    logging.getLogger("mapae").setLevel(logging.INFO)


def log_event(state: RunState, event: ev.Event) -> None:
    told = ev.RunStarted | ev.ToolResult | ev.Waiting | ev.Ending | ev.Act | ev.Notice
    if state.started.conversation == ADMINISTRATION and not isinstance(event, ev.Notice):
        return
    if isinstance(event, told) and _events.isEnabledFor(logging.INFO):
        facts = {name: getattr(event, name) for name in sorted(event.fact_names() & _LOGGED)}
        _events.info(event.type, extra={"facts": facts})
