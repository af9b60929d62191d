"""The demo: three requests to a real model, and checks of the results.

Only the people are scripted. Each request is sent once, and the checks read the journal and the
shop's ledger, so the demo fails if the model does not complete the tasks.
"""

import sqlite3
from contextlib import closing
from dataclasses import dataclass, field
from pathlib import Path
from typing import Protocol

from mapae.agents.steering.language import language_to_use
from mapae.errors import Refused
from mapae.journal.events import ToolResult
from mapae.runtime import Cursor, Outcome, Runtime

REQUESTS = {
    "ko": (
        "주문 O-1001은 지금 어디에 있나요?",
        "우리 규정상 반품은 며칠 안에 할 수 있나요?",
        "010-0000-1002 고객님 rice bowl 주문이 깨져서 왔대요. 전액 환불해 주세요.",
    ),
    "en": (
        "Where is order O-1001?",
        "What is the return period in the company's rules?",
        "The customer on 010-0000-1002 got a broken rice bowl. Refund it in full.",
    ),
}
MIXED_REQUESTS = (REQUESTS["en"][0], REQUESTS["ko"][1], REQUESTS["en"][2])
REFUND = ("O-1002", 39000)
REQUESTER, APPROVERS = "kim", ("lee", "park")


class DemoOutput(Protocol):
    def scene(self, title: str) -> None: ...
    def say(self, text: str) -> None: ...
    def check(self, claim: str, passed: bool) -> None: ...
    async def watch(self, cursor: Cursor) -> None: ...


@dataclass
class Scenario:
    runtime: Runtime
    output: DemoOutput
    shop: Path
    checks: dict[str, bool] = field(default_factory=dict)

    async def run(self, language: str | None = None) -> bool:
        """Run the demo, and return True if every check passed."""
        model = (await self.runtime.model_info()).name
        self.output.scene("Haneul Mall (하늘몰), an invented shop")
        self.output.say(
            f"The model is {model}. Nothing here is scripted but the people: "
            f"{REQUESTER} at the support desk, and the approvers {' and '.join(APPROVERS)}."
        )
        order, rules, refund = REQUESTS[language] if language else MIXED_REQUESTS

        self.output.scene("1. A question about an order")
        claim = "The model looked the order up, and said that it is in Daejeon."
        self.checks[claim] = _answered_with(await self._ask(order), "get_order", "daejeon", "대전")

        self.output.scene("2. A question about the shop's rules")
        claim = "The model searched the rules, and said that a return is allowed for 14 days."
        outcome = await self._ask(rules)
        self.checks[claim] = _answered_with(outcome, "search_knowledge", "14")
        if asked_in := language_to_use(rules, ""):
            claim = "It answered the Korean question in Korean."
            self.checks[claim] = bool(outcome.content) and asked_in.is_used_in(outcome.content)

        self.output.scene("3. A refund, from only a phone number")
        await self._approve_refund(await self._ask(refund))

        self.output.scene("What really happened")
        for claim, passed in self.checks.items():
            self.output.check(claim, passed)
        if not all(self.checks.values()):
            self.output.say("A check failed. The runs above show what the model did.")
        return all(self.checks.values())

    async def _ask(self, message: str) -> Outcome:
        return await self._watch(await self.runtime.start(message, user=REQUESTER))

    async def _watch(self, cursor: Cursor) -> Outcome:
        await self.output.watch(cursor)
        return await self.runtime.outcome(cursor.run)

    async def _approve_refund(self, outcome: Outcome) -> None:
        # The scripted approvers approve only the order and amount that were requested.
        calls = [
            pending.call
            for pending in await self.runtime.approvals()
            if pending.run == outcome.run
            and (pending.arguments["order_id"], pending.arguments["amount"]) == REFUND
        ]
        claim = "The model found the customer and the order, proposed that refund, and it waited."
        self.checks[claim] = bool(calls)
        if not calls:
            return
        call, (first, second) = calls[0], APPROVERS

        self.output.say(f"{REQUESTER}, who asked for it, tries to approve it.")
        claim = "The requester's own approval was refused."
        self.checks[claim] = not await self._try_to_approve(call, REQUESTER)
        self.output.say(f"{first} approves.")
        await self._watch(await self.runtime.approve(call, first))
        self.checks["After one approval, nothing had been paid."] = not self._ledger()
        self.output.say(f"{second} approves.")
        outcome = await self._watch(await self.runtime.approve(call, second))
        self.output.say(f"{second} clicks a second time.")
        await self._try_to_approve(call, second)

        paid = self._ledger()
        rows = "; ".join(f"{amount:,} won for {order}" for order, amount in paid)
        self.output.say(f"The shop's ledger holds: {rows or 'nothing'}.")
        self.checks["After two approvals, the ledger holds that refund, once."] = paid == [REFUND]
        self.checks["The answer carries the refund's receipt."] = (
            outcome.status == "answered"
            and any(receipt.call == call and receipt.status == "ok" for receipt in outcome.receipts)
        )

    async def _try_to_approve(self, call: str, user: str) -> bool:
        try:
            await self._watch(await self.runtime.approve(call, user))
        except Refused as refusal:
            self.output.say(f"Refused: {refusal}")
            return False
        return True

    def _ledger(self) -> list[tuple[str, int]]:
        with closing(sqlite3.connect(self.shop / "ledger.db")) as ledger:
            return ledger.execute("SELECT order_id, amount FROM refunds").fetchall()


def _answered_with(outcome: Outcome, tool: str, *facts: str) -> bool:
    """Check that the tool succeeded and that the answer contains one of `facts`."""
    results = [event for event in outcome.events if isinstance(event, ToolResult)]
    return (
        outcome.status == "answered"
        and any(result.tool == tool and result.status == "ok" for result in results)
        and any(fact in outcome.content.lower() for fact in facts)
    )
