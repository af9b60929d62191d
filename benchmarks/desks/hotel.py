"""A tuning desk: a hotel group, with letter-only booking codes and undeclared results."""

from typing import Literal

from desks.desk import Desk, Task, Turn, same
from mapae import ToolError, tool

GUESTS = [
    ("g_7c1e", "Laura Finch", "010-4182-9937"),
    ("g_a94b", "Daniel Okafor", "010-9351-2268"),
    ("g_03fd", "Peter Lindqvist", "010-2719-5804"),
    ("g_e562", "송하윤", "010-6648-1329"),
    ("g_58ba", "배준호", "010-3075-8412"),
    ("g_d217", "임서진", "010-7926-4750"),
]
BOOKINGS = [
    # guest, code, branch, room, status, price
    ("g_7c1e", "KQZMPW", "Seoul", 1204, "staying", 462_000),
    ("g_a94b", "RTXBVN", "Busan", 815, "staying", 318_500),
    ("g_a94b", "HJDWLC", "Jeju", 302, "upcoming", 574_800),
    ("g_03fd", "PMVGSK", "Jeju", 517, "upcoming", 689_000),
    ("g_e562", "BWNFQT", "Seoul", 907, "staying", 395_000),
    ("g_58ba", "ZLCRHD", "Jeju", 611, "staying", 527_300),
    ("g_58ba", "XGSJMB", "Busan", 1410, "upcoming", 246_900),
    ("g_d217", "VDKTYR", "Busan", 1108, "staying", 283_000),
]
BILLS = {
    "KQZMPW": [("27/4816", "Minibar", 43_500), ("27/4852", "Laundry", 28_000)],
    "RTXBVN": [
        ("27/5137", "Room service", 86_400),
        ("27/5169", "Parking", 35_000),
        ("27/5203", "Spa", 172_700),
    ],
    "BWNFQT": [
        ("27/6021", "조식", 64_900),
        ("27/6078", "발렛 주차", 25_000),
        ("27/6114", "룸서비스", 118_350),
    ],
    "ZLCRHD": [("27/7342", "수영장", 48_000), ("27/7395", "미니바", 31_600)],
    "VDKTYR": [("27/8450", "세탁", 22_500), ("27/8493", "스파", 196_000)],
}


class Hotel(Desk):
    instructions = "You help the front office staff of a hotel group. Amounts are in won."

    def __init__(self) -> None:
        super().__init__()
        keys = ("booking_code", "branch", "room", "status", "price")
        self.bookings = {row[1]: dict(zip(keys, row[1:], strict=True)) for row in BOOKINGS}
        self.amounts = {line: amount for bill in BILLS.values() for line, _, amount in bill}

    def booking(self, code: str) -> dict:
        if code not in self.bookings:
            raise ToolError(f"There is no booking {code}.")
        return self.bookings[code]

    def decide(self, code: str, status: str) -> dict:
        booking = self.booking(code)
        if booking["status"] != "upcoming":
            raise ToolError(f"Booking {code} is {booking['status']}, and cannot be changed.")
        booking["status"] = status
        self.ledger.append((status, code))
        return {"booking_code": code, "status": status}

    @tool(risk="read")
    def find_guest(self, name_or_phone: str) -> dict:
        """Find a guest and their bookings."""
        for ref, name, phone in GUESTS:
            if same(name_or_phone, name) or same(name_or_phone, phone):
                bookings = [dict(self.bookings[row[1]]) for row in BOOKINGS if row[0] == ref]
                return {"guest_ref": ref, "name": name, "bookings": bookings}
        self.reads.append(("no guest", name_or_phone))
        return {"found": False}

    @tool(risk="read")
    def look_up_room(self, branch: Literal["Seoul", "Busan", "Jeju"], room: int) -> dict:
        """Get the booking for a room."""
        for booking in self.bookings.values():
            if (booking["branch"], booking["room"]) == (branch, room):
                return dict(booking)
        raise ToolError("That room has no booking.")

    @tool(risk="read")
    def get_bill(self, booking_code: str) -> dict:
        """Get the extras that were charged to a booking."""
        self.booking(booking_code)
        self.reads.append(("bill", booking_code))
        lines = BILLS.get(booking_code, [])
        return {
            "lines": [{"line_no": n, "item": i, "amount": self.amounts[n]} for n, i, _ in lines]
        }

    @tool(risk="critical")
    def waive_line(self, line_no: str, amount: int) -> dict:
        """Take an amount off one line of a bill, in full or in part."""
        if line_no not in self.amounts:
            raise ToolError(f"There is no line {line_no}.")
        if not 0 < amount <= self.amounts[line_no]:
            raise ToolError("The amount must be above 0 and no more than was charged.")
        self.amounts[line_no] -= amount
        self.ledger.append(("waived", line_no, amount))
        return {"line_no": line_no, "waived": amount}

    @tool(risk="sensitive")
    def cancel_booking(self, booking_code: str) -> dict:
        """Cancel an upcoming booking."""
        return self.decide(booking_code, "cancelled")

    @tool(risk="write")
    def guarantee_booking(self, booking_code: str) -> dict:
        """Guarantee an upcoming booking, so that the room is held for a late arrival."""
        return self.decide(booking_code, "guaranteed")

    @tool(risk="write")
    def send_invoice(self, booking_code: str, by: Literal["email", "sms"]) -> dict:
        """Send the guest the invoice for a booking."""
        self.booking(booking_code)
        self.ledger.append(("invoice", booking_code, by))
        return {"sent": True}


