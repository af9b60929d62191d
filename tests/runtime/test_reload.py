"""A runtime takes up edits to its file, as a whole or not at all."""

import asyncio
import json
from contextlib import AsyncExitStack

import pytest
import yaml
from support import USERS, approve, in_turn, results, statuses

from mapae import Runtime, tool
from mapae.audit import Query
from mapae.config import loader
from mapae.errors import ConfigError, Conflict, Refused, UsageError
from mapae.server.auth.tokens import TokenStore
from mapae.testing import ScriptedModel, call
from mapae.users import User

REFUND = {"order_id": "O-17", "amount": 39000}
LIMIT = {"refund": {"require": [{"rule": "args.amount <= 100", "else": "Too much."}]}}


def without(name):
    return {other: user for other, user in USERS.items() if other != name}


class Project:
    def __init__(self, file, storage, stack, tools):
        self.file, self._storage, self._stack, self._tools = file, storage, stack, tools

    def write(self, **sections):
        model = {"url": "http://127.0.0.1:9/v1", "name": "scripted"}
        base = {"models": {"default": model}, "users": USERS, "storage": self._storage}
        self.file.write_text(yaml.safe_dump(json.loads(json.dumps(base | sections))))

    def spoil(self):
        self.file.write_text(self.file.read_text() + "tols: {}\n")

    async def open(self, script=(), *tools, **sections):
        self.write(**sections)
        models = {"default": ScriptedModel(script)}
        opening = Runtime.open(self.file, tools=[*self._tools, *tools], models=models)
        return await self._stack.enter_async_context(opening)


@pytest.fixture
async def project(tmp_path, storage, shop, monkeypatch):
    monkeypatch.setattr(loader, "SETTLE_SECONDS", 0.01)
    monkeypatch.setattr("mapae.runtime.watcher.POLL_SECONDS", 0.05)
    async with AsyncExitStack() as stack:
        yield Project(tmp_path / "mapae.yaml", storage, stack, shop.tools)


async def propose(runtime, tool="refund", arguments=REFUND):
    return await runtime.wait((await runtime.call(tool, arguments, user="kim")).run)


async def ended(runtime, outcome):
    """With no call that would itself look at the file."""
    async with asyncio.timeout(30):
        while not (outcome := await runtime.outcome(outcome.run)).ending:
            await asyncio.sleep(0.02)
    return outcome


async def test_a_waiting_change_meets_the_new_limit(project, shop):
    runtime = await project.open()
    outcome = await approve(runtime, await propose(runtime), "lee")
    project.write(tools=LIMIT)
    assert results(await approve(runtime, outcome, "park"))[0].result == "Too much."
    assert shop.ledger == []


async def test_an_edit_in_the_middle_of_a_run_applies_to_its_next_call(project, shop):
    @tool(risk="read", trusted=True)
    async def edit() -> str:
        project.write(tools={"add_note": {"require": [{"rule": "false"}]}})
        return "edited"

    runtime = await project.open(in_turn(call("edit"), call("add_note", text="Hi"), "No."), edit)
    outcome = await runtime.run("Note Hi", user="kim")
    assert (outcome.status, statuses(outcome), shop.ledger) == ("answered", ["ok", "denied"], [])
    assert not [event for event in outcome.events if event.type == "waiting"]


async def test_an_edit_during_a_precheck_is_seen_before_the_change(project, shop):
    @tool(risk="read")
    async def look() -> str:
        project.write(tools={"add_note": {"require": [{"rule": "false"}]}})
        return "found"

    script, tools = in_turn(call("add_note", text="Hi"), "No."), {"precheck": {"tool": "look"}}
    runtime = await project.open(script, look, tools={"add_note": tools})
    assert statuses(await runtime.run("Note Hi", user="kim")) == ["denied"]
    assert shop.ledger == []


async def test_a_removed_approver_no_longer_counts_and_a_new_one_does(project, shop):
    runtime = await project.open()
    outcome = await approve(runtime, await propose(runtime), "lee")
    project.write(users=without("lee") | {"seo": USERS["lee"]})
    with pytest.raises(Refused, match="takes the role"):
        await runtime.deny(outcome.waiting[0].call, "lee")
    assert (await approve(runtime, outcome, "park")).status == "waiting"
    assert statuses(await approve(runtime, outcome, "seo")) == ["ok"]


async def test_a_revoked_vote_stops_counting_and_can_be_cast_again(project, shop):
    runtime = await project.open()
    outcome = await approve(runtime, await propose(runtime), "lee")
    await TokenStore(runtime.config, runtime.store).revoke_user("lee")
    assert (await approve(runtime, outcome, "park")).status == "waiting"
    assert (await runtime.approvals())[0].signed == ["park"]
    assert statuses(await approve(runtime, outcome, "lee")) == ["ok"]


