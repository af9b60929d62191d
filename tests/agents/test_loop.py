import asyncio
import time
from datetime import UTC, datetime, timedelta
from itertools import pairwise
from types import SimpleNamespace

import pytest
import time_machine
from support import approve, config_for, in_turn, results, statuses, until

from mapae import Runtime, tool
from mapae.errors import NotFound, UsageError
from mapae.messages import Message, ToolCall, Usage
from mapae.models.base import Reply
from mapae.testing import ScriptedModel, ScriptedServer, call, raw_call

LOOK = call("get_order", order_id="O-17")


async def test_a_question_is_answered_from_a_tool(open_runtime, shop):
    runtime = await open_runtime([LOOK, "It cost 39,000 won."], *shop.tools)
    outcome = await runtime.run("What did O-17 cost?")
    assert [e.type for e in outcome.events] == ["run_started", "tool_call", "tool_result", "answer"]
    assert (outcome.status, outcome.content) == ("answered", "It cost 39,000 won.")
    assert (outcome.ending.usage.model_calls, outcome.ending.usage.tool_runs) == (2, 1)
    assert outcome.ending.no_changes
    assert '"paid": 39000' in runtime.model.requests[1].messages[-1].content


async def test_following_gives_text_before_its_answer(open_runtime, shop):
    runtime = await open_runtime(ScriptedModel([LOOK, "It has shipped."], delay=0.1), *shop.tools)
    events = [event async for event in runtime.follow(*await runtime.start("O-17?"))]
    assert "".join(e.text for e in events if e.type == "delta") == "It has shipped."
    assert events[-1].type == "answer"
    again = [event.type async for event in runtime.follow(events[0].run, after=events[1].seq)]
    assert again == ["tool_result", "answer"]


async def test_reads_overlap_and_changes_keep_their_order(open_runtime):
    meeting, order = asyncio.Barrier(2), []

    @tool(risk="read")
    async def meet(n: int) -> int:
        await meeting.wait()
        return n

    @tool(risk="write")
    async def put(n: int) -> None:
        await asyncio.sleep(0.05 / n)
        order.append(n)

    script = [[call("put", n=1), call("meet", n=1), call("put", n=2), call("meet", n=2)], "ok"]
    runtime = await open_runtime(script, meet, put)
    assert statuses(await runtime.run("put 1 and 2")) == ["ok"] * 4
    assert order == [1, 2]
    *_, reply, a, b, c, d = runtime.model.requests[1].messages
    assert [m.call_id for m in (a, b, c, d)] == [made.id for made in reply.calls]


@pytest.mark.parametrize(
    "arguments", ["[]", "null", "42", "{", "{}", '{"order_id": "O-17", "admin": true}']
)
async def test_bad_arguments_never_reach_the_tool(storage, shop, arguments):
    with ScriptedServer([raw_call("get_order", arguments), "Sorry."]) as server:
        config = config_for(storage, models={"default": {"url": server.url, "name": "scripted"}})
        async with Runtime.open(config, tools=shop.tools) as runtime:
            outcome = await runtime.run("O-17?")
    assert (statuses(outcome), shop.lookups, outcome.content) == (["invalid"], 0, "Sorry.")


@pytest.mark.parametrize("amount", [float("nan"), float("inf"), "1", True, [[[[1]]]]])
async def test_an_amount_must_be_a_finite_number(open_runtime, shop, amount):
    runtime = await open_runtime(
        [call("refund", order_id="O-17", amount=amount), "no"], *shop.tools
    )
    assert statuses(await runtime.run("refund")) == ["invalid"]


async def test_feedback_says_what_is_allowed_and_the_last_retry_is_constrained(open_runtime, shop):
    script = [
        call("get_ordre", order_id="x"),
        call("get_order", id=1),
        call("get_order", order_id=1),
    ]
    runtime = await open_runtime(script, *shop.tools)
    outcome = await runtime.run("Order 1?")
    unknown, undeclared, mistyped = (result.result for result in results(outcome))
    assert "'get_order'" in unknown
    assert "id: no such field (allowed: order_id)" in undeclared
    assert mistyped == "order_id: must be string, not integer."
    assert [request.force for request in runtime.model.requests] == ["", "", "get_order"]
    assert outcome.ending.stop_reason == "model_error"


async def test_a_blank_reply_is_never_the_answer(open_runtime):
    runtime = await open_runtime(["", " ", "Hello.", "", "", ""])
    assert (await runtime.run("Hi")).content == "Hello."
    assert (await runtime.run("Hi")).ending.stop_reason == "model_error"


async def test_a_conversation_goes_on_and_belongs_to_one_user(open_runtime, shop):
    thought = Message(role="assistant", reasoning="Let me look.", calls=(LOOK,))
    runtime = await open_runtime([thought, "39,000 won.", "Yes."], *shop.tools)
    first = await runtime.run("What did O-17 cost?")
    await runtime.run("Sure?", conversation=first.conversation)
    inside, later = (request.messages for request in runtime.model.requests[1:])
    assert [m.content for m in later] == [*(m.content for m in inside), "39,000 won.", "Sure?"]
    assert [m.reasoning for m in inside if m.reasoning] == ["Let me look."]
    assert not any(message.reasoning for message in later)
    with pytest.raises(NotFound):
        await runtime.run("And me?", user="han", conversation=first.conversation)


