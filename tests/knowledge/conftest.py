import pytest
from support.documents import RULES
from support.embedding_server import EmbeddingServer


@pytest.fixture
def folder(tmp_path):
    (tmp_path / "rules").mkdir()
    (tmp_path / "rules/취업규칙.txt").write_text(RULES, "utf-8")
    return tmp_path / "rules"


@pytest.fixture
def embeddings():
    with EmbeddingServer() as server:
        yield server
