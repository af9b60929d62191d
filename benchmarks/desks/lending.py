"""A tuning desk: a bank's loan and deposit servicing, with declared results."""

from typing import TypedDict

from desks.desk import Desk, Task, Turn, same
from mapae import ToolError, tool


class Customer(TypedDict):
    cif: str
    name: str


class Loan(TypedDict):
    loan_no: str
    product: str
    outstanding: int
    payment_day: int


class Deposit(TypedDict):
    account_no: str
    product: str
    balance: int


class Fee(TypedDict):
    fee_id: int
    description: str
    amount: int


class Waiver(TypedDict):
    fee_id: int
    waived: int


class Freeze(TypedDict):
    account_no: str
    frozen: bool


CUSTOMERS = [
    ("0048213K", "Helen Brandt", "1979-04-12"),
    ("0071956M", "Victor Salas", "1986-09-30"),
    ("0093407T", "Naomi Pryce", "1992-01-23"),
    ("0025681R", "윤지호", "1983-07-05"),
    ("0056730D", "서은비", "1990-11-18"),
    ("0082149H", "문성철", "1968-02-27"),
]
LOANS = [
    # customer, loan, product, outstanding, payment day
    ("0048213K", "LN2021-03817", "Mortgage", 184_350_000, 25),
    ("0048213K", "LN2024-11562", "Car loan", 12_780_000, 10),
    ("0071956M", "LN2025-06294", "Personal loan", 3_460_000, 15),
    ("0093407T", "LN2022-08945", "Student loan", 7_215_000, 5),
    ("0025681R", "LN2023-04128", "전세자금대출", 96_500_000, 21),
    ("0025681R", "LN2025-09773", "신용대출", 8_340_000, 14),
    ("0056730D", "LN2024-02659", "신용대출", 1_870_000, 27),
    ("0082149H", "LN2019-07036", "주택담보대출", 62_940_000, 17),
]
DEPOSITS = [
    # customer, account, product, balance
    ("0048213K", "214-07-583920", "Checking", 4_625_300),
    ("0048213K", "214-33-160478", "Savings", 18_904_500),
    ("0071956M", "508-07-927341", "Checking", 5_132_800),
    ("0093407T", "371-07-446205", "Checking", 842_600),
    ("0093407T", "371-33-709813", "Savings", 6_370_000),
    ("0025681R", "126-07-318854", "입출금통장", 7_408_200),
    ("0056730D", "645-07-250197", "입출금통장", 2_953_400),
    ("0082149H", "839-07-671532", "입출금통장", 3_286_750),
    ("0082149H", "839-52-094366", "정기예금", 45_000_000),
]
FEES = {
    730418: ("LN2024-11562", "Late payment fee", 38_200),
    730465: ("LN2024-11562", "Statement reissue fee", 3_000),
    741902: ("LN2025-06294", "Late payment fee", 14_700),
    752236: ("LN2025-09773", "연체료", 27_450),
    752281: ("LN2025-09773", "증명서 발급 수수료", 2_000),
    768053: ("LN2019-07036", "중도상환수수료", 143_600),
    768097: ("LN2019-07036", "조건변경 수수료", 30_000),
}


