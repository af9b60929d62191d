"""A held-out desk: a savings bank's deposits and standing orders.

The tasks are model-written, and all the people and records are made up.
"""

from copy import deepcopy
from typing import Literal, TypedDict

from desks.desk import Desk, Task, Turn, same
from mapae import ToolError, tool


class Saver(TypedDict):
    saver_no: int
    name: str
    birth_date: str


class Account(TypedDict):
    account_no: str
    product: str
    balance: int


class Deposit(TypedDict):
    account_no: str
    principal: int
    rate_percent: float
    matures_on: str
    at_maturity: str
    payout_if_closed_today: int


class Entry(TypedDict):
    date: str
    direction: str
    description: str
    amount: int


class Order(TypedDict):
    order_id: str
    payee: str
    amount: int
    day_of_month: int
    status: str


SAVERS = [
    (604118, "Nora Whitfield", "1979-04-23"),
    (604952, "Owen Pritchard", "1988-11-05"),
    (611307, "Tessa Lindqvist", "1993-07-19"),
    (587264, "정다온", "1985-03-27"),
    (590831, "한지석", "1971-09-14"),
    (623549, "한지석", "1996-01-30"),
    (618075, "오미란", "1964-12-18"),
]
ACCOUNTS = {
    "310-21-048173": (604118, "instant access", 2_846_300),
    "310-55-907264": (604118, "term deposit", 18_000_000),
    "427-21-663019": (604952, "instant access", 738_450),
    "427-34-120586": (604952, "savings", 5_270_000),
    "158-21-394702": (611307, "instant access", 1_463_900),
    "158-55-281945": (611307, "term deposit", 7_500_000),
    "236-21-775130": (587264, "instant access", 3_912_600),
    "236-34-409628": (587264, "savings", 6_150_000),
    "502-21-831467": (590831, "instant access", 954_200),
    "502-55-016893": (590831, "term deposit", 32_000_000),
    "619-21-527048": (623549, "instant access", 421_750),
    "743-21-268351": (618075, "instant access", 1_187_400),
    "743-55-642097": (618075, "term deposit", 24_000_000),
}
TERMS = {
    "310-55-907264": (3.15, "2026-08-17", "renew", 18_094_700),
    "158-55-281945": (3.85, "2026-11-02", "pay_out", 7_531_260),
    "502-55-016893": (3.6, "2026-06-22", "pay_out", 32_287_400),
    "743-55-642097": (3.45, "2026-09-08", "renew", 24_163_850),
}
ENTRIES = {
    "310-21-048173": [
        ("2026-05-04", "in", "Salary", 3_420_000),
        ("2026-05-06", "out", "ATM withdrawal", 150_000),
    ],
    "427-21-663019": [
        ("2026-05-02", "out", "ATM withdrawal", 70_000),
        ("2026-05-07", "in", "Tax refund", 286_540),
        ("2026-05-11", "out", "ATM withdrawal", 130_000),
    ],
    "236-21-775130": [("2026-05-08", "in", "급여", 2_975_000)],
    "743-21-268351": [
        ("2026-05-01", "in", "연금", 864_320),
        ("2026-05-06", "out", "관리비", 193_700),
        ("2026-05-08", "in", "상가 임대료", 550_000),
        ("2026-05-12", "in", "보험금", 127_450),
    ],
}
ORDERS = {
    "SO.4KD7": ("310-21-048173", "Elmgate Lettings (rent)", 920_000, 25, "active"),
    "SO.8RW2": ("310-21-048173", "Brightwater Gym", 68_500, 18, "active"),
    "SO.1MX6": ("310-21-048173", "Fernhill Insurance", 143_270, 21, "active"),
    "SO.6TB3": ("427-21-663019", "Harbour Animal Shelter", 35_000, 20, "paused"),
    "SO.9GC5": ("427-21-663019", "Larkspur Car Finance", 417_800, 27, "active"),
    "SO.3VN8": ("158-21-394702", "Oakline Language School", 264_000, 16, "active"),
    "SO.7HF1": ("158-21-394702", "Pinecrest Storage", 87_300, 23, "active"),
    "SO.2QL9": ("236-21-775130", "새솔수학학원", 380_000, 17, "active"),
    "SO.5ZP4": ("236-21-775130", "어머니 용돈", 300_000, 26, "active"),
    "SO.7AE6": ("502-21-831467", "푸른산악회 회비", 45_000, 19, "active"),
    "SO.4YU2": ("619-21-527048", "원룸 월세", 570_000, 24, "active"),
    "SO.8JS3": ("619-21-527048", "동문회 회비", 25_000, 28, "active"),
    "SO.6CW7": ("743-21-268351", "맑은샘 정수기 렌탈", 32_900, 22, "paused"),
}


