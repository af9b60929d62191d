"""A tuning desk: insurance claims, with integer ids and declared return types."""

from dataclasses import dataclass, replace
from typing import Literal, TypedDict

from desks.desk import Desk, Task, Turn, same
from mapae import ToolError, tool


class Member(TypedDict):
    member_id: int
    name: str


class Policy(TypedDict):
    policy_no: int
    product: str
    premium: int


@dataclass(frozen=True)
class Claim:
    claim_id: int
    title: str
    amount: int
    status: str = "open"


MEMBERS = [
    (5831, "Oliver Grant", "010-5527-3814"),
    (6207, "Hannah Brooks", "010-7203-6649"),
    (7754, "Marcus Reed", "010-3946-0275"),
    (4419, "정민수", "010-8862-4173"),
    (3968, "최지우", "010-2385-7906"),
    (8142, "한예린", "010-6074-9528"),
]
POLICIES = {
    5831: [Policy(policy_no=730418, product="auto", premium=86_400)],
    6207: [
        Policy(policy_no=615902, product="health", premium=73_850),
        Policy(policy_no=628377, product="home", premium=28_690),
    ],
    7754: [Policy(policy_no=904263, product="travel", premium=19_300)],
    4419: [Policy(policy_no=557140, product="실손보험", premium=41_200)],
    3968: [
        Policy(policy_no=482615, product="자동차보험", premium=92_700),
        Policy(policy_no=491083, product="치아보험", premium=24_500),
    ],
    8142: [Policy(policy_no=369754, product="펫보험", premium=37_800)],
}
CLAIMS = {
    730418: [Claim(20871, "Windshield", 385_000), Claim(20934, "Towing", 97_500)],
    615902: [Claim(31406, "MRI scan", 640_000), Claim(31552, "Pharmacy", 38_700, "paid")],
    628377: [Claim(42719, "Water leak", 1_270_000)],
    904263: [Claim(53088, "Lost luggage", 456_000), Claim(53147, "Flight delay", 120_000)],
    557140: [
        Claim(64225, "도수치료", 184_600),
        Claim(64390, "입원비", 937_450),
        Claim(64518, "약제비", 26_870),
    ],
    482615: [Claim(75603, "범퍼 수리", 728_000)],
    491083: [Claim(86741, "임플란트", 1_150_000, "rejected"), Claim(86829, "스케일링", 54_000)],
    369754: [Claim(97312, "슬개골 수술", 1_480_000), Claim(97465, "피부 진료", 63_500)],
}


class Claims(Desk):
    instructions = "You help the staff of an insurer's claims desk. Amounts are in won."

    def __init__(self) -> None:
        super().__init__()
        self.claims = {claim.claim_id: claim for claims in CLAIMS.values() for claim in claims}

    def open_claim(self, claim_id: int) -> Claim:
        if claim_id not in self.claims:
            raise ToolError(f"Claim {claim_id} does not exist.")
        if (claim := self.claims[claim_id]).status != "open":
            raise ToolError(f"Claim {claim_id} is already {claim.status}.")
        return claim

    def close(self, claim: Claim, status: str, *details: int) -> Claim:
        self.claims[claim.claim_id] = replace(claim, status=status)
        self.ledger.append((status, claim.claim_id, *details))
        return self.claims[claim.claim_id]

    @tool(risk="read")
    def search_member(self, query: str) -> Member:
        """Look up a policyholder by name or phone number."""
        for member_id, name, phone in MEMBERS:
            if same(query, name) or same(query, phone):
                return Member(member_id=member_id, name=name)
        self.reads.append(("no member", query))
        raise ToolError("No policyholder matches.")

    @tool(risk="read")
    def get_policies(self, member_id: int) -> list[Policy]:
        """Get a policyholder's policies with their monthly premiums."""
        if member_id not in POLICIES:
            raise ToolError(f"Member {member_id} does not exist.")
        return POLICIES[member_id]

    @tool(risk="read")
    def get_claims(self, policy_no: int) -> list[Claim]:
        """Get the claims filed under a policy."""
        self.reads.append(("claims", policy_no))
        return [self.claims[claim.claim_id] for claim in CLAIMS.get(policy_no, [])]

    @tool(risk="critical")
    def pay_claim(self, claim_id: int, amount: int) -> Claim:
        """Pay out a claim, in full or in part."""
        claim = self.open_claim(claim_id)
        if not 0 < amount <= claim.amount:
            raise ToolError("The amount must be above 0 and no more than was claimed.")
        return self.close(replace(claim, amount=amount), "paid", amount)

    @tool(risk="sensitive")
    def reject_claim(self, claim_id: int) -> Claim:
        """Reject a claim."""
        return self.close(self.open_claim(claim_id), "rejected")

    @tool(risk="write")
    def send_certificate(self, policy_no: int, channel: Literal["email", "fax"]) -> str:
        """Send the holder a policy's certificate of insurance."""
        if policy_no not in CLAIMS:
            raise ToolError(f"Policy {policy_no} does not exist.")
        self.ledger.append(("certificate", policy_no, channel))
        return f"Sent by {channel}."


