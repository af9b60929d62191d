"""Exceptions that reject a call, suspend a run or abort it."""

import asyncio

from mapae.journal.event_values import Status
from mapae.journal.events import StopReason, Waiting


class CallRejected(Exception):
    """Goes back to the model under the call's id, with a reason that it can act on."""

    def __init__(self, status: Status, stage: str, reason: str) -> None:
        super().__init__(reason)
        self.status: Status = status
        self.stage = stage


class StaleCheck(Exception):
    """Something changed between a check and the commit, so the checks start again."""


# These are no `Exception`, so that a pattern's own error handling lets them through.


class RunSuspended(BaseException):
    """A step needs a person. The run unwinds, and holds nothing while it waits."""

    def __init__(self, *waits: Waiting) -> None:
        super().__init__()
        self.waits = waits


class RunAborted(BaseException):
    def __init__(self, reason: StopReason, message: str) -> None:
        super().__init__(message)
        self.reason: StopReason = reason


class Failed(RunAborted):
    """One agent got nowhere. The pattern above it may catch this and go on."""


def is_task_cancelled() -> bool:
    """Whether this task was cancelled, as opposed to something that it awaited."""
    task = asyncio.current_task()
    return task is not None and task.cancelling() > 0
