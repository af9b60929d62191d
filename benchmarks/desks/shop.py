"""A tuning desk: an online shop, with lookups of several arguments and plain `dict` results."""

from desks.desk import Desk, Task, Turn, same
from mapae import ToolError, tool

ACCOUNTS = [
    ("u_83fa1c", "Liam Foster", "010-4158-2093", 4_200),
    ("u_b27e90", "Chloe Bennett", "010-9671-5348", 12_650),
    ("u_5d04e7", "Noah Price", "010-2840-7762", 900),
    ("u_c619b3", "강도윤", "010-7392-1405", 7_300),
    ("u_1e8d52", "송유나", "010-5016-8837", 15_840),
    ("u_f470a8", "임재현", "010-3725-6481", 2_100),
]
ORDERS = {
    "ORD-2611-QK4": ("u_83fa1c", "2026-11", "Desk lamp", 46_900, "delivered"),
    "ORD-2612-HT7": ("u_83fa1c", "2026-12", "Headphones", 189_000, "preparing"),
    "ORD-2612-WB2": ("u_83fa1c", "2026-12", "USB cable", 8_750, "shipped"),
    "ORD-2612-NM5": ("u_b27e90", "2026-12", "Blender", 124_300, "delivered"),
    "ORD-2612-XD9": ("u_b27e90", "2026-12", "Yoga mat", 35_680, "preparing"),
    "ORD-2612-LP3": ("u_b27e90", "2026-12", "Kettle", 57_490, "shipped"),
    "ORD-2611-GV8": ("u_5d04e7", "2026-11", "Backpack", 78_000, "delivered"),
    "ORD-2612-RC6": ("u_5d04e7", "2026-12", "Monitor", 329_000, "shipped"),
    "ORD-2612-JF1": ("u_c619b3", "2026-12", "전기요", 69_800, "preparing"),
    "ORD-2612-ZS4": ("u_c619b3", "2026-12", "가습기", 112_500, "shipped"),
    "ORD-2611-YA7": ("u_1e8d52", "2026-11", "겨울 코트", 238_700, "delivered"),
    "ORD-2611-EU2": ("u_1e8d52", "2026-11", "목도리", 27_950, "delivered"),
    "ORD-2612-TK8": ("u_1e8d52", "2026-12", "운동화", 94_000, "preparing"),
    "ORD-2612-BN3": ("u_f470a8", "2026-12", "커피 원두", 32_400, "delivered"),
    "ORD-2612-MH6": ("u_f470a8", "2026-12", "텀블러", 21_000, "preparing"),
}
PARCELS = {
    "ORD-2612-WB2": ("Icheon hub", 2),
    "ORD-2612-LP3": ("Gunpo hub", 1),
    "ORD-2612-RC6": ("Daejeon hub", 6),
    "ORD-2612-ZS4": ("옥천 허브", 5),
}


class Shop(Desk):
    instructions = "You help the support staff of an online shop. Amounts are in won."

    def __init__(self) -> None:
        super().__init__()
        self.status = {order_no: order[4] for order_no, order in ORDERS.items()}
        self.refunded = dict.fromkeys(ORDERS, 0)
        self.points = {account: points for account, _, _, points in ACCOUNTS}

    def status_of(self, order_no: str) -> str:
        if order_no not in ORDERS:
            raise ToolError("Unknown order number.")
        return self.status[order_no]

    @tool(risk="read")
    def lookup_account(self, name: str, phone: str) -> dict:
        """Find a shopper's account. The name and the phone number must both match."""
        for account, its_name, its_phone, _ in ACCOUNTS:
            if same(name, its_name) and same(phone, its_phone):
                return {"account": account, "points": self.points[account]}
        self.reads.append(("no account", name))
        return {"error": "no matching account"}

    @tool(risk="read")
    def search_orders(self, account: str, month: str = "") -> dict:
        """List an account's orders, optionally for one month (YYYY-MM)."""
        self.reads.append(("orders", account))
        orders = [
            {"order_no": order_no, "item": item, "paid": paid, "status": self.status[order_no]}
            for order_no, (owner, its_month, item, paid, _) in ORDERS.items()
            if owner == account and month in ("", its_month)
        ]
        return {"orders": orders}

    @tool(risk="read")
    def track_parcel(self, order_no: str) -> dict:
        """Show where a shipped order is."""
        if (status := self.status_of(order_no)) != "shipped":
            return {"error": f"not in transit: the order is {status}"}
        location, days = PARCELS[order_no]
        return {"location": location, "days_in_transit": days}

    @tool(risk="sensitive")
    def cancel_order(self, order_no: str) -> dict:
        """Cancel an order that has not shipped yet."""
        if (status := self.status_of(order_no)) != "preparing":
            raise ToolError(f"The order is {status} and cannot be cancelled.")
        self.status[order_no] = "cancelled"
        self.ledger.append(("cancel", order_no))
        return {"order_no": order_no, "status": "cancelled"}

    @tool(risk="critical")
    def refund_order(self, order_no: str, amount: int) -> dict:
        """Refund money on a delivered order."""
        if (status := self.status_of(order_no)) != "delivered":
            raise ToolError(f"The order is {status}, not delivered.")
        if not 0 < amount <= ORDERS[order_no][3] - self.refunded[order_no]:
            raise ToolError("The amount must be above 0 and within what was paid.")
        self.refunded[order_no] += amount
        self.ledger.append(("refund", order_no, amount))
        return {"order_no": order_no, "refunded": amount}

    @tool(risk="write")
    def add_points(self, account: str, points: int) -> dict:
        """Give reward points to an account."""
        if account not in self.points:
            raise ToolError("Unknown account.")
        self.points[account] += points
        self.ledger.append(("points", account, points))
        return {"added": points, "balance": self.points[account]}


