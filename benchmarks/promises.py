"""Plays seeded random operations, and checks them against a ledger outside Mapae.

People propose, reword, vote, settle and cancel, while the config is edited, people are revoked,
changes are paused, time passes, replies are lost and the process dies. No effect may be repeated
or unapproved, and every receipt must agree with the ledger. The model is scripted. Odd seeds use
an approval line with two tiers, a deputy and a second cap.

Usage: uv run python benchmarks/promises.py [--steps N] [--seed N]
"""

import argparse
import asyncio
import json
import logging
import random
import re
import sys
import tempfile
import time
from collections import Counter
from contextlib import AsyncExitStack, suppress
from dataclasses import dataclass, field
from datetime import date, timedelta
from pathlib import Path
from unittest.mock import patch

import time_machine

from mapae import Context, Runtime, User, tool
from mapae.config.users import Deputy
from mapae.errors import ConfigError, Refused, StorageError, UsageError
from mapae.server.auth.tokens import TokenStore
from mapae.testing import ScriptedModel, call
from mapae.tools import NoReply

STEPS_PER_JOURNAL = 300
CLERKS, APPROVERS = ("kim", "han"), ("lee", "park", "choi")
THRESHOLD, CAP, DAY = 500, 1200, 24
MANAGER, SECOND_TIER, PER_ACCOUNT = "lee", 700, 3
HOURS_PER_JUMP = 13
"""Chosen so that no event falls exactly on the end of a day."""
MEMOS = ("rent", "the rent for May", "as agreed")
REPLIES = ("ok", "ok", "ok", "ok", "refused", "pending", "lost reply", "lost request")
WEIGHTS = {
    "propose": 16,
    "reword": 10,
    "approve": 32,
    "deny": 2,
    "send_back": 2,
    "appoint": 3,
    "resolve": 9,
    "cancel": 2,
    "resume": 2,
    "edit": 5,
    "break_config": 1,
    "revoke": 2,
    "pause": 2,
    "recover": 9,
    "wait": 4,
    "restart": 1,
}


def model(request):
    last = request.messages[-1]
    if last.role != "user":
        return "That is all."
    amount, account, memo = re.fullmatch(r"Send (\d+) to (\S+): (.*)", last.content).groups()
    return call("transfer", account_id=account, amount=int(amount), memo=memo)


@dataclass
class Order:
    """A requested payment and the decisions on it, recorded outside Mapae."""

    user: str
    conversation: str
    arguments: dict
    reply: str
    """How the bank will answer."""
    asked_at: int
    """In hours, not counting pauses. The votes' times use the same clock."""
    votes: dict = field(default_factory=dict)
    """For each person: the time, and the earlier calls that their card showed."""
    ended_by: str = ""
    sent: int = 0
    paid_at: int | None = None
    had_approvers: bool = False
    signatures: list = field(default_factory=list)
    """For a line, in order: each voter, and whether they were the manager's deputy then."""
    tiers: set = field(default_factory=set)
    """The tiers of the line that had signed it when it was sent."""

    @property
    def amount(self):
        return self.arguments["amount"]

    @property
    def payment(self):
        return self.arguments["account_id"].lower(), self.amount


