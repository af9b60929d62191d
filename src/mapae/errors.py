"""The errors that callers can catch. Each has a message for people and a CLI exit status."""

from collections.abc import Iterable
from dataclasses import dataclass
from difflib import get_close_matches
from typing import Any, Self


@dataclass(frozen=True)
class Cause:
    """Why something was refused, waits or stopped, so that front ends can word it in any language.

    The values are not masked, so they must never hold text from a user, a model or a tool.
    """

    code: str
    values: dict[str, Any]

    @classmethod
    def of(cls, code: str, /, **values: Any) -> Self:
        return cls(code, values)


class MapaeError(Exception):
    """The base class of the errors that `Runtime` raises."""

    exit_status = 1

    def __init__(self, *args: object, cause: Cause | None = None) -> None:
        super().__init__(*args)
        self.cause = cause


class UsageError(MapaeError):
    """The request is invalid."""

    exit_status = 2


class ConfigError(UsageError):
    """The config, or a file that it names, is invalid."""


class NotFound(UsageError):
    """The run, call or conversation does not exist, or this user may not see it."""


class Refused(MapaeError):
    """The request is valid, but it is not allowed for this user or at this time."""


class Conflict(Refused):
    """The request conflicts with the current state, such as a vote on a decided call."""


class Busy(Refused):
    """This user is over a limit, and may try again later."""


class Blocked(Refused):
    """A guardrail raises this to stop a message or an answer. The user reads the message."""


class StorageError(MapaeError):
    """The journal cannot be read or written."""


class Tampered(StorageError):
    """The journal's stored data differs from what was written."""


class NotAnswered(MapaeError):
    """Raised by `Outcome.raise_for_status` for a run that has no answer. `run` is its id."""

    def __init__(self, message: str, run: str = "") -> None:
        super().__init__(message)
        self.run = run


class RunStopped(NotAnswered):
    """The run ended without an answer. `stop_reason` says why."""

    def __init__(self, message: str, run: str = "", stop_reason: str = "") -> None:
        super().__init__(message, run)
        self.stop_reason = stop_reason


class RunWaiting(NotAnswered):
    """The run waits, usually for an approval. `calls` holds the ids of the waiting calls."""

    def __init__(self, message: str, run: str = "", calls: Iterable[str] = ()) -> None:
        super().__init__(message, run)
        self.calls = list(calls)


def did_you_mean(name: str, choices: Iterable[str], max_hints: int = 1) -> str:
    """Return a hint to append to an error, or "" if no choice is close to `name`."""
    by_lower = {choice.lower(): choice for choice in choices}
    close = get_close_matches(name.lower()[:200], by_lower, n=max_hints, cutoff=0.5)
    return f" Did you mean {' or '.join(repr(by_lower[c]) for c in close)}?" if close else ""
