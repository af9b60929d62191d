import os
import sys
from pathlib import Path

from support import results

from mapae import Runtime
from mapae.testing import ScriptedModel, call


async def test_the_server_offers_tools_a_prompt_and_the_full_text(example, monkeypatch):
    monkeypatch.setenv("PATH", str(Path(sys.executable).parent), prepend=os.pathsep)
    model = ScriptedModel(
        [[call("search_rules", query="반품 기한"), call("list_chapters")], ".", "."]
    )
    async with Runtime.open(example("rule_book"), models={"default": model}) as runtime:
        found = {r.tool: r.result for r in results(await runtime.run("반품은 언제까지?"))}
        await runtime.run("Summarise the rules.", agent="reader")
    assert "14일" in found["search_rules"]["passages"][0]["text"]
    assert found["list_chapters"]["ko.md"][-2:] == ["제3장 회원", "부칙"]
    assert "name the article" in str(model.requests[0].messages)
    assert "### 제2조의2 (도서 지역)" in str(model.requests[-1].messages)
