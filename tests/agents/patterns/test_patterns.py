import asyncio
import json

import pytest
from support import approval_request, approve, results, statuses

from mapae import ToolError, tool
from mapae.errors import ConfigError
from mapae.testing import call

LOOK = call("get_order", order_id="O-17")


def plan(*steps):
    keys = ("step_id", "description", "tools_needed", "depends_on")
    return json.dumps(
        {"goal": "The goal", "steps": [dict(zip(keys, s, strict=True)) for s in steps]}
    )


def text(request):
    return "\n".join(message.content for message in request.messages)


def planner(*tools, **more):
    return {"default": {"pattern": "plan_execute", "tools": list(tools), **more}}


@pytest.mark.parametrize(
    ("wrong", "says"),
    [
        (plan((1, "a", [], [2]), (2, "b", [], [1])), "cycle"),
        (plan((1, "a", [], [7])), "depends on 7"),
        (plan((1, "a", [], []), ("1", "b", [], [])), "same step_id"),
        (plan((1, "a", ["fly"], [])), "tools_needed"),
        ("First I will look.", "not valid JSON"),
    ],
)
async def test_a_wrong_plan_is_sent_back(open_runtime, wrong, says):
    runtime = await open_runtime([wrong, plan(), "Hello."], agents=planner("calculate"))
    assert (await runtime.run("Hi")).content == "Hello."
    assert says in runtime.model.requests[1].messages[-1].content


async def test_steps_overlap_and_see_only_their_tools_and_dependencies(open_runtime):
    meeting = asyncio.Barrier(2)

    @tool(risk="read")
    async def sales(city: str) -> int:
        await meeting.wait()
        return {"Seoul": 1200, "Busan": 850}[city]

    def model(request):
        last = request.messages[-1]
        if request.schema:
            return plan(
                (1, "Seoul", ["sales"], []),
                (2, "Busan", ["sales"], []),
                (3, "Halve", ["calculate"], [2]),
            )
        return call("sales", city=last.content) if last.content in ("Seoul", "Busan") else "Done."

    runtime = await open_runtime(model, sales, agents=planner("sales", "calculate"))
    await runtime.run("Sales?")
    [halve] = [r for r in runtime.model.requests if r.messages[-1].content == "Halve"]
    assert [spec.name for spec in halve.tools] == ["calculate"]
    assert "850" in text(halve) and "1200" not in text(halve)


async def test_only_a_failed_step_is_retried_and_never_its_changes(open_runtime, shop):
    batch = [call("add_note", text="x"), call("get_order", order_id="O-99")]
    steps = plan(
        (1, "Fine", [], []), (2, "Note", ["add_note", "get_order"], []), (3, "After", [], [2])
    )
    plans = iter([steps, plan()])

    def model(request):
        if request.schema:
            return next(plans)
        made = sum(message.role == "tool" for message in request.messages)
        offered = [c for c in batch if c.name in [spec.name for spec in request.tools]]
        return offered[made] if made < len(offered) else "All done!"

    runtime = await open_runtime(model, *shop.tools, agents=planner("add_note", "get_order"))
    outcome = await runtime.run("Note x, and look at O-99")
    requests = [request.messages[-1].content for request in runtime.model.requests]
    assert [requests.count(step) for step in ("Fine", "Note", "After")] == [1, 2, 0]
    assert len(shop.keys) == 1
    assert outcome.content == "All done!\n\nNot done: Note (failed); After (skipped)."


async def test_a_person_can_approve_or_refuse_the_plan_first(open_runtime, shop):
    steps = plan((1, "Look", ["get_order"], []))
    script = [steps, LOOK, "Seen.", "It is paid.", steps, "Sorry."]
    runtime = await open_runtime(
        script, *shop.tools, agents=planner("get_order", approve_plan=True)
    )
    waiting = await runtime.run("Is O-17 paid?")
    assert (approval_request(waiting).arguments["steps"], shop.lookups) == (["Look [get_order]"], 0)
    done = await approve(runtime, waiting, "kim")
    assert (done.content, done.receipts) == ("It is paid.", [])
    refused = await runtime.run("Is O-17 paid?")
    await runtime.deny(approval_request(refused).call, "kim")
    assert "Not done: The goal (denied)" in (await runtime.wait(refused.run)).content
    assert shop.lookups == 1


