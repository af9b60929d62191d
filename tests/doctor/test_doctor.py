import sys

import pytest
from support import config_for

from mapae import Config
from mapae.doctor.checks import run_checks
from mapae.doctor.hosts import list_hosts
from mapae.testing import HttpError, Raw, ScriptedServer, call, raw_call

CALL = call("find_parcel", parcel_id="P-7301")
ANSWER = "It is in Gwangju."
IN_TEXT = '<tool_call>{"name": "find_parcel", "arguments": {"parcel_id": "P-7301"}}</tool_call>'
AS_XML = (
    "<tool_call>\n<function=find_parcel>\n<parameter=parcel_id>\nP-7301\n</parameter>\n"
    "</function>\n</tool_call>"
)
NO_PARSER = '"auto" tool choice requires --enable-auto-tool-choice and --tool-call-parser to be set'


@pytest.fixture
def doctor(storage):
    async def troubles(replies, context=32768, vllm=True, **sections):
        with ScriptedServer(replies, context=context, native_tools=vllm) as server:
            if vllm:
                server.pages["/v1/models"]["data"][0]["owned_by"] = "vllm"
            model = {"url": server.url, "name": "scripted"}
            config = config_for(storage, models={"default": model}, **sections)
            found = [finding async for finding in run_checks(config, print)]
        return [finding for finding in found if finding.status in ("warning", "failed")]

    return troubles


async def test_a_sound_server_has_no_fault(doctor):
    assert await doctor([CALL, ANSWER]) == []


@pytest.mark.parametrize(
    ("replies", "status", "fix"),
    [
        ([HttpError(400, NO_PARSER), IN_TEXT, ANSWER], "warning", "--enable-auto-tool-choice"),
        ([AS_XML, ANSWER], "warning", "--tool-call-parser qwen3_coder"),
        ([raw_call("find_parcel", ""), AS_XML, ANSWER], "warning", "parser qwen3_coder"),
        ([Raw({"content": "<think>Hm"}, "length")], "failed", "max_tokens"),
        (["I cannot know that."], "failed", "tool_style: prompted"),
        ([CALL, "I cannot know that."], "failed", "drop tool results"),
    ],
)
async def test_it_names_the_flag_that_mends_the_server(doctor, replies, status, fix):
    finding = (await doctor(replies))[-1]
    assert finding.status == status and fix in finding.fix


async def test_reasoning_left_in_the_text(doctor):
    _, reasoning = await doctor([f"<think>Hm.</think>{IN_TEXT}", ANSWER])
    assert "--reasoning-parser" in reasoning.fix


async def test_a_template_without_tools_and_a_small_context(doctor):
    agents = {"default": {"instructions": "Be kind. " * 600}}
    context, template, prompt = await doctor([IN_TEXT, ANSWER], 2048, vllm=False, agents=agents)
    assert "--ctx-size" in context.fix
    assert "template has no tools" in template.text and "--chat-template-file" in template.fix
    assert (prompt.check, prompt.status) == ("agent", "warning")


async def test_a_template_that_drops_calls_is_no_fault_of_the_server(storage):
    with ScriptedServer([IN_TEXT, ANSWER]) as server:
        server.pages["/props"] = {"chat_template_caps": {"supports_tool_calls": False}}
        model = {"url": server.url, "name": "scripted", "context": 8192}
        config = config_for(storage, models={"default": model})
        found = [finding async for finding in run_checks(config, print) if finding.check == "model"]
    assert [finding.status for finding in found] == ["ok", "info", "ok"]
    assert "written as text" in found[1].text


async def test_vague_overlapping_and_unclassified_tools(doctor, tmp_path):
    tools = {
        "get_data": ('(risk="read")', "Gets the data."),
        "find_client": ('(risk="read")', "Search customers by name or phone number."),
        "find_customer": ('(risk="read")', "Search a customer by phone number or name."),
        "balance": ('(risk="read")', "계좌의 현재 잔액을 조회한다."),
        "send_mail": ("", "Send an e-mail to a customer."),
    }
    code = [
        f'@tool{risk}\ndef {name}() -> str:\n    """{about}"""\n    raise SystemExit\n'
        for name, (risk, about) in tools.items()
    ]
    (tmp_path / "tools.py").write_text("\n".join(["from mapae import tool", *code]), "utf-8")
    sources = {"mine": {"python": str(tmp_path / "tools.py")}}
    vague, unclassified, overlap = await doctor([CALL, ANSWER], sources=sources)
    assert (vague.subject, unclassified.subject) == ("get_data", "send_mail")
    assert "tools.send_mail.risk" in unclassified.fix
    assert overlap.subject == "find_client" and "find_customer" in overlap.text


async def test_a_broken_source_does_not_hide_a_broken_model(doctor, tmp_path):
    sources = {"mine": {"python": str(tmp_path / "gone.py")}}
    source, model = await doctor([HttpError(401)], sources=sources)
    assert "gone.py" in source.text and "api_key" in model.text


def test_hosts_are_listed_without_their_secrets():
    """From the config alone: nothing is contacted."""
    config = config_for(
        {"url": "postgresql://mapae:s3/cret@db.example:5433/journal"},
        models={"default": {"provider": "anthropic", "name": "claude"}},
        sources={
            "core": {"openapi": "core.yaml", "url": "https://core.example/v1/s3cret"},
            "rules": {"mcp": {"url": "https://core.example/mcp"}},
        },
        network={"proxy": "http://me:s3cret@proxy.example:3128"},
        server={"url": "https://mapae.example"},
        agents={"default": {"instructions": "https://prose.example is our site."}},
        engine={"temporal": "temporal.example:7233"},
    )
    assert {finding.subject: finding.text for finding in list_hosts(config)} == {
        "https://api.anthropic.com": "For models.default.provider.",
        "https://core.example": "For sources.core.url, sources.rules.mcp.url.",
        "http://proxy.example:3128": "For network.proxy.",
        "postgresql://db.example:5433": "For storage.url.",
        "grpc://temporal.example:7233": "For engine.temporal.",
    }


async def test_a_source_that_is_down(doctor):
    sources = {"crm": {"mcp": {"command": [sys.executable, "-c", "pass"]}}}
    [down] = await doctor([CALL, ANSWER], sources=sources)
    assert (down.subject, down.status) == ("sources.crm", "failed")


async def test_the_embedding_model_is_asked_for_a_vector_and_no_call(storage):
    with ScriptedServer([CALL, ANSWER]) as server:
        server.pages["/v1/embeddings"] = {"data": [{"index": 0, "embedding": [0.6, 0.8]}]}
        models = {name: {"url": server.url, "name": name} for name in ("default", "embedding")}
        found = [finding async for finding in run_checks(config_for(storage, models=models), print)]
    assert [f.text for f in found if f.subject == "embedding"] == ["It gives vectors of 2 numbers."]


@pytest.mark.parametrize(
    ("network", "host"),
    [
        ({}, "https://huggingface.co"),
        ({"hub": "https://hub.corp.example"}, "https://hub.corp.example"),
        ({"no_proxy": ["corp.example"]}, "none"),
    ],
)
def test_the_hub_is_listed_where_a_download_would_go(monkeypatch, network, host):
    monkeypatch.delenv("HF_ENDPOINT", raising=False)
    config = Config(models={"default": {"local": "Qwen/Qwen3-4B-GGUF"}}, network=network)
    assert [finding.subject for finding in list_hosts(config)] == [host]
