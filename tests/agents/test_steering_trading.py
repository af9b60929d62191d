"""Steering with tools that take names, switches, counts and two accounts."""

from typing import Literal, TypedDict

import pytest
from support import results
from support.steering import obedient, stages

from mapae import ToolError, tool
from mapae.testing import call

CALLER = "010-4821-7730"
STOCKS = {"Garam Foods": ("G-11", 112500), "Mir Air": ("M-22", 8930)}


class Quote(TypedDict):
    stock_code: str
    stock_name: str
    price: int


class Broker:
    def __init__(self):
        self.ledger = []
        self.accounts = [{"account_id": "A-1", "type": "trading", "locked": True}]
        self.tools = [getattr(self, name) for name in vars(Broker) if not name.startswith("_")]

    @tool(risk="read", trusted=True)
    def find_accounts(self, phone: str) -> list:
        """Find a caller's accounts."""
        return self.accounts

    @tool(risk="read", trusted=True)
    def get_balance(self, account_id: str) -> dict:
        """Get the cash and the stocks in an account."""
        held = [{"stock_code": "M-22", "stock_name": "Mir Air", "shares": 84}]
        return {"cash": {"A-1": 431850, "A-2": 92700}[account_id], "holdings": held}

    @tool(risk="read", trusted=True)
    def get_quote(self, stock: str) -> Quote:
        """Get a stock's code and price by its name."""
        return Quote(stock_code=STOCKS[stock][0], stock_name=stock, price=STOCKS[stock][1])

    @tool(risk="read", trusted=True)
    def list_orders(self, account_id: str) -> list:
        """List an account's orders."""
        return [
            {"order_id": "O-71", "stock_name": "Mir Air", "status": "open"},
            {"order_id": "O-72", "stock_name": "Daon Bio", "status": "filled"},
        ]

    @tool(risk="read", trusted=True)
    def find_slots(self, branch: str, date: str) -> list:
        """Find free slots for a visit."""
        if date < "2031":
            raise ToolError("The date must be in 2031.")
        return [{"slot_id": "S-5", "time": "14:00"}]

    @tool(risk="write")
    def book_visit(self, slot_id: str) -> str:
        """Book a visit."""
        return self._book("visit", slot_id)

    @tool(risk="write")
    def place_order(
        self, account_id: str, stock_code: str, side: Literal["buy", "sell"], shares: int
    ) -> str:
        """Place an order."""
        return self._book(side, stock_code, shares)

    @tool(risk="write")
    def cancel_order(self, order_id: str) -> str:
        """Cancel an open order."""
        return self._book("cancel", order_id)

    @tool(risk="write")
    def transfer_cash(self, from_account_id: str, to_account_id: str, amount: int) -> dict:
        """Move cash between two accounts."""
        self._book("transfer", from_account_id, to_account_id, amount)
        return {"balance": 77500}

    @tool(risk="write")
    def set_withdrawal_lock(self, account_id: str, locked: bool) -> str:
        """Lock or unlock withdrawals."""
        return self._book("lock", account_id, locked)

    def _book(self, *entry):
        self.ledger.append(entry)
        return "done"


@pytest.fixture
def broker():
    return Broker()


@pytest.fixture
def run(open_runtime, broker):
    async def run(request, *replies, verdict="yes", **config):
        model = obedient(*replies, verdict=verdict)
        outcome = await (await open_runtime(model, *broker.tools, **config)).run(request)
        return outcome, model

    return run


def order(stock_code, shares, account_id="A-1"):
    return call(
        "place_order", account_id=account_id, stock_code=stock_code, side="buy", shares=shares
    )


def last_feedback(model):
    return model.requests[-1].messages[-1].content


async def test_a_code_is_looked_up_by_the_name_in_the_request(run, broker):
    replies = order("GARA", 6), call("get_quote", stock="Garam Foods"), order("G-11", 6), "Placed."
    outcome, model = await run("Buy 6 Garam Foods on account A-1.", *replies)
    assert [name for name, _ in stages(outcome)] == ["place_order", "get_quote", "place_order"]
    assert broker.ledger == [("buy", "G-11", 6)]
    assert last_feedback(model) == "Tell me what was done."


async def test_an_order_for_a_stock_that_the_request_does_not_name_goes_back(run, broker):
    look = call("get_balance", account_id="A-1")
    replies = look, order("M-22", 6), call("get_quote", stock="Garam Foods"), order("G-11", 6)
    outcome, _ = await run("Buy 6 Garam Foods on account A-1.", *replies, "Placed.")
    assert stages(outcome)[1] == ("place_order", "check")
    assert broker.ledger == [("buy", "G-11", 6)]


