"""Any order of proposals, votes, expiries, cancels and crashes keeps promises 1 to 3."""

import asyncio
import tempfile
from contextlib import AsyncExitStack, suppress
from datetime import UTC, datetime, timedelta

import time_machine
from hypothesis import settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, invariant, precondition, rule
from support import config_for

from mapae import Context, Runtime, tool
from mapae.errors import Refused, StorageError
from mapae.testing import ScriptedModel, call
from mapae.tools import NoReply

CAP = 4
ELIGIBLE = {"lee", "park", "choi"}
people = st.sampled_from(["lee", "park", "choi", "kim", "yoon"])
picks = st.integers(0, 9)


def model(request):
    last = request.messages[-1]
    return call("pay", amount=int(last.content)) if last.role == "user" else "All paid."


class Promises(RuleBasedStateMachine):
    def __init__(self):
        super().__init__()
        self.folder = tempfile.TemporaryDirectory()
        self.travel = time_machine.travel(datetime.now(UTC))
        self.clock = self.travel.start()
        self.loop = asyncio.Runner()
        self.stack = AsyncExitStack()
        self.amounts = {}  # by run: what was proposed
        self.ledger = []  # (call, amount, what the people had said by then)
        self.said = {}  # by call: accepted approvals, and what ended it
        self.lose_reply = False
        self.writes_left = None
        self.loop.run(self.open())

    async def open(self):
        @tool(risk="critical", cap={"sum": "args.amount", "max": CAP, "within": "5y"})
        async def pay(amount: int, ctx: Context) -> str:
            self.ledger.append((ctx.call, amount, set(self.said.get(ctx.call, ()))))
            if self.lose_reply:
                raise NoReply
            return "paid"

        config = config_for({"url": f"sqlite:///{self.folder.name}/data/mapae.db"})
        opening = Runtime.open(config, tools=[pay], models={"default": ScriptedModel(model)})
        self.runtime = await self.stack.enter_async_context(opening)
        write = self.runtime.journal.database.write

        async def dying_write(work, **options):
            if self.writes_left is not None:
                self.writes_left -= 1
                if self.writes_left < 0:
                    raise StorageError("The process is dead.")
            return await write(work, **options)

        self.runtime.journal.database.write = dying_write

    def act(self, action, accepted=lambda cursor: None):
        async def go():
            try:
                with suppress(Refused):
                    cursor = await action
                    accepted(cursor)
                    await self.runtime.wait(cursor.run)
            except StorageError:
                await self.stack.aclose()
                self.writes_left = None
                await self.open()

        self.loop.run(go())

    def pick(self, n):
        run = list(self.amounts)[-1 - n % min(len(self.amounts), 3)]
        return run, f"{run}-1"

    def note(self, id, word):
        return lambda cursor: self.said.setdefault(id, set()).add(word)

    @rule(amount=st.integers(1, 3))
    def propose(self, amount):
        self.act(self.runtime.start(str(amount)), lambda c: self.amounts.update({c.run: amount}))

    @precondition(lambda self: self.amounts)
    @rule(n=picks, voters=st.lists(people, min_size=1, max_size=4), lose_reply=st.booleans())
    def vote(self, n, voters, lose_reply):
        run, id = self.pick(n)
        self.lose_reply = lose_reply
        for person in voters if self.state(run).calls else ():
            self.act(self.runtime.approve(id, person), self.note(id, person))

    @precondition(lambda self: self.amounts)
    @rule(n=picks, person=people)
    def deny(self, n, person):
        run, id = self.pick(n)
        if self.state(run).calls:
            self.act(self.runtime.deny(id, person), self.note(id, "ended"))

    @precondition(lambda self: self.amounts)
    @rule(n=picks)
    def cancel(self, n):
        run, id = self.pick(n)
        self.act(self.runtime.cancel(run), self.note(id, "ended"))

    @rule()
    def expire(self):
        for pending in self.loop.run(self.runtime.approvals()):
            self.note(pending.call, "ended")(None)
        self.clock.shift(timedelta(hours=25))

    @rule(writes=st.integers(0, 9))
    def crash_soon(self, writes):
        self.writes_left = writes

    @precondition(lambda self: self.amounts)
    @rule(n=picks)
    def resume(self, n):
        self.act(self.runtime.resume(self.pick(n)[0]))

    def state(self, run):
        return self.loop.run(self.runtime.journal.load(run)).state

    @invariant()
    def what_ran_was_approved_and_ran_once(self):
        assert len({id for id, _, _ in self.ledger}) == len(self.ledger)
        assert sum(amount for _, amount, _ in self.ledger) <= CAP
        for id, amount, said in self.ledger:
            assert amount == self.amounts[id.rpartition("-")[0]]
            assert len(said) >= 2 and said <= ELIGIBLE

    @invariant()
    def receipts_never_contradict_the_ledger(self):
        paid = {id for id, _, _ in self.ledger}
        for run in list(self.amounts)[-3:]:
            for receipt in self.state(run).receipts:
                assert receipt.status == "unknown" or (receipt.status == "ok") == (
                    receipt.call in paid
                )

    def teardown(self):
        try:
            self.writes_left = None
            for run in self.amounts:
                self.act(self.runtime.resume(run))
                assert self.state(run).at_rest
            self.what_ran_was_approved_and_ran_once()
        finally:
            self.loop.run(self.stack.aclose())
            self.loop.close()
            self.travel.stop()
            self.folder.cleanup()


TestPromises = Promises.TestCase
TestPromises.settings = settings(max_examples=25, stateful_step_count=25)
