"""A model that guesses is led to lookups, and its answers are held against the record."""

import re
from itertools import pairwise
from typing import TypedDict

import pytest
from support import approval_request, approve, results
from support.steering import first_choice, obedient, stages

from mapae import ToolError, tool
from mapae.config.contract import Contract
from mapae.testing import ScriptedModel, call
from mapae.tools import Tool

LOST = "The customer on 010-4821-7730 lost their card, block it."
CHARGES = [
    {"charge_id": "CH-1", "merchant": "Netflix", "amount": 17000},
    {"charge_id": "CH-2", "merchant": "Shell", "amount": 64550},
]


class Desk:
    def __init__(self):
        self.ledger = []

    @property
    def tools(self):
        reads = self.find_customer, self.list_cards, self.list_charges
        return *reads, self.block_card, self.unblock_card, self.set_limit, self.refund_charge

    @tool(risk="read", trusted=True)
    def find_customer(self, phone: str) -> dict:
        """Find a customer."""
        return {"customer_id": "C-7"}

    @tool(risk="read", trusted=True)
    def list_cards(self, customer_id: str) -> list:
        """List a customer's cards."""
        if customer_id != "C-7":
            raise ToolError("No such customer.")
        return [{"card_id": "K-940", "last4": "4821", "limit": 1800000}]

    @tool(risk="read", trusted=True)
    def list_charges(self, card_id: str) -> list:
        """List a card's charges."""
        return CHARGES

    @tool(risk="write")
    def block_card(self, card_id: str) -> str:
        """Block a card."""
        return self._book("block", card_id)

    @tool(risk="write")
    def unblock_card(self, card_id: str) -> str:
        """Unblock a card."""
        return self._book("unblock", card_id)

    @tool(risk="write")
    def set_limit(self, card_id: str, limit: int, memo: str = "") -> str:
        """Set a card's limit."""
        return self._book("limit", card_id, limit)

    @tool(risk="write")
    def refund_charge(self, charge_id: str, amount: int) -> str:
        """Refund a charge."""
        return self._book("refund", charge_id, amount)

    def _book(self, *entry):
        self.ledger.append(entry)
        return "done"


@pytest.fixture
def desk():
    return Desk()


async def test_a_guess_leads_through_the_lookups_and_is_never_seen_again(open_runtime, desk):
    model = obedient(
        call("block_card", card_id="X-1"), call("block_card", card_id="K-940"), "Done."
    )
    outcome = await (await open_runtime(model, *desk.tools)).run(LOST)
    assert stages(outcome) == [
        ("block_card", "guess"),
        ("find_customer", "read"),
        ("list_cards", "read"),
        ("block_card", "execute"),
    ]
    assert desk.ledger == [("block", "K-940")]
    offered = [[choice.name for choice in request.choices] for request in model.requests]
    assert offered == [[], ["find_customer"], ["list_cards"], [], []]
    prompts = [request.messages for request in model.requests]
    assert all(new[: len(old)] == old for old, new in pairwise(prompts))
    assert "X-1" not in str(prompts[-1])


async def test_a_server_that_cannot_constrain_gets_feedback(open_runtime, desk):
    runtime = await open_runtime([call("block_card", card_id="X-1"), "Which card?"], *desk.tools)
    await runtime.run(LOST)
    told = runtime.model.requests[1]
    assert re.search(r'"X-1" is made up.*find_customer\(phone="\[PHONE_', told.messages[-1].content)
    assert not told.choices and not desk.ledger


async def test_a_model_that_insists_needs_a_person_also_for_a_write(open_runtime, desk):
    guess = call("set_limit", card_id="K-940", limit=390000, memo="as asked")
    runtime = await open_runtime([guess, guess, "Done."], desk.set_limit)
    waiting = await runtime.run("K-940 한도를 3만 9천원으로 바꿔줘")
    card = approval_request(waiting).card
    assert (card.why, desk.ledger) == ("guess", [])
    assert [value.field for value in card.values if value.guess] == ["limit"]
    await approve(runtime, waiting, "kim")
    assert desk.ledger == [("limit", "K-940", 390000)]


@pytest.mark.parametrize("wrong", ["C-7", "4821", "1800000"])
async def test_a_value_of_another_kind_is_a_guess(open_runtime, desk, wrong):
    script = [call("list_cards", customer_id="C-7"), call("block_card", card_id=wrong), "Which?"]
    runtime = await open_runtime(script, *desk.tools)
    outcome = await runtime.run("Block the card of customer C-7 that ends in 4821.")
    assert stages(outcome)[-1] == ("block_card", "guess")


async def test_a_result_does_not_vouch_for_the_guess_that_it_repeats(open_runtime, desk):
    @tool(risk="read", trusted=True)
    def get_card(card_id: str) -> dict:
        return {"card_id": card_id, "customer_id": "C-7"}

    look, block = call("get_card", card_id="K-1"), call("block_card", card_id="K-1")
    runtime = await open_runtime([look, look, block, "Which?"], get_card, desk.block_card)
    outcome = await runtime.run("Block my card.")
    assert [stage for _, stage in stages(outcome)] == ["guess", "read"]
    assert (approval_request(outcome).card.why, desk.ledger) == ("guess", [])


async def test_a_value_that_is_masked_only_under_its_field_name_is_no_guess(open_runtime):
    @tool(risk="write")
    def close_account(account_no: str) -> str:
        return account_no

    runtime = await open_runtime(
        [call("close_account", account_no="48217730"), "OK"], close_account
    )
    outcome = await runtime.run("Close 48217730 please.")
    assert "48217730" not in str(runtime.model.requests[1].messages[-2].calls)
    assert stages(outcome) == [("close_account", "execute")]


