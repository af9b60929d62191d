import pytest
from services import Postgres, Temporal
from support.databases import needs_services


@pytest.mark.timeout(480)
def test_a_kill_a_freeze_and_two_outages_lose_and_repeat_nothing():
    needs_services(Postgres, Temporal)
    import chaos

    found = chaos.trial(24, outage=5)
    assert chaos.has_held(found), found
