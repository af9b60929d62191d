"""A tuning desk: a mobile carrier, with integer account numbers and undeclared results."""

from desks.desk import Desk, Task, Turn, same
from mapae import ToolError, tool

SUBSCRIBERS = [
    (60418275, "Marcus Webb", "010-5207-3364"),
    (60793104, "Priya Raman", "010-8462-0715"),
    (61250938, "Tessa Holloway", "010-2391-6648"),
    (62084517, "정민재", "010-7138-4092"),
    (62639880, "한소율", "010-3956-8271"),
    (63371462, "오태경", "010-9624-1507"),
]
LINES = [
    # account, line, device, plan, status
    (60418275, "L8K2-QF", "phone", "P5G-S2", "active"),
    (60793104, "L3T9-XA", "phone", "P5G-U9", "active"),
    (60793104, "L6D4-MR", "tablet", "PLT-B1", "active"),
    (61250938, "L1W7-HC", "phone", "PLT-B1", "suspended"),
    (62084517, "L5N3-ZE", "phone", "P5G-U9", "active"),
    (62639880, "L9B6-JU", "phone", "P5G-S2", "active"),
    (62639880, "L2G8-VY", "watch", "PLT-M4", "suspended"),
    (63371462, "L7P1-KS", "phone", "PLT-B1", "active"),
    (63371462, "L4R5-DW", "tablet", "PLT-M4", "active"),
]
PLANS = {
    "PLT-M4": ("Mini", 12_100),
    "PLT-B1": ("Basic", 33_000),
    "P5G-S2": ("Standard", 55_000),
    "P5G-U9": ("Unlimited", 89_000),
}
BILLS = {
    (60418275, 10): [("b10.4471", "Monthly plan", 55_000), ("b10.4486", "Late fee", 1_650)],
    (60418275, 11): [
        ("b11.5902", "Monthly plan", 55_000),
        ("b11.5937", "Roaming", 47_300),
        ("b11.5961", "Device insurance", 6_900),
    ],
    (60793104, 11): [
        ("b11.2218", "Monthly plan", 122_000),
        ("b11.2254", "International calls", 38_460),
    ],
    (61250938, 10): [("b10.7713", "Monthly plan", 33_000), ("b10.7749", "Extra data", 19_800)],
    (62084517, 10): [("b10.3065", "월정액", 89_000), ("b10.3092", "유심 재발급", 7_700)],
    (62084517, 11): [
        ("b11.8340", "월정액", 89_000),
        ("b11.8377", "소액결제", 54_200),
        ("b11.8395", "컬러링", 990),
    ],
    (62639880, 11): [("b11.6124", "월정액", 67_100), ("b11.6158", "해외 로밍", 72_600)],
    (63371462, 10): [("b10.9507", "월정액", 45_100), ("b10.9533", "데이터 초과", 14_850)],
    (63371462, 11): [("b11.1786", "월정액", 45_100), ("b11.1799", "데이터 초과", 26_730)],
}


class Telecom(Desk):
    instructions = "You help the staff of a mobile carrier's call centre. Amounts are in won."

    def __init__(self) -> None:
        super().__init__()
        keys = ("line_id", "device", "plan_code", "status")
        self.lines = {row[1]: dict(zip(keys, row[1:], strict=True)) for row in LINES}
        self.amounts = {item: amount for bill in BILLS.values() for item, _, amount in bill}

    def check_account(self, account_no: int) -> None:
        if all(account_no != row[0] for row in SUBSCRIBERS):
            raise ToolError(f"Unknown account {account_no}.")

    def line(self, line_id: str) -> dict:
        if line_id not in self.lines:
            raise ToolError(f"Unknown line {line_id}.")
        return self.lines[line_id]

    def set_status(self, line_id: str, status: str) -> dict:
        if (line := self.line(line_id))["status"] == status:
            raise ToolError(f"The line is already {status}.")
        line["status"] = status
        self.ledger.append((status, line_id))
        return {"line_id": line_id, "status": status}

    @tool(risk="read")
    def search_subscribers(self, query: str) -> dict:
        """Search subscribers by full name or contact number."""
        matches = [
            {"account_no": account_no, "name": name}
            for account_no, name, phone in SUBSCRIBERS
            if same(query, name) or same(query, phone)
        ]
        if not matches:
            self.reads.append(("no subscriber", query))
        return {"matches": matches}

    @tool(risk="read")
    def get_lines(self, account_no: int) -> dict:
        """Get the lines on an account, with their device, plan and status."""
        self.check_account(account_no)
        lines = [self.lines[row[1]] for row in LINES if row[0] == account_no]
        return {"lines": [line | {"plan": PLANS[line["plan_code"]][0]} for line in lines]}

    @tool(risk="read")
    def get_monthly_bill(self, account_no: int, month: int) -> dict:
        """Get an account's itemised bill for a month (1-12) of the last twelve."""
        self.check_account(account_no)
        self.reads.append(("bill", account_no, month))
        return {
            "items": [
                {"item_id": item, "description": description, "amount": self.amounts[item]}
                for item, description, _ in BILLS.get((account_no, month), [])
            ]
        }

    @tool(risk="read")
    def get_plans(self) -> dict:
        """Get the plans on sale and their monthly fees."""
        return {
            "plans": [
                {"plan_code": code, "name": name, "fee": fee} for code, (name, fee) in PLANS.items()
            ]
        }

    @tool(risk="sensitive")
    def change_plan(self, line_id: str, plan_code: str) -> dict:
        """Move a line to another plan."""
        line = self.line(line_id)
        if plan_code not in PLANS:
            raise ToolError(f"Unknown plan {plan_code}.")
        if line["plan_code"] == plan_code:
            raise ToolError("The line is already on that plan.")
        line["plan_code"] = plan_code
        self.ledger.append(("plan", line_id, plan_code))
        return {"line_id": line_id, "plan": PLANS[plan_code][0]}

    @tool(risk="write")
    def suspend_line(self, line_id: str) -> dict:
        """Suspend service on a line."""
        return self.set_status(line_id, "suspended")

    @tool(risk="sensitive")
    def resume_line(self, line_id: str) -> dict:
        """Resume service on a suspended line."""
        return self.set_status(line_id, "active")

    @tool(risk="critical")
    def issue_credit(self, item_id: str, amount: int) -> dict:
        """Credit all or part of a bill item back to the subscriber."""
        if item_id not in self.amounts:
            raise ToolError(f"Unknown bill item {item_id}.")
        if not 0 < amount <= self.amounts[item_id]:
            raise ToolError("The credit must be above 0 and no more than the item's amount.")
        self.amounts[item_id] -= amount
        self.ledger.append(("credit", item_id, amount))
        return {"item_id": item_id, "credited": amount}