async def test_common_knowledge_and_free_arguments_are_no_guess(open_runtime):
    @tool(risk="read", trusted=True)
    def get_price(ticker: str, page_size: int) -> int:
        return 5

    @tool(risk="write", free=["ticket_id"])
    def open_ticket(ticket_id: str, note: str) -> str:
        return "done"

    calls = call("get_price", ticker="AAPL", page_size=50)
    script = [calls, call("open_ticket", ticket_id="T-1", note="See 12345"), "Done."]
    outcome = await (await open_runtime(script, get_price, open_ticket)).run("Apple, then a ticket")
    assert [stage for _, stage in stages(outcome)] == ["read", "execute"]


ORDER = {
    "order_id": "O-1700",
    "status": "delivered",
    "date": "2027-01-14",
    "paid": 39000,
    "ratio": 0.12345,
    "balance": 123456789,
    "fee_cents": 123456,
    "returns": "30-45 days",
    "parcels": {"P-555": "lamp"},
}
LOOK = call("get_order", order_id="O-1700")


@tool(risk="read", trusted=True)
def get_order(order_id: str) -> dict:
    """Look up an order of up to 500,000 won."""
    return ORDER


@tool(risk="read", trusted=True)
def search(query: str) -> dict:
    return {"query": query, "table": "id,paid\n1001,27000"}


@tool(risk="write")
def refund_order(order_id: str) -> str:
    return "done"


@tool(risk="write")
def create_ticket(fields: dict) -> str:
    return "done"


@tool(risk="write")
def send_mail(body: str) -> str:
    return "done"


SHOP = get_order, search, refund_order, create_ticket, send_mail


@pytest.mark.parametrize(
    ("said", "earlier", "fields", "is_guess"),
    [
        ("O-1/O-2", [], {"order_id": "O-2"}, False),
        ("1001,1002", [], {"order_ids": ["1001", "1002"]}, False),
        ("1,001,002", [], {"order_id": "001"}, True),
        ("$12.50 at 3.5%", [], {"amount_cents": 1250, "rate": 0.035}, False),
        ("two hours, 두 개", [], {"quantity": 2, "duration": 120}, False),
        ("5만원", [], {"amount": "50,000원"}, False),
        ("5만원", [], {"amount": "$50"}, True),
        ("more", [], {"limit_per_day": 5000000}, True),
        ("the page", [], {"page_id": "P-77"}, True),
        ("O-1700", [LOOK], {"parcel_id": "P-555"}, False),
        ("it", [call("search", query="lamp")], {"order_id": "1001", "amount": 27000}, False),
        ("it", [call("search", query="order O-9999")], {"order_id": "O-9999"}, True),
        ("it", [call("calculate", expression="100 * 100 * 5")], {"amount": 50000}, True),
        ("5 times", [call("calculate", expression="100 * 5")], {"amount": 500}, False),
    ],
)
async def test_what_counts_as_a_guess(open_runtime, said, earlier, fields, is_guess):
    runtime = await open_runtime([*earlier, call("create_ticket", fields=fields), "OK"], *SHOP)
    outcome = await runtime.run(f"Create a ticket for this: {said}")
    assert results(outcome)[-1].stage == ("guess" if is_guess else "execute")


@pytest.mark.parametrize(
    ("answer", "unsupported"),
    [
        ("It is 12.3 percent, $1,234.56, about 123 million, or 약 1억 2,346만 원.", []),
        ("21. P-555 came on 14일. Return it in 30 to 45 days, up to 500,000 (ISO-8601).", []),
        ("It has been sent. I have added the details below.", []),
        ("After it has been refunded you get a mail.", []),
        ("It is 10%, 123 million, or about 35,000 on 15일.", ["10", "123 million", "35,000", "15"]),
        ("I have added a ticket.", ["I have added a ticket."]),
    ],
)
async def test_an_answer_may_restate_what_was_read(open_runtime, answer, unsupported):
    runtime = await open_runtime([LOOK, answer, answer, answer], *SHOP)
    assert (await runtime.run("Where is O-1700?")).ending.unsupported == unsupported
    assert (len(runtime.model.requests) > 2) == bool(unsupported)


@pytest.mark.parametrize(
    ("answer", "is_backed"),
    [
        ("I've submitted the refund. It has been sent to your card.", True),
        ("환불 신청이 접수되었습니다.", True),
        ("It has been refunded and a ticket has been created.", False),
    ],
)
async def test_a_change_may_be_reported_in_other_words(open_runtime, answer, is_backed):
    runtime = await open_runtime([call("refund_order", order_id="O-1700"), answer, answer], *SHOP)
    assert (await runtime.run("Refund O-1700.")).ending.unsupported == (
        [] if is_backed else [answer]
    )


@pytest.mark.parametrize(
    "message",
    ["How do I block card K-940?", "Did you block K-940?", "K-940 정지 방법이 뭐예요"],
)
async def test_a_question_about_a_change_is_not_steered_to_it(open_runtime, desk, message):
    model = ScriptedModel(["앱에서 하세요."], constrains=True)
    assert (await (await open_runtime(model, desk.block_card)).run(message)).ending.steps == 1


@pytest.mark.parametrize(
    "message",
    [
        "Block K-940, and let me know if anything goes wrong.",
        "I lost K-940. Kill it, and don't touch anything else.",
        "Kill K-940. I will unblock it later.",
        "분실한 경우라서 K-940 정지해 주세요",
        "시간 되면 K-940 정지해 주세요",
    ],
)
async def test_an_aside_raises_no_doubt(open_runtime, desk, message):
    runtime = await open_runtime([call("block_card", card_id="K-940"), "완료"], *desk.tools)
    assert stages(await runtime.run(message)) == [("block_card", "execute")]


