"""What the tests share."""

import os

import pytest

from mapae import Config


def needs(found, reason):
    """Skip on a user's machine where a program is missing. In CI that is a failure."""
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
    """A config whose default model is to be replaced by a scripted one."""
    base = {
        "models": {"default": {"url": "http://127.0.0.1:9/v1", "name": "scripted"}},
        "users": USERS,
        "default_user": "kim",
        "storage": storage,
    }
    return Config.model_validate(base | sections)


def in_turn(*replies):
    """A script that finds its place from the request, so that it works again after a resume."""

    def script(request):
        roles = [message.role for message in request.messages]
        since_user = roles[len(roles) - roles[::-1].index("user") :]
        return replies[min(since_user.count("assistant"), len(replies) - 1)]

    return script


def results(outcome):
    return [event for event in outcome.events if event.type == "tool_result"]


def statuses(outcome):
    return [result.status for result in results(outcome)]


def asked(outcome):
    """The latest request for approval."""
    return [event for event in outcome.events if event.type == "approval_needed"][-1]


async def confirmed(runtime, tool, arguments):
    """One call from an outside agent. The requester confirms it where that is asked."""
    outcome = await runtime.wait((await runtime.call(tool, arguments)).run)
    if outcome.waiting and outcome.waiting[0].reason == "approval":
        return await approve(runtime, outcome, None)
    return outcome


async def approve(runtime, outcome, *people):
    for person in people:
        await runtime.approve(outcome.waiting[0].call, person)
        latest = await runtime.wait(outcome.run)
    return latest
