"""Builds the runtime's own tools, such as handoffs and the review of a batch."""

from mapae.config.contract import Contract
from mapae.journal.events import INTERNAL_SOURCE
from mapae.tools import Executor, Tool
from mapae.values import Json, JsonObject


def internal_tool(
    name: str, description: str, parameters: JsonObject, execute: Executor, **contract: Json
) -> Tool:
    """Build a tool that passes the gate, but changes nothing outside the run."""
    # Trusted, because any untrusted text that a sub-agent read has already marked the whole run.
    full_contract = Contract(**{"risk": "read", "trusted": True} | contract)
    return Tool(
        name,
        description,
        {"type": "object", **parameters},
        execute,
        INTERNAL_SOURCE,
        full_contract,
        internal=True,
    )
