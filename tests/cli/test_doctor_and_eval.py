"""`doctor`, `eval` and what `show` makes of a run."""

import json
import re

import pytest
from support import in_turn

from mapae.testing import call

LOOKUP = call("get_order", order_id="O-1001")


def test_doctor_exits_1_on_a_failed_check(mapae, shop):
    shop([call("find_parcel", parcel_id="P-7301"), "In Gwangju.", "No idea."])
    assert mapae("doctor").status == 0
    done = mapae("doctor", "--json")
    assert done.status == 1
    assert [r["check"] for r in done.records if r["status"] == "failed"] == ["model"]


def test_a_run_becomes_a_case_and_eval_gates_on_it(mapae, shop):
    wrong = ["It cost 85,000 won."] * 2  # the first goes back
    answers = iter(["It cost 58,000 won.", "58000 won.", *wrong] * 2)
    shop(lambda r: next(answers) if any(m.role == "tool" for m in r.messages) else LOOKUP)
    [answer] = mapae("run", "What did O-1001 cost?", "--json").of("answer")
    (mapae.folder / "mine.yaml").write_text(mapae("show", answer["run"], "--as-case").out, "utf-8")

    (private := mapae.folder / "r.html").touch(0o600)
    done = mapae("eval", "mine.yaml", "--repeat", "2", "--html", "r.html", "--junit", "r.xml")
    assert private.stat().st_mode & 0o777 == 0o600
    assert done.status == 1
    assert "The answer lacks the number 58,000." in done.out and "pass^2 0%" in done.out
    assert all("85,000" in (mapae.folder / name).read_text("utf-8") for name in ("r.html", "r.xml"))

    done = mapae("eval", "mine.yaml", "--repeat", "3", "--min-rate", "0.6", "--json")
    assert (done.status, done.of("summary")[0]["passed"]) == (0, 2)


@pytest.mark.parametrize(
    "options", ["--html tools.py", "--html r.xml --junit ./r.xml", "--compare mapae.yaml"]
)
def test_eval_refuses_what_would_lose_a_file_or_a_result(mapae, shop, options):
    server = shop()
    assert mapae("eval", "cases.yaml", *options.split()).status == 2
    assert not server.requests


def test_show_sets_the_plan_beside_what_ran(mapae, shop):
    def step(number, description, after):
        tools = {"tools_needed": ["get_order"], "depends_on": after}
        return {"step_id": number, "description": description, **tools}

    steps = [step(1, "Find O-1001", []), step(2, "Find O-9", []), step(3, "Compare", [1, 2])]

    def model(request):
        if request.schema:
            return json.dumps({"goal": "Compare two orders", "steps": steps})
        order = [m.content for m in request.messages if m.role == "user"][-1].split()[-1]
        script = in_turn(call("get_order", order_id=order), "Looked.")
        return script(request) if request.tools else "One is missing."

    shop(model)
    mapae.edit("mapae.yaml", "    instructions:", "    pattern: plan_execute\n    instructions:")
    mapae.edit("mapae.yaml", "    instructions:", "    replans: 0\n    instructions:")
    [answer] = mapae("run", "Compare O-1001 and O-9", "--json").of("answer")
    shown = mapae("show", answer["run"]).out
    assert "✓ step 1.1: get_order ok" in shown
    assert [re.split(r"  +", line)[-1] for line in shown.splitlines()[-3:]] == [
        "get_order ok",
        "get_order failed; again: get_order failed",
        "not started",
    ]
