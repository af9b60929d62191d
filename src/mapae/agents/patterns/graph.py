"""A graph of nodes over typed state. Each visit to a node is one recorded step."""

import inspect
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any, Generic, TypeVar

from pydantic import BaseModel, TypeAdapter
from pydantic_core import to_jsonable_python

from mapae.agents.run import Run
from mapae.control_flow import Failed, RunAborted
from mapae.errors import ConfigError, StorageError, did_you_mean
from mapae.journal.run_log import Superseded
from mapae.values import JsonObject

S = TypeVar("S", bound=BaseModel)

END = "END"
Node = Callable[[S, Run], Any]
"""Plain or async. It returns the fields that it changes, as a dict, or None."""


@dataclass(frozen=True)
class Choose:
    """A conditional edge: `by(state)` names one of `among`."""

    by: Callable[[Any], str]
    among: Sequence[str]


@dataclass(frozen=True)
class Parallel:
    """Run these nodes at once on the same state, merge their changes in this order, and go on."""

    nodes: Sequence[str]
    then: str


def ask_user(question: Callable[[S], str], into: str) -> Node[S]:
    """A node that waits for the user's reply, and puts it in a field."""

    async def node(state: S, run: Run) -> JsonObject:
        return {into: await run.question("question", question(state))}

    return node


@dataclass(frozen=True)
class Graph(Generic[S]):
    state: type[S]
    """A Pydantic model whose fields all have defaults."""
    start: str
    nodes: Mapping[str, Node[S]]
    edges: Mapping[str, str | Choose | Parallel]
    answer: Callable[[S], str]
    merge: Mapping[str, Callable[[Any, Any], Any]] = field(default_factory=dict)
    """By field: how a change joins the old value, such as `operator.add`. Otherwise it replaces."""
    on_error: Mapping[str, str] = field(default_factory=dict)
    """Where to go when a node raises. The state's field `error`, if it has one, says why."""
    max_visits: int = 25
    """Of any one node."""

    def __post_init__(self) -> None:
        arrows = self._arrows()
        for source, target, _ in arrows:
            for name in {source, target} - {"START", END, *self.nodes}:
                raise ConfigError(
                    f"The graph has no node {name!r}.{did_you_mean(name, self.nodes)}"
                )
        reached = {"START"}
        while more := {target for source, target, _ in arrows if source in reached} - reached:
            reached |= more
        branches = {target for _, target, label in arrows if label == "parallel"}
        direct = {target for _, target, label in arrows if label != "parallel"}
        fields, left = self.state.model_fields, {*self.edges, *self.on_error}
        checks = {
            "nothing leads to": (self.nodes.keys() | {END}) - reached,
            "no edge leaves": self.nodes.keys() - self.edges.keys() - (branches - direct),
            "a parallel branch is one node, with no edge of its own": branches & left,
            "these names are reserved": self.nodes.keys() & {"START", END},
            "the state has no field": self.merge.keys() - fields.keys(),
            "the state needs a default for": {n for n in fields if fields[n].is_required()},
        }
        for problem, names in checks.items():
            if names:
                raise ConfigError(f"In the graph, {problem}: {', '.join(sorted(names))}.")

    async def __call__(self, run: Run) -> str:
        state, name, visits = self.state(), self.start, Counter[str]()
        while name != END:
            outcome = await self._visit(run, name, state, visits)
            if "error" in outcome:
                told = {"error": outcome["error"]} if "error" in self.state.model_fields else {}
                state, name = state.model_copy(update=told), self.on_error[name]
                continue
            state, edge = self._apply_changes(state, [outcome]), self.edges[name]
            if isinstance(edge, Parallel):
                branches = (self._visit(run, node, state, visits) for node in edge.nodes)
                state, name = self._apply_changes(state, await run.gather(*branches)), edge.then
            elif isinstance(edge, Choose):
                if (name := edge.by(state)) not in edge.among:
                    raise _pattern_error(f"An edge chose {name!r}, which it does not list.")
            else:
                name = edge
        return self.answer(state)

    def mermaid(self) -> str:
        ids = {name: f"n{n}" for n, name in enumerate(["START", *self.nodes, END])}
        lines = [f'    {id}["{name.replace(chr(34), "#quot;")}"]' for name, id in ids.items()]
        for source, target, label in self._arrows():
            arrow = {"": "-->", "choice": "-.->"}.get(label, f"-- {label} -->")
            lines.append(f"    {ids[source]} {arrow} {ids[target]}")
        return "\n".join(["flowchart TD", *lines])

    def _arrows(self) -> list[tuple[str, str, str]]:
        arrows = [("START", self.start, "")]
        for name, edge in self.edges.items():
            if isinstance(edge, Parallel):
                arrows += [(name, node, "parallel") for node in edge.nodes]
                arrows += [(node, edge.then, "") for node in edge.nodes]
            elif isinstance(edge, Choose):
                arrows += [(name, target, "choice") for target in edge.among]
            else:
                arrows.append((name, edge, ""))
        return arrows + [(name, handler, "error") for name, handler in self.on_error.items()]

    async def _visit(self, run: Run, name: str, state: S, visits: Counter[str]) -> JsonObject:
        visits[name] += 1
        if visits[name] > self.max_visits:
            raise Failed("loop", f"The node {name} was reached more than {self.max_visits} times.")
        step = f"{name} {visits[name]}"
        inside = replace(run, path=(*run.path, step))
        return dict(await run.step(step, partial(self._run_node, inside, name, state), kind="node"))

    async def _run_node(self, run: Run, name: str, state: S) -> JsonObject:
        try:
            # A copy, so that an edit in place cannot make a resumed run differ from this one.
            changes = self.nodes[name](state.model_copy(deep=True), run)
            changes = await changes if inspect.isawaitable(changes) else changes
        except (Exception, Failed) as error:
            if name not in self.on_error or isinstance(error, StorageError | Superseded):
                raise
            return {"error": f"{type(error).__name__}: {error}"}
        if not isinstance(changes, Mapping | BaseModel | None):
            kind = type(changes).__name__
            raise _pattern_error(
                f"The node {name} returned a {kind}. Return the changes as a dict."
            )
        return {"changes": to_jsonable_python(changes or {})}

    def _apply_changes(self, state: S, outcomes: Sequence[JsonObject]) -> S:
        fields, update = self.state.model_fields, dict[str, Any]()
        for name, given in (pair for outcome in outcomes for pair in outcome["changes"].items()):
            if name not in fields:
                raise _pattern_error(
                    f"The state has no field {name!r}.{did_you_mean(name, fields)}"
                )
            if name in update and name not in self.merge:
                raise _pattern_error(f"Two branches changed {name}, which has no `merge`.")
            value = TypeAdapter(fields[name].rebuild_annotation()).validate_python(given)
            join = self.merge.get(name, lambda old, new: new)
            update[name] = join(update.get(name, getattr(state, name)), value)
        return state.model_copy(update=update)


def _pattern_error(message: str) -> RunAborted:
    return RunAborted("pattern_error", message)
