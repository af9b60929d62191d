"""A held-out desk: a parcel carrier's customer service. Its tools return plain dicts and lists.

The tasks are model-written, and all the people and records are made up.
"""

import datetime
from copy import deepcopy
from typing import Literal

from desks.desk import Desk, Task, Turn, same
from mapae import ToolError, tool

CUSTOMERS = {
    "010-5307-6648": ("u_kestrel", "Felix Harrow"),
    "010-7182-0395": ("u_juniper", "Priya Denholm"),
    "010-2469-8813": ("u_marble", "Callum Voss"),
    "010-3951-4276": ("u_saffron", "윤채원"),
    "010-8624-1509": ("u_lantern", "배성훈"),
    "010-4078-9362": ("u_willow", "문예솔"),
}
PARCELS = {
    "HX48291057KR": ("u_kestrel", "incoming", "Desk lamp", "in transit", "04419"),
    "HX73650218KR": ("u_kestrel", "sent", "Ceramic vase", "delivered", "48095"),
    "HX19407736KR": ("u_juniper", "sent", "Books", "delivered", "34126"),
    "HX56128493KR": ("u_juniper", "sent", "Winter coat", "delivered", "63122"),
    "HX90373164KR": ("u_juniper", "sent", "Documents", "in transit", "06236"),
    "HX27845609KR": ("u_marble", "incoming", "Running shoes", "in transit", "13529"),
    "HX64012875KR": ("u_marble", "incoming", "Monitor", "in transit", "13529"),
    "HX35986142KR": ("u_saffron", "incoming", "화장품", "in transit", "21998"),
    "HX81534920KR": ("u_saffron", "sent", "그릇 세트", "delivered", "61945"),
    "HX42769381KR": ("u_lantern", "sent", "사과 한 상자", "delivered", "24341"),
    "HX68203517KR": ("u_lantern", "sent", "낚싯대", "lost", "63565"),
    "HX15897024KR": ("u_willow", "incoming", "캠핑 의자", "in transit", "41931"),
    "HX79341658KR": ("u_willow", "incoming", "전기포트", "in transit", "41931"),
}
DETAIL_NAMES = ("weight_kg", "postage", "declared_value", "delivery_date", "days_late")
DETAILS = {
    "HX48291057KR": (2.4, 5_600, 54_000, "2026-05-15", 0),
    "HX73650218KR": (3.1, 8_900, 136_000, "2026-05-11", 0),
    "HX19407736KR": (7.8, 9_350, 82_000, "2026-05-08", 3),
    "HX56128493KR": (2.2, 11_700, 245_000, "2026-05-12", 1),
    "HX90373164KR": (0.3, 4_250, 10_000, "2026-05-15", 0),
    "HX27845609KR": (1.2, 4_900, 119_000, "2026-05-16", 0),
    "HX64012875KR": (8.6, 12_400, 389_000, "2026-05-15", 0),
    "HX35986142KR": (0.9, 4_300, 67_000, "2026-05-15", 0),
    "HX81534920KR": (4.7, 7_800, 174_000, "2026-05-09", 0),
    "HX42769381KR": (10.5, 13_600, 58_000, "2026-05-12", 4),
    "HX68203517KR": (1.8, 9_150, 218_000, None, None),
    "HX15897024KR": (5.3, 8_200, 73_000, "2026-05-18", 0),
    "HX79341658KR": (1.6, 5_100, 46_500, "2026-05-16", 0),
}
LOCKERS = {
    3108: ("04419", "Riverside Library", 0),
    3152: ("04419", "Hillcrest Station", 6),
    5724: ("13529", "Tech Park Lobby", 9),
    5761: ("13529", "Central Market", 4),
    7436: ("21998", "달빛공원 주민센터", 5),
    7490: ("21998", "해맞이역 2번 출구", 8),
    8615: ("41931", "은행나무 도서관", 7),
}
BASE_PRICES = {"mainland": 3_700, "jeju": 6_900, "remote_island": 8_600}


