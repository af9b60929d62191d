"""A server starts a scheduled run, and tells its user of the result."""

import asyncio
import json

import time_machine
from support import in_turn, until

from mapae import tool
from mapae.testing import call


async def test_a_scheduled_change_waits_and_its_result_reaches_chat_and_webhook(
    slack, serve, hook, monkeypatch
):
    @tool(risk="critical")
    def close_day() -> str:
        """Close the day's books."""
        return "closed"

    monkeypatch.setattr("mapae.runtime.watcher.POLL_SECONDS", 0.03)
    settings, requests = hook
    schedules = {"evening": {"cron": "0 18 * * *", "user": "kim", "message": "Close the day."}}
    with time_machine.travel("2027-01-04T17:00+00:00") as clock:
        script = in_turn(call("close_day"), "Closed.")
        sections = {"schedules": schedules, "server": settings, "timezone": "UTC"}
        runtime = (await slack.serve(serve, script, close_day, **sections)).runtime
        while not await runtime.store.namespace("schedules").items():
            await asyncio.sleep(0.02)
        clock.shift(3600)
        for approver in ("ULEE", "UPARK"):
            await slack.press(approver, await slack.post(approver, "Approval needed"))
        assert (await slack.post("UKIM", "Closed."))["text"].startswith("[evening]")
        await until(lambda: any(b"scheduled_run_ended" in sent.body for sent in requests))
    [run] = await runtime.runs()
    ended = next(json.loads(sent.body) for sent in requests if b"scheduled_run" in sent.body)
    expected = {"schedule": "evening", "run": run.id, "user": "kim", "status": "answered"}
    assert expected.items() <= ended.items()
