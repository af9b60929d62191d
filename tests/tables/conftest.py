import json
from decimal import Decimal

import pytest

from mapae import tool
from mapae.testing import call

NAMES = ["김민수", "이서연", "박지훈"]
BRANCHES = ["강남", "종로"]
FEES = [
    {
        "cust_nm": NAMES[n % 3],
        "acnt_no": f"110-123-{456000 + n}",
        "branch": BRANCHES[n % 2],
        "fee": Decimal(n) + Decimal("0.1"),
        "day": f"2026-{n % 12 + 1:02}-15",
        "memo": "연락처 010-9876-5432 로 안내" if n == 77 else "=1+1" if n == 0 else "수수료",
    }
    for n in range(200)
]


@pytest.fixture
def fees():
    @tool(risk="read")
    def fees(count: int = 200) -> dict:
        return {"total": count, "items": FEES[:count]}

    return fees


@pytest.fixture
def with_fees(open_runtime, fees):
    """Runs calls on a table of fees. Returns the runtime, the outcome and what the model read."""

    async def with_fees(*calls, message="Go.", tools=(), **config):
        def script(request):
            done = sum(message.role == "assistant" for message in request.messages)
            reply = [call("fees"), *calls, "Done."][min(done, len(calls) + 1)]
            return reply(request) if callable(reply) else reply

        limits = {"errors": 30, "steps": 40, "tool_seconds": 90} | config.pop("limits", {})
        runtime = await open_runtime(script, fees, *tools, limits=limits, **config)
        outcome = await runtime.run(message)
        read = [m for m in runtime.model.requests[-1].messages if m.role == "tool"][1:]
        return runtime, outcome, [m.content if m.is_error else json.loads(m.content) for m in read]

    return with_fees
