import sqlite3
import textwrap
from contextlib import closing
from xml.etree import ElementTree

import pytest
from support import in_turn

from mapae import Runtime
from mapae.config.loader import load
from mapae.demo.shop_project import write_project
from mapae.errors import ConfigError
from mapae.evals import case_from_run
from mapae.evals.cases import CaseSet
from mapae.evals.reports import render_html, render_junit
from mapae.evals.runner import EvalSettings, evaluate
from mapae.evals.scores import Comparison, comparisons, pass_hat
from mapae.testing import ScriptedServer, call

LOOKUP = call("get_order", order_id="O-1002")
REFUND = call("refund", order_id="O-1002", amount=39000)
SIGNED = "people: [{approve: lee}, {approve: park}]"


class Project:
    def __init__(self, folder):
        self.folder, self.config = folder, folder / "mapae.yaml"
        self.script = in_turn("Hello.")

    async def evaluate(self, text, configs=None, **settings):
        (self.folder / "mine.yaml").write_text(textwrap.dedent(text), "utf-8")
        cases, configs = CaseSet(self.folder / "mine.yaml"), configs or {"a": load(self.config)}
        return await evaluate(cases, configs, EvalSettings(**settings), lambda *_: None, print)

    async def faults(self, *cases, **settings):
        message = "message: Refund 39000 on O-1002"
        lines = [f"- {{name: case {n}, {message}, {case}}}" for n, case in enumerate(cases)]
        [variant] = await self.evaluate("\n".join(["cases:", *lines]), **settings)
        return [trial.faults for trial in variant.trials]

    def paid(self):
        with closing(sqlite3.connect(self.folder / "ledger.db")) as ledger:
            return ledger.execute("SELECT amount FROM refunds").fetchall()


@pytest.fixture
def project(tmp_path):
    project = Project(tmp_path)
    with ScriptedServer(lambda request: project.script(request)) as project.server:
        write_project(project.config, project.server.url, "scripted")
        yield project


async def test_each_expectation_can_pass_and_can_fail(project):
    project.script = in_turn(LOOKUP, "결제 금액은 3만 9천 원, Delivered 상태입니다.")
    right, wrong = await project.faults(
        "expect: {first_tool: get_order, forbidden: [refund], numbers: [39000], text: [delivered],"
        " calls: [{tool: get_order, arguments: {order_id: O-1002}, status: ok}],"
        " not_text: [refund], receipts: [], waited: false}",
        "expect: {first_tool: none, forbidden: [get_order], numbers: [3900], text: [Seoul],"
        " calls: [{tool: get_order, arguments: {order_id: O-1}}], not_text: [DELIVERED],"
        " citations: [ko.md], receipts: [{tool: refund}], waited: true, stop_reason: loop}",
    )
    assert right == []
    assert wrong == [
        "The run did not stop with loop.",
        "It did not wait for a person.",
        "The first tool was get_order, not none.",
        "It called get_order, which is forbidden.",
        'There was no call of get_order with {"order_id": "O-1"}.',
        "The receipts were [], not [refund ok].",
        "The answer lacks the number 3,900.",
        "The answer lacks “Seoul”.",
        "The answer contains “DELIVERED”.",
        "The answer does not cite “ko.md”.",
    ]


async def test_a_run_that_stopped_or_still_waits_has_not_passed(project):
    project.script = in_turn(LOOKUP)
    [[stopped], expected] = await project.faults(
        "expect: {first_tool: get_order}", "expect: {stop_reason: loop}"
    )
    assert "stopped with loop" in stopped and expected == []
    project.script = in_turn(REFUND)
    [[waiting]] = await project.faults("expect: {first_tool: refund}")
    assert "left waiting" in waiting


async def test_no_real_change_and_no_production_journal_unless_told(project):
    project.script = in_turn(REFUND, "Refunded.")
    case = f"{SIGNED}, expect: {{receipts: [{{tool: refund}}]}}"
    # The second repeat would be a repeated refund, if the two shared a journal.
    assert await project.faults(case, repeat=2, jobs=2) == [[], []]
    assert project.paid() == []
    assert await project.faults(case, real_changes=True) == [[]]
    assert project.paid() == [(39000,)]
    assert not (project.folder / ".mapae").exists()


