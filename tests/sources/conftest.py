import pytest

from mapae import Context, User
from mapae.config.loader import load
from mapae.sources.catalog import Catalog


@pytest.fixture
async def open_catalog(tmp_path):
    """`await open_catalog(text)` opens a config's catalog. The text starts on the file's line 2."""
    opened = []

    async def open_catalog(text="", **options):
        models = 'models: {default: {url: "http://127.0.0.1:9/v1", name: unused}}\n'
        (tmp_path / "mapae.yaml").write_text(models + text, encoding="utf-8")
        opened.append(Catalog(load(tmp_path / "mapae.yaml"), **options))
        await opened[-1].open()
        return opened[-1]

    yield open_catalog
    for catalog in opened:
        await catalog.aclose()


@pytest.fixture
def call():
    def call(tool, **arguments):
        return tool.execute(arguments, Context(User(id="kim")))

    return call


@pytest.fixture
def effects(tmp_path, monkeypatch):
    """`effects()` lists the effects that the test's MCP servers have recorded in its folder."""
    monkeypatch.chdir(tmp_path)
    file = tmp_path / "effects.txt"
    return lambda: file.read_text().splitlines() if file.exists() else []
