"""The public building blocks for custom patterns and graphs."""

from mapae.agents.evidence import evidence
from mapae.agents.graph import END, Choose, Graph, Parallel, ask_user
from mapae.agents.loop import react
from mapae.agents.run import Result, Run
from mapae.agents.structured import structured
from mapae.gate.flow import Failed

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
