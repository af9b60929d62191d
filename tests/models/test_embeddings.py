import pytest
from support.stub_server import Reply, StubServer

from mapae.config import Config
from mapae.models.base import ModelError
from mapae.models.embeddings import Embedder


@pytest.mark.parametrize(
    ("reply", "said"),
    [
        ((401, {"error": "Incorrect API key: sk-secret"}), r"Incorrect API key: \*\*\*"),
        ((200, {"data": [[0.1, 0.2]]}), "another form"),
    ],
)
async def test_a_bad_reply_is_one_sentence_without_the_key(reply, said):
    with StubServer(lambda _: Reply(*reply)) as server:
        model = {"url": server.url, "name": "e", "api_key": "sk-secret"}
        embedder = Embedder(Config(models={"default": model, "embedding": model}))
        with pytest.raises(ModelError, match=said):
            await embedder.embed(["text"])
        await embedder.aclose()
