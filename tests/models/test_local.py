import asyncio

import httpx2
import pytest

from mapae.config import Config
from mapae.errors import MapaeError
from mapae.messages import Message, ToolSpec, user
from mapae.models.base import Request
from mapae.models.local import server, weights
from mapae.models.registry import ModelRegistry


def models(name, notices):
    return ModelRegistry(Config(models={"default": {"local": str(name)}}), report=notices.append)


@pytest.mark.parametrize(
    ("name", "said"),
    [("no.gguf", "does not exist"), ("empty", "holds no GGUF"), ("bad.gguf", "did not load")],
)
async def test_bad_weights_give_one_sentence_and_no_log(name, said, tmp_path, notices, capfd):
    pytest.importorskip("xllamacpp")
    (tmp_path / "empty").mkdir()
    (tmp_path / "bad.gguf").write_text("not a model")
    with pytest.raises(MapaeError, match=said):
        await models(tmp_path / name, notices).get("default").prepare()
    assert capfd.readouterr() == ("", "")


async def test_the_missing_extra_is_named(monkeypatch, notices):
    monkeypatch.setattr(server, "find_spec", lambda name: None)
    with pytest.raises(MapaeError, match=r"mapae\[local\]"):
        await models("a/b", notices).get("default").prepare()


def test_a_folder_gives_its_best_gguf(tmp_path):
    for name in ("mmproj-Q4_K_M.gguf", "m-F16.gguf", "m-Q4_K_M.gguf", "m-Q8_0.gguf"):
        (tmp_path / name).touch()
    config = Config(models={"default": {"local": str(tmp_path)}})
    assert weights.find_weights(config, config.models["default"], print)[1].name == "m-Q4_K_M.gguf"


def test_half_a_download_is_not_converted(tmp_path):
    settings = ("config.json", "tokenizer.json", "tokenizer_config.json", "chat_template.jinja")
    for name in (*settings, "model-00001-of-00002.safetensors"):
        (tmp_path / name).touch()
    config = Config(models={"default": {"local": str(tmp_path)}})
    with pytest.raises(MapaeError, match="holds no GGUF"):
        weights.find_weights(config, config.models["default"], print)


@pytest.mark.real_model
@pytest.mark.timeout(900)
async def test_the_real_model_calls_a_tool_and_serves_nobody_else(notices):
    schema = {"type": "object", "properties": {"id": {"type": "string"}}, "required": ["id"]}
    tool = ToolSpec(name="get_order", description="Look up one order.", parameters=schema)
    pool = models(weights.DEFAULT_LOCAL, notices)
    model = pool.get("default")
    info, again = await asyncio.gather(model.prepare(), model.prepare())
    assert info == again and info.context == 8192
    assert info.name == weights.DEFAULT_LOCAL or info.name in notices[0]
    reply = await model.complete(Request([user("Where is order O-17?")], [tool]), print)
    assert [(c.name, c.arguments) for c in reply.message.calls] == [("get_order", {"id": "O-17"})]
    found = Message(role="tool", content="not found", call_id=reply.message.calls[0].id)
    narrowed = tool.changed(parameters=schema | {"properties": {"id": {"enum": ["O-1", "O-2"]}}})
    asked = Request(
        [user("Where is order O-17?"), reply.message, found], [tool], choices=[narrowed]
    )
    steered = await model.complete(asked, print)
    assert steered.message.calls[0].arguments["id"] in ("O-1", "O-2")
    assert steered.usage.cached_tokens >= reply.usage.tokens - 1  # the call, as it was generated
    url = f"{model._server.listening_address}/v1/chat/completions"
    async with httpx2.AsyncClient(trust_env=False) as stranger:
        assert (await stranger.post(url, json={})).status_code == 401
        await pool.aclose()
        with pytest.raises(httpx2.TransportError):
            await stranger.post(url, json={})
