import re

from support import statuses
from support.stub_server import StubServer

from mapae import Runtime
from mapae.testing import ScriptedModel, call


def analyst(request):
    read = [message.content for message in request.messages if message.role == "tool"]
    if not read:
        return [call("web_search", query="AAPL price"), call("file_read", path="dividends.csv")]
    if len(read) == 2:
        price, dividend = re.search(r"\$([\d.]+)", read[0]), re.search(r"AAPL,([\d.]+)", read[1])
        return call("calculate", expression=f"round({dividend[1]} / {price[1]} * 100, 2)")
    return f"{read[2]}%"


async def test_the_yield_comes_from_the_search_and_the_file(example, monkeypatch):
    monkeypatch.setenv("ANTHROPIC_API_KEY", "unused")
    monkeypatch.setenv("SERPER_API_KEY", "k-1")
    config = example("research")
    with StubServer(lambda _: {"answerBox": {"title": "AAPL", "answer": "$260.00"}}) as server:
        config.write_text(config.read_text().replace("serper,", f"serper, url: '{server.url}',"))
        async with Runtime.open(config, models={"default": ScriptedModel(analyst)}) as runtime:
            outcome = await runtime.run("What is Apple's dividend yield?")
    assert (statuses(outcome), outcome.events[-1].content) == (["ok"] * 3, "0.4%")
