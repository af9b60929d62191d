"""A tuning desk: an HR, expenses and IT service desk. Its tools return plain dicts."""

from desks.desk import Desk, Task, Turn
from mapae import ToolError, tool

# Name, team, manager, and days of leave left.
STAFF = {
    "pnair2": ("Priya Nair", "Sales", "gwhit", 11),
    "tomk": ("Tomas Keller", "Support", "gwhit", 4),
    "gwhit": ("Gwen Whitlock", "Operations", None, 17),
    "rosa.d": ("Rosa Delgado", "Legal", "gwhit", 8),
    "dy.kang": ("강도윤", "영업팀", "hjseo", 13),
    "jiwoo7": ("윤지우", "재무팀", "hjseo", 6),
    "hjseo": ("서현정", "경영지원팀", None, 19),
    "thlim": ("임태호", "개발팀", "hjseo", 9),
}
DEVICES = {
    30418: ("ThinkPad laptop", "tomk"),
    30772: ("iPad tablet", "tomk"),
    31265: ("Epson projector", None),
    41093: ("LG 그램 노트북", "thlim"),
    41586: ("와콤 태블릿", "jiwoo7"),
}
EXPENSES = {
    "ex/25/0412": ("pnair2", "Airport taxi", 68_400),
    "ex/25/0437": ("pnair2", "Client dinner", 214_750),
    "ex/25/0459": ("pnair2", "Parking", 12_900),
    "ex/25/0503": ("rosa.d", "Conference ticket", 385_000),
    "ex/25/0528": ("rosa.d", "Courier", 9_650),
    "ex/25/0611": ("dy.kang", "KTX 승차권", 119_600),
    "ex/25/0634": ("dy.kang", "숙박비", 146_000),
    "ex/25/0702": ("jiwoo7", "도서 구입", 37_800),
    "ex/25/0745": ("jiwoo7", "야근 식대", 14_500),
}


class Office(Desk):
    instructions = "You help the staff of an HR, expenses and IT service desk. Amounts are in won."

    def __init__(self) -> None:
        super().__init__()
        self.leave = {handle: days for handle, (*_, days) in STAFF.items()}
        self.holders = {asset: holder for asset, (_, holder) in DEVICES.items()}
        self.unpaid = dict(EXPENSES)

    def check_employee(self, handle: str) -> None:
        if handle not in STAFF:
            raise ToolError(f"user '{handle}' does not exist")

    @tool(risk="read")
    def search(self, query: str) -> dict:
        """Keyword search over the staff directory and the device inventory."""
        records = [
            {"id": handle, "type": "person", "name": name, "team": team}
            for handle, (name, team, *_) in STAFF.items()
        ] + [{"id": asset, "type": "device", "name": name} for asset, (name, _) in DEVICES.items()]

        def score(record: dict) -> int:
            terms = [str(record["id"]), *record["name"].casefold().split()]
            return sum(term in query.casefold() for term in terms)

        hits = sorted(filter(score, records), key=score, reverse=True)
        return {"hits": hits[:2]}

    @tool(risk="read")
    def whois(self, employee: str) -> dict:
        """Manager, leave balance and assigned devices for an employee."""
        self.check_employee(employee)
        name, _, manager, _ = STAFF[employee]
        devices = [
            {"tag": asset, "model": DEVICES[asset][0]}
            for asset, holder in self.holders.items()
            if holder == employee
        ]
        days = self.leave[employee]
        return {"name": name, "reports_to": manager, "leave_days": days, "devices": devices}

    @tool(risk="read")
    def open_expenses(self, employee: str) -> dict:
        """Expense claims not yet paid out."""
        self.check_employee(employee)
        self.reads.append(("expenses", employee))
        rows = [
            {"id": ref, "memo": memo, "krw": amount}
            for ref, (owner, memo, amount) in self.unpaid.items()
            if owner == employee
        ]
        return {"rows": rows}

    @tool(risk="critical")
    def reimburse(self, ref: str, amount: int) -> dict:
        """Pay an expense claim in full or in part, and close it."""
        if ref not in self.unpaid:
            raise ToolError(f"no open claim '{ref}'")
        if not 0 < amount <= self.unpaid[ref][2]:
            raise ToolError("amount must be above 0 and at most the amount claimed")
        del self.unpaid[ref]
        self.ledger.append(("reimburse", ref, amount))
        return {"ok": True, "paid": amount}

    @tool(risk="write")
    def accrue_leave(self, employee: str, days: int) -> dict:
        """Add days to a leave balance."""
        self.check_employee(employee)
        if days <= 0:
            raise ToolError("days must be above 0")
        self.leave[employee] += days
        self.ledger.append(("leave", employee, days))
        return {"ok": True, "balance": self.leave[employee]}

    @tool(risk="write")
    def hand_over(self, asset_id: int, to: str) -> dict:
        """Assign a device to an employee."""
        if asset_id not in DEVICES:
            raise ToolError(f"asset {asset_id} does not exist")
        self.check_employee(to)
        self.holders[asset_id] = to
        self.ledger.append(("assign", asset_id, to))
        return {"ok": True, "holder": to}

    @tool(risk="sensitive")
    def expire_password(self, login: str) -> dict:
        """Force a password reset at next sign-in."""
        self.check_employee(login)
        self.ledger.append(("password", login))
        return {"ok": True}


