"""JSON logs and Prometheus metrics. Neither contains text from users or models."""

import logging
import math
import re
import time
import traceback
from datetime import UTC, datetime
from pathlib import Path
from typing import assert_never

from prometheus_client import CollectorRegistry, Counter, Gauge, Histogram, ProcessCollector

from mapae.errors import StorageError
from mapae.journal import events as ev
from mapae.journal.journal import ADMINISTRATION
from mapae.journal.state import RunState
from mapae.runtime import Runtime
from mapae.server.responses import encode_json

_LOGGED_FIELDS = {
    "run",
    "call",
    "user",
    "agent",
    "tool",
    "status",
    "reason",
    "stop_reason",
    "approve",
}
_LOGGED_FIELDS |= {"done", "kind"}
_UNSAFE_LOGGERS = ("a2a", "mcp", "slack_", "microsoft_teams", "asyncio")
"""Libraries whose log messages may quote a request. Only the leading words are kept."""

_run_logger = logging.getLogger("mapae.runs")


class JsonLogFormatter(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        message = record.getMessage()
        if record.name.startswith(_UNSAFE_LOGGERS):
            message = re.split(r"[^A-Za-z -]", message, maxsplit=1)[0].strip()
        line = {
            "at": datetime.fromtimestamp(record.created, UTC).isoformat(timespec="milliseconds"),
            "level": record.levelname.lower(),
            "logger": record.name,
            "message": message,
            **getattr(record, "facts", {}),
        }
        if record.exc_info and (error := record.exc_info[1]):
            # Log only the type: an exception's message often quotes the offending value.
            frames = traceback.extract_tb(error.__traceback__)
            line["error"] = str(error) if isinstance(error, StorageError) else type(error).__name__
            line["trace"] = [f"{frame.filename}:{frame.lineno} {frame.name}" for frame in frames]
        return encode_json(line).decode()


def log_as_json(file: Path | None = None) -> None:
    handler = logging.FileHandler(file, encoding="utf-8") if file else logging.StreamHandler()
    handler.setFormatter(JsonLogFormatter())
    # Below WARNING, libraries log full URLs and request bodies.
    logging.basicConfig(handlers=[handler], level=logging.WARNING, force=True)
    logging.captureWarnings(True)
    logging.getLogger("mapae").setLevel(logging.INFO)


def log_event(state: RunState, event: ev.Event) -> None:
    """Log the ids and statuses in a journal event."""
    if _run_logger.isEnabledFor(logging.INFO) and _is_logged(state, ev.narrow(event)):
        facts = {name: getattr(event, name) for name in sorted(event.fact_names() & _LOGGED_FIELDS)}
        _run_logger.info(event.type, extra={"facts": facts})


def _is_logged(state: RunState, event: ev.AnyEvent) -> bool:
    match event:
        case ev.Notice():
            return True
        case ev.RunStarted() | ev.ToolResult() | ev.Waiting() | ev.Ending() | ev.UserAction():
            return state.started.conversation != ADMINISTRATION
        case ev.Step() | ev.AgentStarted() | ev.AgentFinished():
            return False
        case ev.ToolCalled() | ev.ApprovalNeeded() | ev.Intent() | ev.Resent() | ev.Asked():
            return False
        case _:
            assert_never(event)


DURATION_BUCKETS = (0.01, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 5, 10, 30, 60, 120, 300, 600)
WAIT_BUCKETS = (10, 60, 300, 900, 3600, 4 * 3600, 24 * 3600)


class Metrics:
    """Counters cover this process. Gauges are read from the journal and cover all processes."""

    def __init__(self, runtime: Runtime) -> None:
        self._runtime = runtime
        self._registry = registry = CollectorRegistry()
        ProcessCollector(registry=registry)

        def counter(name: str, description: str, *labels: str) -> Counter:
            return Counter(f"mapae_{name}", description, labels, registry=registry)

        def gauge(name: str, description: str, *labels: str) -> Gauge:
            return Gauge(f"mapae_{name}", description, labels, registry=registry)

        def seconds(
            name: str, description: str, label: str, buckets: tuple[float, ...] = DURATION_BUCKETS
        ) -> Histogram:
            name = f"mapae_{name}_seconds"
            return Histogram(name, description, [label], buckets=buckets, registry=registry)

        self._requests = counter("http_requests", "Requests answered.", "route", "status")
        self._request_time = seconds("http_request", "Time until the response ends.", "route")
        self._runs = counter("runs", "Runs ended, by `answered` or stop reason.", "agent", "ending")
        self._run_time = seconds("run", "Run time, excluding waits for people.", "agent")
        self._calls = counter("tool_calls", "Results of tool calls.", "tool", "status")
        self._call_time = seconds("tool", "Duration of tool calls.", "tool")
        self._tokens = counter("tokens", "Tokens used.", "model", "kind")
        self._cost = counter("cost", "Cost of model calls, in the unit of `price`.", "model")
        self._model_time = seconds("model", "Duration of model calls.", "model")
        self._repairs = counter("repairs", "Repairs made to model replies.", "model", "repair")
        self._votes = counter("votes", "Votes on calls.", "vote")
        self._vote_time = seconds(
            "approval_wait", "Time from request to vote.", "tool", WAIT_BUCKETS
        )
        self.deliveries = counter("webhook_deliveries", "Webhook delivery attempts.", "outcome")
        self._open = gauge("open_runs", "Unfinished runs, by state.", "state")
        self._unknown = gauge("unknown_outcomes", "Changes whose outcome is unknown.")
        self._oldest = gauge("oldest_approval_age_seconds", "Age of the oldest open request, or 0.")
        self._seal_age = gauge("last_seal_age_seconds", "Time since the last seal was written.")
        self._unsealed = gauge("unsealed_runs", "Runs with events that no seal covers yet.")
        self._version = gauge("config_info", "1 for this process's config version.", "version")
        self._paused = gauge("paused", "1 while changes are paused.")
        self._invalid = gauge("config_invalid", "1 while this process's config file is invalid.")
        self._restart = gauge("config_needs_restart", "1 while an edit waits for a restart.")
        runtime.on_event(self._observe)

    def observe_request(self, route: str, status: int, seconds: float) -> None:
        self._requests.labels(route, status).inc()
        self._request_time.labels(route).observe(seconds)

    def _observe(self, state: RunState, event: ev.Event) -> None:
        event = ev.narrow(event)
        match event:
            case ev.ModelReplied():
                self._model_time.labels(event.model).observe(event.seconds)
                for kind in ("input", "output", "cached"):
                    used = getattr(event.usage, f"{kind}_tokens")
                    self._tokens.labels(event.model, kind).inc(used)
                self._cost.labels(event.model).inc(event.usage.cost)
                for repair in event.repairs:
                    self._repairs.labels(event.model, repair).inc()
            case ev.ToolResult():
                tool = event.tool if event.source else ""  # an unknown tool's name is model text
                self._calls.labels(tool, event.status).inc()
                if event.seconds:
                    self._call_time.labels(tool).observe(event.seconds)
            case ev.Voted() if asked := state.calls[event.call].approval:
                self._votes.labels("approve" if event.approve else "deny").inc()
                waited = (event.at - asked.at).total_seconds()
                self._vote_time.labels(asked.tool).observe(max(0, waited))
            case ev.Ending() if state.started.conversation != ADMINISTRATION:
                agent = state.started.agent
                self._runs.labels(agent, getattr(event, "stop_reason", "answered")).inc()
                self._run_time.labels(agent).observe(state.worked)
            case ev.RunStarted() | ev.Step() | ev.AgentStarted() | ev.AgentFinished():
                pass
            case ev.ToolCalled() | ev.ApprovalNeeded() | ev.Intent() | ev.Resent() | ev.Asked():
                pass
            case ev.Waiting() | ev.Ending() | ev.UserAction() | ev.Notice():
                pass
            case _:
                assert_never(event)

    async def collect(self) -> CollectorRegistry:
        """Update the gauges and return the registry."""
        counts = await self._runtime.stats.open_runs()
        for state in ("running", "approval", "unknown", "question", "paused", "config"):
            self._open.labels(state).set(counts[state])
        self._unknown.set(await self._runtime.stats.unknown_outcomes())
        oldest = await self._runtime.stats.oldest_request()
        self._oldest.set(0 if oldest is None else max(0, time.time() - oldest))
        seals = await self._runtime.audit.seals()
        self._seal_age.set(max(0, time.time() - seals.at.timestamp()) if seals.at else math.inf)
        self._unsealed.set(seals.unsealed)
        self._paused.set(await self._runtime.is_paused())
        self._invalid.set(bool(self._runtime.config_error))
        self._restart.set(bool(self._runtime.needs_restart))
        self._version.clear()
        self._version.labels(self._runtime.policy.version).set(1)
        return self._registry
