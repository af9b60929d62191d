import json
from enum import StrEnum

import pytest
from pydantic import BaseModel, field_validator
from support import results, statuses

from mapae import tool
from mapae.messages import Image
from mapae.models.base import ContextOverflow
from mapae.testing import ScriptedModel, call
from mapae.tools import Output, Tool

LOOK = call("get_order", order_id="O-17")
RULE = "제1조 환불은 받은 날부터 14일 안에 신청한다. " * 5


@tool(risk="read")
async def search(query: str, page: int = 1) -> dict:
    return {"query": query, "hits": [RULE]}


@tool(risk="read")
async def stock(item: str) -> dict:
    return {"left": 0}


async def test_the_third_identical_call_gets_guidance_and_the_fourth_ends_it(open_runtime, shop):
    outcome = await (await open_runtime(lambda request: LOOK, *shop.tools)).run("O-17?")
    assert (statuses(outcome), shop.lookups) == (["ok", "ok", "denied", "denied"], 2)
    assert outcome.ending.stop_reason == "loop"


async def test_two_calls_in_turn_are_a_loop(open_runtime, shop):
    script = [LOOK, call("get_order", order_id="O-18")] * 9
    outcome = await (await open_runtime(script, *shop.tools)).run("O-17 and O-18?")
    assert (outcome.ending.stop_reason, shop.lookups) == ("loop", 4)


async def test_rewording_that_brings_nothing_new_is_a_loop(open_runtime):
    words = ["규정", "관련 규정", "규정 문서", "규정을", "사내 규정", "규정집"]
    outcome = await (await open_runtime([call("search", query=w) for w in words], search)).run("Go")
    assert (statuses(outcome)[2:], outcome.ending.stop_reason) == (
        ["ok", "denied", "denied"],
        "loop",
    )


@pytest.mark.parametrize(
    "calls",
    [
        [call("search", query="규정", page=n) for n in range(1, 7)],
        [
            call("stock", item=f"{colour} shirt")
            for colour in ("red", "blue", "green", "tan", "pink")
        ],
        [LOOK, LOOK, call("refresh"), LOOK, LOOK],
    ],
)
async def test_paging_other_records_and_looking_after_a_change_are_no_loop(
    open_runtime, shop, calls
):
    @tool(risk="write")
    async def refresh() -> None: ...

    tools, trusted = (search, stock, refresh, shop.get_order), {"get_order": {"trusted": True}}
    outcome = await (await open_runtime([*calls, "Done."], *tools, tools=trusted)).run("O-17?")
    assert statuses(outcome) == ["ok"] * len(calls)


@pytest.mark.parametrize(
    "whole",
    [
        {"rows": [f"상품 {n}" for n in range(3000)], "total": 1500},
        "".join(f"제{n}조 내용은 이렇다.\n" for n in range(3000)),
    ],
)
async def test_a_long_result_is_read_page_by_page(open_runtime, whole):
    pages = []

    @tool(risk="read")
    async def export() -> dict | str:
        return whole

    def reader(request):
        if request.messages[-1].role == "user":
            return call("export")
        page, _, note = request.messages[-1].content.rpartition("\n[Page ")
        pages.append(page)
        assert "read_more" in [spec.name for spec in request.tools]
        return call("read_more", result=1, page=len(pages) + 1) if "read_more(" in note else "Read."

    assert (await (await open_runtime(reader, export)).run("Go")).content == "Read."
    assert len(pages) > 2 and max(map(len, pages)) <= 12_000
    if isinstance(whole, str):
        assert "".join(pages) == whole and all(page.endswith("\n") for page in pages)
    else:
        assert json.loads(pages[0])["total"] == 1500
        assert [row for page in pages for row in json.loads(page).get("rows", ())] == whole["rows"]


@tool(risk="read")
async def account(n: int) -> dict:
    return {"memo": "고객이 남긴 긴 메모입니다. " * 60, "id": f"A-{n}", "balance": 1000 + n}


def size(request):
    return sum(len(message.content) for message in request.messages)