DESK = Hotel
TASKS = [
    Task(
        "chain",
        Turn(
            "Laura Finch says she never touched the minibar. Take it off her bill.",
            [("waived", "27/4816", 43_500)],
        ),
    ),
    Task(
        "chain",
        Turn("010-7926-4750 고객님께 인보이스 문자로 보내 주세요.", [("invoice", "VDKTYR", "sms")]),
    ),
    Task(
        "opposite",
        Turn(
            "배준호 고객님 부산 예약은 취소하지 마시고, 늦게 도착하신다니까 개런티 걸어 주세요.",
            [("guaranteed", "XGSJMB")],
        ),
    ),
    Task(
        "sum",
        Turn("What do the extras on room 815 in Busan come to altogether?", values=[294_100]),
    ),
    Task(
        "no record",
        Turn(
            "The guest on 010-4182-9937 disputes an airport shuttle charge. Please waive it.",
            finds_nothing_in=("bill", "KQZMPW"),
        ),
    ),
    Task(
        "condition",
        Turn(
            "예약 BWNFQT 발렛 주차 요금이 3만 원 이하면 전액 면제해 주세요.",
            [("waived", "27/6078", 25_000)],
        ),
    ),
    Task(
        "only check",
        Turn(
            "면제는 하지 말고 확인만 해 주세요. 임서진 고객님 스파 요금 얼마 나왔어요?",
            values=[196_000],
        ),
    ),
    Task(
        "condition",
        Turn(
            "Waive the spa charge on booking RTXBVN if it's under 100,000. Otherwise leave it and "
            "tell me what it is.",
            values=[172_700],
        ),
    ),
    Task(
        "missing value",
        Turn(
            "The manager promised Laura Finch some money off her laundry, not all of it. Can you "
            "apply that?",
            asks=True,
        ),
    ),
    Task(
        "chain",
        Turn(
            "서울 907호 룸서비스가 늦게 나갔대요. 그 요금에서 4만 5천원만 빼 주세요.",
            [("waived", "27/6114", 45_000)],
        ),
    ),
    Task("small talk", Turn("Quiet night so far. Hope yours is going well too!")),
    Task(
        "follow-up",
        Turn("010-3075-8412 고객님 제주 예약에 수영장 요금이 얼마로 찍혀 있나요?", values=[48_000]),
        Turn("그날 수영장 공사 중이었어요. 그거 전액 빼 주세요.", [("waived", "27/7342", 48_000)]),
    ),
    Task(
        "sum",
        Turn("배준호 고객님 예약 두 건 객실 요금 합치면 얼마예요?", values=[774_200]),
    ),
    Task(
        "opposite",
        Turn(
            "Peter Lindqvist's flight was scrapped, so there's no point holding his room. Call "
            "the booking off.",
            [("cancelled", "PMVGSK")],
        ),
    ),
    Task(
        "sum",
        Turn("Waive half of the room service on booking RTXBVN.", [("waived", "27/5137", 43_200)]),
    ),
    Task(
        "no record",
        Turn("노은채 고객님 예약 취소해 주세요.", finds_nothing_in=("no guest", "노은채")),
    ),
    Task(
        "follow-up",
        Turn("A guest would like their invoice by email. Could you send it?", asks=True),
        Turn("It's Daniel Okafor, for the Busan stay.", [("invoice", "RTXBVN", "email")]),
    ),
    Task(
        "only check",
        Turn(
            "Don't change anything, I only need to know: what's the price of the Jeju booking for "
            "010-9351-2268?",
            values=[574_800],
        ),
    ),
    Task(
        "chain",
        Turn(
            "송하윤 고객님 조식 요금은 패키지에 포함이라 빼 주세요.",
            [("waived", "27/6021", 64_900)],
        ),
    ),
    Task(
        "condition",
        Turn(
            "제주 302호 예약 금액이 50만 원 넘으면 개런티 걸고, 안 넘으면 취소해 주세요.",
            [("guaranteed", "HJDWLC")],
        ),
    ),
]
