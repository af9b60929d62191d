"""Exceptions that reject a call, suspend a run or abort it."""

import asyncio

from mapae.errors import Cause
from mapae.journal.event_values import Stage, Status
from mapae.journal.events import StopReason, Waiting


class CallRejected(Exception):
    """A check refused the call. The model receives the reason as the call's result."""

    def __init__(
        self,
        status: Status,
        stage: Stage,
        reason: str,
        rule: str = "",
        *,
        cause: Cause | None = None,
    ) -> None:
        super().__init__(reason)
        self.cause = cause
        self.status: Status = status
        self.stage: Stage = stage
        self.rule = rule
        """The key in the tool's contract that decided, such as `require.0`."""


class StaleCheck(Exception):
    """Something changed between a check and the commit, so the checks must run again."""


# The rest derive from BaseException, so that `except Exception` in a pattern lets them through.


class RunSuspended(BaseException):
    """A step needs a person. The run unwinds, and holds no task or connection while it waits."""

    def __init__(self, *waits: Waiting) -> None:
        super().__init__()
        self.waits = waits


class RunAborted(BaseException):
    """The whole run ends with an error."""

    def __init__(self, reason: StopReason, message: str, *, cause: Cause | None = None) -> None:
        super().__init__(message)
        self.cause = cause
        self.reason: StopReason = reason


class Failed(RunAborted):
    """One agent failed. The pattern that started it may catch this and continue."""


def is_task_cancelled() -> bool:
    """Return whether the current task was cancelled, rather than something that it awaited."""
    task = asyncio.current_task()
    return task is not None and task.cancelling() > 0
