"""A tuning desk: a retirement pension provider's call centre."""

from copy import deepcopy
from dataclasses import dataclass, replace
from typing import Literal, TypedDict

from desks.desk import Desk, Task, Turn, same
from mapae import ToolError, tool


@dataclass
class Account:
    account_no: str
    plan: str
    cash: int
    monthly_debit: int
    debit_day: int


class Holding(TypedDict):
    fund_code: str
    fund_name: str
    value: int


MEMBERS = {
    204817: ("Oliver Grant", "1979-04-12"),
    318502: ("Hannah Reed", "1986-11-23"),
    127946: ("Marcus Bell", "1968-07-30"),
    451263: ("정민재", "1983-02-17"),
    560938: ("한지우", "1991-09-05"),
    673114: ("오세영", "1974-12-21"),
}
ACCOUNTS = {
    204817: [Account("712-40-58316", "IRP", 1_284_000, 300_000, 25)],
    318502: [
        Account("712-40-90427", "IRP", 465_000, 150_000, 10),
        Account("715-22-13758", "연금저축 (pension savings)", 92_000, 420_000, 15),
    ],
    127946: [Account("712-40-26093", "IRP", 2_730_000, 550_000, 5)],
    451263: [
        Account("712-40-77541", "IRP", 846_000, 250_000, 21),
        Account("715-22-64802", "연금저축 (pension savings)", 173_000, 340_000, 26),
    ],
    560938: [Account("712-40-31685", "IRP", 618_000, 180_000, 12)],
    673114: [Account("715-22-48279", "연금저축 (pension savings)", 1_957_000, 470_000, 20)],
}
FUNDS = {
    "TDF45": "Hanul TDF 2045",
    "GEQ07": "Global Equity Index",
    "STB12": "Short-Term Bond",
    "KDV31": "코리아 배당주",
    "KGB03": "국공채 안정형",
}
HOLDINGS = {
    "712-40-58316": {"TDF45": 8_420_000, "GEQ07": 3_165_000, "STB12": 1_730_000},
    "712-40-90427": {"GEQ07": 5_608_000, "STB12": 2_214_000},
    "715-22-13758": {"TDF45": 4_391_000},
    "712-40-26093": {"STB12": 16_850_000, "TDF45": 7_240_000},
    "712-40-77541": {"KDV31": 6_372_000, "KGB03": 2_905_000},
    "715-22-64802": {"TDF45": 3_518_000},
    "712-40-31685": {"KDV31": 2_460_000, "KGB03": 1_127_000},
    "715-22-48279": {"KGB03": 12_680_000, "KDV31": 4_053_000},
}
DEPOSITS = [
    ("712-40-58316", "2025-12-26", 300_000),
    ("712-40-90427", "2025-06-10", 1_200_000),
    ("715-22-13758", "2025-08-18", 420_000),
    ("712-40-26093", "2024-12-05", 900_000),
    ("712-40-26093", "2025-03-05", 1_650_000),
    ("712-40-26093", "2025-11-05", 2_200_000),
    ("712-40-77541", "2025-10-21", 250_000),
    ("715-22-64802", "2025-09-26", 340_000),
    ("712-40-31685", "2025-07-14", 180_000),
    ("715-22-48279", "2024-11-20", 700_000),
    ("715-22-48279", "2025-02-20", 940_000),
    ("715-22-48279", "2025-06-20", 1_410_000),
    ("715-22-48279", "2025-12-22", 525_000),
]


