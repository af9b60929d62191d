import pytest
from support import results

from mapae import Runtime
from mapae.testing import ScriptedModel, call

BOTH = [call("get_sales", city=city, month=3) for city in ("Seoul", "Busan")]


@pytest.mark.parametrize("agent", ["default", "graph"])
async def test_seoul_plus_busan(example, agent):
    model = ScriptedModel([BOTH, call("calculate", expression="1250 + 830"), "2,080 units."])
    async with Runtime.open(example("sales"), models={"default": model}) as runtime:
        outcome = await runtime.run("March sales of Seoul plus Busan?", agent=agent)
    assert "2080" in str(results(outcome)[-1].result).replace(",", "")
    assert outcome.content == "2,080 units."


@pytest.mark.parametrize(
    ("month", "calls", "answer"), [(1, 3, "I gave up after 3 errors."), (3, 10, "In sum.")]
)
async def test_the_classic_graph_ends_by_itself(example, month, calls, answer):
    model = ScriptedModel(
        lambda r: call("get_sales", city="Seoul", month=month) if r.tools else "In sum."
    )
    async with Runtime.open(example("sales"), models={"default": model}) as runtime:
        outcome = await runtime.run("Go", agent="graph")
        assert "give up" in runtime.mermaid("graph")
    assert len(results(outcome)) == calls and outcome.content.startswith(answer)