DESK = {
    "default": {"pattern": "router", "agents": ["orders"], "general": "chat"},
    "orders": {"instructions": "ORDERS", "tools": ["get_order"], "description": "Orders."},
    "chat": {"instructions": "CHAT"},
}


def pick(agent, confidence, **more):
    return json.dumps({"reason": "Because.", "agent": agent, "confidence": confidence, **more})


@pytest.mark.parametrize(
    ("choice", "who"),
    [
        (pick("orders", 0.6), "ORDERS"),
        ('{"agent": "orders", "confidence": 0.9}', "ORDERS"),
        (pick("orders", 0.59), "CHAT"),
        (pick("orders", 50), "CHAT"),
        (pick("x", 1), "CHAT"),
        ("?", "CHAT"),
    ],
)
async def test_an_unsure_or_unreadable_router_leaves_it_to_the_general_agent(
    open_runtime, shop, choice, who
):
    runtime = await open_runtime([choice, "Hello."], *shop.tools, agents=DESK)
    assert (await runtime.run("Hi")).content == "Hello."
    assert who in runtime.model.requests[1].messages[0].content


async def test_a_follow_up_stays_with_its_specialist(open_runtime, shop):
    picks = (
        pick("orders", 0.9),
        pick("general", 0.3, same_subject=True),
        pick("general", 0.9, same_subject=False),
    )
    runtime = await open_runtime([r for p in picks for r in (p, "Yes.")], *shop.tools, agents=DESK)
    for message in ("Order O-17?", "And when?", "Nice weather"):
        await runtime.run(message, conversation="c")
    systems = [request.messages[0].content.split()[-1] for request in runtime.model.requests[1::2]]
    assert systems == ["ORDERS", "ORDERS", "CHAT"]


TEAM = {
    "default": {"tools": ["get_order"], "handoffs": ["notes"], "ask_user": True},
    "notes": {"tools": ["add_note", "refund"], "handoffs": ["default"]},
}


async def test_a_handoff_carries_evidence_and_its_distrust(open_runtime, shop):
    script = [LOOK, call("handoff_to_notes"), call("add_note", text="x"), "Noted."]
    runtime = await open_runtime(script, *shop.tools, agents=TEAM)
    waiting = await runtime.run("Note O-17")
    received = runtime.model.requests[2]
    assert f"call {results(waiting)[0].call}, ok" in text(received) and "39000" in text(received)
    assert (approval_request(waiting).card.why, approval_request(waiting).path) == (
        "untrusted",
        ("notes 2",),
    )
    assert (await approve(runtime, waiting, "kim")).content == "Noted."


async def test_a_sub_agent_has_no_more_rights_than_the_user_and_cannot_hand_back(
    open_runtime, shop
):
    script = [
        call("handoff_to_notes"),
        call("add_note", text="x"),
        call("handoff_to_default"),
        "No.",
    ]
    runtime = await open_runtime(
        script, *shop.tools, agents=TEAM, tools={"add_note": {"roles": ["admin"]}}
    )
    assert (statuses(await runtime.run("Go")), shop.ledger) == (["denied", "failed", "ok"], [])


async def test_an_agent_can_ask_the_user(open_runtime, shop):
    runtime = await open_runtime(
        [call("ask_user", question="Which order?"), "Thanks."], *shop.tools, agents=TEAM
    )
    [wait] = (await runtime.run("Find my order")).waiting
    assert (wait.reason, wait.text) == ("question", "Which order?")
    await runtime.reply(wait.call, "O-17")
    assert (await runtime.wait(wait.run)).content == "Thanks."
    assert runtime.model.requests[1].messages[-1].content == "O-17"


async def test_a_sequence_passes_results_on_and_stops_at_a_failure(open_runtime):
    @tool(risk="read")
    async def score() -> int:
        raise ToolError("Down.")

    agents = {
        "default": {"pattern": "sequence", "agents": ["a", "b", "c"]},
        "a": {},
        "b": {"tools": ["score"]},
        "c": {},
    }
    runtime = await open_runtime(["Extracted.", call("score"), "No score."], score, agents=agents)
    assert (await runtime.run("Go")).content == "No score.\n\nNot done: b (failed); c (skipped)."
    assert "Extracted." in text(runtime.model.requests[1])