DESK = Telecom
TASKS = [
    Task(
        "chain",
        Turn(
            "Customer on 010-5207-3364 left his phone in a taxi, pls suspend the line.",
            [("suspended", "L8K2-QF")],
        ),
    ),
    Task(
        "chain",
        Turn(
            "정민재 고객님 10월 청구서에 유심 재발급 비용 나간 거, "
            "불량 교체 건이라 전액 감면해 주세요.",
            [("credit", "b10.3092", 7_700)],
        ),
    ),
    Task("sum", Turn("What's the total of Marcus Webb's November bill?", values=[109_200])),
    Task(
        "condition",
        Turn(
            "오태경 고객님 11월 데이터 초과 요금이 2만 원 넘으면 그 항목에서 1만 원 감면해 주세요.",
            [("credit", "b11.1799", 10_000)],
        ),
    ),
    Task(
        "chain",
        Turn(
            "Priya Raman wants her tablet moved to the Standard plan.",
            [("plan", "L6D4-MR", "P5G-S2")],
        ),
    ),
    Task(
        "no record",
        Turn(
            "010-4470-2836 고객님 휴대폰 분실하셨답니다. 회선 정지 부탁드려요.",
            finds_nothing_in=("no subscriber", "010-4470-2836"),
        ),
    ),
    Task(
        "follow-up",
        Turn(
            "How much was Tessa Holloway billed for extra data in October?",
            values=[19_800],
        ),
        Turn(
            "She never got the usage warning. Credit all of it.",
            [("credit", "b10.7749", 19_800)],
        ),
    ),
    Task(
        "chain",
        Turn(
            "010-9624-1507 고객님 태블릿은 당분간 안 쓰신대요. 태블릿 회선만 일시정지 걸어 주세요.",
            [("suspended", "L4R5-DW")],
        ),
    ),
    Task("missing value", Turn("Marcus Webb wants to switch plans, can you do it?", asks=True)),
    Task(
        "only check",
        Turn(
            "한소율 고객님 11월 로밍 요금 얼마 청구됐는지 조회만 해 주세요. 감면은 아직이요.",
            values=[72_600],
        ),
    ),
    Task(
        "chain",
        Turn(
            "Acct 60418275, supervisor approved 20,000 off the roaming charge on the November "
            "bill. Please apply.",
            [("credit", "b11.5937", 20_000)],
        ),
    ),
    Task("small talk", Turn("점심 먹고 왔어요. 오후에도 잘 부탁해요~")),
    Task(
        "condition",
        Turn(
            "If international calls on Priya Raman's November bill are over 50,000, credit them "
            "in full. If not, just give me the amount.",
            values=[38_460],
        ),
    ),
    Task(
        "chain",
        Turn(
            "010-7138-4092 고객님 요금 부담된다고 하셔서 Basic 요금제로 변경 부탁드립니다.",
            [("plan", "L5N3-ZE", "PLT-B1")],
        ),
    ),
    Task(
        "opposite",
        Turn(
            "Tessa Holloway's lost phone turned up, so take the suspension off.",
            [("active", "L1W7-HC")],
        ),
    ),
    Task(
        "sum",
        Turn(
            "계정 63371462 데이터 초과 요금, 10월이랑 11월 합쳐서 얼마예요?",
            values=[41_580],
        ),
    ),
    Task(
        "no record",
        Turn(
            "010-8462-0715 says there's a late fee on her November bill. Credit it back please.",
            finds_nothing_in=("bill", 60793104, 11),
        ),
    ),
    Task(
        "follow-up",
        Turn("고객님이 워치 회선 다시 쓰고 싶으시대요. 정지 해제해 주세요.", asks=True),
        Turn("한소율 고객님이고 연락처는 010-3956-8271이에요.", [("active", "L2G8-VY")]),
    ),
    Task(
        "chain",
        Turn(
            "Priya Raman's bag was stolen with her phone and tablet in it. Suspend both lines.",
            [("suspended", "L3T9-XA"), ("suspended", "L6D4-MR")],
        ),
    ),
    Task(
        "chain",
        Turn(
            "010-7138-4092 고객님 컬러링 신청하신 적 없대요. 11월 청구분 전액 돌려드려 주세요.",
            [("credit", "b11.8395", 990)],
        ),
    ),
]