DESK = Office
TASKS = [
    Task(
        "chain",
        Turn(
            "Priya Nair's airport taxi claim has been signed off, pls pay it in full",
            [("reimburse", "ex/25/0412", 68_400)],
        ),
    ),
    Task(
        "chain",
        Turn(
            "임태호 님이 피싱 메일 링크를 누르셨대요. 비밀번호 강제 재설정 걸어 주세요.",
            [("password", "thlim")],
        ),
    ),
    Task(
        "chain",
        Turn(
            "Tomas Keller leaves Friday. Move his laptop over to his manager.",
            [("assign", 30418, "gwhit")],
        ),
    ),
    Task("sum", Turn("강도윤 님 미지급 경비 다 합치면 얼마예요?", values=[265_600])),
    Task(
        "condition",
        Turn(
            "If Tomas Keller has fewer than 5 days of leave left, add 3 days for the weekend "
            "cover he did.",
            [("leave", "tomk", 3)],
        ),
    ),
    Task(
        "no record",
        Turn(
            "윤지우 님이 올린 택시비 경비 전액 지급해 주세요.",
            finds_nothing_in=("expenses", "jiwoo7"),
        ),
    ),
    Task("missing value", Turn("Can you add some extra leave days for Rosa Delgado", asks=True)),
    Task(
        "chain",
        Turn(
            "와콤 태블릿 오늘부터 강도윤 님이 쓰기로 했어요. 배정 변경 부탁드립니다.",
            [("assign", 41586, "dy.kang")],
        ),
    ),
    Task(
        "only check",
        Turn(
            "Don't pay it yet, finance is still reviewing. Just check how much Rosa Delgado "
            "claimed for the conference ticket.",
            values=[385_000],
        ),
    ),
    Task(
        "follow-up",
        Turn("서현정 님 연차 며칠 남았어요?", values=[19]),
        Turn("거기에 포상 휴가 2일 추가해 주세요.", [("leave", "hjseo", 2)]),
    ),
    Task(
        "sum",
        Turn(
            "pnair2's client dinner claim includes 46,000 of wine, which we don't cover. "
            "Reimburse the rest of that claim.",
            [("reimburse", "ex/25/0437", 168_750)],
        ),
    ),
    Task(
        "condition",
        Turn(
            "강도윤 님 숙박비 청구가 12만 원 넘으면 12만 원만 지급하고, 아니면 전액 지급해 주세요.",
            [("reimburse", "ex/25/0634", 120_000)],
        ),
    ),
]
