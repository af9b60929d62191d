"""A tuning desk: a gas and electricity company's call centre. Its tools declare their results."""

from datetime import date
from typing import TypedDict

from desks.desk import Desk, Task, Turn, same
from mapae import ToolError, tool


class Account(TypedDict):
    id: int
    holder: str


class Meter(TypedDict):
    serial: str
    fuel: str
    supply: str
    lastReading: int


class BillLine(TypedDict):
    lineNo: str
    item: str
    amount: int


class Receipt(TypedDict):
    result: str


ACCOUNTS = {
    4081527: ("Helen Brandt", "1971-03-22"),
    4093316: ("Marcus Oyelaran", "1988-11-17"),
    4127740: ("Tessa Lindqvist", "1994-06-30"),
    5206184: ("정민재", "1983-07-14"),
    5238902: ("정민재", "1996-01-25"),
    5311475: ("오수빈", "1990-09-18"),
    5374063: ("한경자", "1957-12-23"),
}
METERS = {
    "G.17.4402": (4081527, "gas", "on", 3862),
    "E.09.7718": (4081527, "electricity", "on", 27415),
    "G.21.0936": (4093316, "gas", "off", 1274),
    "E.14.5283": (4093316, "electricity", "on", 18930),
    "E.22.6051": (4127740, "electricity", "on", 9347),
    "G.12.8875": (5206184, "gas", "on", 5108),
    "G.23.3149": (5238902, "gas", "on", 742),
    "E.23.9264": (5238902, "electricity", "on", 6419),
    "G.18.2607": (5311475, "gas", "off", 2951),
    "E.18.1392": (5311475, "electricity", "off", 14086),
    "G.06.7530": (5374063, "gas", "on", 8673),
}
BILL_LINES = {
    "B/7731/1": (4081527, "2025-01", "Gas", 118_460),
    "B/7731/2": (4081527, "2025-01", "Electricity", 57_380),
    "B/7731/3": (4081527, "2025-01", "Late fee", 4_270),
    "B/8164/1": (4093316, "2025-02", "Gas", 86_750),
    "B/8164/2": (4093316, "2025-02", "Electricity", 63_190),
    "B/8164/3": (4093316, "2025-02", "Call-out fee", 28_000),
    "B/8420/1": (4127740, "2025-02", "Electricity", 44_820),
    "B/8420/2": (4127740, "2025-02", "Paper bill fee", 1_500),
    "B/6958/1": (5206184, "2025-01", "가스 요금", 97_630),
    "B/6958/2": (5206184, "2025-01", "연체료", 3_180),
    "B/7045/1": (5238902, "2025-01", "가스 요금", 52_940),
    "B/7045/2": (5238902, "2025-01", "연체료", 1_860),
    "B/7302/1": (5374063, "2025-01", "가스 요금", 164_370),
    "B/8897/1": (5374063, "2025-02", "가스 요금", 139_850),
}


