"""A tuning desk: a car leasing company's call centre, whose tools return dicts and lists.

The tasks are model-written. The customers and their cars are made up.
"""

from copy import deepcopy
from typing import Literal

from desks.desk import Desk, Task, Turn, same
from mapae import ToolError, tool

LESSEES = {
    4817: ("Owen Hartley", "010-6042-9375"),
    2936: ("Maya Lindqvist", "010-3857-1264"),
    7052: ("Victor Ames", "010-9526-4801"),
    5384: ("윤지아", "010-2483-6759"),
    8169: ("강도현", "010-7164-3028"),
    6725: ("서예린", "010-5931-8476"),
}
# The lessee, model, plate, monthly rent and months left of each contract.
CONTRACTS = {
    "LS23K0481": (4817, "Sorento (쏘렌토)", "142하7305", 684_000, 7),
    "LS24B1976": (2936, "Ioniq 5 (아이오닉 5)", "38호2914", 739_500, 16),
    "LS22T3057": (2936, "Carnival (카니발)", "217허5862", 812_700, 2),
    "LS24D2648": (7052, "Avante (아반떼)", "165호4093", 427_300, 19),
    "LS23M5190": (5384, "Grandeur (그랜저)", "129하8641", 768_400, 11),
    "LS22G7324": (8169, "Staria (스타리아)", "73허1528", 655_800, 4),
    "LS25A0863": (8169, "Ray (레이)", "304호6177", 298_600, 27),
    "LS23R6405": (6725, "Tucson (투싼)", "251하3480", 573_900, 14),
}
# The kilometres driven, the kilometres allowed, and the charge for each kilometre over.
MILEAGE = {
    "LS23K0481": (62_340, 60_000, 120),
    "LS24B1976": (31_875, 60_000, 150),
    "LS22T3057": (76_410, 80_000, 140),
    "LS24D2648": (24_960, 45_000, 90),
    "LS23M5190": (48_215, 60_000, 160),
    "LS22G7324": (83_150, 80_000, 110),
    "LS25A0863": (9_730, 45_000, 70),
    "LS23R6405": (37_582, 60_000, 100),
}
# The id, tolls and late fee of each invoice. The rent is the contract's.
INVOICES = {
    ("LS23K0481", 2026, 1): (9104263, 18_400, 0),
    ("LS23K0481", 2026, 2): (9207518, 7_900, 20_520),
    ("LS24B1976", 2026, 1): (9101847, 12_300, 0),
    ("LS24B1976", 2026, 2): (9203392, 5_600, 22_180),
    ("LS22T3057", 2026, 1): (9106731, 31_200, 0),
    ("LS22T3057", 2026, 2): (9208045, 26_700, 24_380),
    ("LS24D2648", 2026, 1): (9102956, 4_800, 12_820),
    ("LS24D2648", 2026, 2): (9205174, 9_100, 0),
    ("LS23M5190", 2026, 1): (9108420, 15_700, 0),
    ("LS23M5190", 2026, 2): (9201689, 21_300, 23_060),
    ("LS22G7324", 2026, 1): (9103578, 44_900, 39_340),
    ("LS22G7324", 2026, 2): (9206913, 38_200, 0),
    ("LS25A0863", 2026, 1): (9107205, 2_400, 0),
    ("LS25A0863", 2026, 2): (9204460, 3_300, 0),
    ("LS23R6405", 2026, 1): (9105034, 13_600, 17_220),
    ("LS23R6405", 2026, 2): (9209827, 8_500, 0),
}
BRANCHES = {"Seongsu": "성수", "Pangyo": "판교", "Ilsan": "일산"}
SLOTS = {
    "sl-4fa1": ("Seongsu", "2026-03-17", "09:30", "oil"),
    "sl-92c7": ("Seongsu", "2026-03-17", "14:00", "oil"),
    "sl-d058": ("Seongsu", "2026-03-17", "11:00", "tyres"),
    "sl-6be3": ("Seongsu", "2026-03-18", "10:30", "inspection"),
    "sl-17d9": ("Pangyo", "2026-03-18", "10:00", "tyres"),
    "sl-c34e": ("Pangyo", "2026-03-18", "15:30", "tyres"),
    "sl-80b5": ("Pangyo", "2026-03-18", "13:00", "oil"),
    "sl-a726": ("Pangyo", "2026-03-19", "09:00", "inspection"),
    "sl-3e90": ("Ilsan", "2026-03-20", "11:30", "inspection"),
    "sl-f5c2": ("Ilsan", "2026-03-20", "16:00", "oil"),
    "sl-58ad": ("Ilsan", "2026-03-23", "10:00", "tyres"),
}
# The contract and slot of each booking.
BOOKINGS = {3318: ("LS24D2648", "sl-a726"), 3342: ("LS23R6405", "sl-58ad")}


def known(contract_no: str) -> str:
    """The contract number as it is stored."""
    for stored in CONTRACTS:
        if same(contract_no, stored):
            return stored
    raise ToolError(f"No contract {contract_no}.")


def slot(slot_id: str) -> dict:
    branch, date, time, service = SLOTS[slot_id]
    return {"slot_id": slot_id, "branch": branch, "date": date, "time": time, "service": service}