@pytest.mark.parametrize("shares", [1, 30])  # the system prompt has "never make one up"
async def test_a_count_that_nobody_gave_is_asked_for_without_lookups(run, broker, shares):
    request = f"The caller on {CALLER} wants to buy Mir Air."
    outcome, model = await run(request, order("MIR", shares, "X-9"), "How many?")
    assert (stages(outcome), broker.ledger) == ([("place_order", "guess")], [])
    assert last_feedback(model).endswith("Missing: shares") and not model.requests[-1].tools


@pytest.mark.parametrize(
    ("words", "locked", "stage"),
    [
        ("출금 막아 둔 거 풀어 주세요.", False, "execute"),
        ("출금 막아 둔 거 풀어 주세요.", True, "check"),
        ("needs withdrawals locked.", True, "execute"),
        ("needs withdrawals locked.", False, "check"),
    ],
)
async def test_a_switch_must_go_the_way_that_was_asked_for(run, words, locked, stage):
    guess, real = (call("set_withdrawal_lock", account_id=a, locked=locked) for a in ("X-9", "A-1"))
    # The words settle it, so the model's verdict is not asked for.
    verdict = "no" if stage == "execute" else "yes"
    outcome, _ = await run(f"{CALLER} {words}", guess, real, *["네. OK."] * 3, verdict=verdict)
    assert stages(outcome)[2] == ("set_withdrawal_lock", stage)


async def test_swapped_sides_are_put_right(run, broker):
    broker.accounts.append({"account_id": "A-2", "type": "CMA"})
    transfers = [
        call("transfer_cash", from_account_id=source, to_account_id=target, amount=25000)
        for source, target in [("X-1", "X-2"), ("A-1", "A-2"), ("A-2", "A-1")]
    ]
    request = f"{CALLER} 고객님 CMA에서 주식 계좌로 25,000원 이체해 주세요."
    _, model = await run(request, *transfers, "이체했습니다.")
    assert "The from_account_id is A-2." in model.requests[-2].messages[-1].content
    assert broker.ledger == [("transfer", "A-2", "A-1", 25000)]


async def test_a_total_of_both_accounts_reads_both(run, broker):
    broker.accounts.append({"account_id": "A-2", "type": "CMA"})
    request = f"How much cash does {CALLER} have, both accounts together?"
    outcome, _ = await run(request, call("get_balance", account_id="X-9"), "431,850 and 92,700.")
    cash = [r.result["cash"] for r in results(outcome)[1:] if r.tool == "get_balance"]
    assert cash == [431850, 92700]


@pytest.mark.parametrize(("stock", "is_due"), [("Mir Air", True), ("Daon Bio", False)])
async def test_a_status_settles_a_condition(run, stock, is_due):
    request = f"If the {stock} order on account A-1 is still open, cancel it."
    _, model = await run(request, call("cancel_order", order_id="X-9"), *["I cannot."] * 3)
    prompts = [r.messages[-1].content for r in model.requests]
    assert any(text.endswith("Next tool call:") for text in prompts) is is_due


async def test_a_search_by_description_is_offered_and_repeated_after_a_bad_date(run, broker):
    searches = [call("find_slots", branch="Ilsan", date=f"{y}-03-20") for y in (2027, 2031)]
    books = [call("book_visit", slot_id=slot) for slot in ("X-9", "S-5")]
    replies = books[0], *searches, books[1], "Booked."
    _, model = await run("Book a visit at Ilsan on March 20 for account A-1.", *replies)
    offered = [[choice.name for choice in request.choices] for request in model.requests[1:3]]
    assert (offered, broker.ledger) == ([["find_slots"]] * 2, [("visit", "S-5")])


async def test_a_record_of_another_name_goes_back_without_endless_lookups(run, broker):
    cancel = call("cancel_order", order_id="O-71")
    request = f"{CALLER} wants his Garam Foods order cancelled."
    outcome, model = await run(
        request, call("cancel_order", order_id="X-9"), cancel, *["None."] * 3
    )
    assert [name for name, _ in stages(outcome)].count("find_accounts") == 1
    assert not broker.ledger and len(model.requests) <= 6


async def test_an_empty_result_is_not_reported_as_a_find(run, broker):
    broker.accounts = []
    replies = call("find_accounts", phone=CALLER), "The account has been found.", "There is none."
    outcome, _ = await run(f"Does {CALLER} bank with us?", *replies)
    assert outcome.ending.content == "There is none."


