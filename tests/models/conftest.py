import pytest

from mapae.config import Config
from mapae.models import retry
from mapae.models.registry import ModelRegistry


@pytest.fixture(autouse=True)
def quick_retries(monkeypatch):
    monkeypatch.setattr(retry, "FIRST_WAIT", 0.001)


@pytest.fixture
def notices():
    return []


@pytest.fixture
async def connect(notices):
    """`connect(url, **keys)` returns the model client for a config with these keys."""
    pools = []

    def connect(url, others={}, network={}, **keys):  # noqa: B006
        models = {"default": {"url": url, "name": "m", **keys}, **others}
        pools.append(ModelRegistry(Config(models=models, network=network), report=notices.append))
        return pools[-1].get("default")

    yield connect
    for pool in pools:
        await pool.aclose()