async def test_a_parameter_whose_schema_is_true_can_be_looked_up(open_runtime, desk):
    async def execute(arguments, context):
        return []

    schema = {"properties": {"customer_id": True}, "required": ["customer_id"]}
    read = Tool("get_cards", "", schema, execute, contract=Contract(risk="read"))
    model = ScriptedModel([call("block_card", card_id="X-1"), "Which?"], constrains=True)
    await (await open_runtime(model, read, desk.block_card)).run("Block customer C-7's card")
    assert [choice.name for choice in model.requests[1].choices] == ["get_cards"]


async def test_a_return_type_tells_which_lookup_gives_the_id(open_runtime, desk):
    class Holding(TypedDict):
        card_id: str

    @tool(risk="read")
    def summary(customer_id: str) -> dict:
        return {}

    @tool(risk="read")
    def holdings(customer_id: str) -> list[Holding]:
        return []

    model = ScriptedModel([call("block_card", card_id="X-1"), "Which?"], constrains=True)
    await (await open_runtime(model, summary, holdings, desk.block_card)).run("Customer C-7's card")
    assert [choice.name for choice in model.requests[1].choices] == ["holdings"]


async def test_a_lookup_that_found_nothing_leads_to_another(open_runtime, desk):
    model = obedient(call("list_cards", customer_id="77"), "It is K-940.")
    runtime = await open_runtime(model, *desk.tools)
    outcome = await runtime.run("Caller 77 in the queue, on 010-4821-7730: which card?")
    assert [tool for tool, _ in stages(outcome)] == ["list_cards", "find_customer", "list_cards"]


@pytest.mark.parametrize(
    ("request_", "change", "verdict", "doubt"),
    [
        ("Refund Spotify on card K-940.", ("refund_charge", "CH-1", 17000), "yes", "record"),
        ("K-940 스포티파이 결제 환불해 줘", ("refund_charge", "CH-1", 17000), "no", "record"),
        ("K-940 넷플릭스 결제 환불해 줘", ("refund_charge", "CH-1", 17000), "yes", None),
        ("Refund the latest charge on K-940.", ("refund_charge", "CH-1", 17000), "Hm", "unchecked"),
        ("Refund Shell on card K-940.", ("refund_charge", "CH-1", 17000), "yes", "record"),
        ("Refund half of Shell on card K-940.", ("refund_charge", "CH-2", 64550), "yes", "amount"),
        ("카드 K-940 정지 풀어 주세요.", ("block_card", "K-940"), "yes", "action"),
        ("Don't block card K-940 yet.", ("block_card", "K-940"), "yes", "action"),
        ("K-940 Shell 결제가 10만 원 넘으면 정지", ("block_card", "K-940"), "yes", "condition"),
        ("K-940 Shell: if under 90,000, refund", ("refund_charge", "CH-2", 90000), "yes", "amount"),
        ("Raise K-940's limit by 500,000.", ("set_limit", "K-940", 500000), "yes", "amount"),
        ("Refund Shell on card K-940.", ("refund_charge", "CH-2", 64550), "no", None),
        ("If Shell is over 50,000, block K-940.", ("block_card", "K-940"), "no", None),
    ],
)
async def test_a_doubt_goes_back_once_and_then_onto_the_card(
    open_runtime, desk, request_, change, verdict, doubt
):
    name, *values = change
    names = getattr(Desk, name).__code__.co_varnames[1:]
    made = call(name, **dict(zip(names, values, strict=False)))
    script = [call("list_charges", card_id="K-940"), made, made if doubt else "완료", "완료"]
    runtime = await open_runtime(ScriptedModel(script, verdict=verdict), *desk.tools)
    outcome = await runtime.run(request_)
    assert bool(desk.ledger) == (doubt is None)
    if doubt:
        assert (approval_request(outcome).card.why, approval_request(outcome).card.doubt) == (
            "doubt",
            doubt,
        )
        assert ((name, "check") in stages(outcome)) == (doubt != "unchecked")


async def test_a_question_is_no_request_for_a_change(open_runtime, desk):
    refund = call("refund_charge", charge_id="CH-2", amount=64550)
    model = obedient(call("list_charges", card_id="K-940"), refund, "64,550 won.")
    outcome = await (await open_runtime(model, *desk.tools)).run("How much is Shell on K-940?")
    assert (stages(outcome)[-1], desk.ledger) == (("refund_charge", "check"), [])


@pytest.mark.parametrize(
    ("request_", "ledger"),
    [
        ("010-4821-7730 lost their card. Sort it out.", [("block", "K-940")]),
        ("If the limit of 010-4821-7730 is over 1,000,000, block the card.", [("block", "K-940")]),
        ("If the limit of 010-4821-7730 is over 9,000,000, block the card.", []),
    ],
)
async def test_a_change_that_is_only_announced_is_asked_for_if_it_is_due(
    open_runtime, desk, request_, ledger
):
    def script(request):
        if request.choices:
            return first_choice(request)
        if request.messages[-1].content.endswith("Block a card.\n\nNext tool call:"):
            return call("block_card", card_id="K-940")
        return next(replies, "Fine.")

    replies = iter([call("block_card", card_id="X-1"), "The card will be blocked."])
    await (await open_runtime(ScriptedModel(script, constrains=True), *desk.tools)).run(request_)
    assert desk.ledger == ledger