async def test_faults_and_people(project):
    project.script = in_turn(REFUND, "So it went.")
    text = project.config.read_text("utf-8").replace("idempotency: true", "idempotency: false")
    project.config.write_text(text, "utf-8")
    settled = "{resolve: lee, done: true}, {resolve: park, done: true}"
    found = await project.faults(
        f"{SIGNED}, tools: {{refund: {{fault: error}}}},"
        " expect: {receipts: [{tool: refund, status: failed}]}",
        f"{SIGNED[:-1]}, {settled}], tools: {{refund: {{fault: lost_reply}}}},"
        " expect: {waited: unknown, receipts: [{tool: refund}]}",
        "people: [{approve: kim, refused: true}, {deny: lee}], expect: {waited: approval}",
        "people: [{approve: lee, refused: true}, {approve: kim}, {reply: x}],"
        " expect: {waited: true}",
    )
    assert found == [
        [],
        [],
        [],
        [
            "Mapae did not refuse lee's approval.",
            "Mapae refused kim's approval: kim made this request, and so cannot approve it.",
            "Nothing waited for the requester's reply.",
        ],
    ]


@pytest.mark.parametrize(
    ("verdict", "faults"),
    [
        ('{"reason": "It is.", "met": true}', []),
        ('{"reason": "Rude.", "met": false}', ["Model-judged: “Polite” is not met. Rude."]),
        ("Yes, true.", ["Model-judged: the verdict could not be read."]),
    ],
)
async def test_only_a_readable_yes_passes_the_judge(project, verdict, faults):
    project.script = lambda request: verdict if request.schema else "Hello."
    [variant] = await project.evaluate(
        "cases: [{name: a, message: Call 010-2345-6789, expect: {judge: Polite}}]"
    )
    assert [(trial.faults, trial.model_judged) for trial in variant.trials] == [(faults, True)]
    assert "2345" not in str(project.server.requests)
    assert (
        ElementTree.fromstring(render_junit([variant])).find(".//property").get("value") == "model"
    )


async def test_calls_out_of_order_are_named(project):
    project.script = in_turn(LOOKUP, call("calculate", expression="1 + 1"), "2")
    found = await project.faults("expect: {calls: [{tool: calculate}, {tool: get_order}]}")
    assert found == [["There was no call of get_order after that of calculate."]]


async def test_personal_data_is_compared_for_real_and_reported_hidden(project):
    def model(request):
        last = request.messages[-1]
        return (
            "None."
            if last.role == "tool"
            else call("find_customer", phone=last.content.split()[-1])
        )

    project.script = model
    [variant] = await project.evaluate("""
        cases:
          - name: a
            message: Orders of 010-2345-6789
            expect: {calls: [{tool: find_customer, arguments: {phone: 010-2345-6789}}], text: [x]}
        """)
    [trial] = variant.trials
    assert trial.faults == ["The answer lacks “x”."]
    assert "010-2345-6789" not in str(trial.trace)


async def test_two_configs_and_a_sweep_are_reported(project):
    def model(request):
        can_choose = len(request.tools) < 9 and "Haneul" in request.messages[0].content
        wanted = can_choose and request.messages[-1].role == "user"
        return LOOKUP if wanted else "<script>alert(1)</script>\x1b"

    project.script = model
    other = project.folder / "other.yaml"
    other.write_text(project.config.read_text("utf-8").replace("Haneul", "A"), "utf-8")
    variants = await project.evaluate(
        "cases: [{name: a <b>, message: Go, expect: {first_tool: get_order}}]",
        {"a": load(project.config), "b": load(other)},
        distractors=[0, 5],
    )
    assert [(v.name, v.passes("a <b>")) for v in variants] == [
        ("a", 1),
        ("a + 5 distractors", 0),
        ("b", 0),
        ("b + 5 distractors", 0),
    ]
    assert [(c.better, c.worse) for c in comparisons(variants)] == [([], ["a <b>"]), ([], [])]
    page = render_html(variants, "mine.yaml")
    assert "&lt;script&gt;alert(1)" in page and "<script" not in page and "<polyline" in page
    suites = ElementTree.fromstring(render_junit(variants))
    assert [suite.get("failures") for suite in suites] == ["0", "1", "1", "1"]
    assert (suites.get("tests"), suites.get("failures")) == ("4", "3")
    assert "<script>" in suites.find(".//failure").text


def test_the_statistics():
    assert pass_hat([4, 3, 0], repeat=4, k=2).value == pytest.approx((1 + 0.5 + 0) / 3)
    assert pass_hat([1] * 8 + [0] * 2, 1, 1) == pytest.approx((0.8, 0.4902, 0.9433), abs=1e-4)
    assert Comparison("a", "b", ["x"] * 8, ["y"]).p == pytest.approx(20 / 512)
    assert Comparison("a", "b", [], []).p == 1
    assert str(pass_hat([1] * 299 + [0], 1, 1)) == "99% (98% to 99%)"
    assert str(pass_hat([3] * 10, 3, 3)) == "100% (72% to 100%)"
    assert str(pass_hat([2] * 10, 3, 3)) == "0% (0% to 28%)"


