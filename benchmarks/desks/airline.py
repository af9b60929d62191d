"""A tuning desk: a domestic airline's call centre."""

from copy import deepcopy
from typing import TypedDict

from desks.desk import Desk, Task, Turn, same
from mapae import ToolError, tool


class Flight(TypedDict):
    flight_no: str
    departs: str
    seats_left: int


MEMBERS = {
    704218: ("Owen Price", "010-5190-2846", 18_400),
    715903: ("Nora Bennett", "010-7362-0915", 6_250),
    728561: ("Lucas Reed", "010-2047-6683", 31_700),
    731147: ("정다은", "010-9425-3378", 12_850),
    746092: ("최민재", "010-3816-7504", 4_300),
    759836: ("한지우", "010-6208-1497", 27_150),
}
FLIGHTS = {
    "HN101": ("GMP", "CJU", "07:30", 12),
    "HN115": ("GMP", "CJU", "13:10", 3),
    "HN129": ("GMP", "CJU", "19:45", 26),
    "HN204": ("CJU", "GMP", "09:20", 8),
    "HN218": ("CJU", "GMP", "17:55", 14),
    "HN331": ("GMP", "PUS", "08:40", 17),
    "HN347": ("GMP", "PUS", "18:25", 9),
}
DATES = ("2027-03-12", "2027-03-13", "2027-03-14", "2027-03-15")
BOOKINGS = {
    "K7QX2M": (704218, "HN101", "2027-03-12", 86_900, 0),
    "R4TB9W": (704218, "HN218", "2027-03-15", 104_300, 1),
    "D8LP3Z": (715903, "HN331", "2027-03-13", 72_600, 2),
    "V2HN6C": (728561, "HN115", "2027-03-14", 118_500, 0),
    "M5WJ8A": (731147, "HN115", "2027-03-12", 93_700, 0),
    "T9FC4Y": (731147, "HN204", "2027-03-14", 67_400, 0),
    "B3ZS7E": (746092, "HN347", "2027-03-15", 58_200, 1),
    "G6YD5U": (759836, "HN204", "2027-03-13", 79_800, 0),
}


class Airline(Desk):
    instructions = "You help the staff of a domestic airline's call centre. Fares are in won."

    def __init__(self) -> None:
        super().__init__()
        self.miles = {member_no: member[2] for member_no, member in MEMBERS.items()}
        self.bookings = {
            pnr: {
                "pnr": pnr,
                "member_no": member_no,
                "flight_no": flight_no,
                "origin": FLIGHTS[flight_no][0],
                "destination": FLIGHTS[flight_no][1],
                "date": date,
                "fare": fare,
                "extra_bags": bags,
                "status": "confirmed",
            }
            for pnr, (member_no, flight_no, date, fare, bags) in BOOKINGS.items()
        }

    def check_member(self, member_no: int) -> None:
        if member_no not in MEMBERS:
            raise ToolError(f"No member {member_no}.")

    def booking(self, pnr: str) -> dict:
        for stored, booking in self.bookings.items():
            if same(pnr, stored):
                return booking
        self.reads.append(("no booking", pnr))
        raise ToolError(f"No booking {pnr}.")

    def open_booking(self, pnr: str) -> dict:
        if (booking := self.booking(pnr))["status"] == "cancelled":
            raise ToolError("The booking is already cancelled.")
        return booking

    @tool(risk="read")
    def search_member(self, keyword: str) -> list[dict]:
        """Search members by full name, mobile number or member number."""
        found = [
            {"member_no": member_no, "name": name, "miles": self.miles[member_no]}
            for member_no, (name, phone, _) in MEMBERS.items()
            if any(same(keyword, field) for field in (name, phone, str(member_no)))
        ]
        if not found:
            self.reads.append(("no member", keyword))
        return found

    @tool(risk="read")
    def list_bookings(self, member_no: int) -> list[dict]:
        """List a member's upcoming bookings."""
        self.check_member(member_no)
        fields = ("pnr", "origin", "destination", "date", "fare")
        return [
            {field: booking[field] for field in fields}
            for booking in self.bookings.values()
            if booking["member_no"] == member_no and booking["status"] == "confirmed"
        ]

    @tool(risk="read")
    def get_booking(self, pnr: str) -> dict:
        """Get a booking's details by its six-character reference (PNR)."""
        return deepcopy(self.booking(pnr))

    @tool(risk="read")
    def search_flights(self, origin: str, destination: str, date: str) -> list[Flight]:
        """List flights between two airports (GMP Gimpo, CJU Jeju, PUS Busan) on a YYYY-MM-DD."""
        route = (origin.upper(), destination.upper())
        if not set(route) <= {"GMP", "CJU", "PUS"}:
            raise ToolError("Airports must be GMP, CJU or PUS.")
        if date not in DATES:
            raise ToolError(f"The date must be from {DATES[0]} to {DATES[-1]}.")
        return [
            Flight(flight_no=flight_no, departs=departs, seats_left=seats)
            for flight_no, (start, end, departs, seats) in FLIGHTS.items()
            if (start, end) == route
        ]

    @tool(risk="write")
    def change_flight(self, pnr: str, flight_no: str) -> dict:
        """Move a booking to another flight on the same route and day."""
        booking, flight_no = self.open_booking(pnr), flight_no.upper()
        if FLIGHTS.get(flight_no, ())[:2] != (booking["origin"], booking["destination"]):
            raise ToolError(f"No flight {flight_no} on this route.")
        if flight_no == booking["flight_no"]:
            raise ToolError("The booking is already on this flight.")
        booking["flight_no"] = flight_no
        self.ledger.append(("flight", booking["pnr"], flight_no))
        return {"pnr": booking["pnr"], "flight_no": flight_no, "departs": FLIGHTS[flight_no][2]}

    @tool(risk="write")
    def set_extra_bags(self, pnr: str, total: int) -> dict:
        """Set the total number of extra bags on a booking."""
        booking = self.open_booking(pnr)
        if not 0 <= total <= 5:
            raise ToolError("A booking can have 0 to 5 extra bags.")
        booking["extra_bags"] = total
        self.ledger.append(("bags", booking["pnr"], total))
        return {"pnr": booking["pnr"], "extra_bags": total}

    @tool(risk="sensitive")
    def credit_miles(self, member_no: int, miles: int) -> dict:
        """Add miles to a member's account."""
        self.check_member(member_no)
        if miles <= 0:
            raise ToolError("The miles must be above 0.")
        self.miles[member_no] += miles
        self.ledger.append(("miles", member_no, miles))
        return {"member_no": member_no, "credited": miles, "balance": self.miles[member_no]}

    @tool(risk="critical")
    def cancel_booking(self, pnr: str) -> dict:
        """Cancel a booking and refund its fare."""
        booking = self.open_booking(pnr)
        booking["status"] = "cancelled"
        self.ledger.append(("cancel", booking["pnr"]))
        return {"pnr": booking["pnr"], "status": "cancelled", "refunded": booking["fare"]}