async def test_a_steered_run_resumes_in_another_process_as_it_was(open_runtime, desk):
    contracts = {"refund_charge": {"risk": "sensitive"}}
    refund = call("refund_charge", charge_id="CH-2", amount=64550)
    model = obedient(call("refund_charge", charge_id="shell-1", amount=5), refund)
    first = await open_runtime(model, *desk.tools, tools=contracts)
    waiting = await first.run("Refund the Shell charge of the customer on 010-4821-7730.")
    [charge, _] = approval_request(waiting).card.values
    assert charge.record == {"merchant": "Shell", "amount": 64550}
    second = await open_runtime(["Refunded."], *desk.tools, tools=contracts)
    assert (await approve(second, waiting, "kim")).content == "Refunded."
    before, [after] = model.requests[-1].messages, second.model.requests
    assert (after.messages[: len(before)], desk.ledger) == (before, [("refund", "CH-2", 64550)])


async def test_a_sum_in_the_head_leads_to_a_calculation_over_held_numbers(open_runtime, desk):
    total = call("calculate", expression="17000 + 64550")
    model = obedient(call("list_charges", card_id="K-940"), "80,000 won.", total, "81,550 won.")
    outcome = await (await open_runtime(model, *desk.tools)).run("The total on card K-940?")
    assert (outcome.content, outcome.ending.unsupported) == ("81,550 won.", [])
    pattern = model.requests[2].choices[-1].parameters["properties"]["expression"]["pattern"]
    assert re.match(pattern, "17000 + 64550") and not re.match(pattern, "17000 + 63000")


@pytest.mark.parametrize(
    ("replies", "unsupported"),
    [
        (["Shell was 93,000 won."] * 2, ["93,000"]),
        ([call("calculate", expression="500 * 186"), *["It is 93,000 won."] * 2], ["93,000"]),
        (["I have refunded it."] * 2, ["I have refunded it."]),
        (["환불이 완료되었습니다."] * 2, ["환불이 완료되었습니다."]),
        (["I will now refund it."] * 2, ["I will now refund it."]),
        (["There are 2 charges on 2027-01-04. Shell was 6만 4550원, and I cannot refund it."], []),
    ],
)
async def test_what_stays_unsupported_is_listed(open_runtime, desk, replies, unsupported):
    runtime = await open_runtime([call("list_charges", card_id="K-940"), *replies], *desk.tools)
    outcome = await runtime.run("Refund Shell on card K-940.")
    assert outcome.ending.unsupported == unsupported
    assert len(runtime.model.requests) == 1 + len(replies)


async def test_an_answer_that_goes_back_does_not_stream_its_figure(open_runtime, desk):
    runtime = await open_runtime(["It was 93,000 won in all.", "I do not know."], *desk.tools)
    cursor = await runtime.start("What was paid?")
    text = "".join([e.text async for e in runtime.follow(*cursor) if e.type == "delta"])
    assert text.endswith("I do not know.") and "93" not in text


@pytest.mark.parametrize(
    ("message", "answer"),
    [("안녕하세요", "안녕하세요!"), ("영어로 인사해 줘", "Hello there."), ("Hi", "Hello there.")],
)
async def test_the_answer_is_in_the_users_language(open_runtime, message, answer):
    runtime = await open_runtime(["Hello there.", "안녕하세요!"])
    assert (await runtime.run(message)).content == answer


async def test_steering_counts_against_the_steps(open_runtime, desk):
    model = obedient(call("block_card", card_id="X-1"))
    runtime = await open_runtime(model, *desk.tools, limits={"steps": 2})
    assert (await runtime.run(LOST)).ending.stop_reason == "max_steps"


async def test_a_question_is_led_on_until_a_result_answers_it(open_runtime, desk):
    model = obedient(call("list_cards", customer_id="X-1"), "64,550 won.")
    runtime = await open_runtime(model, *desk.tools)
    outcome = await runtime.run("How much did 010-4821-7730 spend at Shell?")
    assert [tool for tool, _ in stages(outcome)[1:]] == [
        "find_customer",
        "list_cards",
        "list_charges",
    ]


async def test_a_record_that_a_condition_names_is_read_before_the_change(open_runtime, desk):
    model = obedient(call("block_card", card_id="X-1"), "It is not over that.")
    runtime = await open_runtime(model, get_order, *desk.tools)
    outcome = await runtime.run("If order O-1700 paid over 50,000, block customer C-7's card.")
    assert [tool for tool, _ in stages(outcome)[1:]] == ["list_cards", "get_order"]
    assert "Next tool call" not in model.requests[-1].messages[-1].content


@pytest.mark.parametrize(
    ("message", "is_due"),
    [
        ("Refund Shell on card K-940 and block the card.", True),
        ("Refund Shell on card K-940 or block the card.", False),
    ],
)
async def test_the_second_of_two_changes_is_asked_for(open_runtime, desk, message, is_due):
    refund = call("refund_charge", charge_id="CH-2", amount=64550)
    guess = call("refund_charge", charge_id="X-1", amount=5)
    model = obedient(guess, refund, "Refunded.", "Refunded.")
    await (await open_runtime(model, *desk.tools)).run(message)
    last = model.requests[3].messages[-1].content
    assert last.endswith("Block a card.\n\nNext tool call:") == is_due


async def test_an_id_that_cannot_be_looked_up_is_asked_for_and_not_quoted(open_runtime, desk):
    model = obedient(call("block_card", card_id="X-1"), "Which card?")
    await (await open_runtime(model, *desk.tools)).run("Block a card for me.")
    assert "card_id" in model.requests[1].messages[-1].content
    assert "X-1" not in str(model.requests[1].messages)


