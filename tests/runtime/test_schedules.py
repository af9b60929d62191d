import asyncio
from datetime import datetime
from zoneinfo import ZoneInfo

import pytest
import time_machine
from pydantic import ValidationError
from support import config_for

from mapae.config.schedules import Schedule, next_tick
from mapae.errors import ConfigError, StorageError
from mapae.runtime.scheduler import Scheduler

MORNING = {"cron": "0 8 * * 1-5", "user": "kim", "message": "List failed payments."}


def seoul(time):
    return time_machine.travel(datetime.fromisoformat(f"2027-01-{time}+09:00").timestamp())


@pytest.fixture
def server(open_runtime):
    """`await server(**edits)` is a runtime whose `poll()` is one pass of its scheduler."""

    async def server(dies=False, **edits):
        runtime = await open_runtime(
            lambda _: "None failed.", timezone="Asia/Seoul", schedules={"morning": MORNING | edits}
        )

        async def start(user, request):
            run = (await runtime._start(user, request)).run
            await runtime.wait(run)
            if dies:
                raise StorageError("The server died.")
            return run

        scheduler = Scheduler(runtime.store, start)
        runtime.poll = lambda: scheduler.start_due(runtime.config)
        return runtime

    return server


async def count_after(time, *servers):
    with seoul(time):
        await asyncio.gather(*(server.poll() for server in servers))
    return len(await servers[0].runs())


async def test_each_tick_starts_one_run_and_missed_ticks_give_one(server):
    servers = [await server(), await server()]
    expected = {"04T07:00": 0, "04T07:59": 0, "04T08:00": 1, "04T08:01": 1, "05T08:00": 2}
    assert {time: await count_after(time, *servers) for time in expected} == expected
    restarted = [await server(), await server()]
    expected = {"09T12:00": 3, "09T12:01": 3, "10T08:00": 3, "11T08:00": 4}
    assert {time: await count_after(time, *restarted) for time in expected} == expected
    run = (await servers[0].runs())[0]
    assert (run.user, run.status) == ("kim", "answered")
    notice = (await servers[0].events(run.id, everything=True))[1]
    assert (notice.kind, notice.details) == ("scheduled", {"schedule": "morning"})


@pytest.mark.parametrize("edits", [{}, {"message": "Edited."}])
async def test_a_server_that_dies_after_starting_a_run_causes_no_second(server, edits):
    dying, other = await server(dies=True), await server(**edits)
    assert [await count_after(time, dying) for time in ("04T07:00", "04T08:00")] == [0, 1]
    assert [await count_after(time, other) for time in ("04T08:01", "05T08:00")] == [1, 2]


async def test_an_edited_cron_line_counts_from_the_edit_on_every_server(server):
    stale, edited = await server(), await server(cron="0 9 * * *")
    assert [await count_after(time, stale) for time in ("04T07:00", "04T08:00")] == [0, 1]
    assert await count_after("04T10:00", edited) == 1
    assert [await count_after(time, stale) for time in ("05T08:00", "05T09:00")] == [1, 2]


@pytest.mark.parametrize(
    ("cron", "after", "tick"),
    [
        ("30 2 * * *", "2027-03-14T01:00-05:00", "2027-03-14T03:00-04:00"),
        ("30 1 * * *", "2027-11-07T01:00-04:00", "2027-11-07T01:30-04:00"),
        ("30 1 * * *", "2027-11-07T01:10-05:00", "2027-11-08T01:30-05:00"),
        ("30 * * * *", "2027-11-07T01:30-04:00", "2027-11-07T01:30-05:00"),
    ],
)
def test_daylight_saving_neither_drops_nor_repeats_a_tick(cron, after, tick):
    after, tick = (datetime.fromisoformat(time).timestamp() for time in (after, tick))
    assert next_tick(cron, ZoneInfo("America/New_York"), after) == tick


@pytest.mark.parametrize(
    ("edits", "problem"),
    [
        ({"cron": "0 0 8 * * *"}, "five fields"),
        ({"cron": "0 25 * * *"}, "bad hour"),
        ({"cron": "0 0 */31 2 1#5"}, "no date matches"),
        ({"message": " "}, "empty"),
        ({"user": "kin"}, "no user 'kin'"),
        ({"agent": "desk"}, "no agent 'desk'"),
    ],
)
def test_a_wrong_schedule_stops_start_up(storage, edits, problem):
    with pytest.raises((ConfigError, ValidationError), match=problem):
        config_for(storage, schedules={"morning": MORNING | edits})


def test_an_alias_is_a_cron_line():
    assert Schedule(**MORNING | {"cron": "@Daily"}).cron == "0 0 * * *"