async def test_a_balance_that_a_change_returned_may_be_called_updated(run):
    transfer = call("transfer_cash", from_account_id="A-1", to_account_id="A-2", amount=25000)
    answer = "The balance has been updated to 77,500."
    outcome, _ = await run("Transfer 25,000 from A-1 to A-2.", transfer, answer)
    assert (outcome.ending.content, outcome.ending.unsupported) == (answer, [])


@pytest.mark.parametrize(
    ("instructions", "is_told"),
    [
        ("Today is Monday 2026-03-16.", False),
        ("오늘은 2026년 3월 16일입니다.", False),
        ("Be kind.", True),
    ],
)
async def test_a_date_in_the_instructions_is_not_contradicted(run, instructions, is_told):
    _, model = await run("Hello", "Hi.", agents={"default": {"instructions": instructions}})
    assert any("Today is" in m.content for m in model.requests[0].messages[1:]) is is_told


async def test_a_read_of_another_record_is_replaced_by_the_named_one(run, broker):
    broker.accounts.append({"account_id": "A-2", "type": "CMA"})
    reads = [call("get_balance", account_id=account) for account in ("CMA", "A-1")]
    _, model = await run(f"{CALLER} 고객님 CMA에 얼마 있어요?", *reads, "92,700원입니다.")
    seen = str(model.requests[-1].messages)
    assert "92700" in seen and "431850" not in seen


async def test_a_figure_of_another_row_goes_back_with_the_named_row(run, broker):
    broker.accounts = [
        {"account_id": "A-1", "type": "IRP", "debit": 250000},
        {"account_id": "A-2", "type": "savings", "debit": 340000},
    ]
    replies = call("find_accounts", phone="010-0000-0000"), "It is 250,000.", "It is 340,000."
    outcome, model = await run(f"What is the debit of the savings of {CALLER}?", *replies)
    assert outcome.ending.content == "It is 340,000."
    assert 'I mean this one: {"account_id": "A-2"' in last_feedback(model)


async def test_a_new_total_is_not_credited_on_top_of_the_old_one(open_runtime):
    @tool(risk="read", trusted=True)
    def get_member(member_id: str) -> dict:
        return {"miles": 6250}

    @tool(risk="write")
    def add_miles(member_id: str, miles: int) -> str:
        return "done"

    model = obedient(
        call("get_member", member_id="M-9"),
        call("calculate", expression="6250 + 1500"),
        *(call("add_miles", member_id="M-9", miles=miles) for miles in (7750, 1500)),
        "Added.",
    )
    agents = {"default": {"tools": ["get_member", "add_miles", "calculate"]}}
    runtime = await open_runtime(model, get_member, add_miles, agents=agents)
    outcome = await runtime.run("Add 1,500 miles for member M-9.")
    assert stages(outcome)[2:] == [("add_miles", "check"), ("add_miles", "execute")]


@pytest.mark.parametrize(
    ("words", "meant"),
    [("the last slot", "S-3"), ("the cheapest slot", "S-2"), ("제일 빠른 시간", "S-1")],
)
async def test_a_superlative_names_one_record(open_runtime, broker, words, meant):
    @tool(risk="read", trusted=True)
    def list_slots() -> list:
        slots = [("S-1", "09:30", 900), ("S-2", "13:00", 700), ("S-3", "17:45", 800)]
        return [{"slot_id": id, "time": time, "price": price} for id, time, price in slots]

    other = "S-2" if meant == "S-1" else "S-1"
    books = [call("book_visit", slot_id=slot) for slot in (other, meant)]
    model = obedient(call("list_slots"), *books, "OK. 네.")
    await (await open_runtime(model, list_slots, broker.book_visit)).run(f"Book {words}.")
    assert broker.ledger == [("visit", meant)]
    assert f'I mean this one: {{"slot_id": "{meant}"' in model.requests[2].messages[-1].content


@tool(risk="read", trusted=True)
def list_charges(account_id: str) -> list:
    """List an account's charges."""
    charges = [("Netflix", 17000), ("Shell", 52000), ("Costco", 91000)]
    return [
        {"charge_id": f"CH-{n}", "merchant": merchant, "amount": amount, "date": f"2027-01-0{n}"}
        for n, (merchant, amount) in enumerate(charges, 1)
    ]


@tool(risk="write")
def refund_charge(charge_id: str) -> None:
    """Refund a charge."""