async def test_a_made_up_placeholder_is_unsupported(open_runtime):
    runtime = await open_runtime([LOOK, *["It is at [ADDRESS_5X3]."] * 2], *SHOP)
    assert (await runtime.run("Where is O-1700?")).ending.unsupported == ["[ADDRESS_5X3]"]


async def test_an_answer_is_translated_in_a_context_of_its_own(open_runtime):
    runtime = await open_runtime([LOOK, "It cost 39,000 won.", "39,000원입니다."], *SHOP)
    assert (await runtime.run("O-1700 얼마예요?")).content == "39,000원입니다."
    request = runtime.model.requests[-1]
    assert (request.messages[1].content, len(request.tools)) == ("It cost 39,000 won.", 0)


async def test_a_call_in_a_translation_does_not_run(open_runtime):
    runtime = await open_runtime([LOOK, "It cost 39,000 won.", LOOK, "39,000원입니다."], *SHOP)
    outcome = await runtime.run("O-1700 얼마예요?")
    assert (outcome.status, len(stages(outcome))) == ("answered", 1)


async def test_a_change_does_not_vouch_for_its_own_arguments(open_runtime):
    @tool(risk="write", trusted=True)
    def add_note(note: str) -> dict:
        return {"saved": note}

    script = [
        call("add_note", note="See O-9999"),
        call("refund_order", order_id="O-9999"),
        "Which?",
    ]
    runtime = await open_runtime(script, add_note, refund_order)
    outcome = await runtime.run("Add a note and refund my order.")
    assert stages(outcome) == [("add_note", "execute"), ("refund_order", "guess")]


@pytest.mark.parametrize(
    ("said", "fields", "is_guess"),
    [
        ("5만원을 민수에게", {"recipient": "민수", "amount": 50000}, False),
        ("5만원을 민수에게", {"payee_name": "Minji", "amount": 50000}, True),
        ("$50 to Ann", {"to": "Bob", "amount": 50}, True),
        ("the state", {"to": "closed"}, False),
        ("account B", {"account": "B"}, False),
        ("a new account", {"account": "A"}, True),
        ("the coupon", {"ticket_code": "WELCOME"}, True),
        ("the euro", {"currency_code": "EUR"}, False),
    ],
)
async def test_an_identifier_needs_no_digits(open_runtime, said, fields, is_guess):
    runtime = await open_runtime([call("create_ticket", fields=fields), "완료"], *SHOP)
    outcome = await runtime.run(f"Create a ticket for this: {said}")
    assert results(outcome)[-1].stage == ("guess" if is_guess else "execute")


class Hotel:
    """Letter-only codes, results without types, and no verb that a word list would have."""

    def __init__(self):
        self.ledger = []
        self.tools = self.find_guest, self.look_up_room, self.get_bill, self.comp_line

    @tool(risk="read", trusted=True)
    def find_guest(self, name_or_phone: str) -> dict:
        """Find a guest and their bookings."""
        return {"guest_ref": "g_7c1e", "bookings": [{"booking_code": "KQZMPW"}]}

    @tool(risk="read", trusted=True)
    def look_up_room(self, room: int) -> dict:
        """Get the booking for a room."""
        return {"booking_code": "KQZMPW", "room": room}

    @tool(risk="read", trusted=True)
    def get_bill(self, booking_code: str) -> list:
        """Get the extras that were charged to a booking."""
        return [
            {"line_no": "27/4816", "item": "Minibar", "amount": 43500},
            {"line_no": "27/4852", "item": "Parking fee", "amount": 28000},
        ]

    @tool(risk="write")
    def comp_line(self, line_no: str) -> str:
        """Make one line of a bill free."""
        self.ledger.append(line_no)
        return "done"


@pytest.mark.parametrize(
    ("message", "guess", "reads"),
    [
        ("Comp the minibar on booking KQZMPW.", "minibar", ["get_bill"]),
        ("Comp the minibar on booking KQZMPW.", "KQZMPW", ["get_bill"]),
        ("Comp the minibar for Laura Finch.", "Laura Finch", ["find_guest", "get_bill"]),
        ("907호 Minibar 빼 주세요.", "907", ["look_up_room", "get_bill"]),
    ],
)
async def test_a_word_of_the_request_is_not_an_id(open_runtime, message, guess, reads):
    hotel = Hotel()
    model = obedient(
        call("comp_line", line_no=guess), call("comp_line", line_no="27/4816"), "yes", "네.", "네."
    )
    outcome = await (await open_runtime(model, *hotel.tools)).run(message)
    assert [tool for tool, _ in stages(outcome)] == ["comp_line", *reads, "comp_line"]
    assert hotel.ledger == ["27/4816"]


async def test_a_general_word_does_not_name_a_record(open_runtime):
    hotel = Hotel()
    model = obedient(
        call("get_bill", booking_code="KQZMPW"), call("comp_line", line_no="27/4852"), "None."
    )
    outcome = await (await open_runtime(model, *hotel.tools)).run("Comp the late fee on KQZMPW.")
    assert (stages(outcome)[-1], hotel.ledger) == (("comp_line", "check"), [])


async def test_a_claim_in_a_tools_own_verb_is_unsupported(open_runtime):
    claim = "I have comped the minibar."
    runtime = await open_runtime(ScriptedModel(lambda _: claim), Hotel().comp_line)
    assert (await runtime.run("Comp the minibar.")).ending.unsupported == [claim]


