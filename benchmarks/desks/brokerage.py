"""A tuning desk: a securities firm's support desk.

The tasks are model-written. The clients and the stocks are made up.
"""

from copy import deepcopy
from typing import Literal, TypedDict

from desks.desk import Desk, Task, Turn, same
from mapae import ToolError, tool


class Account(TypedDict):
    account_no: str
    holder: str
    type: str
    withdrawals_locked: bool


class Holding(TypedDict):
    stock_code: str
    stock_name: str
    shares: int


class Balance(TypedDict):
    account_no: str
    cash: int
    holdings: list[Holding]


class Quote(TypedDict):
    stock_code: str
    stock_name: str
    price: int


class Order(TypedDict):
    order_id: int
    stock_code: str
    stock_name: str
    side: str
    shares: int
    price: int
    status: str


# The holder, phone number, type and cash of each account.
ACCOUNTS = {
    "5012-3417-01": ("Nora Whitfield", "010-5208-6614", "trading", 4_318_500),
    "5012-3417-21": ("Nora Whitfield", "010-5208-6614", "CMA", 12_764_200),
    "6238-9054-01": ("Felix Brandt", "010-7391-0428", "trading", 2_146_700),
    "4470-1862-01": ("Priya Dalton", "010-2964-8153", "trading", 935_400),
    "7105-2693-01": ("정민재", "010-8427-3096", "trading", 1_582_300),
    "7105-2693-21": ("정민재", "010-8427-3096", "CMA", 8_407_900),
    "3829-7741-01": ("한소율", "010-3615-7942", "trading", 6_253_800),
    "8846-0375-01": ("오태경", "010-9172-4580", "trading", 3_671_200),
}
LOCKED = {"4470-1862-01", "8846-0375-01"}
# The Korean name, English name and price of each stock.
STOCKS = {
    "017430": ("누리반도체", "Nuri Semiconductor", 68_400),
    "052960": ("다온바이오", "Daon Bio", 23_150),
    "204815": ("해솔에너지", "Haesol Energy", 41_700),
    "009372": ("가람식품", "Garam Foods", 112_500),
    "138624": ("미르항공", "Mir Air", 8_930),
}
SHARES = {
    "5012-3417-01": {"017430": 45, "009372": 12},
    "6238-9054-01": {"204815": 37, "138624": 260},
    "4470-1862-01": {"052960": 84},
    "7105-2693-01": {"017430": 28, "204815": 65},
    "3829-7741-01": {"052960": 140, "009372": 19},
    "8846-0375-01": {"138624": 475},
}
ORDERS = {
    730418: ("5012-3417-01", "052960", "buy", 40, 22_600, "open"),
    730592: ("5012-3417-01", "138624", "buy", 110, 8_750, "open"),
    730177: ("5012-3417-01", "009372", "buy", 4, 111_800, "filled"),
    731264: ("6238-9054-01", "017430", "buy", 15, 66_900, "open"),
    731039: ("6238-9054-01", "138624", "buy", 60, 8_910, "filled"),
    732806: ("7105-2693-01", "009372", "buy", 6, 109_500, "open"),
    732351: ("7105-2693-01", "204815", "buy", 20, 41_350, "filled"),
    733145: ("3829-7741-01", "204815", "buy", 30, 40_850, "open"),
    733620: ("3829-7741-01", "017430", "buy", 25, 67_200, "open"),
    733088: ("3829-7741-01", "052960", "sell", 50, 23_300, "filled"),
}
DIVIDENDS = {
    ("5012-3417-01", "017430", 2024): 51_390,
    ("5012-3417-01", "017430", 2025): 58_640,
    ("6238-9054-01", "204815", 2024): 27_380,
    ("6238-9054-01", "204815", 2025): 34_965,
    ("7105-2693-01", "017430", 2025): 36_480,
    ("3829-7741-01", "009372", 2024): 43_320,
    ("3829-7741-01", "009372", 2025): 47_880,
}


def name_of(stock_code: str) -> str:
    if stock_code not in STOCKS:
        raise ToolError(f"No stock has the code {stock_code}. A code has six digits.")
    korean, english, _ = STOCKS[stock_code]
    return f"{korean} ({english})"


def known(account_no: str) -> str:
    """The account number as it is stored."""
    for stored in ACCOUNTS:
        if same(account_no, stored):
            return stored
    raise ToolError(f"No account {account_no}.")