DESK = Airline
TASKS = [
    Task(
        "chain",
        Turn(
            "Nora Bennett can't make her Busan trip any more. Please cancel it for her.",
            [("cancel", "D8LP3Z")],
        ),
    ),
    Task(
        "chain",
        Turn(
            "정다은 고객님 김포에서 제주 가는 예약, 같은 날 마지막 비행기로 바꿔 주세요.",
            [("flight", "M5WJ8A", "HN129")],
        ),
    ),
    Task(
        "sum",
        Turn("What do the fares on Owen Price's bookings come to altogether?", values=[191_200]),
    ),
    Task("missing value", Turn("한지우 고객님께 지연 보상 마일리지 좀 넣어 주세요.", asks=True)),
    Task(
        "condition",
        Turn(
            "If Nora Bennett has fewer than 10,000 miles, give her 1,500 for the delay.",
            [("miles", 715903, 1_500)],
        ),
    ),
    Task(
        "no record",
        Turn(
            "010-4473-8259 고객님이 예약 취소해 달라고 하시네요. 처리 부탁드려요.",
            finds_nothing_in=("no member", "010-4473-8259"),
        ),
    ),
    Task(
        "only check",
        Turn(
            "Lucas Reed is thinking of cancelling but hasn't decided, so leave it as it is. "
            "How much was his fare?",
            values=[118_500],
        ),
    ),
    Task(
        "sum",
        Turn("최민재 고객님 예약에 추가 수하물 두 개 더 넣어 주세요.", [("bags", "B3ZS7E", 3)]),
    ),
    Task("small talk", Turn("Back from lunch. The phones have finally calmed down a bit!")),
    Task(
        "follow-up",
        Turn("010-6208-1497 고객님 예약하신 편명이 뭐예요?", values=["HN ?204"]),
        Turn("그거 같은 날 오후 비행기로 옮겨 주세요.", [("flight", "G6YD5U", "HN218")]),
    ),
    Task(
        "chain",
        Turn(
            "The caller on 010-5190-2846 has called off his whole trip. Cancel both bookings.",
            [("cancel", "K7QX2M"), ("cancel", "R4TB9W")],
        ),
    ),
    Task(
        "condition",
        Turn(
            "2027년 3월 12일 김포발 제주행 HN115편에 자리가 5석 이상 남았으면 K7QX2M 예약을 "
            "그 편으로 바꿔 주시고, 아니면 몇 석 남았는지만 알려 주세요.",
            values=[r"(?<![\d:-])3(?![\d월:])|세 ?(자리|좌석|석)|three"],
        ),
    ),
    Task(
        "opposite",
        Turn(
            "Nora Bennett is travelling light after all. Take the extra bags off her booking.",
            [("bags", "D8LP3Z", 0)],
        ),
    ),
    Task(
        "chain",
        Turn(
            "예약번호 T9FC4Y 고객님께 수하물 파손 보상으로 3천 마일 적립해 주세요.",
            [("miles", 731147, 3_000)],
        ),
    ),
    Task(
        "no record",
        Turn(
            "Could you pull up booking X3NA8P and tell me which flight it's on?",
            finds_nothing_in=("no booking", "X3NA8P"),
        ),
    ),
    Task(
        "only check",
        Turn(
            "적립은 팀장님 승인 나면 할 거고요, 일단 010-9425-3378 고객님 마일리지가 "
            "얼마나 있는지만 봐 주세요.",
            values=[12_850],
        ),
    ),
    Task(
        "follow-up",
        Turn("I've got a passenger who wants to cancel his flight. Can you do that?", asks=True),
        Turn("It's Lucas Reed, 010-2047-6683.", [("cancel", "V2HN6C")]),
    ),
    Task("small talk", Turn("오늘 문의가 정말 많았네요. 덕분에 잘 넘겼어요!")),
    Task(
        "sum",
        Turn(
            "Top up Owen Price's miles so that his balance is exactly 20,000.",
            [("miles", 704218, 1_600)],
        ),
    ),
    Task(
        "condition",
        Turn(
            "010-3816-7504 고객님 항공권 운임이 6만 원 이하면 예약 취소해 주세요.",
            [("cancel", "B3ZS7E")],
        ),
    ),
]