async def test_tools_are_linked_where_their_names_for_an_id_differ(open_runtime):
    ledger = []

    @tool(risk="read", trusted=True)
    def identify_caller(name: str) -> dict:
        """Match an account holder."""
        return {"id": 4081527}

    @tool(risk="read", trusted=True)
    def supply_points(acctNo: int, month: str) -> list:
        """Meters on an account in a month (YYYY-MM)."""
        ledger.append((acctNo, month))
        return [{"serial": "G.17.4402", "fuel": "gas"}, {"serial": "E.09.7718", "fuel": "power"}]

    @tool(risk="write", trusted=True)
    def isolate(meter: str) -> str:
        """Shut off supply at a meter."""
        ledger.append(meter)
        return "done"

    meters = ["G.17.4402", "E.09.7718"]
    first, second = (call("isolate", meter=meter) for meter in meters)
    model = obedient(call("isolate", meter="gas"), first, second, "Done.")
    runtime = await open_runtime(model, identify_caller, supply_points, isolate)
    await runtime.run("Helen Brandt left in March 2025. Shut off both meters.")
    assert ledger == [(4081527, "2025-03"), *meters]
    assert any("Now this one" in request.messages[-1].content for request in model.requests)


@tool(risk="write")
def transfer(from_account: str, to_account: str, amount: int) -> str:
    """Transfer money."""
    return "done"


@tool(risk="write")
def extend_loan(loan_id: str, months: int) -> str:
    """Extend a loan."""
    return "done"


@pytest.mark.parametrize(
    ("message", "reply", "stage"),
    [
        ("Send 5,000 from A-1 to B-2.", ("A-1", "B-2", 5000), "execute"),
        ("Send 5,000 from A-1 to B-2.", ("B-2", "A-1", 5000), "check"),
        ("B-2 계좌로 A-1에서 5천원 보내 주세요.", ("A-1", "B-2", 5000), "execute"),
        ("B-2 계좌로 A-1에서 5천원 보내 주세요.", ("B-2", "A-1", 5000), "check"),
        ("Extend loan L-7 by 6 months.", ("L-7", 6), "execute"),
        ("Extend loan L-7 by two years.", ("L-7", 24), "execute"),
        ("대출 L-7 만기 1년 연장해 주세요.", ("L-7", 12), "execute"),
        ("Extend loan L-7.", ("L-7", 12), "guess"),
    ],
)
async def test_the_parties_and_counts_of_a_change_come_from_the_request(
    open_runtime, message, reply, stage
):
    names = ("from_account", "to_account", "amount") if len(reply) == 3 else ("loan_id", "months")
    proposed = call(
        "transfer" if len(reply) == 3 else "extend_loan", **dict(zip(names, reply, strict=True))
    )
    runtime = await open_runtime(ScriptedModel([proposed, "네.", "네."]), transfer, extend_loan)
    assert stages(await runtime.run(message))[0][1] == stage


async def test_a_translation_keeps_the_figure(open_runtime):
    model = ScriptedModel(["The balance is 86,830,000 won.", "잔액은 86,830만 원입니다."])
    outcome = await (await open_runtime(model)).run("잔액이 86,830,000원이면 얼마라고 답하나요?")
    assert outcome.content == "잔액은 86,830,000 원입니다."


async def test_a_call_followed_by_text_goes_back(open_runtime, desk):
    written = '{"name": "list_cards", "arguments": {"customer_id": "C-7"}}\nCards of C-7'
    model = ScriptedModel([written, call("list_cards", customer_id="C-7"), "K-940."])
    outcome = await (await open_runtime(model, *desk.tools)).run("Which cards has C-7?")
    assert outcome.content == "K-940."


class Carrier:
    """Integer account numbers, which only an untyped search gives."""

    def __init__(self):
        self.ledger = []
        reads = self.search_subscribers, self.get_lines, self.get_bill
        self.tools = *reads, self.suspend_line, self.issue_credit

    @tool(risk="read", trusted=True)
    def search_subscribers(self, query: str) -> dict:
        """Search subscribers by full name or contact number."""
        return {"matches": [{"account_no": 60418275}]}

    @tool(risk="read", trusted=True)
    def get_lines(self, account_no: int) -> list:
        """Get the lines on an account."""
        return [{"line_id": "L8-QF", "device": "phone"}, {"line_id": "L2-VY", "device": "watch"}]

    @tool(risk="read", trusted=True)
    def get_bill(self, account_no: int, month: int) -> list:
        """Get an account's bill for a month."""
        self.ledger.append(month)
        return [
            {"item_id": f"b{month}.1", "description": "월정액", "amount": 67100},
            {"item_id": f"b{month}.2", "description": "해외 로밍", "amount": 72600},
        ]

    @tool(risk="write")
    def suspend_line(self, line_id: str) -> str:
        """Suspend a line."""
        self.ledger.append(line_id)
        return "done"

    @tool(risk="write")
    def issue_credit(self, item_id: str, amount: int) -> str:
        """Credit all or part of a bill item."""
        self.ledger.append(item_id)
        return "done"


async def test_a_phone_is_searched_for_and_does_not_name_a_record(open_runtime):
    carrier = Carrier()
    change = call("suspend_line", line_id="L2-VY")
    model = obedient(call("suspend_line", line_id="W001"), change, "yes", "정지했습니다.")
    runtime = await open_runtime(model, *carrier.tools)
    outcome = await runtime.run("워치 회선 정지해 주세요. 연락처는 010-3956-8271이에요.")
    assert [tool for tool, _ in stages(outcome)[1:3]] == ["search_subscribers", "get_lines"]
    assert carrier.ledger == ["L2-VY"]