class Savings(Desk):
    instructions = (
        "You help the call-centre staff of a savings bank with deposits and standing orders. "
        "Amounts are in won."
    )

    def __init__(self) -> None:
        super().__init__()
        self.balances = {number: balance for number, (_, _, balance) in ACCOUNTS.items()}
        self.at_maturity = {number: terms[2] for number, terms in TERMS.items()}
        self.orders = {
            key: Order(order_id=key, payee=payee, amount=amount, day_of_month=day, status=status)
            for key, (_, payee, amount, day, status) in ORDERS.items()
        }

    def account(self, account_no: str) -> str:
        for number in ACCOUNTS:
            if same(account_no, number):
                return number
        raise ToolError(f"No account {account_no}.")

    def deposit(self, account_no: str) -> str:
        if (number := self.account(account_no)) not in TERMS:
            raise ToolError(f"Account {number} is not a term deposit.")
        return number

    def order(self, order_id: str) -> Order:
        for key, order in self.orders.items():
            if same(order_id, key):
                return order
        raise ToolError(f"No standing order {order_id}.")

    @tool(risk="read")
    def find_saver(self, name: str, birth_date: str) -> Saver:
        """Find a customer by full name and date of birth (YYYY-MM-DD or YYMMDD)."""
        for saver_no, its_name, born in SAVERS:
            if same(name, its_name) and (same(birth_date, born) or same(birth_date, born[2:])):
                return Saver(saver_no=saver_no, name=its_name, birth_date=born)
        self.reads.append(("no saver", name))
        raise ToolError("No customer has this name and date of birth.")

    @tool(risk="read")
    def list_accounts(self, saver_no: int) -> list[Account]:
        """List a customer's accounts and their balances.

        The products are instant access (입출금), savings (적금) and term deposit (정기예금).
        """
        if all(saver_no != saver[0] for saver in SAVERS):
            raise ToolError(f"No customer {saver_no}.")
        return [
            Account(account_no=number, product=product, balance=self.balances[number])
            for number, (owner, product, _) in ACCOUNTS.items()
            if owner == saver_no
        ]

    @tool(risk="read")
    def get_deposit_terms(self, account_no: str) -> Deposit:
        """Show a term deposit's rate, its maturity and what closing it early would pay."""
        number = self.deposit(account_no)
        rate, matures_on, _, payout = TERMS[number]
        return Deposit(
            account_no=number,
            principal=self.balances[number],
            rate_percent=rate,
            matures_on=matures_on,
            at_maturity=self.at_maturity[number],
            payout_if_closed_today=payout,
        )

    @tool(risk="read")
    def list_entries(self, account_no: str) -> list[Entry]:
        """List the money paid into and out of an account this month, up to yesterday."""
        return [
            Entry(date=date, direction=direction, description=description, amount=amount)
            for date, direction, description, amount in ENTRIES.get(self.account(account_no), [])
        ]

    @tool(risk="read")
    def list_standing_orders(self, account_no: str) -> list[Order]:
        """List an account's monthly standing orders. Only instant access accounts have them."""
        number = self.account(account_no)
        self.reads.append(("orders", number))
        return [deepcopy(order) for key, order in self.orders.items() if ORDERS[key][0] == number]

    @tool(risk="write")
    def set_order_status(self, order_id: str, status: Literal["active", "paused"]) -> Order:
        """Pause a standing order, or start it again."""
        if (order := self.order(order_id))["status"] == status:
            raise ToolError(f"The standing order is already {status}.")
        order["status"] = status
        self.ledger.append((status, order["order_id"]))
        return deepcopy(order)

    @tool(risk="sensitive")
    def set_order_amount(self, order_id: str, amount: int) -> Order:
        """Set how much a standing order pays each month."""
        order = self.order(order_id)
        if amount <= 0:
            raise ToolError("The amount must be above 0.")
        order["amount"] = amount
        self.ledger.append(("amount", order["order_id"], amount))
        return deepcopy(order)

    @tool(risk="write")
    def set_maturity_action(self, account_no: str, action: Literal["renew", "pay_out"]) -> dict:
        """Choose whether a term deposit is renewed or paid out when it matures."""
        number = self.deposit(account_no)
        if self.at_maturity[number] == action:
            raise ToolError(f"The deposit is already set to {action}.")
        self.at_maturity[number] = action
        self.ledger.append(("maturity", number, action))
        return {"account_no": number, "at_maturity": action}

    @tool(risk="critical")
    def move_money(self, from_account: str, to_account: str, amount: int) -> dict:
        """Move money between two accounts of one customer. Term deposits cannot be used."""
        source, target = self.account(from_account), self.account(to_account)
        if source == target or ACCOUNTS[source][0] != ACCOUNTS[target][0]:
            raise ToolError("These must be two different accounts of the same customer.")
        if source in TERMS or target in TERMS:
            raise ToolError("Money cannot be moved into or out of a term deposit.")
        if not 0 < amount <= self.balances[source]:
            raise ToolError("The amount must be above 0 and within the balance.")
        self.balances[source] -= amount
        self.balances[target] += amount
        self.ledger.append(("move", source, target, amount))
        return {
            "moved": amount,
            "from_balance": self.balances[source],
            "to_balance": self.balances[target],
        }