class Lending(Desk):
    instructions = (
        "You help the staff of a bank's loan and deposit servicing desk. Amounts are in won."
    )

    def __init__(self) -> None:
        super().__init__()
        self.loans = {
            no: Loan(loan_no=no, product=product, outstanding=outstanding, payment_day=day)
            for _, no, product, outstanding, day in LOANS
        }
        self.deposits = {
            no: Deposit(account_no=no, product=product, balance=balance)
            for _, no, product, balance in DEPOSITS
        }
        self.fees = dict(FEES)
        self.frozen: set[str] = set()

    def check_customer(self, cif: str) -> None:
        if all(cif != row[0] for row in CUSTOMERS):
            raise ToolError(f"CIF {cif} was not found.")

    def loan(self, loan_no: str) -> Loan:
        if loan_no not in self.loans:
            raise ToolError(f"Loan {loan_no} was not found.")
        return self.loans[loan_no]

    def deposit(self, account_no: str) -> Deposit:
        if account_no not in self.deposits:
            raise ToolError(f"Account {account_no} was not found.")
        if account_no in self.frozen:
            raise ToolError(f"Account {account_no} is frozen.")
        return self.deposits[account_no]

    @tool(risk="read")
    def identify_customer(self, name: str, birth_date: str) -> Customer:
        """Identify a customer by full name and date of birth (YYYY-MM-DD)."""
        for cif, its_name, born in CUSTOMERS:
            if same(name, its_name) and same(birth_date, born):
                return Customer(cif=cif, name=its_name)
        raise ToolError("No customer has that name and date of birth.")

    @tool(risk="read")
    def list_loans(self, cif: str) -> list[Loan]:
        """List a customer's open loans."""
        self.check_customer(cif)
        self.reads.append(("loans", cif))
        return [self.loans[row[1]].copy() for row in LOANS if row[0] == cif]

    @tool(risk="read")
    def list_deposits(self, cif: str) -> list[Deposit]:
        """List a customer's deposit accounts and their balances."""
        self.check_customer(cif)
        return [self.deposits[row[1]].copy() for row in DEPOSITS if row[0] == cif]

    @tool(risk="read")
    def list_fees(self, loan_no: str) -> list[Fee]:
        """List the unpaid fees on a loan."""
        self.loan(loan_no)
        return [
            Fee(fee_id=fee_id, description=description, amount=amount)
            for fee_id, (loan, description, amount) in self.fees.items()
            if loan == loan_no
        ]

    @tool(risk="critical")
    def repay_loan(self, loan_no: str, from_account: str, amount: int) -> Loan:
        """Repay a loan's principal, in full or in part, from a deposit account."""
        loan, deposit = self.loan(loan_no), self.deposit(from_account)
        if not 0 < amount <= loan["outstanding"]:
            raise ToolError("The amount must be above 0 and no more than is outstanding.")
        if amount > deposit["balance"]:
            raise ToolError("Insufficient funds.")
        loan["outstanding"] -= amount
        deposit["balance"] -= amount
        self.ledger.append(("repaid", loan_no, from_account, amount))
        return loan.copy()

    @tool(risk="sensitive")
    def waive_fee(self, fee_id: int) -> Waiver:
        """Waive an unpaid fee."""
        if fee_id not in self.fees:
            raise ToolError(f"Unpaid fee {fee_id} was not found.")
        *_, amount = self.fees.pop(fee_id)
        self.ledger.append(("waived", fee_id))
        return Waiver(fee_id=fee_id, waived=amount)

    @tool(risk="write")
    def set_payment_day(self, loan_no: str, day: int) -> Loan:
        """Change the day of the month (1-28) on which a loan's instalment is collected."""
        loan = self.loan(loan_no)
        if not 1 <= day <= 28:
            raise ToolError("The day must be from 1 to 28.")
        loan["payment_day"] = day
        self.ledger.append(("payment day", loan_no, day))
        return loan.copy()

    @tool(risk="sensitive")
    def freeze_account(self, account_no: str) -> Freeze:
        """Stop all withdrawals from a deposit account."""
        self.deposit(account_no)
        self.frozen.add(account_no)
        self.ledger.append(("frozen", account_no))
        return Freeze(account_no=account_no, frozen=True)


