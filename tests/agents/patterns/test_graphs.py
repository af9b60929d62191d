import operator

import pytest
from pydantic import BaseModel

from mapae.errors import ConfigError
from mapae.patterns import END, Choose, Graph, Parallel, ask_user


class State(BaseModel):
    count: int = 0
    seen: list[str] = []
    error: str = ""
    reply: str = ""


def graph(nodes, edges, **more):
    more = {"merge": {"seen": operator.add}, "answer": State.model_dump_json} | more
    return Graph(State, start="a", nodes=nodes, edges=edges, **more)


def says(**changes):
    return lambda state, run: changes


async def outcome_of(open_runtime, flow):
    runtime = await open_runtime([], agents={"default": {"graph": flow}})
    return runtime, await runtime.run("Go")


async def test_a_finished_node_never_runs_again_and_stores_only_its_changes(open_runtime):
    ran = []

    def count(state, run):
        ran.append(state.count)
        return {"count": state.count + 1, "seen": [f"n{state.count}"]}

    again = Choose(lambda state: "a" if state.count < 3 else "ask", ["a", "ask"])
    nodes = {"a": count, "ask": ask_user(lambda state: f"{state.count} enough?", into="reply")}
    runtime, waiting = await outcome_of(open_runtime, graph(nodes, {"a": again, "ask": END}))
    assert waiting.waiting[0].text == "3 enough?"
    await runtime.reply(waiting.waiting[0].call, "yes")
    state = State.model_validate_json((await runtime.wait(waiting.run)).content)
    assert (ran, state) == ([0, 1, 2], State(count=3, seen=["n0", "n1", "n2"], reply="yes"))
    stored = [
        e.value for e in await runtime.events(waiting.run, everything=True) if e.type == "recorded"
    ]
    assert stored[2] == {"changes": {"count": 3, "seen": ["n2"]}}


async def test_an_error_takes_its_edge(open_runtime):
    nodes = {"a": lambda state, run: 1 / 0, "mend": says(count=1)}
    _, outcome = await outcome_of(
        open_runtime, graph(nodes, {"a": END, "mend": END}, on_error={"a": "mend"})
    )
    assert State.model_validate_json(outcome.content).error.startswith("ZeroDivisionError")


FAN = {"a": Parallel(["b", "c"], then=END)}


async def test_branches_merge_in_their_stated_order(open_runtime):
    flow = graph({"a": says(), "b": says(seen=["b"]), "c": says(seen=["c"], count=1)}, FAN)
    assert State.model_validate_json((await outcome_of(open_runtime, flow))[1].content).seen == [
        "b",
        "c",
    ]


@pytest.mark.parametrize(
    ("flow", "reason", "why"),
    [
        (
            graph({"a": says(), "b": says(count=1), "c": says(count=2)}, FAN),
            "pattern_error",
            "no `merge`",
        ),
        (graph({"a": says(cuont=1)}, {"a": END}), "pattern_error", "'count'"),
        (graph({"a": lambda *_: "done"}, {"a": END}), "pattern_error", "a returned a str"),
        (graph({"a": says(count="many")}, {"a": END}), "pattern_error", "valid integer"),
        (
            graph({"a": says()}, {"a": Choose(lambda s: "a", ["a", END])}, max_visits=4),
            "loop",
            "4 times",
        ),
    ],
)
async def test_a_graph_that_goes_wrong_says_why(open_runtime, flow, reason, why):
    ending = (await outcome_of(open_runtime, flow))[1].ending
    assert ending.stop_reason == reason and why in ending.message


@pytest.mark.parametrize(
    ("edges", "why"),
    [
        ({"a": "bb", "b": END}, "no node 'bb'"),
        ({"a": END, "b": END}, "nothing leads to: b"),
        ({"a": "b", "b": "a"}, "nothing leads to: END"),
        ({"a": Choose(str, ["b", END])}, "no edge leaves: b"),
    ],
)
def test_a_graph_is_checked_when_built(edges, why):
    with pytest.raises(ConfigError, match=why):
        graph({"a": says(), "b": says()}, edges)


def test_mermaid_shows_every_edge():
    flow = graph(
        {"a": says(), "b": says()}, {"a": Choose(str, ["b", END]), "b": END}, on_error={"a": "b"}
    )
    arrows = [line.strip() for line in flow.mermaid().splitlines() if "->" in line]
    assert arrows == ["n0 --> n1", "n1 -.-> n2", "n1 -.-> n3", "n2 --> n3", "n1 -- error --> n2"]