async def test_each_request_begins_with_the_one_before_and_can_be_shown_again(open_runtime, shop):
    sums = [call("calculate", expression=f"{n}*7") for n in range(8)]
    script = in_turn(*sums, call("send_mail", text="hi"), "Sent.")
    first = await open_runtime(script, *shop.tools)
    waiting = await first.run("Work it out, then send hi")
    changed = {"default": {"instructions": "New words.", "tools": ["calculate", "send_mail"]}}
    second = await open_runtime(script, *shop.tools, agents=changed)
    await approve(second, waiting, "kim")
    sent = first.model.requests + second.model.requests
    assert len(sent) == 10
    for before, after in pairwise(sent):
        assert after.messages[: len(before.messages)] == before.messages
        assert after.tools == before.tools
    view = await second.model_view(waiting.run)
    text = ["".join(m.content for m in seen.messages).replace("\n", "") for seen in view]
    assert text == ["".join(m.content for m in r.messages).replace("\n", "") for r in sent]


async def test_at_the_step_limit_the_user_gets_what_was_found(open_runtime):
    script = (call("calculate", expression=f"{n}*111") for n in range(1, 9))
    outcome = await (await open_runtime(script, limits={"steps": 3})).run("Go on")
    assert (outcome.ending.stop_reason, outcome.ending.steps) == ("max_steps", 3)
    assert outcome.content.startswith("Incomplete") and "333" in outcome.content


@pytest.mark.parametrize(
    ("limits", "reason"), [({"tokens": 900}, "token_limit"), ({"cost": 1}, "cost_limit")]
)
async def test_a_spent_budget_runs_no_further_call(open_runtime, shop, limits, reason):
    note = Message(
        role="assistant", calls=(ToolCall(id="a", name="add_note", arguments={"text": "x"}),)
    )
    costly = Reply(note, Usage(input_tokens=500, output_tokens=500, cost=2), "scripted")
    runtime = await open_runtime([costly], *shop.tools, limits=limits)
    assert (await runtime.run("Note x")).ending.stop_reason == reason
    assert shop.ledger == []


async def test_time_runs_out_in_the_middle_of_a_model_call(open_runtime):
    runtime = await open_runtime(ScriptedModel(["Late."], delay=600), limits={"seconds": 0.2})
    assert (await runtime.run("Hi")).ending.stop_reason == "timeout"


@pytest.fixture
def clock(monkeypatch):
    """The clock that a run's time limit reads. It moves only when the test adds to `clock.now`."""
    clock = SimpleNamespace(now=0.0, monotonic=lambda: clock.now)
    monkeypatch.setattr("mapae.run_context.time", clock)
    return clock


async def test_time_runs_out_in_the_middle_of_a_plain_function(open_runtime, clock):
    @tool(risk="write")
    def hang() -> None:
        clock.now += 2
        time.sleep(600)

    outcome = await (await open_runtime([call("hang")], hang, limits={"seconds": 1})).run("Go")
    assert outcome.ending.stop_reason == "timeout"
    assert [receipt.status for receipt in outcome.receipts] == ["unknown"]
    assert not outcome.ending.no_changes


async def test_waiting_and_loading_count_against_no_limit(open_runtime, shop, clock):
    class Loading(ScriptedModel):
        async def prepare(self):
            clock.now += 60
            return await super().prepare()

    model = Loading([call("send_mail", text="hi"), "Sent."])
    runtime = await open_runtime(model, *shop.tools, limits={"seconds": 2})
    waiting = await runtime.run("Send hi")
    clock.now += 60
    with time_machine.travel(datetime.now(UTC) + timedelta(seconds=60)):
        assert (await approve(runtime, waiting, "kim")).status == "answered"


async def test_errors_in_a_row_stop_the_run(open_runtime, shop):
    script = (call("get_order", order_id=f"X-{n}") for n in range(9))
    outcome = await (await open_runtime(script, *shop.tools)).run("Find X-0, X-1, X-2 or X-3")
    assert (outcome.ending.stop_reason, statuses(outcome)) == ("error_threshold", ["failed"] * 3)


async def test_another_process_can_cancel_in_the_middle_of_a_model_call(open_runtime):
    working = await open_runtime(ScriptedModel(["Late."], delay=600))
    run, _ = await working.start("Hi")
    await until(lambda: working.model.requests)
    other = await open_runtime([])
    await other.cancel(run)
    assert (await other.wait(run)).ending.stop_reason == "cancelled"


async def test_the_same_key_is_the_same_run(open_runtime):
    runtime = await open_runtime(["Once.", "Twice."])
    both = await asyncio.gather(*(runtime.run("Hi", key="k1") for _ in range(2)))
    assert {(outcome.run, outcome.content) for outcome in both} == {(both[0].run, "Once.")}
    assert (await runtime.run("Hi", key="k1", user="han")).run != both[0].run


@pytest.mark.parametrize(
    "wrong",
    [
        {"user": "kmi"},
        {"agent": "x"},
        {"tools": ["calculat"]},
        {"conversation": "../x"},
        {"conversation": "010-5555-6666"},
    ],
)
async def test_a_wrong_request_starts_nothing(open_runtime, wrong):
    runtime = await open_runtime([])
    with pytest.raises(UsageError):
        await runtime.run("Hi", **wrong)
    assert await runtime.runs() == []


async def test_an_answer_that_was_cut_off_says_so(open_runtime):
    cut = Reply(Message(role="assistant", content="The limit is 1,0"), Usage(), "x", cut_off=True)
    assert "Incomplete" in (await (await open_runtime([cut])).run("Limit?")).content