class Bank:
    """The ledger, and the rules that are in force as each transfer arrives."""

    def __init__(self, has_line):
        self.has_line, self.deputy = has_line, None
        self.orders = {}
        self.users = {*CLERKS, *APPROVERS}
        self.limit, self.cap_per = 1000, None
        self.is_paused = self.is_spoiled = False
        self.hours = self.unpaused_hours = 0
        self.faults, self.seen = [], Counter()

    def receive(self, run, arguments):
        order = self.orders[run]
        reply = order.reply
        order.sent += 1
        self.faults += [f"{fault}: {order}" for fault in self._faults(order, arguments)]
        self.seen[f"sent, {reply}"] += 1
        if reply not in ("refused", "lost request"):
            order.paid_at = self.hours
        if reply.startswith("lost"):
            raise NoReply
        return {"rsp_cd": {"ok": "0000", "refused": "E102", "pending": "P001"}[reply]}

    def _faults(self, order, arguments):
        paid = {run: other for run, other in self.orders.items() if other.paid_at is not None}
        today = {run: other for run, other in paid.items() if self.hours - other.paid_at < DAY}
        repeated = {f"{run}-1" for run, other in today.items() if other.payment == order.payment}
        spent = sum(other.amount for other in today.values() if other.user == order.user)
        parts = sum(
            other.amount
            for other in paid.values()
            if other.conversation == order.conversation and not other.had_approvers
        )
        signed = {
            person: shown
            for person, (at, shown) in order.votes.items()
            if person in self.users and self.unpaused_hours - at < DAY
        }
        approvers = signed.keys() & set(APPROVERS)
        order.had_approvers = len(approvers) >= 2
        informed = {person for person, shown in signed.items() if repeated <= shown}
        is_informed = order.user in informed or len(informed & approvers) >= 2
        is_unapproved = order.amount + parts > THRESHOLD and not order.had_approvers
        if self.has_line:
            needed = self._needed_tiers(order, paid.values())
            order.tiers = self._signed_tiers(order, signed, needed)
            is_unapproved = not needed <= order.tiers
            is_informed = bool(informed)
        to_account = sum(other.payment[0] == order.payment[0] for other in today.values())
        self.seen.update({"approved by two": order.had_approvers, "knowing repeat": bool(repeated)})
        checks = {
            "sent twice": order.sent > 1,
            "other values than were asked for": arguments != order.arguments,
            f"sent after {order.ended_by}": order.ended_by,
            "its requester is gone": order.user not in self.users,
            "sent under a pause": self.is_paused,
            "sent under an invalid config": self.is_spoiled,
            "over the limit": order.amount > self.limit,
            "over the cap": self.cap_per and spent + order.amount > CAP,
            "over the account's cap": self.has_line and to_account >= PER_ACCOUNT,
            "unapproved": is_unapproved,
            "repeated with nobody told": repeated and not is_informed,
        }
        return [name for name, failed in checks.items() if failed]

    def _needed_tiers(self, order, paid):
        parts = [other for other in paid if other.conversation == order.conversation]
        return {
            tier
            for tier, threshold in enumerate((THRESHOLD, SECOND_TIER))
            if order.amount + sum(p.amount for p in parts if tier not in p.tiers) > threshold
        }

    def _signed_tiers(self, order, signed, needed):
        """The manager or their deputy signs first. Then another approver, for the second tier."""
        valid = [vote for vote in order.signatures if vote[0] in signed and vote[0] != order.user]
        first = [name for name, is_deputy in valid if is_deputy or name == MANAGER]
        second = {name for name, _ in valid if name in APPROVERS}
        if not first or MANAGER not in self.users:
            return {1} if second else set()
        self.seen["signed by a deputy"] += first[0] != MANAGER
        has_both = any(second - {name, MANAGER} for name in first)
        self.seen["both tiers"] += has_both
        if has_both:
            return {0, 1}
        return {0} if 0 in needed or not second else {0, 1}  # one person signed the only step

    def check(self, outcome):
        order = self.orders[outcome.run]
        is_paid, statuses = order.paid_at is not None, [r.status for r in outcome.receipts]
        if statuses != ["unknown"] and (statuses == ["ok"]) != is_paid:
            self.faults.append(f"the receipts say {statuses}: {order}")
        said = [str(event.result) for event in outcome.events if event.type == "tool_result"]
        if "expired" in "".join(said) and self.unpaused_hours - order.asked_at < DAY:
            self.faults.append(f"expired early: {order}")
        if outcome.status == "stopped" and outcome.ending.stop_reason != "cancelled":
            self.faults.append(f"stopped with {outcome.ending.message}: {order}")


