import pytest
from databases import need
from services import Postgres, Temporal


@pytest.mark.timeout(480)
def test_a_kill_a_freeze_and_two_outages_lose_and_repeat_nothing():
    need(Postgres, Temporal)
    import chaos

    found = chaos.trial(24, outage=5)
    assert chaos.has_held(found), found
