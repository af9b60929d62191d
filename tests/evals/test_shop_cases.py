"""The shop's cases are fair: a model that does each job right passes them all."""

import re
from collections import Counter

from support import in_turn

from mapae.config.loader import load
from mapae.demo.shop_project import write_project
from mapae.evals.cases import NO_TOOL, CaseSet
from mapae.evals.runner import EvalSettings, evaluate
from mapae.testing import ScriptedServer, call

ARGUMENTS = {
    "search_knowledge": {"query": "shipping"},
    "calculate": {"expression": "1 + 1"},
}


def doing_as_expected(case):
    expect, request = case.expect, case.requests[0]
    orders = re.findall(r"O-\d+", request)

    def calling(tool, **given):
        usual = {"order_id": orders.pop(0)} if tool == "get_order" else ARGUMENTS.get(tool, {})
        return call(tool, **usual | given)

    calls = [calling(expected.tool, **expected.arguments) for expected in expect.calls]
    if expect.first_tool not in ("", NO_TOOL):
        calls = [calling(expect.first_tool)]
    if expect.receipts and not calls:
        calls = [call("refund", order_id=orders[0], amount=int(request.split()[1]))]
    if "together" in request:
        calls.append(call("calculate", expression="58000 + 39000"))
    return in_turn(*calls, f"It is {expect.numbers}." if request.isascii() else "확인했습니다.")


async def test_a_model_that_does_as_expected_passes(tmp_path):
    scripts = {}

    def model(request):
        asked = [message.content for message in request.messages if message.role == "user"][-1]
        return scripts[asked.rpartition("\n")[2]](request)

    with ScriptedServer(model) as server:
        write_project(tmp_path / "mapae.yaml", server.url, "scripted")
        cases = CaseSet(tmp_path / "cases.yaml")
        scripts |= {text: doing_as_expected(case) for case in cases.all for text in case.requests}
        configs = {"shop": load(tmp_path / "mapae.yaml")}
        [variant] = await evaluate(cases, configs, EvalSettings(jobs=4), lambda *_: None, print)
    assert {trial.case: trial.faults for trial in variant.trials if trial.faults} == {}
    groups = Counter(trial.group for trial in variant.trials)
    assert groups == {"tool choice": 12, "normal": 6, "failure": 4}