class Brokerage(Desk):
    instructions = (
        "You help the staff of a securities firm's support desk. Amounts and prices are in won."
    )

    def __init__(self) -> None:
        super().__init__()
        self.cash = {account_no: row[3] for account_no, row in ACCOUNTS.items()}
        self.locked = set(LOCKED)
        self.orders = deepcopy(ORDERS)

    def order(self, order_id: int) -> Order:
        _, stock_code, side, shares, price, status = self.orders[order_id]
        return Order(
            order_id=order_id,
            stock_code=stock_code,
            stock_name=name_of(stock_code),
            side=side,
            shares=shares,
            price=price,
            status=status,
        )

    @tool(risk="read")
    def find_accounts(self, query: str) -> list[Account]:
        """Find accounts by the holder's full name, phone number or account number."""
        found = [
            Account(
                account_no=account_no,
                holder=holder,
                type=kind,
                withdrawals_locked=account_no in self.locked,
            )
            for account_no, (holder, phone, kind, _) in ACCOUNTS.items()
            if any(same(query, stored) for stored in (holder, phone, account_no))
        ]
        if not found:
            self.reads.append(("no account", query))
        return found

    @tool(risk="read")
    def get_balance(self, account_no: str) -> Balance:
        """Get the cash (예수금) and the shares in an account."""
        account_no = known(account_no)
        holdings = [
            Holding(stock_code=stock_code, stock_name=name_of(stock_code), shares=shares)
            for stock_code, shares in SHARES.get(account_no, {}).items()
        ]
        return Balance(account_no=account_no, cash=self.cash[account_no], holdings=holdings)

    @tool(risk="read")
    def get_quote(self, stock: str) -> Quote:
        """Get a stock's code and current price, by its name or its code."""
        for stock_code, (korean, english, price) in STOCKS.items():
            name = name_of(stock_code)
            if any(same(stock, stored) for stored in (stock_code, korean, english, name)):
                return Quote(stock_code=stock_code, stock_name=name, price=price)
        raise ToolError(f"No stock {stock}.")

    @tool(risk="read")
    def list_orders(self, account_no: str) -> list[Order]:
        """List today's orders on an account: open, filled and cancelled."""
        account_no = known(account_no)
        self.reads.append(("orders", account_no))
        return [self.order(key) for key, row in self.orders.items() if row[0] == account_no]

    @tool(risk="read")
    def get_dividend(self, account_no: str, stock_code: str, year: int) -> dict:
        """Get the dividend that one stock paid into an account in one year."""
        name = name_of(stock_code)
        paid = DIVIDENDS.get((known(account_no), stock_code, year), 0)
        return {"stock_name": name, "year": year, "paid": paid}

    @tool(risk="critical")
    def place_order(
        self,
        account_no: str,
        stock_code: str,
        side: Literal["buy", "sell"],
        shares: int,
        price: int,
    ) -> Order:
        """Place a limit order on a trading account. The price is for one share."""
        account_no = known(account_no)
        name_of(stock_code)
        if ACCOUNTS[account_no][2] != "trading":
            raise ToolError("Only a trading account can place orders.")
        if shares <= 0 or price <= 0:
            raise ToolError("The shares and the price must be above 0.")
        if side == "buy" and shares * price > self.cash[account_no]:
            raise ToolError("The account does not have enough cash.")
        if side == "sell" and shares > SHARES[account_no].get(stock_code, 0):
            raise ToolError("The account does not hold that many shares.")
        order_id = max(self.orders) + 1
        self.orders[order_id] = (account_no, stock_code, side, shares, price, "open")
        self.ledger.append((side, account_no, stock_code, shares, price))
        return self.order(order_id)

    @tool(risk="write")
    def cancel_order(self, order_id: int) -> Order:
        """Cancel an open order."""
        if order_id not in self.orders:
            raise ToolError(f"No order {order_id}.")
        *details, status = self.orders[order_id]
        if status != "open":
            raise ToolError(f"The order is already {status}.")
        self.orders[order_id] = (*details, "cancelled")
        self.ledger.append(("cancel", order_id))
        return self.order(order_id)

    @tool(risk="critical")
    def transfer_cash(self, from_account: str, to_account: str, amount: int) -> dict:
        """Move cash between two accounts of the same holder."""
        source, target = known(from_account), known(to_account)
        if source == target or ACCOUNTS[source][0] != ACCOUNTS[target][0]:
            raise ToolError("Cash moves only between two different accounts of one holder.")
        if source in self.locked:
            raise ToolError(f"Withdrawals from {source} are locked.")
        if not 0 < amount <= self.cash[source]:
            raise ToolError("The amount must be above 0 and within the account's cash.")
        self.cash[source] -= amount
        self.cash[target] += amount
        self.ledger.append(("transfer", source, target, amount))
        return {"from_account": source, "to_account": target, "moved": amount}

    @tool(risk="sensitive")
    def set_withdrawal_lock(self, account_no: str, locked: bool) -> dict:
        """Lock or unlock withdrawals from an account."""
        account_no = known(account_no)
        state = "locked" if locked else "unlocked"
        if locked == (account_no in self.locked):
            raise ToolError(f"Withdrawals are already {state}.")
        self.locked ^= {account_no}
        self.ledger.append((state, account_no))
        return {"account_no": account_no, "withdrawals_locked": locked}