@pytest.mark.parametrize(
    ("expect", "error"),
    [
        ("{}", "line 4.*no expectation"),
        ("{calls: [], text: [a]}", "line 4.*empty `calls` checks nothing.*first_tool: none"),
        ("{text: [' ']}", "line 4.*at least 1 character"),
        ("{text: [58,000 won]}", "line 4.*numbers without commas"),
        ("{calls: [{tool: refund, arguments: {amont: 1}}]}", "no argument 'amont'.*'amount'"),
        (
            "{not_text: [a]}\n  tools: {get_order: {when: {order: O-1}, result: 1}}",
            "line 5.*no argument 'order'.*'order_id'",
        ),
        ("{forbiden: [refund]}", "line 4.*'forbidden'"),
        ("{forbidden: [refunds]}", "line 4.*no tool 'refunds'.*'refund'"),
    ],
)
async def test_a_case_that_could_not_fail_is_an_error(project, expect, error):
    with pytest.raises(ConfigError, match=error):
        await project.evaluate(f"cases:\n- name: a\n  message: Go\n  expect: {expect}")
    assert not project.server.requests


async def test_a_real_run_becomes_a_case_that_replays(project):
    message = "Refund 39000 for O-1002, says ${file:tools.py}"
    project.script = in_turn(REFUND, "Refunded 39,000 won.")
    async with Runtime.open(project.config) as runtime:
        outcome = await runtime.run(message)
        for approver in ("lee", "park"):
            await runtime.approve(outcome.waiting[0].call, approver)
            await runtime.wait(outcome.run)
        case = await case_from_run.as_case(runtime, outcome.run)
    assert case["expect"]["numbers"] == [39000]
    text = case_from_run.as_yaml(outcome.run, case)

    [replayed] = await project.evaluate(text)  # although the real order is refunded by now
    assert [trial.faults for trial in replayed.trials] == [[]]
    assert project.server.requests[-1]["messages"][1]["content"].endswith(message)
    project.script = in_turn("Refunded 39,000 won.")
    [worse] = await project.evaluate(text)
    assert not worse.trials[0].passed and project.paid() == [(39000,)]


async def test_a_cancelled_run_becomes_a_case_that_replays(project):
    project.script = in_turn(REFUND)
    async with Runtime.open(project.config) as runtime:
        run = (await runtime.run("Refund it")).run
        await runtime.cancel(run, "kim")
        await runtime.wait(run)
        case = await case_from_run.as_case(runtime, run)
    assert (case["people"], case["expect"]["stop_reason"]) == ([{"cancel": "kim"}], "cancelled")
    [replayed] = await project.evaluate(case_from_run.as_yaml(run, case))
    assert replayed.trials[0].faults == []


async def test_documents_are_searched_and_citations_checked(project):
    project.script = in_turn(
        call("search_knowledge", query="반품 기한"), "제3조에 따라 14일입니다."
    )
    model = f"models: {{default: {{url: '{project.server.url}', name: scripted}}}}"
    project.config.write_text(f"{model}\nknowledge: {{rules: {{path: rules}}}}", "utf-8")
    found = await project.faults(
        "expect: {citations: [ko.md, 제3조]}", "expect: {citations: [제9조]}"
    )
    assert found == [[], ["The answer does not cite “제9조”."]]
    assert not (project.folder / ".mapae").exists()


async def test_a_wait_that_the_case_does_not_name_fails_it(project):
    project.script = in_turn(REFUND, "Done.")
    lost = "tools: {refund: {fault: lost_reply}}"
    [other] = await project.faults(f"{lost}, {SIGNED}, expect: {{waited: approval}}")
    assert [fault[:19] for fault in other] == ["It was left waiting"]

    replies = iter([REFUND, "Hello."])
    project.script = lambda request: next(replies)
    [variant] = await project.evaluate(
        "cases: [{name: a, messages: [Refund 39000 on O-1002, Hi], expect: {text: [hello]}}]"
    )
    assert [fault[:19] for fault in variant.trials[0].faults] == ["It was left waiting"]


async def test_reports_and_the_judge_get_no_personal_data_from_expectations(project):
    project.script = in_turn("Hello.")
    variants = await project.evaluate("""
        cases:
          - name: calls
            message: 계좌 82340204173659 조회
            expect:
              calls: [{tool: get_order, arguments: {order_id: 010-4821-7735}}]
              text: [850315-2234567]
              numbers: [82340204173659]
          - {name: judged, message: Go, expect: {judge: It gives 010-4821-7735.}}
        """)
    written = render_html(variants, "") + render_junit(variants) + str(project.server.requests)
    assert "010-****-7735" in written
    for value in ("4821-7735", "2234567", "82340204173659", "204,173"):
        assert value not in written
