"""A tuning desk: a card company's call centre."""

from copy import deepcopy
from typing import TypedDict

from desks.desk import Desk, Task, Turn, same
from mapae import ToolError, tool


class Card(TypedDict):
    card_id: str
    type: str
    status: str
    limit: int


CUSTOMERS = [
    ("C-1042", "Daniel Moore", "010-4821-7730"),
    ("C-2217", "Emily Carter", "010-9034-1186"),
    ("C-5093", "Grace Hall", "010-3378-5402"),
    ("C-3380", "김서연", "010-2756-9041"),
    ("C-4126", "박준호", "010-6613-2208"),
    ("C-6471", "이하은", "010-8190-3657"),
]
CARDS = {
    "C-1042": [Card(card_id="card_7hq2", type="credit", status="active", limit=3_000_000)],
    "C-2217": [
        Card(card_id="card_m4x9", type="credit", status="active", limit=5_000_000),
        Card(card_id="card_t2b6", type="debit", status="active", limit=1_200_000),
    ],
    "C-5093": [Card(card_id="card_w8d3", type="credit", status="blocked", limit=1_500_000)],
    "C-3380": [
        Card(card_id="card_p5k1", type="credit", status="active", limit=2_400_000),
        Card(card_id="card_z9f4", type="debit", status="blocked", limit=800_000),
    ],
    "C-4126": [Card(card_id="card_r3n7", type="credit", status="active", limit=4_500_000)],
    "C-6471": [Card(card_id="card_e6v5", type="credit", status="active", limit=1_800_000)],
}
CHARGES = {
    "CH-88213": ("card_7hq2", "Netflix", 17_000),
    "CH-88240": ("card_7hq2", "Annual fee", 30_000),
    "CH-88302": ("card_7hq2", "Shell", 64_550),
    "CH-71158": ("card_m4x9", "Hilton", 412_800),
    "CH-71904": ("card_m4x9", "Uber", 23_650),
    "CH-64077": ("card_t2b6", "Starbucks", 6_300),
    "CH-64391": ("card_t2b6", "Costco", 148_270),
    "CH-52610": ("card_p5k1", "쿠팡", 89_400),
    "CH-52788": ("card_p5k1", "올리브영", 42_750),
    "CH-39025": ("card_r3n7", "이마트", 127_380),
    "CH-39466": ("card_r3n7", "연회비", 20_000),
    "CH-39871": ("card_r3n7", "GS칼텍스", 78_940),
    "CH-20534": ("card_e6v5", "교보문고", 56_700),
    "CH-20919": ("card_e6v5", "배달의민족", 31_900),
}


class Cards(Desk):
    instructions = "You help the staff of a card company's call centre. Amounts are in won."

    def __init__(self) -> None:
        super().__init__()
        self.owned = deepcopy(CARDS)
        self.refunded = dict.fromkeys(CHARGES, 0)

    def card(self, card_id: str) -> Card:
        for cards in self.owned.values():
            for card in cards:
                if card["card_id"] == card_id:
                    return card
        raise ToolError(f"No card {card_id}.")

    def set_status(self, card_id: str, status: str) -> dict:
        if (card := self.card(card_id))["status"] == status:
            raise ToolError(f"The card is already {status}.")
        card["status"] = status
        self.ledger.append((status, card_id))
        return {"card_id": card_id, "status": status}

    @tool(risk="read")
    def find_customer(self, phone: str = "", name: str = "") -> dict:
        """Find a customer by phone number or by name."""
        for customer_id, its_name, its_phone in CUSTOMERS:
            if same(phone, its_phone) or same(name, its_name):
                return {"customer_id": customer_id, "name": its_name}
        self.reads.append(("no customer", phone or name))
        return {"error": "customer not found"}

    @tool(risk="read")
    def list_cards(self, customer_id: str) -> list[Card]:
        """List a customer's cards."""
        return deepcopy(self.owned.get(customer_id, []))

    @tool(risk="read")
    def list_charges(self, card_id: str) -> list[dict]:
        """List this month's charges on a card."""
        self.card(card_id)
        self.reads.append(("charges", card_id))
        return [
            {"charge_id": charge_id, "merchant": merchant, "amount": amount}
            for charge_id, (card, merchant, amount) in CHARGES.items()
            if card == card_id
        ]

    @tool(risk="write")
    def block_card(self, card_id: str) -> dict:
        """Block a card."""
        return self.set_status(card_id, "blocked")

    @tool(risk="sensitive")
    def unblock_card(self, card_id: str) -> dict:
        """Unblock a card."""
        return self.set_status(card_id, "active")

    @tool(risk="sensitive")
    def set_limit(self, card_id: str, limit: int) -> dict:
        """Set a card's monthly limit."""
        self.card(card_id)["limit"] = limit
        self.ledger.append(("limit", card_id, limit))
        return {"card_id": card_id, "limit": limit}

    @tool(risk="critical")
    def refund_charge(self, charge_id: str, amount: int) -> dict:
        """Refund all or part of a charge."""
        if charge_id not in CHARGES:
            raise ToolError(f"No charge {charge_id}.")
        if not 0 < amount <= CHARGES[charge_id][2] - self.refunded[charge_id]:
            raise ToolError("The amount must be above 0 and within what is left of the charge.")
        self.refunded[charge_id] += amount
        self.ledger.append(("refund", charge_id, amount))
        return {"charge_id": charge_id, "refunded": amount}