async def test_a_removed_requesters_change_ends_by_itself(project, shop):
    runtime = await project.open()
    outcome = await propose(runtime)
    project.write(users=without("kim"))
    assert statuses(await ended(runtime, outcome)) == ["denied"]
    assert await runtime.approvals() == shop.ledger == []


async def test_a_server_ends_a_revoked_requesters_change_but_not_a_later_one(project, shop):
    runtime = await project.open()
    working, outcome = asyncio.create_task(runtime.work()), await propose(runtime)
    await TokenStore(runtime.config, runtime.store).revoke_user("kim")
    assert statuses(await ended(runtime, outcome)) == ["denied"]
    assert statuses(await approve(runtime, await propose(runtime), "lee", "park")) == ["ok"]
    working.cancel()
    await asyncio.wait([working])


@pytest.mark.parametrize("fault", ["key", "rule", "missing"])
async def test_while_the_file_is_invalid_reads_go_on_and_changes_wait(project, shop, caplog, fault):
    runtime = await project.open()
    outcome = await propose(runtime)
    if fault == "rule":  # found only once the rest has been built
        project.write(users=without("lee"), tools={"refund": {"require": [{"rule": "nw > 1"}]}})
    else:
        project.spoil() if fault == "key" else project.file.unlink()
    held = await approve(runtime, outcome, "lee", "park")
    assert ([wait.reason for wait in held.waiting], shop.ledger) == (["config"], [])
    assert statuses(await propose(runtime, "get_order", {"order_id": "O-17"})) == ["ok"]
    with pytest.raises(ConfigError, match=r"mapae\.yaml"):
        await runtime.reload()
    with pytest.raises(Conflict, match="config"):
        await runtime.resolve(outcome.waiting[0].call, "lee", done=False)
    assert caplog.text.count("was not applied") == 1
    assert "lee" in runtime.config.users

    project.write()
    assert statuses(await ended(runtime, outcome)) == ["ok"]
    assert len(shop.ledger) == 1


async def test_a_half_written_file_is_not_taken_up(project, shop, monkeypatch):
    monkeypatch.setattr(loader, "SETTLE_SECONDS", 0.25)
    runtime = await project.open(tools=LIMIT)
    whole = project.file.read_text()
    project.file.write_text(whole[: whole.index("tools:")])
    asyncio.get_running_loop().call_later(0.02, project.file.write_text, whole)
    assert results(await propose(runtime))[0].result == "Too much."


async def test_a_reload_is_on_record_and_says_what_needs_a_restart(project, caplog):
    runtime = await project.open()
    project.write(users=without("han"), tools=LIMIT, server={"runs_at_once": 1})
    assert await runtime.reload() == ["server"]
    assert "`server` need a restart" in caplog.text
    assert runtime.config.server.runs_at_once != 1
    entries = [entry for trail in await runtime.audit.search(Query()) for entry in trail.entries]
    facts = [json.loads(e.details)["details"] for e in entries if e.outcome == "config_reloaded"]
    assert facts[-1] | {"sha256": ""} == {
        "sha256": "",
        "sections": ["users", "tools"],
        "users": ["han"],
        "tools": ["refund"],
        "needs_restart": ["server"],
    }


async def test_a_source_is_kept_until_it_or_its_file_changes(project):
    code = "from mapae import tool\nseen = []\n@tool(risk='read')\ndef count() -> int:\n"
    file = project.file.with_name("counter.py")
    file.write_text(code + "    seen.append(1)\n    return len(seen)\n")
    sources = {"counter": {"python": file.name}}
    runtime = await project.open(sources=sources)
    for expected, tools in ((1, {}), (2, {"count": {"trusted": True}}), (3, LIMIT)):
        project.write(sources=sources, tools=tools)
        assert results(await propose(runtime, "count", {}))[0].result == expected
    file.write_text(code + "    return 100\n")
    await runtime.reload()
    assert results(await propose(runtime, "count", {}))[0].result == 100


async def test_a_file_that_holds_a_value_is_watched_too(project):
    (zone := project.file.with_name("zone")).write_text("UTC\n")
    runtime = await project.open(timezone="${file:zone}")
    zone.write_text("Asia/Seoul\n")
    await runtime.refresh()
    assert runtime.config.timezone == "Asia/Seoul"


@pytest.mark.parametrize("nobody", ["", " ", User(id="")])
async def test_an_empty_name_is_not_the_default_user(project, shop, nobody):
    runtime = await project.open(default_user="lee")
    waiting = (await propose(runtime)).waiting[0].call
    for act in (runtime.run("Hi", user=nobody), runtime.approve(waiting, nobody)):
        with pytest.raises(UsageError, match="name is empty"):
            await act
    assert (await runtime.approvals())[0].signed == []
