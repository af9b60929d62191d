"""Errors that a person reads: one sentence each, with the exit status that goes with it."""

from collections.abc import Iterable
from difflib import get_close_matches


class MapaeError(Exception):
    exit_status = 1


class UsageError(MapaeError):
    """The request itself is wrong."""

    exit_status = 2


class ConfigError(UsageError):
    """The config, or a file that it names, is wrong."""


class NotFound(UsageError):
    """No such run, call or conversation, or none that this user may know of."""


class Refused(MapaeError):
    """The request is well formed, but this person may not do it, or not now."""


class Conflict(Refused):
    """This person may, but not now: it was done already, or is no longer open."""


class Busy(Refused):
    """This user is over a limit, and may try again later."""


class Blocked(Refused):
    """A guardrail raises this to stop a message or an answer. The user reads the message."""


class StorageError(MapaeError):
    """The journal cannot be read or written."""


class Tampered(StorageError):
    """What is stored is not what was written."""


def did_you_mean(name: str, choices: Iterable[str], most: int = 1) -> str:
    """A sentence to append to an error, or nothing when no choice comes close."""
    by_lower = {choice.lower(): choice for choice in choices}
    close = get_close_matches(name.lower()[:200], by_lower, n=most, cutoff=0.5)
    return f" Did you mean {' or '.join(repr(by_lower[c]) for c in close)}?" if close else ""