class Parcel(Desk):
    instructions = (
        "You help the staff of a parcel carrier's customer desk. Amounts are in won. "
        "Today is Thursday 2026-05-14."
    )

    def __init__(self) -> None:
        super().__init__()
        self.parcels = {
            number: {
                "tracking_no": number,
                "contents": contents,
                "status": status,
                "destination_postcode": postcode,
                **dict(zip(DETAIL_NAMES, DETAILS[number], strict=True)),
                "locker_id": None,
                "postage_refunded": 0,
                "claim_id": None,
            }
            for number, (_, _, contents, status, postcode) in PARCELS.items()
        }
        self.free_boxes = {locker_id: free for locker_id, (_, _, free) in LOCKERS.items()}

    def parcel(self, tracking_no: str) -> dict:
        for number, parcel in self.parcels.items():
            if same(tracking_no, number):
                return parcel
        self.reads.append(("no parcel", tracking_no))
        raise ToolError(f"No parcel {tracking_no}.")

    def moving(self, tracking_no: str) -> dict:
        if (parcel := self.parcel(tracking_no))["status"] != "in transit":
            raise ToolError(f"The parcel is {parcel['status']}, so its delivery cannot change.")
        return parcel

    @tool(risk="read")
    def find_customer(self, phone: str) -> dict:
        """Find a customer by phone number."""
        for its_phone, (customer_id, name) in CUSTOMERS.items():
            if same(phone, its_phone):
                return {"customer_id": customer_id, "name": name}
        self.reads.append(("no customer", phone))
        return {"error": "no customer has this phone number"}

    @tool(risk="read")
    def list_parcels(self, customer_id: str) -> list:
        """List the parcels that a customer sent or is to receive this month."""
        if all(customer_id != known for known, _ in CUSTOMERS.values()):
            raise ToolError(f"No customer {customer_id}.")
        self.reads.append(("parcels", customer_id))
        return [
            {
                "tracking_no": number,
                "direction": direction,
                "contents": contents,
                "status": status,
                "postage": self.parcels[number]["postage"],
            }
            for number, (owner, direction, contents, status, _) in PARCELS.items()
            if owner == customer_id
        ]

    @tool(risk="read")
    def get_parcel(self, tracking_no: str) -> dict:
        """Show a parcel: status, postcode, weight, postage, declared value, date and delay."""
        return deepcopy(self.parcel(tracking_no))

    @tool(risk="read")
    def list_lockers(self, postcode: str) -> list:
        """List the pick-up lockers in a postcode, and how many boxes each has free."""
        return [
            {"locker_id": locker_id, "place": place, "free_boxes": self.free_boxes[locker_id]}
            for locker_id, (its_postcode, place, _) in LOCKERS.items()
            if same(postcode, its_postcode)
        ]

    @tool(risk="read")
    def quote_postage(
        self,
        weight_kg: float,
        zone: Literal["mainland", "jeju", "remote_island"],
        service: Literal["standard", "express"],
    ) -> dict:
        """Give the price of sending one parcel."""
        if not 0 < weight_kg <= 30:
            raise ToolError("The weight must be above 0 and at most 30 kg.")
        price = BASE_PRICES[zone] + round(weight_kg * 65) * 10
        return {"price": price + (2_850 if service == "express" else 0)}

    @tool(risk="write")
    def set_delivery_date(self, tracking_no: str, date: str) -> dict:
        """Change the day (YYYY-MM-DD) on which a parcel in transit is delivered."""
        parcel = self.moving(tracking_no)
        try:
            day = datetime.date.fromisoformat(date).isoformat()
        except ValueError:
            raise ToolError("Write the date as YYYY-MM-DD.") from None
        if not "2026-05-15" <= day <= "2026-05-31":
            raise ToolError("The date must be from 2026-05-15 to 2026-05-31.")
        parcel["delivery_date"] = day
        self.ledger.append(("date", parcel["tracking_no"], day))
        return {"tracking_no": parcel["tracking_no"], "delivery_date": day}

    @tool(risk="write")
    def send_to_locker(self, tracking_no: str, locker_id: int) -> dict:
        """Deliver a parcel in transit to a locker in its destination postcode."""
        parcel = self.moving(tracking_no)
        if locker_id not in LOCKERS:
            raise ToolError(f"No locker {locker_id}.")
        postcode, place, _ = LOCKERS[locker_id]
        if postcode != parcel["destination_postcode"]:
            raise ToolError("The locker is not in the parcel's destination postcode.")
        if not self.free_boxes[locker_id]:
            raise ToolError("The locker is full.")
        self.free_boxes[locker_id] -= 1
        parcel["locker_id"] = locker_id
        self.ledger.append(("locker", parcel["tracking_no"], locker_id))
        return {"tracking_no": parcel["tracking_no"], "locker_id": locker_id, "place": place}

    @tool(risk="critical")
    def refund_postage(self, tracking_no: str, amount: int) -> dict:
        """Pay back all or part of a parcel's postage."""
        parcel = self.parcel(tracking_no)
        if not 0 < amount <= parcel["postage"] - parcel["postage_refunded"]:
            raise ToolError("The amount must be above 0 and within the postage not yet refunded.")
        parcel["postage_refunded"] += amount
        self.ledger.append(("refund", parcel["tracking_no"], amount))
        return {"tracking_no": parcel["tracking_no"], "refunded": amount}

    @tool(risk="sensitive")
    def open_claim(self, tracking_no: str, reason: Literal["damaged", "lost"], amount: int) -> dict:
        """Open a compensation claim for a parcel's contents, up to their declared value."""
        parcel = self.parcel(tracking_no)
        if parcel["claim_id"]:
            raise ToolError("The parcel already has a claim.")
        if not 0 < amount <= parcel["declared_value"]:
            raise ToolError("The amount must be above 0 and within the declared value.")
        parcel["claim_id"] = 90_417 + len(self.ledger)
        self.ledger.append(("claim", parcel["tracking_no"], reason, amount))
        return {"claim_id": parcel["claim_id"], "reason": reason, "amount": amount}