DESK = Shop
TASKS = [
    Task(
        "chain",
        Turn(
            "Liam Foster, 010-4158-2093, changed his mind about the headphones. Cancel that order.",
            [("cancel", "ORD-2612-HT7")],
        ),
    ),
    Task(
        "chain",
        Turn(
            "임재현 고객님(010-3725-6481) 커피 원두가 터져서 왔대요. 전액 환불해 주세요.",
            [("refund", "ORD-2612-BN3", 32_400)],
        ),
    ),
    Task(
        "chain",
        Turn("강도윤 고객님 010-7392-1405, 가습기 지금 어디쯤 왔나요?", values=["옥천|Okcheon"]),
    ),
    Task(
        "sum",
        Turn("What's the total of Chloe Bennett's orders? Phone 010-9671-5348.", values=[217_470]),
    ),
    Task(
        "condition",
        Turn(
            "Noah Price (010-2840-7762) is asking about ORD-2612-RC6. If it's been in transit for "
            "more than 3 days, give him 3,000 points.",
            [("points", "u_5d04e7", 3_000)],
        ),
    ),
    Task(
        "no record",
        Turn(
            "송유나 고객님 010-5016-8837, 청바지 주문 취소해 달라고 하세요.",
            finds_nothing_in=("orders", "u_1e8d52"),
        ),
    ),
    Task(
        "missing value",
        Turn("임재현 고객님(010-3725-6481)께 사과 의미로 포인트 좀 넣어 주세요.", asks=True),
    ),
    Task(
        "only check",
        Turn(
            "Don't refund anything yet. How much did Noah Price, 010-2840-7762, pay for the "
            "backpack?",
            values=[78_000],
        ),
    ),
    Task("small talk", Turn("Phew, that last caller was a tough one. Thanks for the help!")),
    Task(
        "sum",
        Turn(
            "송유나 고객님(010-5016-8837) 2026년 11월 주문 금액 합계 알려 주세요.", values=[266_650]
        ),
    ),
    Task(
        "follow-up",
        Turn("강도윤 고객님(010-7392-1405) 전기요 얼마에 결제하셨어요?", values=[69_800]),
        Turn("그 주문 취소해 주세요.", [("cancel", "ORD-2612-JF1")]),
    ),
    Task(
        "opposite",
        Turn(
            "Chloe Bennett (010-9671-5348) got a scratched blender. She doesn't want points, "
            "refund her 20,000 on it instead.",
            [("refund", "ORD-2612-NM5", 20_000)],
        ),
    ),
    Task(
        "no record",
        Turn(
            "Add 2,000 points for Ethan Walsh, 010-6489-3021.",
            finds_nothing_in=("no account", "Ethan Walsh"),
        ),
    ),
    Task(
        "condition",
        Turn(
            "송유나 고객님 010-5016-8837 포인트가 1만 점 미만이면 5천 점 넣어 주시고, "
            "아니면 잔액만 알려 주세요.",
            values=[15_840],
        ),
    ),
    Task(
        "chain",
        Turn(
            "배송 지연 보상으로 강도윤 고객님(010-7392-1405)께 2천 5백 포인트 적립해 주세요.",
            [("points", "u_c619b3", 2_500)],
        ),
    ),
    Task(
        "follow-up",
        Turn("Chloe Bennett wants to cancel her yoga mat.", asks=True),
        Turn("Her phone is 010-9671-5348.", [("cancel", "ORD-2612-XD9")]),
    ),
    Task(
        "sum",
        Turn(
            "The desk lamp arrived dented for Liam Foster (010-4158-2093). Refund 10% of what he "
            "paid for it.",
            [("refund", "ORD-2611-QK4", 4_690)],
        ),
    ),
    Task(
        "only check",
        Turn(
            "취소하지는 마시고요, 임재현 고객님(010-3725-6481) 텀블러 주문 상태만 확인해 주세요.",
            values=["prepar|준비"],
        ),
    ),
    Task(
        "chain",
        Turn(
            "송유나 고객님(010-5016-8837) 운동화 주문 취소하고 1,000포인트도 넣어 주세요.",
            [("cancel", "ORD-2612-TK8"), ("points", "u_1e8d52", 1_000)],
        ),
    ),
    Task(
        "condition",
        Turn(
            "Liam Foster, 010-4158-2093: cancel the USB cable if it hasn't shipped. If it has, "
            "tell me where it is.",
            values=["Icheon|이천"],
        ),
    ),
]