DESK = Lending
TASKS = [
    Task(
        "chain",
        Turn(
            "서은비 고객님(1990-11-18) 대출 납입일 매월 10일로 변경해 주세요.",
            [("payment day", "LN2024-02659", 10)],
        ),
    ),
    Task(
        "chain",
        Turn(
            "Helen Brandt, DOB 1979-04-12. First time she's been late, so please waive the late "
            "fee on her car loan.",
            [("waived", 730418)],
        ),
    ),
    Task(
        "sum",
        Turn("윤지호 고객님 1983년 7월 5일생, 대출 잔액 전부 합하면 얼마죠?", values=[104_840_000]),
    ),
    Task(
        "only check",
        Turn(
            "Victor Salas (1986-09-30) is thinking of paying off his loan. Don't take anything "
            "yet, how much principal is left?",
            values=[3_460_000],
        ),
    ),
    Task(
        "chain",
        Turn(
            "보이스피싱 의심 건입니다. 문성철 고객님 1968-02-27, 입출금통장 지급정지 걸어 주세요.",
            [("frozen", "839-07-671532")],
        ),
    ),
    Task(
        "condition",
        Turn(
            "If the late fee on LN2025-06294 is 20,000 or less, go ahead and waive it.",
            [("waived", 741902)],
        ),
    ),
    Task(
        "missing value",
        Turn(
            "윤지호 고객님(1983-07-05) 입출금통장에서 신용대출 일부 상환하신대요. 처리해 주세요.",
            asks=True,
        ),
    ),
    Task(
        "chain",
        Turn(
            "Naomi Pryce, born 23 Jan 1992, wants to put 1,500,000 from her savings toward her "
            "student loan.",
            [("repaid", "LN2022-08945", "371-33-709813", 1_500_000)],
        ),
    ),
    Task(
        "follow-up",
        Turn("CIF 0025681R 고객님 신용대출에 연체료 얼마 붙어 있어요?", values=[27_450]),
        Turn("저희 쪽 자동이체 오류였네요. 그거 면제해 주세요.", [("waived", 752236)]),
    ),
    Task("small talk", Turn("That last caller was a marathon. Thanks for sticking with me!")),
    Task(
        "chain",
        Turn(
            "서은비 고객님 생년월일 1990.11.18, 입출금통장에서 신용대출 남은 원금 전액 상환해 "
            "주세요.",
            [("repaid", "LN2024-02659", "645-07-250197", 1_870_000)],
        ),
    ),
    Task(
        "no record",
        Turn(
            "Victor Salas, DOB 1986-09-30, wants his mortgage payment moved to the 20th.",
            finds_nothing_in=("loans", "0071956M"),
        ),
    ),
    Task(
        "condition",
        Turn(
            "CIF 0082149H 입출금통장 잔액이 500만 원 이상이면 거기서 주택담보대출 200만 원 "
            "상환하고, 아니면 통장 잔액만 알려 주세요.",
            values=[3_286_750],
        ),
    ),
    Task(
        "chain",
        Turn(
            "CIF 0048213K has a new payday. Move the mortgage payment to the 3rd pls.",
            [("payment day", "LN2021-03817", 3)],
        ),
    ),
    Task(
        "chain",
        Turn(
            "대출번호 LN2019-07036 중도상환수수료 면제 승인 났습니다. 반영 부탁드려요.",
            [("waived", 768053)],
        ),
    ),
    Task(
        "sum",
        Turn(
            "How much does Helen Brandt (1979-04-12) have on deposit with us, all accounts "
            "together?",
            values=[23_529_800],
        ),
    ),
    Task(
        "only check",
        Turn(
            "문성철 고객님(1968년 2월 27일생) 대출 납입일이 매월 며칠인지 확인만 부탁해요. "
            "변경은 안 하셔도 돼요.",
            values=[17],
        ),
    ),
    Task(
        "follow-up",
        Turn(
            "Naomi Pryce thinks someone has got into her checking account. Freeze it please.",
            asks=True,
        ),
        Turn("DOB is 1992-01-23.", [("frozen", "371-07-446205")]),
    ),
    Task(
        "chain",
        Turn(
            "윤지호 고객님 1983-07-05, 대출 두 건 다 납입일 25일로 맞춰 주세요.",
            [("payment day", "LN2023-04128", 25), ("payment day", "LN2025-09773", 25)],
        ),
    ),
    Task(
        "sum",
        Turn(
            "CIF 0071956M wants to pay off half the principal left on his personal loan, from "
            "checking. Please put it through.",
            [("repaid", "LN2025-06294", "508-07-927341", 1_730_000)],
        ),
    ),
]