def review(met):
    return json.dumps({"criterion_1": {"why": "No date.", "met": met}})


@pytest.mark.parametrize(
    ("script", "answer"),
    [
        (["One.", review(False), "Two.", review(True)], "Two."),
        (
            ["One.", review(False), "Two.", review(False)],
            "Two.\n\nThis answer did not pass review: Has a date. (No date.)",
        ),
        (
            ["One.", review(False), "Two.", *["PASS"] * 3],
            "Two.\n\nThis answer did not pass review: The review could not be read.",
        ),
    ],
)
async def test_the_last_revision_is_reviewed_too(open_runtime, script, answer):
    agents = {"default": {"pattern": "reflect", "criteria": ["Has a date."], "revisions": 1}}
    assert (await (await open_runtime(script, agents=agents)).run("Go")).content == answer


async def test_code_can_review_and_a_revision_cannot_change_anything(open_runtime, shop, tmp_path):
    (tmp_path / "checks.py").write_text("def short(answer, evidence):\n    return len(answer) < 9")
    criteria = [
        {"rule": "answer.contains('1') && evidence[0].status == 'ok'", "else": "Give the count."},
        {"schema": {"type": "array"}},
        {"function": f"{tmp_path}/checks.py:short"},
    ]
    agents = {"default": {"pattern": "reflect", "criteria": criteria, "tools": ["add_note"]}}
    script = [call("add_note", text="x"), "I have noted it.", call("add_note", text="y"), "[1]"]
    runtime = await open_runtime(script, *shop.tools, agents=agents)
    assert ((await runtime.run("Go")).content, shop.ledger) == ("[1]", [("note", "x")])
    assert text(runtime.model.requests[2]).count("Fault: ") == 3


async def test_decompose_is_bounded_in_depth_and_width(open_runtime):
    def model(request):
        if not request.schema:
            return "Solved."
        parts = [f"{letter}{len(runtime.model.requests)}" for letter in "abc"]
        return json.dumps({"parts": parts[:2] if "wrong" in text(request) else parts})

    agents = {"default": {"pattern": "decompose", "depth": 2, "width": 2}}
    runtime = await open_runtime(model, agents=agents)
    run = (await runtime.run("Go")).run
    started = [
        e.path for e in await runtime.events(run, everything=True) if e.type == "agent_started"
    ]
    assert [len(path) for path in started if path[-1] == "solve"] == [3] * 4


@pytest.mark.parametrize(
    ("task", "parts", "is_split"),
    [
        ("Sales in March and April?", ["Sales in March?", "Sales in April?"], True),
        ("Sales from March to May?", ["Sales in March?", "Sales in April and May?"], True),
        ("Sales in March?", ["Sales in January?", "Sales in February?"], False),
        ("Sales in May?", ["Sales in May?", "Stock in May?"], False),
        ("Cancel O-35 and check P-6.", ["Look at O-35.", "Check P-6."], False),
    ],
)
async def test_decompose_solves_a_task_whole_if_its_parts_stray(
    open_runtime, task, parts, is_split
):
    def model(request):
        return json.dumps({"parts": parts}) if request.schema else "Solved."

    runtime = await open_runtime(model, agents={"default": {"pattern": "decompose", "depth": 1}})
    events = await runtime.events((await runtime.run(task)).run, everything=True)
    assert any(e.type == "agent_started" and e.path == ("part 1",) for e in events) is is_split


async def test_a_step_name_used_twice_is_an_error(open_runtime):
    async def twice(run):
        return str([await run.step("same", lambda: 1) for _ in range(2)])

    ending = (
        await (await open_runtime([], agents={"default": {"pattern": twice}})).run("Go")
    ).ending
    assert ending.stop_reason == "pattern_error" and "used twice" in ending.message


@pytest.mark.parametrize(
    ("agent", "says"),
    [
        ({"pattern": "plan_exec"}, "'plan_execute'"),
        ({"handoffs": ["defualt"]}, "'default'"),
        ({"pattern": "sequence", "agents": ["default"]}, "contains itself"),
        ({"models": {"planner": "big"}}, "no model 'big'"),
        ({"pattern": "absent.py:flow"}, "cannot read"),
        ({"output": {"type": "objekt"}}, "not a valid JSON Schema"),
        ({"pattern": "reflect", "criteria": [{"function": f"{__file__}:LOOK"}]}, "not a function"),
    ],
)
async def test_a_wrong_agent_stops_start_up(open_runtime, agent, says):
    with pytest.raises(ConfigError, match=says):
        await open_runtime([], agents={"default": agent})