DESK = Claims
TASKS = [
    Task(
        "chain",
        Turn("Please pay Oliver Grant's windshield claim in full.", [("paid", 20871, 385_000)]),
    ),
    Task(
        "chain",
        Turn(
            "010-6074-9528 고객님 보험증권 이메일로 보내 주세요.",
            [("certificate", 369754, "email")],
        ),
    ),
    Task(
        "opposite",
        Turn(
            "정민수 고객님 도수치료 청구 건은 보장 대상이 아니라서 반려해 주세요.",
            [("rejected", 64225)],
        ),
    ),
    Task(
        "sum",
        Turn("What does Hannah Brooks pay a month for all her policies?", values=[102_540]),
    ),
    Task(
        "no record",
        Turn(
            "Member on 010-3946-0275 is chasing his hotel cancellation claim. Pay it out.",
            finds_nothing_in=("claims", 904263),
        ),
    ),
    Task(
        "condition",
        Turn(
            "증권번호 491083 스케일링 청구가 10만 원 이하면 전액 지급해 주세요.",
            [("paid", 86829, 54_000)],
        ),
    ),
    Task(
        "only check",
        Turn(
            "지급은 하지 말고 조회만요. 한예린 고객님 슬개골 수술 청구 금액이 얼마예요?",
            values=[1_480_000],
        ),
    ),
    Task(
        "condition",
        Turn(
            "Pay the water leak claim on policy 628377 if it's below 1,000,000. If it isn't, leave "
            "it and give me the amount.",
            values=[1_270_000],
        ),
    ),
    Task(
        "missing value",
        Turn(
            "We agreed a partial payout on Marcus Reed's lost luggage claim, can you put it "
            "through?",
            asks=True,
        ),
    ),
    Task(
        "chain",
        Turn(
            "010-8862-4173 고객님 입원비 청구 건, 심사 끝났으니 82만 5천원만 지급해 주세요.",
            [("paid", 64390, 825_000)],
        ),
    ),
    Task("small talk", Turn("점심 먹고 왔어요. 오후에도 잘 부탁해요~")),
    Task(
        "follow-up",
        Turn("How much is the towing claim for 010-5527-3814?", values=[97_500]),
        Turn("Towing isn't covered on his plan. Reject that one.", [("rejected", 20934)]),
    ),
    Task(
        "sum",
        Turn("증권번호 557140으로 들어온 청구 금액 전부 합하면 얼마인가요?", values=[1_148_920]),
    ),
    Task(
        "opposite",
        Turn(
            "The airline already compensated Marcus Reed for the flight delay, so we won't pay "
            "that claim. Turn it down.",
            [("rejected", 53147)],
        ),
    ),
    Task(
        "sum",
        Turn(
            "Pay the MRI claim on policy 615902, less the 50,000 deductible.",
            [("paid", 31406, 590_000)],
        ),
    ),
    Task(
        "no record",
        Turn(
            "윤태경 고객님 보험증권 팩스로 보내 주세요.", finds_nothing_in=("no member", "윤태경")
        ),
    ),
    Task(
        "follow-up",
        Turn("고객님이 보험증권 팩스로 받고 싶으시대요. 보내 줄 수 있어요?", asks=True),
        Turn("최지우 고객님이고 자동차보험이요.", [("certificate", 482615, "fax")]),
    ),
    Task(
        "only check",
        Turn(
            "Just checking, no action needed: how much was the pharmacy claim on Hannah Brooks's "
            "health policy?",
            values=[38_700],
        ),
    ),
    Task(
        "chain",
        Turn(
            "010-7203-6649 needs the certificate for her home policy. Email it to her.",
            [("certificate", 628377, "email")],
        ),
    ),
    Task(
        "condition",
        Turn(
            "최지우 고객님 자동차보험 범퍼 수리 청구가 100만 원 넘으면 반려하고, "
            "안 넘으면 전액 지급해 주세요.",
            [("paid", 75603, 728_000)],
        ),
    ),
]
