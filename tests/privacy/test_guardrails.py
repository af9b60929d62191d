"""Operators' checks on messages and answers."""

import pytest

from mapae.errors import Refused
from mapae.journal.event_values import Note
from mapae.testing import call

NO_TIPS = {"pattern": "(?i)stock tip", "say": "We give no stock tips."}
CHECKS = """
from mapae import Blocked

async def no_promises(text):
    if "guarantee" in text:
        raise Blocked("No promises.")
    return text + " Call 010-1234-5678."

def broken(text):
    return True
"""


async def findings(runtime, run):
    events = await runtime.events(run, everything=True)
    return [tuple(event.details.values()) for event in events if event.type == "notice"]


def read(runtime):
    return repr(runtime.model.requests)


async def test_a_blocked_message_never_reaches_the_model(open_runtime):
    runtime = await open_runtime(["hello"], privacy={"guardrails": {"tips": NO_TIPS}})
    blocked = await runtime.run("A ＳＴＯＣＫ t\u200bip, please")
    assert (blocked.ending.stop_reason, blocked.ending.message) == ("blocked", NO_TIPS["say"])
    assert await findings(runtime, blocked.run) == [("tips", "message", "blocked")]

    history = [Note(source="history", text="Earlier: a stock tip, please")]
    later = await runtime.run("hi", conversation=blocked.conversation, notes=history)
    assert later.content == "hello" and "please" not in read(runtime)


async def test_a_rewritten_message_goes_on(open_runtime):
    rail = {"pattern": r"\[RRN_\w+\]", "replace": "(removed)", "checks": ["message"]}
    runtime = await open_runtime(["ok"], privacy={"guardrails": {"rrn": rail}})
    outcome = await runtime.run("I am 900101-1234567.")
    assert outcome.content == "ok" and "I am (removed)." in read(runtime)
    assert await findings(runtime, outcome.run) == [("rrn", "message", "rewritten")]


async def test_a_reply_is_a_message_too(open_runtime):
    runtime = await open_runtime(
        [call("ask_user", question="Which?"), "done"],
        agents={"default": {"ask_user": True}},
        privacy={"guardrails": {"tips": NO_TIPS}},
    )
    outcome = await runtime.run("help")
    with pytest.raises(Refused, match="no stock tips"):
        await runtime.reply(outcome.waiting[0].call, "a stock tip")
    await runtime.reply(outcome.waiting[0].call, "the first")
    assert (await runtime.wait(outcome.run)).content == "done"
    assert await findings(runtime, outcome.run) == [("tips", "reply", "blocked")]


@pytest.mark.parametrize(
    ("check", "said", "content", "action"),
    [
        ("no_promises", "It may rise.", "It may rise. Call 010-****-5678.", "rewritten"),
        ("no_promises", "I guarantee that it will rise.", "", "blocked"),
        ("broken", "I guarantee that it will rise.", "", "failed"),
    ],
)
async def test_an_answer_is_checked_before_anyone_sees_it(
    open_runtime, tmp_path, check, said, content, action
):
    (tmp_path / "checks.py").write_text(CHECKS)
    rail = {"python": f"{tmp_path}/checks.py:{check}", "checks": ["answer"]}
    runtime = await open_runtime([said], privacy={"guardrails": {"mine": rail}})
    cursor = await runtime.start("Will it rise?")
    started, ending = [event async for event in runtime.follow(cursor.run)]
    assert ending.content == content and "guarantee" not in repr([started, ending])
    assert getattr(ending, "stop_reason", "") == ("" if content else "blocked")
    assert await findings(runtime, cursor.run) == [("mine", "answer", action)]
