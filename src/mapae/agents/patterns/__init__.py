"""The patterns that `pattern:` can name."""

from mapae.agents.loop import react
from mapae.agents.tree import Pattern
from mapae.config import Config

BUILT_IN: dict[str, Pattern] = {"react": react}


def load_patterns(config: Config) -> dict[str, Pattern]:
    """Each agent's pattern, checked at start-up."""
    patterns = {}
    for name, agent in config.agent_configs().items():
        if agent.pattern not in BUILT_IN:
            raise config.missing(("agents", name, "pattern"), "pattern", agent.pattern, BUILT_IN)
        patterns[name] = BUILT_IN[agent.pattern]
    return patterns