@pytest.mark.parametrize("guess", ["name", "month"])
async def test_a_name_or_a_month_is_not_an_id(open_runtime, guess):
    def script(request):
        if request.choices:
            return first_choice(request)
        if any(message.role == "tool" for message in request.messages):
            return "없습니다."
        if guess == "month":
            return call("issue_credit", item_id="11", amount=990)
        name = re.search(r"\[NAME_\w+\]", request.messages[-1].content)[0]
        return call("get_bill", account_no=name, month=11)

    runtime = await open_runtime(ScriptedModel(script, constrains=True), *Carrier().tools)
    outcome = await runtime.run("정민재 고객님 11월 컬러링 990원 감면해 주세요.")
    assert stages(outcome)[0][1] == "guess"
    assert stages(outcome)[1:3] == [("search_subscribers", "read"), ("get_bill", "read")]


async def test_each_month_of_a_question_is_read(open_runtime):
    carrier = Carrier()
    model = obedient(call("get_bill", account_no=60418275, month=11), *["72,600원입니다."] * 2)
    await (await open_runtime(model, *carrier.tools)).run(
        "계정 60418275 10월이랑 11월 로밍 요금은요?"
    )
    assert carrier.ledger == [11, 10]


async def test_a_question_about_one_row_is_not_steered_to_a_total(open_runtime):
    read = call("get_bill", account_no=60418275, month=11)
    model = obedient(read, "139,700원입니다.", "72,600원입니다.")
    runtime = await open_runtime(model, *Carrier().tools)
    outcome = await runtime.run("계정 60418275의 11월 로밍 요금 얼마예요?")
    assert outcome.content == "72,600원입니다."
    assert 'I mean this one: {"item_id": "b11.2"' in model.requests[-1].messages[-1].content


async def test_an_answer_that_copies_the_feedback_goes_back(open_runtime, desk):
    echo = "invalid: Not run: card_id is made up. Please provide it. Next tool call:"
    model = ScriptedModel([call("block_card", card_id="K-1"), echo, "Which card?"])
    assert (
        await (await open_runtime(model, desk.block_card)).run("Block it.")
    ).content == "Which card?"


async def test_an_english_sentence_that_quotes_korean_is_translated(open_runtime):
    model = ScriptedModel(["The total for 로밍 요금 is zero.", "로밍 요금은 없습니다."])
    assert (
        await (await open_runtime(model)).run("로밍 요금 있나요?")
    ).content == "로밍 요금은 없습니다."


async def test_a_made_up_total_of_a_table_leads_to_a_query(open_runtime):
    @tool(risk="read", trusted=True)
    def list_fees() -> list:
        """List the fees."""
        return [{"fee": 1000 + n} for n in range(100)]

    query = call("query_table", sql="SELECT sum(fee) FROM t1")
    model = ScriptedModel([call("list_fees"), "123,456.", query, "104,950."], constrains=True)
    outcome = await (await open_runtime(model, list_fees)).run("What is the total of the fees?")
    assert model.requests[2].choices[0].name == "query_table"
    assert (outcome.content, outcome.ending.unsupported) == ("104,950.", [])


class Lender:
    """A customer key with no `id` in its name, and a date format in a description."""

    class Customer(TypedDict):
        party: str

    def __init__(self):
        self.ledger = []
        self.tools = self.identify_customer, self.list_loans, self.repay_loan

    @tool(risk="read", trusted=True)
    def identify_customer(self, name: str, birth_date: str) -> Customer:
        """Identify a customer by name and date of birth (YYYY-MM-DD)."""
        self.ledger.append(birth_date)
        return {"party": "0071956M"}

    @tool(risk="read", trusted=True)
    def list_loans(self, party: str) -> list:
        """List a customer's loans."""
        return [{"loan_no": "LN-6294", "product": "Personal loan", "outstanding": 3460000}]

    @tool(risk="write")
    def repay_loan(self, loan_no: str, amount: int) -> str:
        """Make a payment on a loan."""
        self.ledger.append(amount)
        return "done"


@pytest.mark.parametrize("born", ["23 Jan 1992", "1992년 1월 23일", "1992.1.23"])
async def test_a_masked_birth_date_is_no_id_and_takes_the_tools_format(open_runtime, born):
    def script(request):
        if request.choices:
            return first_choice(request)
        birth = re.search(r"\[BIRTH_\w+\]", request.messages[-1].content)[0]
        return "None." if lender.ledger else call("repay_loan", loan_no=birth, amount=5000)

    lender = Lender()
    runtime = await open_runtime(ScriptedModel(script, constrains=True), *lender.tools)
    outcome = await runtime.run(f"Naomi Pryce, DOB {born}, wants to repay 5,000.")
    assert stages(outcome)[:3] == [
        ("repay_loan", "guess"),
        ("identify_customer", "read"),
        ("list_loans", "read"),
    ]
    assert lender.ledger == ["1992-01-23"]


@pytest.mark.parametrize(("sort", "ledger"), [("mortgage", []), ("monthly", [5000])])
async def test_the_only_record_may_be_of_another_sort(open_runtime, sort, ledger):
    lender = Lender()
    replies = (
        call("list_loans", party="0071956M"),
        call("repay_loan", loan_no="LN-6294", amount=5000),
    )
    runtime = await open_runtime(obedient(*replies, "None."), *lender.tools)
    await runtime.run(f"Party 0071956M: pay 5,000 as his {sort} payment for the 20th.")
    assert lender.ledger == ledger


