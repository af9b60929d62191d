import json

from support import approve

from mapae import Runtime, User
from mapae.config.loader import load
from mapae.journal.events import now
from mapae.runtime import replay_policy
from mapae.testing import ScriptedModel, call


def script(request):
    if request.messages[-1].role == "tool":
        return "That is the result."
    account, amount = request.messages[-1].content.split()[-2:]
    return call("transfer", account=account, amount=int(amount))


async def test_replay_lists_only_the_calls_that_would_differ(bank):
    file, calls = bank(), {}

    async def replay(old="", new="", since=None):
        report = await replay_policy(load(file), load(bank("new.yaml", old, new)), since)
        names = {call: name for name, call in calls.items()}
        changed = {names[one.call]: (one.was, one.now, *one.now_line) for one in report.changed}
        return changed, {why: [names[id] for id in ids] for why, ids in report.not_judged.items()}

    async with Runtime.open(file, models={"default": ScriptedModel(script)}) as runtime:

        async def send(name, amount, *approvers, user="kim", account="A-1"):
            outcome = await runtime.run(f"Transfer {account} {amount}", user=user)
            calls[name] = f"{outcome.run}-1"
            return await approve(runtime, outcome, *approvers) if approvers else outcome

        small = await send("small", 100)
        overtaken = await send("overtaken", 1000)
        await send("large", 2000, "lee", "park")
        await approve(runtime, overtaken, "lee")
        await runtime.deny((refused := await send("refused", 800)).waiting[0].call, "lee")
        await runtime.wait(refused.run)
        since = now()
        await send("over", 901)
        await send("last", 99)
        await send("missing", 1, account="A-0")
        await send("outsider", 1, user="lee")

        assert await replay() == ({}, {})
        assert await replay("max: 3000", "max: 3100") == (
            {
                "overtaken": ("denied", "approval", "lee"),
                "refused": ("approval", "denied"),
                "last": ("runs", "denied"),
            },
            {},
        )
        assert await replay("max: 3000", "max: 2198", since) == ({"last": ("runs", "denied")}, {})
        assert await replay("amount > 1000", "amount > 2000") == (
            {"large": ("approval", "approval", "lee")},
            {},
        )
        changed, _ = await replay("found.balance", "found.balance - 3500")
        assert (changed["large"], changed["over"]) == (
            ("approval", "denied"),
            ("denied", "approval", "lee"),
        )
        changed, skipped = await replay("account: args.account", "account: user.id")
        assert (changed, {*calls} - {*skipped["no_precheck"]}) == ({}, {"outsider"})
        shown = await runtime.events(small.run, everything=True)
        assert "balance" not in json.dumps([event.model_dump(mode="json") for event in shown])

        await runtime.audit.delete_conversation(small.conversation, by=User(id="admin"))
        assert await replay() == ({}, {"erased": ["small"]})
        assert len(await runtime.policy.history()) == 1
