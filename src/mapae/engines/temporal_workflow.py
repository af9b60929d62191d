"""The Temporal workflow of a run that is active or has a wake time. It holds only the run's id."""

from contextlib import suppress
from datetime import timedelta

from temporalio import workflow
from temporalio.common import RetryPolicy

HEARTBEAT_TIMEOUT = timedelta(seconds=6)
"""A worker that sends no heartbeat for this long loses its runs."""

_RETRY = RetryPolicy(initial_interval=timedelta(seconds=0.5), maximum_interval=timedelta(seconds=5))


@workflow.defn(name="run")
class RunWorkflow:
    def __init__(self) -> None:
        self._woken = False

    @workflow.signal
    def wake(self) -> None:
        self._woken = True

    @workflow.run
    async def run(self, run: str) -> None:
        while not workflow.info().is_continue_as_new_suggested():
            self._woken = False
            seconds: float | None = await workflow.execute_activity(
                "advance",
                run,
                start_to_close_timeout=timedelta(days=7),  # the run's own limits come first
                heartbeat_timeout=HEARTBEAT_TIMEOUT,
                retry_policy=_RETRY,
            )
            if seconds is None and not self._woken:
                return  # the next wake starts it again
            if seconds:
                with suppress(TimeoutError):
                    await workflow.wait_condition(lambda: self._woken, timeout=seconds)
        workflow.continue_as_new(run)
