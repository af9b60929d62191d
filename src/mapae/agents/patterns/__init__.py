"""The built-in patterns, and the loading of each agent's `pattern:`."""

import inspect
from functools import partial

from mapae.agents.loop import react
from mapae.agents.patterns.graph import Graph
from mapae.agents.patterns.plan_execute import plan_execute
from mapae.agents.patterns.reflect import load_check, reflect
from mapae.agents.patterns.router import router
from mapae.agents.patterns.structured_output import OutputPattern
from mapae.agents.patterns.user_code import import_reference, load_schema
from mapae.agents.patterns.workflows import decompose, parallel, sequence
from mapae.agents.run import Pattern
from mapae.config import Config

FOR_ANY_AGENT: dict[str, Pattern] = {"react": react, "plan_execute": plan_execute}
"""The patterns that a request may choose instead of the agent's own."""
BUILT_IN: dict[str, Pattern] = FOR_ANY_AGENT | {
    "router": router,
    "reflect": reflect,
    "decompose": decompose,
    "sequence": sequence,
    "parallel": parallel,
}


def load_patterns(config: Config) -> dict[str, Pattern]:
    """Load and check each agent's pattern at start-up."""
    patterns: dict[str, Pattern] = {"": react}
    for name, agent in config.agent_configs().items():
        patterns[name] = load_pattern(config, name)
        if agent.output is not None:
            schema, model = load_schema(config, ("agents", name, "output"), agent.output)
            patterns[name] = OutputPattern(patterns[name], schema, model)
    return patterns


def load_pattern(config: Config, name: str) -> Pattern:
    agent, place = config.agent_configs()[name], ("agents", name)
    if agent.graph:
        graph = agent.graph
        graph = (
            import_reference(config, (*place, "graph"), graph) if isinstance(graph, str) else graph
        )
        if not isinstance(graph, Graph):
            raise config.error((*place, "graph"), "this is not a `Graph`.")
        return graph
    if not isinstance(agent.pattern, str):
        return agent.pattern
    if ":" in agent.pattern:
        function: Pattern = import_reference(config, (*place, "pattern"), agent.pattern)
        if not inspect.iscoroutinefunction(function) and not isinstance(function, Graph):
            raise config.error((*place, "pattern"), "a pattern is an async function of a `Run`.")
        return function
    if agent.pattern not in BUILT_IN:
        raise config.missing((*place, "pattern"), "pattern", agent.pattern, BUILT_IN)
    if agent.pattern == "reflect":
        checks = [
            load_check(config, (*place, "criteria", n), criterion)
            for n, criterion in enumerate(agent.criteria)
            if not isinstance(criterion, str)
        ]
        return partial(reflect, checks=checks)
    return BUILT_IN[agent.pattern]