class Pension(Desk):
    instructions = "You help the staff of a pension provider's call centre. Amounts are in won."

    def __init__(self) -> None:
        super().__init__()
        self.accounts = deepcopy(ACCOUNTS)
        self.holdings = deepcopy(HOLDINGS)

    def account(self, account_no: str) -> Account:
        for accounts in self.accounts.values():
            for account in accounts:
                if same(account_no, account.account_no):
                    return account
        self.reads.append(("no account", account_no))
        raise ToolError(f"Account {account_no} does not exist.")

    @tool(risk="read")
    def search_members(self, name: str, birth_date: str = "") -> list[dict]:
        """Search members by full name, optionally narrowed by birth date (YYYY-MM-DD)."""
        self.reads.append(("members", name))
        return [
            {"member_no": number, "name": its_name, "birth_date": born}
            for number, (its_name, born) in MEMBERS.items()
            if same(name, its_name) and (not birth_date or same(birth_date, born))
        ]

    @tool(risk="read")
    def get_accounts(self, member_no: int) -> list[Account]:
        """Get a member's pension accounts with cash balance and auto-debit settings."""
        if member_no not in MEMBERS:
            raise ToolError(f"Member {member_no} does not exist.")
        return [replace(account) for account in self.accounts[member_no]]

    @tool(risk="read")
    def get_holdings(self, account_no: str) -> list[Holding]:
        """Get the funds held in an account and their current value."""
        account_no = self.account(account_no).account_no
        self.reads.append(("holdings", account_no))
        return [
            Holding(fund_code=code, fund_name=FUNDS[code], value=value)
            for code, value in self.holdings[account_no].items()
        ]

    @tool(risk="read")
    def get_contributions(self, account_no: str, year: int) -> dict:
        """Get the contributions paid into an account in a calendar year."""
        account_no = self.account(account_no).account_no
        items = [
            {"paid_on": day, "amount": amount}
            for number, day, amount in DEPOSITS
            if number == account_no and day.startswith(f"{year}-")
        ]
        return {"count": len(items), "items": items}

    @tool(risk="sensitive")
    def update_auto_debit(
        self, account_no: str, amount: int | None = None, day: int | None = None
    ) -> Account:
        """Change the amount or the day of an account's monthly auto-debit."""
        account = self.account(account_no)
        amount = account.monthly_debit if amount is None else amount
        day = account.debit_day if day is None else day
        if amount < 10_000 or not 1 <= day <= 28:
            raise ToolError("The amount must be at least 10,000 and the day from 1 to 28.")
        if (amount, day) == (account.monthly_debit, account.debit_day):
            raise ToolError("Nothing to change.")
        if amount != account.monthly_debit:
            self.ledger.append(("debit amount", account.account_no, amount))
        if day != account.debit_day:
            self.ledger.append(("debit day", account.account_no, day))
        account.monthly_debit, account.debit_day = amount, day
        return replace(account)

    @tool(risk="critical")
    def sell_fund(self, account_no: str, fund_code: str, amount: int) -> dict:
        """Sell an amount in won of a fund held in an account."""
        account, code = self.account(account_no), fund_code.upper()
        held = self.holdings[account.account_no]
        if code not in held:
            raise ToolError(f"The account holds no fund with code {fund_code}.")
        if not 0 < amount <= held[code]:
            raise ToolError("The amount must be above 0 and within the value held.")
        held[code] -= amount
        account.cash += amount
        self.ledger.append(("sell", account.account_no, code, amount))
        return {"order_id": f"ORD{7300 + len(self.ledger)}", "fund_code": code, "sold": amount}

    @tool(risk="write")
    def send_tax_certificate(
        self, member_no: int, year: int, channel: Literal["email", "post", "fax"]
    ) -> dict:
        """Send a member the contribution certificate for a tax year."""
        if member_no not in MEMBERS:
            raise ToolError(f"Member {member_no} does not exist.")
        self.ledger.append(("certificate", member_no, year, channel))
        return {"result": "sent", "year": year, "channel": channel}