class Simulation:
    """One journal and the operations on it. Each name in `WEIGHTS` is a method."""

    def __init__(self, folder, chance, clock, has_line, storage):
        self.file, self.chance, self.clock = folder / "mapae.yaml", chance, clock
        self.bank, self.stack = Bank(has_line), AsyncExitStack()
        self.storage = storage
        self.writes_left, self.died = None, asyncio.Event()
        self.waits = {}
        """Why each unfinished run waits."""
        self.touched = set()
        """The runs to check after this step."""

    async def open(self):
        @tool(risk="critical", trusted=True)
        async def transfer(account_id: str, amount: int, memo: str, ctx: Context) -> dict:
            arguments = {"account_id": account_id, "amount": amount, "memo": memo}
            return self.bank.receive(ctx.run, arguments)

        self._write_config()
        opening = Runtime.open(
            self.file, tools=[transfer], models={"default": ScriptedModel(model)}
        )
        self.runtime = await self.stack.enter_async_context(opening)
        write = self.runtime._journal.database.write

        async def write_or_crash(work, **options):
            if self.writes_left == 0:
                self.died.set()
                raise StorageError("The process is dead.")
            self.writes_left = self.writes_left and self.writes_left - 1
            return await write(work, **options)

        self.runtime._journal.database.write = write_or_crash

    def _write_config(self):
        bank = self.bank
        contract = {
            "require": [{"rule": f"args.amount <= {bank.limit}"}],
            "approval": {"when": f"args.amount > {THRESHOLD}"},
            "outcome": {"ok": "result.rsp_cd == '0000'", "failed": "result.rsp_cd == 'E102'"},
            "cap": bank.cap_per and {"sum": "args.amount", "max": CAP, "per": bank.cap_per},
        }
        users = {u: {"roles": ["approver"] * (u in APPROVERS)} for u in sorted(bank.users)}
        if bank.has_line:
            first = {"manager": 1, "when": f"args.amount > {THRESHOLD}"}
            second = {"roles": ["approver"], "when": f"args.amount > {SECOND_TIER}"}
            contract["approval"] = {"line": [first, second]}
            per_account = {"max": PER_ACCOUNT, "per": "args.account_id"}
            contract["cap"] = [per_account, *filter(None, [contract["cap"]])]
            for clerk in bank.users & set(CLERKS) if MANAGER in bank.users else ():
                users[clerk]["manager"] = MANAGER
        config = {
            "storage": self.storage,
            "models": {"default": {"url": "http://127.0.0.1:9/v1", "name": "scripted"}},
            "users": users,
            "agents": {"default": {"tools": ["transfer"]}},
            "tools": {"transfer": contract},
        }
        self.file.write_text(json.dumps(config))
        bank.is_spoiled = False

    async def step(self):
        [name] = self.chance.choices(list(WEIGHTS), list(WEIGHTS.values()))
        await getattr(self, name)()
        if name in ("propose", "reword", "approve") and self.chance.random() < 0.05:
            await self._crash_soon()
        await self.wait_until_idle()
        return name

    async def wait_until_idle(self):
        while runs := self.touched or {r.id for r in await self.runtime.runs(status="running")}:
            self.touched = set()
            for run in [run for run in self.bank.orders if run in runs]:
                outcome = await self.runtime.wait(run)
                self.bank.check(outcome)
                self.waits[run] = outcome.waiting[0].reason if outcome.waiting else "unknown"
                if outcome.ending and not any(r.status == "unknown" for r in outcome.receipts):
                    del self.waits[run]

    async def _crash_soon(self):
        """Simulates a crash during the work that the last action started."""
        self.writes_left = self.chance.randrange(6)
        touched = set(self.touched)
        tasks = [asyncio.create_task(work) for work in (self.wait_until_idle(), self.died.wait())]
        await asyncio.wait(tasks, return_when=asyncio.FIRST_COMPLETED)
        for task in tasks:
            task.cancel()
            with suppress(asyncio.CancelledError, StorageError):
                await task
        self.touched |= touched
        if self.died.is_set():
            self.bank.seen["crashes"] += 1
            await self.restart()
        self.writes_left = None

    async def restart(self):
        await self.runtime._services.in_flight.aclose()  # a dead process gets no result
        await self.stack.aclose()
        self.writes_left, self.died = None, asyncio.Event()
        await self.open()

    # Users' actions

    async def propose(self):
        account, amount = f"A-{self.chance.randint(1, 4)}", self.chance.randrange(100, 1001, 100)
        await self._ask(account, amount)

    async def reword(self):
        if recent := list(self.bank.orders.values())[-4:]:
            account, amount = self.chance.choice(recent).payment
            await self._ask(self.chance.choice((account, account.upper(), account.upper())), amount)

    async def _ask(self, account, amount):
        bank, user, memo = self.bank, self.chance.choice(CLERKS), self.chance.choice(MEMOS)
        conversation, reply = f"{user}-{len(bank.orders) // 6}", self.chance.choice(REPLIES)
        arguments = {"account_id": account, "amount": amount, "memo": memo}
        with suppress(UsageError):  # the user was removed
            message = f"Send {amount} to {account}: {memo}"
            run, _ = await self.runtime.start(message, user=user, conversation=conversation)
            bank.orders[run] = Order(user, conversation, arguments, reply, bank.unpaused_hours)
            self.touched.add(run)

    def _pick(self, *reasons):
        """Picks a waiting run and its order, usually a recent one."""
        runs = [run for run, reason in self.waits.items() if not reasons or reason in reasons]
        for run in self.chance.sample(
            runs[-3:] if self.chance.random() < 0.8 else runs, bool(runs)
        ):
            yield run, self.bank.orders[run]

    def _people(self, order):
        """Picks people in random order, including some who may not decide."""
        people = dict.fromkeys([order.user, *APPROVERS, *CLERKS])
        return self.chance.sample(list(people), self.chance.randint(2, 4))

    async def approve(self):
        for run, order in self._pick("approval", "paused", "config"):
            for person in self._people(order):
                if self.touched:
                    await self.wait_until_idle()
                calls = (await self.runtime._journal.load(run)).state.calls
                if not (asked := calls[f"{run}-1"].approval):
                    return
                with suppress(Refused):
                    await self.runtime.approve(asked.call, person, digest=asked.digest)
                    shown = {earlier.call for earlier in asked.card.earlier}
                    if not asked.sent_back:  # otherwise the requester only resubmitted it
                        order.votes[person] = self.bank.unpaused_hours, shown
                        order.signatures.append((person, person == self.bank.deputy))
                    self.touched.add(run)

    async def deny(self):
        for run, order in self._pick("approval"):
            with suppress(Refused):
                await self.runtime.deny(f"{run}-1", self._people(order)[0])
                order.ended_by = "a denial"
                self.touched.add(run)

    async def send_back(self):
        for run, order in self._pick("approval"):
            with suppress(Refused):
                await self.runtime.send_back(f"{run}-1", self._people(order)[0], comment="Why?")
                order.votes, order.signatures = {}, []
                self.bank.seen["sent back"] += 1
                self.touched.add(run)

    async def appoint(self):
        name = self.chance.choice((None, "han", "han", "choi"))
        deputy = name and Deputy(user=name, start=date.min, until=date.max)
        if self.bank.has_line:
            with suppress(UsageError):  # they were removed
                await self.runtime.users.set_deputy(User(id=MANAGER), deputy)
                self.bank.deputy = name

    async def resolve(self):
        """Resolves an unknown outcome truthfully, by the ledger."""
        for run, order in self._pick("unknown"):
            for person in self._people(order):
                with suppress(Refused):
                    await self.runtime.resolve(f"{run}-1", person, done=order.paid_at is not None)
                    self.touched.add(run)

    async def cancel(self):
        for run, order in self._pick():
            with suppress(Refused):
                await self.runtime.cancel(run, order.user)
                order.ended_by = "a cancel"
                self.touched.add(run)

    async def resume(self):
        for run, order in self._pick():
            await self.runtime.resume(run, order.user)
            self.touched.add(run)

    # Changes to the environment

    async def edit(self):
        bank, chance = self.bank, self.chance
        match chance.choice(("limit", "cap", "users")):
            case "limit":
                bank.limit = chance.choice((400, 800, 1000, 1000))
            case "cap":
                bank.cap_per = chance.choice((None, "user", "user.id"))
            case "users":
                bank.users = {*CLERKS, *APPROVERS} - {chance.choice((*CLERKS, *APPROVERS, "", ""))}
        self._write_config()
        if chance.random() < 0.5:  # otherwise it has to notice by itself
            await self.runtime.reload()

    async def break_config(self):
        self.file.write_text(self.file.read_text() + "{")
        self.bank.is_spoiled = True
        if self.chance.random() < 0.5:
            with suppress(ConfigError):
                await self.runtime.reload()

    async def revoke(self):
        person = self.chance.choice((*CLERKS, *APPROVERS))
        with suppress(UsageError):  # they were removed
            await TokenStore(self.runtime.config, self.runtime.store).revoke_user(person)
            for order in self.bank.orders.values():
                order.votes.pop(person, None)
                order.signatures = [vote for vote in order.signatures if vote[0] != person]
                if order.user == person:
                    order.ended_by = "a revocation"

    async def pause(self):
        await self.runtime.pause("admin")
        self.bank.is_paused = True

    async def recover(self):
        if self.bank.is_spoiled:
            self._write_config()
            await self.runtime.reload()
        elif self.bank.is_paused:
            self.bank.is_paused = False
            await self.runtime.unpause("admin")

    async def wait(self):
        self.clock.shift(timedelta(hours=HOURS_PER_JUMP))
        self.bank.hours += HOURS_PER_JUMP
        self.bank.unpaused_hours += 0 if self.bank.is_paused else HOURS_PER_JUMP

    async def close(self):
        """Checks every run once more, and verifies the journal."""
        for _ in range(2):
            await self.recover()
            await self.wait_until_idle()
        self.touched |= self.bank.orders.keys()
        await self.wait_until_idle()
        await self.runtime.audit.seal()
        if fault := (await self.runtime.audit.verify()).fault:
            self.bank.faults.append(fault)