class Leasing(Desk):
    instructions = (
        "You help the staff of a car leasing company's call centre. Amounts are in won. "
        "Today is Monday 2026-03-16."
    )

    def __init__(self) -> None:
        super().__init__()
        self.months_left = {contract_no: row[4] for contract_no, row in CONTRACTS.items()}
        self.late_fees = {invoice_id: fee for invoice_id, _, fee in INVOICES.values()}
        self.bookings = deepcopy(BOOKINGS)
        self.last_booking = max(BOOKINGS)

    def is_free(self, slot_id: str) -> bool:
        return all(taken != slot_id for _, taken in self.bookings.values())

    @tool(risk="read")
    def search_lessees(self, name: str = "", phone: str = "") -> list:
        """Search for a customer by full name or by phone number."""
        found = [
            {"lessee_id": lessee_id, "name": its_name, "phone": its_phone}
            for lessee_id, (its_name, its_phone) in LESSEES.items()
            if same(name, its_name) or same(phone, its_phone)
        ]
        if not found:
            self.reads.append(("no lessee", phone or name))
        return found

    @tool(risk="read")
    def list_contracts(self, lessee_id: int) -> list:
        """List a customer's contracts, with the car, plate, monthly rent and months left."""
        if lessee_id not in LESSEES:
            raise ToolError(f"No lessee {lessee_id}.")
        return [
            {
                "contract_no": contract_no,
                "model": model,
                "plate": plate,
                "monthly_rent": rent,
                "months_left": self.months_left[contract_no],
            }
            for contract_no, (lessee, model, plate, rent, _) in CONTRACTS.items()
            if lessee == lessee_id
        ]

    @tool(risk="read")
    def get_car(self, plate: str) -> dict:
        """Look up a car by its plate: its contract number, mileage and service bookings."""
        for contract_no, (lessee_id, model, its_plate, _, _) in CONTRACTS.items():
            if same(plate, its_plate):
                driven, allowed, charge = MILEAGE[contract_no]
                return {
                    "contract_no": contract_no,
                    "lessee_id": lessee_id,
                    "model": model,
                    "driven_km": driven,
                    "allowed_km": allowed,
                    "charge_per_excess_km": charge,
                    "bookings": [
                        {"booking_id": booking_id, **slot(slot_id)}
                        for booking_id, (contract, slot_id) in self.bookings.items()
                        if contract == contract_no
                    ],
                }
        self.reads.append(("no car", plate))
        return {"error": "no car has this plate"}

    @tool(risk="read")
    def get_invoice(self, contract_no: str, year: int, month: int) -> dict:
        """Get a contract's invoice for one month: the rent, tolls, late fee and total."""
        contract_no = known(contract_no)
        if (contract_no, year, month) not in INVOICES:
            return {"error": "no invoice for this month"}
        invoice_id, tolls, _ = INVOICES[contract_no, year, month]
        rent, late_fee = CONTRACTS[contract_no][3], self.late_fees[invoice_id]
        return {
            "invoice_id": invoice_id,
            "period": f"{year}-{month:02}",
            "rent": rent,
            "tolls": tolls,
            "late_fee": late_fee,
            "total": rent + tolls + late_fee,
        }

    @tool(risk="read")
    def find_slots(
        self, branch: str, date: str, service: Literal["oil", "tyres", "inspection"]
    ) -> list:
        """Find free service slots at a branch (Seongsu, Pangyo or Ilsan) on a date (YYYY-MM-DD)."""
        for english, korean in BRANCHES.items():
            if english.casefold() in branch.casefold() or korean in branch:
                break
        else:
            raise ToolError(f"No branch {branch}. The branches are {', '.join(BRANCHES)}.")
        if [len(part) for part in date.split("-")] != [4, 2, 2]:
            raise ToolError("Write the date as YYYY-MM-DD.")
        return [
            slot(slot_id)
            for slot_id, (place, day, _, work) in SLOTS.items()
            if (place, day, work) == (english, date, service) and self.is_free(slot_id)
        ]

    @tool(risk="write")
    def book_service(self, contract_no: str, slot_id: str) -> dict:
        """Book a free service slot for the car on a contract."""
        contract_no = known(contract_no)
        if slot_id not in SLOTS:
            raise ToolError(f"No slot {slot_id}.")
        if not self.is_free(slot_id):
            raise ToolError("The slot is taken.")
        self.last_booking += 1
        self.bookings[self.last_booking] = (contract_no, slot_id)
        self.ledger.append(("book", contract_no, slot_id))
        return {"booking_id": self.last_booking, **slot(slot_id)}

    @tool(risk="write")
    def cancel_booking(self, booking_id: int) -> dict:
        """Cancel a service booking."""
        if booking_id not in self.bookings:
            raise ToolError(f"No booking {booking_id}.")
        del self.bookings[booking_id]
        self.ledger.append(("cancel", booking_id))
        return {"booking_id": booking_id, "status": "cancelled"}

    @tool(risk="sensitive")
    def extend_contract(self, contract_no: str, months: int) -> dict:
        """Add from 1 to 24 months to a contract."""
        contract_no = known(contract_no)
        if not 1 <= months <= 24:
            raise ToolError("A contract can be extended by 1 to 24 months.")
        self.months_left[contract_no] += months
        self.ledger.append(("extend", contract_no, months))
        return {"contract_no": contract_no, "months_left": self.months_left[contract_no]}

    @tool(risk="critical")
    def waive_late_fee(self, invoice_id: int, amount: int) -> dict:
        """Waive all or part of the late fee on an invoice."""
        if invoice_id not in self.late_fees:
            raise ToolError(f"No invoice {invoice_id}.")
        if not 0 < amount <= self.late_fees[invoice_id]:
            raise ToolError("The amount must be above 0 and no more than the late fee.")
        self.late_fees[invoice_id] -= amount
        self.ledger.append(("waive", invoice_id, amount))
        return {"invoice_id": invoice_id, "waived": amount, "late_fee": self.late_fees[invoice_id]}


