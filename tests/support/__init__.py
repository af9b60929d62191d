"""Helpers that most tests use: a config, scripts for the model, and ways to read an outcome."""

import asyncio
import os

import pytest

from mapae import Config


def needs(found, reason):
    """Returns `found`. If it is missing, the test is skipped, or fails in CI."""
    if not found:
        (pytest.fail if os.environ.get("CI") else pytest.skip)(reason)
    return found


USERS = {
    "kim": {"roles": ["support"], "tenant": "seoul"},
    "han": {"roles": ["support"], "tenant": "seoul"},
    "lee": {"roles": ["approver"], "tenant": "seoul"},
    "park": {"roles": ["approver"], "tenant": "seoul"},
    "choi": {"roles": ["approver"], "tenant": "seoul"},
    "yoon": {"roles": ["support", "approver"], "tenant": "busan"},
}


def config_for(storage, **sections):
    """Returns a config with the test users. Replace its default model with a scripted one."""
    base = {
        "models": {"default": {"url": "http://127.0.0.1:9/v1", "name": "scripted"}},
        "users": USERS,
        "default_user": "kim",
        "storage": storage,
    }
    return Config.model_validate(base | sections)


def in_turn(*replies):
    """Returns a script that gives these replies in order after each user message.

    It counts the replies in the request and keeps no state, so it also works after a resume.
    """

    def script(request):
        roles = [message.role for message in request.messages]
        since_user = roles[len(roles) - roles[::-1].index("user") :]
        return replies[min(since_user.count("assistant"), len(replies) - 1)]

    return script


def results(outcome):
    return [event for event in outcome.events if event.type == "tool_result"]


def statuses(outcome):
    return [result.status for result in results(outcome)]


def approval_request(outcome):
    """Returns the run's latest `approval_needed` event."""
    return [event for event in outcome.events if event.type == "approval_needed"][-1]


async def call_and_confirm(runtime, tool, arguments):
    """Makes one call as an outside agent would, and confirms it as the requester if needed."""
    outcome = await runtime.wait((await runtime.call(tool, arguments)).run)
    if outcome.waiting and outcome.waiting[0].reason == "approval":
        return await approve(runtime, outcome, None)
    return outcome


async def approve(runtime, outcome, *people):
    """Approves the first waiting call as each person, and returns the next outcome."""
    for person in people:
        await runtime.approve(outcome.waiting[0].call, person)
        latest = await runtime.wait(outcome.run)
    return latest


async def until(condition, seconds=60):
    """Polls `condition()`, and returns its first true result."""
    async with asyncio.timeout(seconds):
        while not (result := condition()):
            await asyncio.sleep(0.02)
    return result