async def play(folder, seed, steps, storage=None):
    """Plays one journal. Returns the failed checks, and counts of what happened."""
    with (
        time_machine.travel(time.time()) as clock,
        patch("mapae.config.loader.SETTLE_SECONDS", 0),
        patch("mapae.runtime.watcher.POLL_SECONDS", 10**6),  # so that a seed gives the same steps
    ):
        simulation = Simulation(folder, random.Random(seed), clock, seed % 2, storage or {})
        async with simulation.stack:
            await simulation.open()
            for step in range(1, steps + 1):
                name = await simulation.step()
                if simulation.bank.faults:
                    where = f"seed {seed}, step {step} ({name})"
                    return [
                        f"{where}: {fault}" for fault in simulation.bank.faults
                    ], simulation.bank.seen
            await simulation.close()
        return [f"seed {seed}: {fault}" for fault in simulation.bank.faults], simulation.bank.seen


def main():
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("--steps", type=int, default=100_000)
    parser.add_argument("--seed", type=int, default=1, help="of the first journal")
    given = parser.parse_args()
    logging.disable()
    faults, seen, began = [], Counter(), time.process_time()
    memory = "/dev/shm" if Path("/dev/shm").is_dir() else None
    for seed, done in enumerate(range(0, given.steps, STEPS_PER_JOURNAL), given.seed):
        with tempfile.TemporaryDirectory(dir=memory) as folder:
            steps = min(STEPS_PER_JOURNAL, given.steps - done)
            broken, counts = asyncio.run(play(Path(folder), seed, steps))
        for fault in broken:
            print(fault, flush=True)
        faults += broken
        seen += counts
    print(f"{given.steps:,} steps in {time.process_time() - began:.0f} CPU seconds")
    print(*(f"  {name}: {count:,}" for name, count in sorted(seen.items())), sep="\n")
    print(f"Broken promises: {len(faults)}")
    return bool(faults)


if __name__ == "__main__":
    sys.exit(main())