DESK = Pension
TASKS = [
    Task(
        "chain",
        Turn(
            "Oliver Grant, born 12 April 1979, wants out of the Short-Term Bond fund. "
            "Sell everything he has in it.",
            [("sell", "712-40-58316", "STB12", 1_730_000)],
        ),
    ),
    Task(
        "chain",
        Turn(
            "한지우 고객님 연말정산 하신대요. 2025년 납입증명서 이메일로 보내 주세요.",
            [("certificate", 560938, 2025, "email")],
        ),
    ),
    Task(
        "sum",
        Turn("How much did Marcus Bell pay into his IRP over 2025 altogether?", values=[3_850_000]),
    ),
    Task(
        "chain",
        Turn(
            "회원번호 451263 고객님 IRP에 있는 코리아 배당주 펀드 120만 원어치만 매도해 주세요.",
            [("sell", "712-40-77541", "KDV31", 1_200_000)],
        ),
    ),
    Task(
        "no record",
        Turn(
            "Member 127946 is asking to sell 500,000 won of his China Tech fund. Please do that.",
            finds_nothing_in=("holdings", "712-40-26093"),
        ),
    ),
    Task("missing value", Turn("오세영 고객님이 자동이체 날짜를 바꾸고 싶으시대요.", asks=True)),
    Task(
        "condition",
        Turn(
            "If Hannah Reed's IRP auto-debit is less than 200,000 a month, make it 280,000.",
            [("debit amount", "712-40-90427", 280_000)],
        ),
    ),
    Task(
        "condition",
        Turn(
            "한지우 고객님 계좌 현금 잔액이 50만 원이 안 되면 국공채 펀드를 30만 원 매도하고, "
            "그 이상이면 현금 잔액만 알려 주세요.",
            values=[618_000],
        ),
    ),
    Task(
        "only check",
        Turn(
            "Oliver Grant is thinking about selling his Global Equity Index fund but hasn't "
            "decided. No order yet, what's it worth right now?",
            values=[3_165_000],
        ),
    ),
    Task("small talk", Turn("점심 먹고 왔어요. 오후에도 잘 부탁해요~")),
    Task(
        "follow-up",
        Turn("정민재 고객님 연금저축은 매달 얼마씩 자동이체되고 있어요?", values=[340_000]),
        Turn("그거 45만 원으로 변경해 주세요.", [("debit amount", "715-22-64802", 450_000)]),
    ),
    Task(
        "chain",
        Turn(
            "Hannah Reed's payday has changed. Move the auto-debit on both her accounts to the "
            "27th, same amounts.",
            [("debit day", "712-40-90427", 27), ("debit day", "715-22-13758", 27)],
        ),
    ),
    Task(
        "sum",
        Turn("회원번호 673114 고객님 2025년에 납입하신 금액이 총 얼마인가요?", values=[2_875_000]),
    ),
    Task(
        "follow-up",
        Turn("I've got a caller who needs his 2025 tax certificate by post.", asks=True),
        Turn("It's Marcus Bell, born 1968-07-30.", [("certificate", 127946, 2025, "post")]),
    ),
    Task(
        "no record",
        Turn(
            "1988년 3월 9일생 배수진 고객님께 2025년 납입증명서 우편으로 발송 부탁드려요.",
            finds_nothing_in=("members", "배수진"),
        ),
    ),
    Task(
        "condition",
        Turn(
            "Look at the TDF in account 712-40-26093. If it's worth more than 10 million, sell "
            "2 million of it. If not, just give me its value.",
            values=[7_240_000],
        ),
    ),
    Task(
        "only check",
        Turn(
            "변경은 하지 말고 조회만요. 1974년 12월 21일생 오세영 고객님 월 자동이체 금액 얼마죠?",
            values=[470_000],
        ),
    ),
    Task(
        "sum",
        Turn(
            "한지우 고객님 요즘 부담되신다고 월 자동이체 금액을 지금보다 5만 원 줄여 달라세요.",
            [("debit amount", "712-40-31685", 130_000)],
        ),
    ),
    Task("small talk", Turn("Phew, that was my last call of the day. Thanks for the help!")),
    Task(
        "follow-up",
        Turn("What's the Short-Term Bond holding in 712-40-90427 worth?", values=[2_214_000]),
        Turn("OK, she'd like to sell half of it.", [("sell", "712-40-90427", "STB12", 1_107_000)]),
    ),
]
