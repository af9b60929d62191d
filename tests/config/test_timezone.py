"""`timezone` is the one zone of rules, prompts, cards and exports."""

import io
from datetime import UTC, datetime
from zoneinfo import ZoneInfo

import pytest
from pydantic import ValidationError
from support import config_for, results, statuses

from mapae.audit import Query
from mapae.gate.cel.evaluation import evaluate
from mapae.testing import call
from mapae.users import User

# A Sunday evening, which is Monday in Seoul. New York put its clocks forward that morning.
MOMENT = datetime(2027, 3, 14, 20, 30, tzinfo=UTC)


@pytest.mark.parametrize(
    ("zone", "expression", "value"),
    [
        ("Asia/Seoul", "[now.getHours(), now.getDayOfWeek(), now.getDate()]", [5, 1, 15]),
        ("Asia/Seoul", "now.getHours('UTC')", 20),
        ("UTC", "now . getHours ( 'Asia/' + 'Seoul' ) + 1", 6),
        ("UTC", "[now.getMinutes('+05:45'), now.getHours('-03:00')]", [15, 17]),
        ("Asia/Seoul", "timestamp('2027-01-01T00:00:00Z').getHours()", 9),
        ("America/New_York", "[now.getHours(), (now - duration('24h')).getHours()]", [16, 15]),
        ("Asia/Seoul", "4 < now.getHours(1 < 2 ? 'Asia/Tokyo' : 'UTC')", True),
    ],
)
def test_a_rule_reads_times_in_the_zone(zone, expression, value):
    assert evaluate(expression, {"now": MOMENT.astimezone(ZoneInfo(zone))}) == value


# Their dates differ at every hour, so at least one is not this machine's.
@pytest.mark.parametrize(("zone", "offset"), [("Etc/GMT-14", "+14:00"), ("Etc/GMT+12", "-12:00")])
async def test_rules_the_model_and_exports_share_it(open_runtime, shop, zone, offset):
    rule = {"rule": f"now.getHours() == now.getHours('{offset}')"}
    script = [call("get_current_time"), call("refund", order_id="O-1", amount=100), "Done."]
    tools = {"refund": {"risk": "write", "require": [rule]}}
    runtime = await open_runtime(script, *shop.tools, tools=tools, timezone=zone)
    outcome = await runtime.run("Refund 100 of O-1")
    assert statuses(outcome) == ["ok", "ok"]
    assert results(outcome)[0].result["datetime"].endswith(offset)
    today = outcome.events[0].at.astimezone(ZoneInfo(zone))
    assert any(f"{today:%A, %Y-%m-%d}" in m.content for m in runtime.model.requests[0].messages)
    await runtime.audit.export(file := io.BytesIO(), Query(), by=User(id="kim"), format="csv")
    assert f'{offset}"' in file.getvalue().decode().splitlines()[1]


def test_a_zone_is_taken_as_people_type_it_or_refused():
    assert config_for({}, timezone="asia/seoul").timezone == "Asia/Seoul"
    for name in ("KST", "+09:00", "Asia", "../etc/passwd"):
        with pytest.raises(ValidationError, match="such as Asia/Seoul"):
            config_for({}, timezone=name)