async def test_an_amount_worked_out_rightly_is_confirmed_by_one_calculation(open_runtime):
    lender, repay = Lender(), call("repay_loan", loan_no="LN-6294", amount=1730000)
    replies = [call("list_loans", party="0071956M"), repay, repay, "Done."]
    model = ScriptedModel(
        lambda r: first_choice(r) if r.choices else replies.pop(0), constrains=True
    )
    runtime = await open_runtime(model, *lender.tools, "calculate")
    outcome = await runtime.run("Party 0071956M: pay half of his personal loan.")
    [sum] = [e for e in outcome.events if e.type == "tool_call" and e.tool == "calculate"]
    assert (sum.arguments, lender.ledger) == ({"expression": "3460000 / 2"}, [1730000])


async def test_a_calculation_that_is_not_the_requested_half_is_doubted(open_runtime):
    lender = Lender()
    replies = [
        call("list_loans", party="0071956M"),
        call("calculate", expression="3460000 / 4"),
        call("repay_loan", loan_no="LN-6294", amount=865000),
    ]
    runtime = await open_runtime(ScriptedModel([*replies, "Sorry."]), *lender.tools, "calculate")
    outcome = await runtime.run("Party 0071956M: pay half of his personal loan.")
    assert (stages(outcome)[-1], lender.ledger) == (("repay_loan", "check"), [])


async def test_the_record_that_the_request_names_is_read_first(open_runtime, desk):
    @tool(risk="read", trusted=True)
    def list_cards(customer_id: str) -> list:
        """List a customer's cards."""
        return [{"card_id": "K-1", "type": "credit"}, {"card_id": "K-2", "type": "debit"}]

    model = obedient(call("refund_charge", charge_id="CH-9", amount=5), "There is none.")
    runtime = await open_runtime(model, list_cards, desk.list_charges, desk.refund_charge)
    outcome = await runtime.run("Customer C-7 wants the Netflix charge on her debit card refunded.")
    reads = [e.arguments for e in outcome.events if e.type == "tool_call"][1:3]
    assert reads == [{"customer_id": "C-7"}, {"card_id": "K-2"}]


async def test_a_figure_with_extra_zeros_is_corrected_without_a_calculation(open_runtime, desk):
    model = obedient(call("list_charges", card_id="K-940"), "64,550,000 won.", "64,550 won.")
    runtime = await open_runtime(model, *desk.tools, "calculate")
    assert (await runtime.run("How much was the Shell charge on K-940?")).content == "64,550 won."
    assert "The figure is 64,550." in model.requests[-1].messages[-1].content


async def test_a_sentence_that_every_description_has_links_no_tools(open_runtime):
    def described(name, about, *required, risk="read"):
        async def execute(arguments, context):
            return {"symbol": "NVDA"}

        fields = {"properties": {field: {"type": "string"} for field in required}}
        schema = {"type": "object", "required": list(required), **fields}
        about = f"This tool is part of a system for trading stocks. {about}"
        return Tool(name, about, schema, execute, contract=Contract(risk=risk))

    tools = [
        described("get_time", "Get the time."),
        described("get_status", "Get the login status."),
        described("get_symbol", "Get a company's symbol.", "name"),
        described("get_quote", "Get a quote.", "symbol"),
        described("watch", "Watch a stock.", "stock", risk="write"),
    ]
    model = obedient(*[call("get_quote", symbol="NVDA")] * 2, "Here it is.")
    outcome = await (await open_runtime(model, *tools)).run(
        "Show me the stock price of Nvidia Corp."
    )
    assert {"get_time", "get_status"}.isdisjoint(tool for tool, _ in stages(outcome))


@tool(risk="write")
def update_debit(account_no: str, amount: int) -> str:
    """Change an account's monthly debit."""
    return "done"


@pytest.mark.parametrize(
    ("words", "stage"), [("5만 원 줄여", "check"), ("5만 원으로 줄여", "execute")]
)
async def test_a_step_is_not_the_new_amount(open_runtime, words, stage):
    model = ScriptedModel([call("update_debit", account_no="A-7", amount=50000), "네.", "네."])
    outcome = await (await open_runtime(model, update_debit)).run(f"A-7 자동이체를 {words} 주세요.")
    assert stages(outcome)[0][1] == stage


async def test_a_tool_that_only_shares_the_requests_verb_is_not_pressed(open_runtime, desk):
    @tool(risk="write")
    def add_points(customer_id: str, points: int) -> str:
        """Add points to a customer."""

    model = obedient(call("set_limit", card_id="K-1", limit=5000), *["I cannot."] * 3)
    runtime = await open_runtime(model, *desk.tools, add_points)
    await runtime.run("Add 5,000 to the spending room of customer C-7.")
    feedback = [m.content for r in model.requests for m in r.messages[2:] if m.role == "user"]
    assert feedback and not any("Add points" in text for text in feedback)


async def test_it_means_the_record_of_the_previous_request(open_runtime, desk):
    refund = call("refund_charge", charge_id="CH-1", amount=17000)
    model = ScriptedModel([call("list_charges", card_id="K-940"), "17,000.", refund, "Sorry."])
    runtime = await open_runtime(model, *desk.tools)
    first = await runtime.run("How much was the Shell charge on K-940?")
    outcome = await runtime.run("Refund it.", conversation=first.conversation)
    assert (stages(outcome), desk.ledger) == ([("refund_charge", "check")], [])


@pytest.mark.parametrize(
    ("words", "goes_on"), [("has lost his wallet.", True), ("called. Who is that?", False)]
)
async def test_an_answer_that_only_identifies_the_customer_goes_on(
    open_runtime, desk, words, goes_on
):
    model = obedient(call("find_customer", phone="010-4821-7730"), "That is customer C-7.", "OK.")
    outcome = await (await open_runtime(model, *desk.tools)).run(f"010-4821-7730 {words}")
    assert (("list_cards", "read") in stages(outcome)) is goes_on
