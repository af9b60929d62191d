import os
import shutil
import signal
import socket
from contextlib import AsyncExitStack
from pathlib import Path

import pytest
from hypothesis import settings
from support import config_for
from support.shop import Shop

from mapae import Runtime
from mapae.testing import ScriptedModel

pytest_plugins = ["support.databases"]

# Container images often set this, which makes every child process recompile all its imports.
os.environ.pop("PYTHONDONTWRITEBYTECODE", None)
# A background job ignores SIGINT and SIGHUP. Child processes would inherit that and miss signals.
signal.signal(signal.SIGINT, signal.default_int_handler)
signal.signal(signal.SIGHUP, signal.SIG_DFL)
# The CLI picks its language from the locale.
os.environ["LC_ALL"] = "C.UTF-8"

settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
settings.load_profile("seeded")


def pytest_runtest_setup(item):
    wanted = os.environ.get("CI") or os.environ.get("MAPAE_REAL_MODEL")
    if item.get_closest_marker("real_model") and not wanted:
        pytest.skip("downloads and runs a real model; set MAPAE_REAL_MODEL=1")


@pytest.fixture
async def open_runtime(storage):
    """`await open_runtime(script, *tools, **config)`. A test's runtimes share one journal."""
    async with AsyncExitStack() as stack:

        async def open_runtime(script, *tools, **sections):
            model = script if hasattr(script, "complete") else ScriptedModel(script)
            config = config_for(storage, **sections)
            opening = Runtime.open(config, tools=tools, models=dict.fromkeys(config.models, model))
            runtime = await stack.enter_async_context(opening)
            runtime.model = model
            return runtime

        yield open_runtime


@pytest.fixture
def shop():
    return Shop()


@pytest.fixture
def example(tmp_path):
    """`example(name)` copies that example, and returns the path of the copy's config file."""

    def copy(name):
        source = Path(__file__).parent.parent / "examples" / name
        skipped = shutil.ignore_patterns(".mapae*", "__pycache__")
        return shutil.copytree(source, tmp_path / name, ignore=skipped) / "mapae.yaml"

    return copy


@pytest.fixture
def loopback_only(monkeypatch):
    """Blocks name lookups of anything but loopback, and fails the test if there was one."""
    resolve, tried = socket.getaddrinfo, []

    def guarded(host, *more, **options):
        if host not in ("127.0.0.1", b"127.0.0.1"):
            tried.append(host)
            raise socket.gaierror(f"{host} is not loopback")
        return resolve(host, *more, **options)

    monkeypatch.setattr(socket, "getaddrinfo", guarded)
    for name in ("http_proxy", "https_proxy", "all_proxy"):
        monkeypatch.delenv(name, raising=False)
        monkeypatch.delenv(name.upper(), raising=False)
    yield
    assert not tried