DESK = Savings
TASKS = [
    Task(
        "chain",
        Turn(
            "Nora Whitfield, dob 23 Apr 1979, is away for a while and wants her gym standing "
            "order paused pls",
            [("paused", "SO.8RW2")],
        ),
    ),
    Task(
        "chain",
        Turn(
            "정다온 고객님(850327) 입출금 통장에서 적금으로 45만원 옮겨 달라고 하십니다",
            [("move", "236-21-775130", "236-34-409628", 450_000)],
        ),
    ),
    Task(
        "sum",
        Turn(
            "acct 310-21-048173 - what do her standing orders come to per month, all together?",
            values=[1_131_770],
        ),
    ),
    Task(
        "opposite",
        Turn(
            "743-21-268351 정수기 자동이체 멈춰 놨던 거 다시 나가게 해주세요",
            [("active", "SO.6CW7")],
        ),
    ),
    Task(
        "no record",
        Turn(
            "Cust wants the standing order to her dentist paused, comes out of 158-21-394702.",
            finds_nothing_in=("orders", "158-21-394702"),
        ),
    ),
    Task(
        "missing value",
        Turn("236-21-775130 계좌 학원비 자동이체요, 학원비 올랐다고 금액 바꿔 달래요", asks=True),
    ),
    Task(
        "condition",
        Turn(
            "Owen Pritchard 1988-11-05. If his instant access is below 1,000,000 move 400,000 "
            "over from his savings, if not leave it.",
            [("move", "427-34-120586", "427-21-663019", 400_000)],
        ),
    ),
    Task(
        "condition",
        Turn(
            "502-55-016893 예금 금리가 4% 이상이면 만기 때 재예치로 바꿔 주시고, 안 되면 "
            "그냥 금리만 알려주세요",
            values=[r"(?<![\d.])3\.60*(?!\d)"],
        ),
    ),
    Task(
        "only check",
        Turn(
            "Tessa Lindqvist (born 19 July 1993) is thinking of breaking her term deposit. "
            "Don't touch it, just need what she'd get if she closed today.",
            values=[7_531_260],
        ),
    ),
    Task("small talk", Turn("점심 먹고 왔어요~ 오후에도 잘 부탁해요")),
    Task(
        "follow-up",
        Turn("how much is the car finance standing order on 427-21-663019?", values=[417_800]),
        Turn("ok he says it's 395,500 from now on, update it", [("amount", "SO.9GC5", 395_500)]),
    ),
    Task(
        "sum",
        Turn(
            "오미란 고객님 64년 12월 18일생이요. 이번 달 입출금 통장에 들어온 돈 총 얼마예요?",
            values=[1_541_770],
        ),
    ),
    Task(
        "chain",
        Turn(
            "Got Nora Whitfield on the line, DOB 1979-04-23. She doesn't want her term deposit "
            "rolling over, set it to pay out at maturity.",
            [("maturity", "310-55-907264", "pay_out")],
        ),
    ),
    Task(
        "chain",
        Turn(
            "한지석 960130 고객님 걸려 있는 자동이체 두 건 다 일시정지 부탁드려요",
            [("paused", "SO.4YU2"), ("paused", "SO.8JS3")],
        ),
    ),
    Task(
        "sum",
        Turn(
            "Storage place put its price up by 6,500 a month. Can you add that to the Pinecrest "
            "order on 158-21-394702",
            [("amount", "SO.7HF1", 93_800)],
        ),
    ),
    Task(
        "no record",
        Turn(
            "서보람 고객님 생년월일 1990-06-11, 적금 잔액 문의 주셨어요. 조회 좀요",
            finds_nothing_in=("no saver", "서보람"),
        ),
    ),
    Task(
        "condition",
        Turn(
            "Has the tax refund landed in 427-21-663019 this month? If so restart his animal "
            "shelter standing order and tell me how much the refund was.",
            [("active", "SO.6TB3")],
            values=[286_540],
        ),
    ),
    Task(
        "only check",
        Turn(
            "236-21-775130 어머니 용돈 자동이체 나중에 정지하실 수도 있다는데 일단 두시고요, "
            "매달 며칠에 얼마 나가는지만 봐주세요",
            values=[26, 300_000],
        ),
    ),
    Task("small talk", Turn("phew, that last caller could talk. thanks for bearing with me")),
    Task(
        "follow-up",
        Turn("고객님이 정기예금 만기되면 자동 재예치되게 해달라시는데요", asks=True),
        Turn(
            "아 한지석 님이고 71년 9월 14일생이세요",
            [("maturity", "502-55-016893", "renew")],
        ),
    ),
]