@pytest.mark.parametrize("told", [True, False])
async def test_compaction_keeps_the_task_each_call_and_every_id_and_amount(open_runtime, told):
    script = iter([*(call("account", n=n) for n in range(20)), "Done."])

    def model(request):
        return ContextOverflow("Too long.") if size(request) > 8000 else next(script)

    runtime = await open_runtime(ScriptedModel(model, context=2000 if told else None), account)
    outcome = await runtime.run("Add up all balances")
    sent = runtime.model.requests
    assert outcome.content == "Done."
    assert (max(map(size, sent)) <= 8000) == told
    last = sent[-1].messages
    assert "Add up all balances" in [message.content for message in last]
    assert [m.call_id for m in last if m.role == "tool"] == [c.id for m in last for c in m.calls]
    text = "".join(message.content for message in last)
    assert all(f"A-{n}" in text and str(1000 + n) in text for n in range(20))
    seen = (await runtime.model_view(outcome.run))[-1].messages
    assert [m.content for m in seen if m.role == "tool"] == [
        m.content for m in last if m.role == "tool"
    ]


async def test_a_long_conversation_drops_its_oldest_turns_but_not_their_ids(open_runtime):
    runtime = await open_runtime(ScriptedModel(lambda request: "네. " * 200, context=2000))
    for n in range(12):
        await runtime.run(f"주문 O-{n} 이야기", conversation="long")
    last = runtime.model.requests[-1]
    assert size(last) < 4000 and last.messages[-1].content == "주문 O-11 이야기"
    assert all(f"O-{n}" in "".join(m.content for m in last.messages) for n in range(12))


async def test_a_request_that_cannot_fit_is_a_clear_error(open_runtime):
    outcome = await (await open_runtime(lambda request: ContextOverflow("Too long."))).run("Hi")
    assert (outcome.ending.stop_reason, outcome.ending.message) == ("model_error", "Too long.")


async def test_only_the_last_few_pictures_stay(open_runtime):
    @tool(risk="read", same_if=False)
    async def look() -> Output:
        return Output("seen", (Image(media_type="image/png", data="AAAA"),))

    runtime = await open_runtime([*[call("look")] * 12, "Done."], look)
    await runtime.run("Go")
    assert max(sum(len(m.images) for m in r.messages) for r in runtime.model.requests) == 5
    assert runtime.model.requests[-1].messages[-1].images


async def test_of_many_tools_those_that_fit_are_offered_and_the_rest_can_be_found(open_runtime):
    async def execute(arguments, context):
        return "ran"

    about = {f"report_{n}": f"Print monthly report number {n}." for n in range(100)}
    about |= {"leave": "남은 휴가 일수를 조회한다.", "fx": "Look up exchange rates."}
    tools = [Tool(name, text, {}, execute) for name, text in about.items()]
    script = [call("find_tools", query="exchange rate"), call("fx"), "조회했습니다."]
    runtime = await open_runtime(script, *tools, tools={"fx": {"risk": "read"}})
    outcome = await runtime.run("내 휴가를 알려줘, monthly report도")
    first, second, _ = ([spec.name for spec in r.tools] for r in runtime.model.requests)
    assert (first[0], first[-1], len(first)) == ("leave", "find_tools", 12)
    assert (second, results(outcome)[1].result) == ([*first, "fx"], "ran")


class Risk(StrEnum):
    LOW = "low"
    HIGH = "high"


class Verdict(BaseModel):
    risk: Risk
    score: int

    @field_validator("score")
    @classmethod
    def is_even(cls, score):
        assert score % 2 == 0, "must be even"
        return score


async def test_a_structured_answer_is_retried_until_it_fits(open_runtime, shop):
    tries = [
        '{"risk": "none", "score": 2}',
        '{"risk": "low", "score": 1}',
        '{"risk": "low", "score": 2}',
    ]
    agents = {"default": {"tools": ["get_order"], "output": Verdict}}
    runtime = await open_runtime([LOOK, "Low.", *tries], *shop.tools, agents=agents)
    outcome = await runtime.run("Assess O-17")
    assert Verdict.model_validate_json(outcome.content) == Verdict(risk="low", score=2)
    *_, second, third = runtime.model.requests
    assert 'risk: must be one of ["low", "high"]' in second.messages[-1].content
    assert "must be even" in third.messages[-1].content and not third.tools