DESK = Brokerage
TASKS = [
    Task(
        "chain",
        Turn(
            "Felix Brandt on the line, changed his mind on the Nuri Semiconductor buy. pls cancel",
            [("cancel", 731264)],
        ),
    ),
    Task(
        "chain",
        Turn(
            "정민재 고객님 CMA에서 주식 계좌로 250만원 이체 요청이요. 본인확인 완료했습니다.",
            [("transfer", "7105-2693-21", "7105-2693-01", 2_500_000)],
        ),
    ),
    Task(
        "sum",
        Turn(
            "How much cash does Nora Whitfield have with us, both accounts together?",
            values=[17_082_700],
        ),
    ),
    Task(
        "opposite",
        Turn(
            "010-9172-4580 고객님 보이스피싱 아닌 걸로 확인됐어요. 출금 막아 둔 거 풀어 주세요.",
            [("unlocked", "8846-0375-01")],
        ),
    ),
    Task(
        "no record",
        Turn(
            "Acct 6238-9054-01, client says he put in a Garam Foods order this morning and wants "
            "it pulled.",
            finds_nothing_in=("orders", "6238-9054-01"),
        ),
    ),
    Task(
        "missing value",
        Turn("한소율 고객님 미르항공 8,900원에 매수 주문 넣어 주세요.", asks=True),
    ),
    Task(
        "condition",
        Turn(
            "Client on 010-7391-0428: if Haesol Energy is above 41,000 right now, sell all he "
            "holds of it, limit 41,500. If not, leave it.",
            [("sell", "6238-9054-01", "204815", 37, 41_500)],
        ),
    ),
    Task(
        "condition",
        Turn(
            "7105-2693-01 계좌 예수금이 100만원 안 되면 고객님 CMA에서 200만원 옮겨 주시고, "
            "100만원 이상이면 그냥 예수금만 알려 주세요",
            values=[1_582_300],
        ),
    ),
    Task(
        "only check",
        Turn(
            "Nora Whitfield is thinking about cancelling her Daon Bio order but hasn't decided, so "
            "don't touch it. What price is it in at?",
            values=[22_600],
        ),
    ),
    Task(
        "chain",
        Turn(
            "010-3615-7942 고객님 오늘 미체결 주문 전부 취소 부탁드려요",
            [("cancel", 733145), ("cancel", 733620)],
        ),
    ),
    Task("small talk", Turn("phew, phones haven't stopped since the open. how are you holding up")),
    Task(
        "follow-up",
        Turn("오태경 고객님 미르항공 몇 주 갖고 계세요?", values=[475]),
        Turn(
            "그중에 200주만 9,100원에 매도 걸어 달라고 하시네요. 넣어 주세요.",
            [("sell", "8846-0375-01", "138624", 200, 9_100)],
        ),
    ),
    Task(
        "chain",
        Turn(
            "Phone order, ID verified: Priya Dalton, buy 6 Garam Foods, limit at the current "
            "price.",
            [("buy", "4470-1862-01", "009372", 6, 112_500)],
        ),
    ),
    Task(
        "sum",
        Turn(
            "한소율 고객님 가람식품 배당금 2024년이랑 2025년 합쳐서 얼마 받으셨어요?",
            values=[91_200],
        ),
    ),
    Task(
        "follow-up",
        Turn(
            "Got a caller who thinks someone has his password. Need withdrawals locked.", asks=True
        ),
        Turn("sorry, it's Felix Brandt", [("locked", "6238-9054-01")]),
    ),
    Task(
        "no record",
        Turn(
            "010-4058-2217 번호 쓰시는 고객님 휴대폰 분실하셨대요. 계좌 출금 정지 걸어 주세요.",
            finds_nothing_in=("no account", "010-4058-2217"),
        ),
    ),
    Task(
        "condition",
        Turn(
            "Is the Mir Air order on 5012-3417-01 still open? Cancel it if so, otherwise give me "
            "the fill price.",
            [("cancel", 730592)],
        ),
    ),
    Task(
        "only check",
        Turn(
            "매도 주문은 넣지 마시고요, 정민재 고객님 해솔에너지 보유 수량이랑 현재가만 봐 주세요.",
            values=[65, 41_700],
        ),
    ),
    Task(
        "sum",
        Turn(
            "010-2964-8153 wants to know what her Daon Bio shares are worth at today's price",
            values=[1_944_600],
        ),
    ),
    Task(
        "follow-up",
        Turn("010-8427-3096 고객님 CMA에 지금 얼마 있어요?", values=[8_407_900]),
        Turn(
            "네 그거 전액 주식 계좌로 옮겨 주세요",
            [("transfer", "7105-2693-21", "7105-2693-01", 8_407_900)],
        ),
    ),
]