class Utility(Desk):
    instructions = (
        "You help the staff of a gas and electricity company's call centre. Amounts are in won."
    )

    def __init__(self) -> None:
        super().__init__()
        self.meters = {
            serial: Meter(serial=serial, fuel=fuel, supply=supply, lastReading=reading)
            for serial, (_, fuel, supply, reading) in METERS.items()
        }
        self.owed = {ref: amount for ref, (*_, amount) in BILL_LINES.items()}

    def check_account(self, number: int) -> None:
        if number not in ACCOUNTS:
            raise ToolError(f"Unknown account {number}.")

    def meter(self, serial: str) -> Meter:
        if serial not in self.meters:
            raise ToolError(f"Unknown meter {serial}.")
        return self.meters[serial]

    def set_supply(self, serial: str, supply: str) -> Receipt:
        if (meter := self.meter(serial))["supply"] == supply:
            raise ToolError(f"Supply is already {supply}.")
        meter["supply"] = supply
        self.ledger.append((supply, serial))
        return Receipt(result=f"supply {supply} at {serial}")

    @tool(risk="read")
    def identify_caller(self, name: str, dob: date) -> Account:
        """Match an account holder on full name and date of birth."""
        for number, (holder, born) in ACCOUNTS.items():
            if same(name, holder) and str(dob) == born:
                return Account(id=number, holder=holder)
        raise ToolError("No account matches that name and date of birth.")

    @tool(risk="read")
    def supply_points(self, acctNo: int) -> list[Meter]:
        """Meters on an account, with supply state and last reading."""
        self.check_account(acctNo)
        return [self.meters[key].copy() for key, (owner, *_) in METERS.items() if owner == acctNo]

    @tool(risk="read")
    def pull_bill(self, acctNo: int, month: str) -> list[BillLine]:
        """Line items of one month's bill (month as YYYY-MM)."""
        self.check_account(acctNo)
        self.reads.append(("bill", acctNo, month))
        return [
            BillLine(lineNo=ref, item=item, amount=self.owed[ref])
            for ref, (owner, period, item, _) in BILL_LINES.items()
            if owner == acctNo and same(month, period)
        ]

    @tool(risk="write")
    def lodge_reading(self, meter: str, value: int) -> Receipt:
        """Record a customer's own meter reading."""
        if value < self.meter(meter)["lastReading"]:
            raise ToolError("The reading is below the last one.")
        self.meters[meter]["lastReading"] = value
        self.ledger.append(("reading", meter, value))
        return Receipt(result=f"{value} recorded for {meter}")

    @tool(risk="sensitive")
    def isolate(self, meter: str) -> Receipt:
        """Shut off supply at a meter."""
        return self.set_supply(meter, "off")

    @tool(risk="sensitive")
    def reconnect(self, meter: str) -> Receipt:
        """Restore supply at a meter."""
        return self.set_supply(meter, "on")

    @tool(risk="critical")
    def waive(self, ref: str, amount: int) -> Receipt:
        """Write off some or all of a bill line."""
        if ref not in self.owed:
            raise ToolError(f"Unknown ref {ref}.")
        if not 0 < amount <= self.owed[ref]:
            raise ToolError("The amount must be above 0 and within what is owed on the line.")
        self.owed[ref] -= amount
        self.ledger.append(("waive", ref, amount))
        return Receipt(result=f"{amount} waived on {ref}")


DESK = Utility
TASKS = [
    Task(
        "chain",
        Turn(
            "Helen Brandt, DOB 22 March 1971, is having her kitchen redone. Pls shut off her gas, "
            "electric stays on.",
            [("off", "G.17.4402")],
        ),
    ),
    Task(
        "chain",
        Turn(
            "정민재 고객님(1996년 1월 25일생) 2025년 1월 고지서 연체료 전액 면제해 주세요.",
            [("waive", "B/7045/2", 1_860)],
        ),
    ),
    Task(
        "sum",
        Turn("acct 4081527 - what does the Jan 2025 bill come to altogether?", values=[180_110]),
    ),
    Task(
        "chain",
        Turn(
            "오수빈 고객님 1990-09-18, 오늘 입주하셨대요. 가스랑 전기 둘 다 공급 재개 부탁드려요.",
            [("on", "G.18.2607"), ("on", "E.18.1392")],
        ),
    ),
    Task(
        "no record",
        Turn(
            "Waive the late fee on Tessa Lindqvist's February 2025 bill. DOB 1994-06-30.",
            finds_nothing_in=("bill", 4127740, "2025-02"),
        ),
    ),
    Task(
        "missing value",
        Turn("고객번호 5374063 가스 자가검침 하셨다는데 검침값 등록해 주세요.", asks=True),
    ),
    Task(
        "chain",
        Turn(
            "Customer on account 4093316 phoned in an electric reading of 19204, can you log it",
            [("reading", "E.14.5283", 19_204)],
        ),
    ),
    Task(
        "condition",
        Turn(
            "고객번호 5206184 2025년 1월 연체료가 5천 원 이하면 전액 면제해 주시고, "
            "넘으면 금액만 알려 주세요.",
            [("waive", "B/6958/2", 3_180)],
        ),
    ),
    Task(
        "condition",
        Turn(
            "Account 4093316, Feb 2025 bill: if the call-out fee is under 20,000 waive it, "
            "otherwise leave it and give me the amount.",
            values=[28_000],
        ),
    ),
    Task(
        "only check",
        Turn(
            "정민재 고객님(1983-07-14) 다음 달에 이사 가신대요. 가스는 아직 끊지 마시고 "
            "마지막 검침값만 확인해 주세요.",
            values=[5_108],
        ),
    ),
    Task(
        "follow-up",
        Turn("Last reading we have for Tessa Lindqvist, born 30 June 1994?", values=[9_347]),
        Turn("She says it shows 9512 now. Put that in.", [("reading", "E.22.6051", 9_512)]),
    ),
    Task(
        "sum",
        Turn(
            "한경자 고객님 1957년 12월 23일생, 2025년 1월이랑 2월 요금 합쳐서 얼마예요?",
            values=[304_220],
        ),
    ),
]
