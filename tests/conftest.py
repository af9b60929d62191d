import os

import pytest
from hypothesis import settings

settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
settings.load_profile("seeded")


def pytest_runtest_setup(item):
    wanted = os.environ.get("CI") or os.environ.get("MAPAE_REAL_MODEL")
    if item.get_closest_marker("real_model") and not wanted:
        pytest.skip("downloads and runs a real model; set MAPAE_REAL_MODEL=1")