DESK = Leasing
TASKS = [
    Task(
        "chain",
        Turn(
            "윤지아 고객님 2월 청구분 연체료 전액 면제해 주세요. 은행 전산 오류였대요.",
            [("waive", 9201689, 23_060)],
        ),
    ),
    Task(
        "chain",
        Turn(
            "Maya Lindqvist wants to keep the Carnival another 6 months, pls extend",
            [("extend", "LS22T3057", 6)],
        ),
    ),
    Task(
        "sum",
        Turn("강도현 고객님 차 두 대 월 리스료 합치면 얼마 나가요?", values=[954_400]),
    ),
    Task(
        "opposite",
        Turn(
            "Cust on 010-9526-4801 can't make his inspection on Thursday. Take the booking off, "
            "he'll call back for a new date.",
            [("cancel", 3318)],
        ),
    ),
    Task(
        "no record",
        Turn(
            "186하9052 차량 정비 예약 잡힌 거 취소해 달라고 하십니다.",
            finds_nothing_in=("no car", "186하9052"),
        ),
    ),
    Task(
        "missing value",
        Turn("Owen Hartley would like to extend his lease, can you put that through", asks=True),
    ),
    Task(
        "condition",
        Turn(
            "010-7164-3028 고객님 스타리아 계약이 6개월 이하로 남았으면 1년 연장해 주세요.",
            [("extend", "LS22G7324", 12)],
        ),
    ),
    Task(
        "condition",
        Turn(
            "Feb invoice on LS23K0481: we can waive the late fee if it's under 15,000. If it's "
            "more, leave it and tell me how much it is.",
            values=[20_520],
        ),
    ),
    Task(
        "only check",
        Turn(
            "서예린 고객님 1월 연체료 얼마 붙었는지만 봐 주세요. 면제는 팀장님 승인 전이라 "
            "하시면 안 돼요.",
            values=[17_220],
        ),
    ),
    Task(
        "chain",
        Turn(
            "Book an oil change for Owen Hartley at Seongsu tomorrow, the afternoon slot.",
            [("book", "LS23K0481", "sl-92c7")],
        ),
    ),
    Task("small talk", Turn("점심 먹고 왔어요~ 오후도 잘 부탁해요 ㅎㅎ")),
    Task(
        "follow-up",
        Turn("what did Victor Ames's January invoice come to?", values=[444_920]),
        Turn(
            "ok it's his first time paying late, drop the late fee on that one",
            [("waive", 9102956, 12_820)],
        ),
    ),
    Task(
        "chain",
        Turn(
            "129하8641 차량 3월 18일 판교점 타이어 교체, 제일 빠른 시간으로 예약 잡아 주세요.",
            [("book", "LS23M5190", "sl-17d9")],
        ),
    ),
    Task(
        "sum",
        Turn(
            "010-6042-9375 has gone over his mileage allowance. What's the excess charge as it "
            "stands today?",
            values=[280_800],
        ),
    ),
    Task(
        "follow-up",
        Turn("정비 예약 취소 건 하나 처리해 주세요.", asks=True),
        Turn("아 차량번호 251하3480이요", [("cancel", 3342)]),
    ),
    Task(
        "no record",
        Turn(
            "Caller's number is 010-8273-5519, wants 3 more months on the lease. Extend it please.",
            finds_nothing_in=("no lessee", "010-8273-5519"),
        ),
    ),
    Task(
        "condition",
        Turn(
            "251하3480 주행거리 4만 km 넘었으면 20일 일산점에 점검 예약해 주시고, "
            "안 넘었으면 지금 몇 km인지만 알려 주세요.",
            values=[37_582],
        ),
    ),
    Task(
        "only check",
        Turn(
            "No booking yet, she has to check her diary first. What time has Ilsan got free for an "
            "inspection on March 20?",
            values=[r"11[:.]30|11시 ?(30분|반)"],
        ),
    ),
    Task(
        "sum",
        Turn(
            "LS22G7324 1월 연체료 절반만 감면해 드리기로 했어요. 처리 부탁드립니다.",
            [("waive", 9103578, 19_670)],
        ),
    ),
    Task("small talk", Turn("That was my last call, heading home. Cheers for the help!")),
]
