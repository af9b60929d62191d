import json
import re
import sqlite3
import sys
from contextlib import closing

from support import approve, results, statuses

from mapae import Runtime
from mapae.testing import ScriptedModel, call


def to(agent):
    return json.dumps({"reason": "", "agent": agent, "confidence": 0.9})


async def test_a_day_at_the_desk(example):
    config = example("bank_desk")
    config.write_text(config.read_text().replace("[python,", f"[{json.dumps(sys.executable)},"))
    plan, prompts = [], []

    def specialist(request):
        """Fills in `[KIND]` with the placeholder that the model was given for that kind."""
        prompts.append(seen := " ".join(message.content for message in request.messages))
        if isinstance(step := plan.pop(0), str):
            return step
        given = json.dumps(step.arguments)
        filled = re.sub(r"\[([A-Z]+)\]", lambda m: re.findall(rf"\[{m[1]}_\w+\]", seen)[-1], given)
        return call(step.name, **json.loads(filled))

    def rows(table):
        with closing(sqlite3.connect(config.parent / "bank.db")) as bank:
            return bank.execute(f"SELECT * FROM {table}").fetchall()

    routes = ["general", "customers", "documents", "transactions", "transactions"]
    models = {"default": ScriptedModel(specialist), "small": ScriptedModel(map(to, routes))}
    async with Runtime.open(config, models=models) as runtime:
        plan += [call("remember", topic="tickets", value="to Gangnam", kind="preference")]
        plan += ["I will."]
        assert statuses(
            await runtime.run("Remember that my tickets go to the Gangnam office.")
        ) == ["ok"]

        plan += [
            call("lookup_customer", phone="[PHONE]"),
            call("add_note", customer_id="C-1001", text="Lost his card."),
            call("open_ticket", customer_id="C-1001", subject="New card"),
            "Ticket T-1.",
        ]
        outcome = await runtime.run("010-2345-6789 lost his card. Note that, and open a ticket.")
        assert statuses(await approve(runtime, outcome, "kim")) == ["ok", "ok"]
        await approve(runtime, await runtime.outcome(outcome.run), "kim")
        assert rows("notes") == [("C-1001", "Lost his card.", "kim")]
        assert rows("tickets") == [("C-1001", "New card", "kim")]
        assert "to Gangnam" in prompts[-1]

        plan += [
            call("read_document", name="fees"),
            call("send_email", to="[EMAIL]", subject="Fees", body="1,000 won."),
            "Sent.",
        ]
        await approve(runtime, await runtime.run("E-mail our fees to minjun@example.com."), "kim")
        assert rows("outbox") == [("minjun@example.com", "Fees", "1,000 won.")]

        request = "Send {:,} won from C-1001 to account 110-123-456789."
        plan += [call("transfer", customer_id="C-1001", to_account="[ACCOUNT]", amount=3_000_000)]
        plan += ["Sent."]
        outcome = await approve(runtime, await runtime.run(request.format(3_000_000)), "lee")
        assert not rows("transfers")
        assert statuses(await approve(runtime, outcome, "park")) == ["ok"]

        plan += [call("transfer", customer_id="C-1001", to_account="[ACCOUNT]", amount=2_500_000)]
        plan += ["That is over today's cap."]
        [over] = results(await runtime.run(request.format(2_500_000)))
        assert (over.status, over.stage) == ("denied", "cap")
    assert [row[1:] for row in rows("transfers")] == [
        ("C-1001", "110-123-456789", 3_000_000, "kim")
    ]
    assert not re.search("김민준|2345-6789|minjun@|456789", " ".join(prompts))