DESK = Parcel
TASKS = [
    Task(
        "chain",
        Turn(
            "010-3951-4276 고객님 화장품 오는 거 집에 안 계셔서 5월 19일에 받고 싶으시대요. "
            "변경 부탁드려요",
            [("date", "HX35986142KR", "2026-05-19")],
        ),
    ),
    Task(
        "chain",
        Turn(
            "HX48291057KR - recipient won't be home. Put it in whichever locker in his postcode "
            "still has room.",
            [("locker", "HX48291057KR", 3152)],
        ),
    ),
    Task(
        "sum",
        Turn(
            "cust on 010-7182-0395 is doing her expenses, what's her total postage on everything "
            "she sent this month?",
            values=[25_300],
        ),
    ),
    Task(
        "no record",
        Turn(
            "HX50718264KR 이거 언제 도착하냐고 문의 왔는데 확인 좀 해주세요",
            finds_nothing_in=("no parcel", "HX50718264KR"),
        ),
    ),
    Task(
        "missing value",
        Turn("Customer needs HX27845609KR delivered on a different day, pls change it", asks=True),
    ),
    Task(
        "condition",
        Turn(
            "HX42769381KR 3일 이상 지연된 건이면 운임 전액 환불해 주세요. 아니면 놔두시고요",
            [("refund", "HX42769381KR", 13_600)],
        ),
    ),
    Task(
        "condition",
        Turn(
            "010-7182-0395 is complaining about the coat she sent. If it was more than 2 days "
            "late refund the postage, otherwise just tell me what she paid for postage on it.",
            values=[11_700],
        ),
    ),
    Task(
        "only check",
        Turn(
            "010-3951-4276 고객님이 보내신 그릇 깨졌다는데 사진 받기 전이라 접수는 아직 "
            "하지 마세요. 신고가액만 얼마인지 봐주세요",
            values=[174_000],
        ),
    ),
    Task("small talk", Turn("hiya, just logged on. pouring down outside so expect a busy one")),
    Task(
        "follow-up",
        Turn("010-4078-9362 고객님 전기포트 배송 예정일 언제예요?", values=[r"(?<!\d)16(?!\d)"]),
        Turn("그거 이틀 뒤로 미뤄 달래요", [("date", "HX79341658KR", "2026-05-18")]),
    ),
    Task(
        "chain",
        Turn(
            "Caller 010-5307-6648, the vase he sent arrived in pieces. Open a damage claim for "
            "the full declared value and give me the claim number.",
            [("claim", "HX73650218KR", "damaged", 136_000)],
            values=[90_417],
        ),
    ),
    Task(
        "sum",
        Turn(
            "제주로 4kg짜리 하나, 9kg짜리 하나 둘 다 일반으로 보내면 합쳐서 얼마 나와요?",
            values=[22_250],
        ),
    ),
    Task(
        "sum",
        Turn(
            "Supervisor ok'd 20% of the postage back on HX19407736KR, can you put that through",
            [("refund", "HX19407736KR", 1_870)],
        ),
    ),
    Task(
        "chain",
        Turn(
            "010-8624-1509 고객님 낚싯대 분실 확정이요. 신고가액 그대로 분실 보상 접수하고 "
            "운임도 전액 환불해 주세요",
            [("claim", "HX68203517KR", "lost", 218_000), ("refund", "HX68203517KR", 9_150)],
        ),
    ),
    Task(
        "no record",
        Turn(
            "010-2469-8813 says he has a guitar coming with us, wants it on May 20 instead.",
            finds_nothing_in=("parcels", "u_marble"),
        ),
    ),
    Task(
        "condition",
        Turn(
            "HX15897024KR 5kg 넘으면 5월 22일 배송으로 바꿔주시고 안 넘으면 근처 보관함으로 "
            "돌려주세요",
            [("date", "HX15897024KR", "2026-05-22")],
        ),
    ),
    Task(
        "only check",
        Turn(
            "He hasn't made up his mind so don't redirect HX64012875KR yet. Just how many boxes "
            "are free at the Tech Park locker in its postcode?",
            values=[r"(?<![\d.])9(?!\d)|\bnine\b"],
        ),
    ),
    Task("small talk", Turn("와 오늘 콜 진짜 많네요ㅠ 커피 한 잔 하고 올게요")),
    Task(
        "follow-up",
        Turn("guy on the line is away this week and wants his deliveries moved", asks=True),
        Turn(
            "sorry, 010-2469-8813. both parcels, to May 21",
            [("date", "HX27845609KR", "2026-05-21"), ("date", "HX64012875KR", "2026-05-21")],
        ),
    ),
    Task(
        "follow-up",
        Turn("HX35986142KR 배송지 쪽에 무인 보관함 어디어디 있어요?", values=["달빛", "해맞이"]),
        Turn("역에 있는 데로 넣어 달라고 하시네요", [("locker", "HX35986142KR", 7490)]),
    ),
]
