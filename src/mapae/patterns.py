"""The public building blocks for custom patterns and graphs."""

from mapae.agents.internal_tools import evidence
from mapae.agents.loop import react
from mapae.agents.patterns.graph import END, Choose, Graph, Parallel, ask_user
from mapae.agents.patterns.structured_output import structured
from mapae.agents.run import Result, Run
from mapae.control_flow import Failed

__all__ = [
    "END",
    "Choose",
    "Failed",
    "Graph",
    "Parallel",
    "Result",
    "Run",
    "ask_user",
    "evidence",
    "react",
    "structured",
]