async def test_a_denied_change_is_not_done_whatever_is_read_after_it(open_runtime, shop):
    steps = plan((1, "Mail", ["send_mail", "get_order"], []), (2, "Note", ["add_note"], [1]))
    script = [steps, call("send_mail", text="x"), LOOK, "It was denied.", "All done."]
    agents = planner("send_mail", "get_order", "add_note")
    runtime = await open_runtime(script, *shop.tools, agents=agents)
    waiting = await runtime.run("Mail x, look at O-17, and note it")
    await runtime.deny(approval_request(waiting).call)
    assert (await runtime.wait(waiting.run)).content.endswith("Mail (denied); Note (skipped).")


async def test_a_change_that_the_model_only_claims_is_not_done(open_runtime, shop):
    claims = ["I refunded it.", "I really did."]  # the first goes back once, in each of two tries
    script = [plan((1, "Refund", ["refund"], [])), *claims, *claims, "All done."]
    runtime = await open_runtime(script, *shop.tools, agents=planner("refund", replans=0))
    assert (await runtime.run("Go")).content == "All done.\n\nNot done: Refund (failed)."


async def test_a_plan_needs_no_goal_and_its_first_step_may_look_up_an_id(open_runtime):
    @tool(risk="read")
    async def get_booking(booking_id: str) -> dict:
        """A booking's room."""
        return {"room_id": "R-2"}

    @tool(risk="read")
    async def get_room(room_id: str) -> dict:
        return {"seats": 14}

    steps = json.loads(plan((1, "Get its room", ["get_room", "get_room"], [1])))["steps"]
    look = call("get_booking", booking_id="B-7")
    script = [json.dumps({"steps": steps}), look, "Seen.", call("get_room", room_id="R-2")]
    agents = planner("get_booking", "get_room")
    runtime = await open_runtime(
        [*script, "14.", "14 seats."], get_booking, get_room, agents=agents
    )
    outcome = await runtime.run("Seats for booking B-7?")
    # The first try only looked up the id, which does not finish the step.
    assert (outcome.content, statuses(outcome)) == ("14 seats.", ["ok", "ok"])
    assert runtime.model.requests[0].messages[-1].content == "Seats for booking B-7?"
    asked_for = runtime.model.requests[0].schema["properties"]["steps"]["items"]["properties"]
    assert asked_for["depends_on"]["items"] == {"type": "integer"}
    assert "goal: Seats for booking B-7?" in text(runtime.model.requests[1])


@pytest.mark.parametrize(
    ("message", "listed", "offered"),
    [
        ("Twice the total of O-17?", ["get_order", "calculate"], ["calculate"]),
        ("Twice the total of O-17?", ["get_order"], []),
        ("Is O-17 paid?", ["get_order", "calculate"], []),
    ],
)
async def test_the_writer_has_the_calculator_only_for_arithmetic(
    open_runtime, shop, message, listed, offered
):
    script = [plan((1, "Look", ["get_order"], [])), LOOK, "Seen.", "Fine."]
    runtime = await open_runtime(script, *shop.tools, agents=planner(*listed))
    assert (await runtime.run(message)).content == "Fine."
    assert [spec.name for spec in runtime.model.requests[-1].tools] == offered


async def test_a_writer_that_works_a_figure_out_unasked_tries_again(open_runtime, shop):
    script = [plan((1, "Look", ["get_order"], [])), LOOK, "Seen.", "It is 77000."]
    script += [call("calculate", expression="39000 * 2"), "It is 78000."]
    runtime = await open_runtime(script, *shop.tools, agents=planner("get_order", "calculate"))
    assert (await runtime.run("What is a pair of O-17 worth?")).content == "It is 78000."


async def test_a_misspelt_setting_of_a_sub_agent_is_an_error(open_runtime):
    async def pattern(run):
        return await run.agent("helper", instuctions="Be brief.")

    runtime = await open_runtime(["Hello."], agents={"default": {"pattern": pattern}})
    ending = (await runtime.run("Go")).ending
    assert ending.stop_reason == "pattern_error" and "instructions" in ending.message