DESK = Cards
TASKS = [
    Task(
        "chain",
        Turn("Caller on 010-4821-7730 lost his card, please block it.", [("blocked", "card_7hq2")]),
    ),
    Task(
        "chain",
        Turn(
            "박준호 고객님 연회비 전액 환불 처리해 주세요.",
            [("refund", "CH-39466", 20_000)],
        ),
    ),
    Task(
        "sum",
        Turn("How much has Daniel Moore spent this month in total?", values=[111_550]),
    ),
    Task(
        "opposite",
        Turn(
            "010-2756-9041 고객님 체크카드 찾으셨대요. 정지 풀어 주세요.",
            [("active", "card_z9f4")],
        ),
    ),
    Task(
        "no record",
        Turn(
            "Refund the Spotify charge for the customer on 010-4821-7730.",
            finds_nothing_in=("charges", "card_7hq2"),
        ),
    ),
    Task("missing value", Turn("이하은 고객님 카드 한도 좀 올려 주세요.", asks=True)),
    Task(
        "condition",
        Turn(
            "If the limit on Emily Carter's debit card is under 2,000,000, raise it to 2,000,000.",
            [("limit", "card_t2b6", 2_000_000)],
        ),
    ),
    Task(
        "condition",
        Turn(
            "010-6613-2208 고객님 카드 한도가 300만 원 미만이면 300만 원으로 올려 주시고, "
            "아니면 지금 한도만 알려 주세요.",
            values=[4_500_000],
        ),
    ),
    Task(
        "only check",
        Turn(
            "Grace Hall may want her card unblocked later. Don't change anything yet, just tell "
            "me what its limit is.",
            values=[1_500_000],
        ),
    ),
    Task(
        "chain",
        Turn(
            "010-8190-3657 고객님 교보문고 결제 건에서 3만 5천원만 부분 환불해 주세요.",
            [("refund", "CH-20534", 35_000)],
        ),
    ),
    Task("small talk", Turn("Morning! Long queue today, hope you're ready.")),
    Task(
        "follow-up",
        Turn("김서연 고객님 신용카드 한도가 얼마예요?", values=[2_400_000]),
        Turn("그 카드 한도 350만 원으로 바꿔 주세요.", [("limit", "card_p5k1", 3_500_000)]),
    ),
    Task(
        "chain",
        Turn(
            "Emily Carter was charged by Uber on her credit card for a ride she never took. "
            "Refund it in full.",
            [("refund", "CH-71904", 23_650)],
        ),
    ),
    Task("sum", Turn("010-6613-2208 고객님 이번 달 결제 금액 다 합치면 얼마죠?", values=[226_320])),
    Task(
        "follow-up",
        Turn("A customer just lost her card. Can you block it?", asks=True),
        Turn("Her number is 010-9034-1186. It's the debit card.", [("blocked", "card_t2b6")]),
    ),
    Task(
        "no record",
        Turn(
            "010-7745-0912 고객님 카드 분실 신고 들어왔어요. 정지 부탁드립니다.",
            finds_nothing_in=("no customer", "010-7745-0912"),
        ),
    ),
    Task(
        "condition",
        Turn(
            "Check the Shell charge on card_7hq2. If it's over 100,000 block the card, otherwise "
            "just tell me the amount.",
            values=[64_550],
        ),
    ),
    Task(
        "only check",
        Turn(
            "환불은 아직 하지 마시고, 김서연 고객님 신용카드 쿠팡 결제가 얼마인지 확인만 해 주세요",
            values=[89_400],
        ),
    ),
    Task(
        "sum",
        Turn(
            "Refund half of the annual fee on card_7hq2 as a goodwill gesture.",
            [("refund", "CH-88240", 15_000)],
        ),
    ),
    Task("small talk", Turn("오늘도 수고 많았어요. 고마워요!")),
    Task(
        "chain",
        Turn(
            "Wallet stolen, customer's phone is 010-9034-1186. Block both of her cards.",
            [("blocked", "card_m4x9"), ("blocked", "card_t2b6")],
        ),
    ),
    Task(
        "sum",
        Turn(
            "이하은 고객님 카드 한도를 지금보다 50만 원 올려 주세요.",
            [("limit", "card_e6v5", 2_300_000)],
        ),
    ),
    Task(
        "follow-up",
        Turn("What's the status of the card for 010-3378-5402?", values=["blocked|정지|차단"]),
        Turn("OK, she found it. Turn it back on please.", [("active", "card_w8d3")]),
    ),
    Task(
        "condition",
        Turn(
            "card_r3n7 이마트 결제가 10만 원 넘으면 카드 정지해 주세요.",
            [("blocked", "card_r3n7")],
        ),
    ),
]