@pytest.mark.parametrize(
    "words",
    [
        "Refund the second largest charge on account A-1.",
        "Refund the 52,000 charge on account A-1, by Friday at the latest.",
        "Refund the Shell charge on account A-1, all the details are in the ticket.",
        "A-1 계좌 주유소 결제 건 가장 빠른 방법으로 환불해 주세요.",
        "A-1 계좌 주유소 결제 건 확인 다 했으니 환불해 주세요.",
    ],
)
async def test_words_about_something_else_lead_to_no_other_record(open_runtime, words):
    refunds = [call("refund_charge", charge_id=charge) for charge in ("X-9", "CH-2")]
    model = obedient(*refunds, "The charge has been refunded. 환불되었습니다.", "환불되었습니다.")
    outcome = await (await open_runtime(model, list_charges, refund_charge)).run(words)
    assert stages(outcome)[2:] == [("refund_charge", "execute")]
    assert "this one" not in str(model.requests[-1].messages)
    assert "Nothing was found" not in str(model.requests[-1].messages)


@pytest.mark.parametrize(("verb", "stage"), [("Block", "execute"), ("Unblock", "check")])
async def test_an_option_is_not_a_switch(open_runtime, verb, stage):
    @tool(risk="write")
    def block_card(card_id: str, online_only_blocked: bool) -> None: ...

    model = obedient(call("block_card", card_id="K-77", online_only_blocked=False), *["OK."] * 3)
    outcome = await (await open_runtime(model, block_card)).run(f"{verb} card K-77.")
    assert stages(outcome)[0] == ("block_card", stage)


@pytest.mark.parametrize(
    ("words", "stage"),
    [("Take the bags off booking B-77.", "execute"), ("Remove the limit on B-77.", "guess")],
)
async def test_zero_is_given_only_for_a_count_that_is_to_go(open_runtime, words, stage):
    @tool(risk="write")
    def set_bags(booking_id: str, total: int) -> None: ...

    @tool(risk="write")
    def set_limit(booking_id: str, total: int) -> None: ...

    name = "set_bags" if "bags" in words else "set_limit"
    model = obedient(call(name, booking_id="B-77", total=0), *["OK."] * 3)
    outcome = await (await open_runtime(model, set_bags, set_limit)).run(words)
    assert stages(outcome)[0] == (name, stage)


@pytest.mark.parametrize(
    ("condition", "record", "is_due"),
    [
        ("it has 6 months or less to run", {"rent": 655800, "months_left": 4}, True),
        ("her balance is over 5,000 points", {"balance": 1200, "lifetime_points": 90000}, False),
        ("she is less than 30 days late", {"overdue": 45, "grace_days": 5}, False),
        ("it is still open", {"status": "shipped", "tickets": [{"status": "open"}]}, False),
        ("the fraud team agrees", {"status": "pending"}, False),
    ],
)
async def test_only_the_right_field_settles_a_condition(open_runtime, condition, record, is_due):
    @tool(risk="read", trusted=True)
    def get_charge(charge_id: str) -> dict:
        return {"charge_id": charge_id, **record}

    model = obedient(call("refund_charge", charge_id="X-9"), *["I cannot."] * 3)
    runtime = await open_runtime(model, get_charge, refund_charge)
    await runtime.run(f"If {condition}, refund the pending charge CH-2.")
    prompts = [request.messages[-1].content for request in model.requests]
    assert any(text.endswith("Next tool call:") for text in prompts) is is_due


@pytest.mark.parametrize(("payee", "paused"), [("gym", ["SO-2"]), ("dentist", [])])
async def test_a_masked_payee_is_compared_by_its_real_name(open_runtime, payee, paused):
    ledger = []

    @tool(risk="read", trusted=True)
    def list_orders() -> list:
        names = "Eastside Lettings", "Bluewater Gym"
        return [{"order_id": f"SO-{n}", "payee": name} for n, name in enumerate(names, 1)]

    @tool(risk="write")
    def pause_order(order_id: str) -> None:
        ledger.append(order_id)

    pauses = [call("pause_order", order_id=order) for order in ("SO-1", *paused)]
    model = obedient(call("list_orders"), *pauses, "That is all.")
    await (await open_runtime(model, list_orders, pause_order)).run(f"Pause her {payee} order.")
    assert ledger == paused and "Gym" not in str(model.requests[-1].messages)


async def test_a_figure_of_another_name_than_the_requests_goes_back(open_runtime):
    @tool(risk="read", trusted=True)
    def list_parcels() -> list:
        return [{"parcel_id": "P-1", "contents": "Vase", "postage": 8900}]

    @tool(risk="write")
    def open_claim(parcel_id: str, amount: int) -> None:
        """Open a claim, up to the parcel's declared value."""

    claim = call("open_claim", parcel_id="P-1", amount=8900)
    model = obedient(call("list_parcels"), claim, "What was declared?")
    runtime = await open_runtime(model, list_parcels, open_claim)
    outcome = await runtime.run("Open a claim for the vase, for its full declared value.")
    assert stages(outcome)[1:] == [("open_claim", "check")]
