"""Tools that belong to the run itself. They pass the gate, and change nothing outside."""

from mapae.config.contract import Contract
from mapae.journal.events import OWN_SOURCE
from mapae.tools import Executor, Tool
from mapae.values import Json, JsonObject


def own_tool(
    name: str, about: str, parameters: JsonObject, execute: Executor, **contract: Json
) -> Tool:
    # Trusted, because outside text that reached a sub-agent has marked the whole run already.
    terms = Contract(**{"risk": "read", "trusted": True} | contract)
    return Tool(
        name, about, {"type": "object", **parameters}, execute, OWN_SOURCE, terms, internal=True
    )


def one_text(name: str) -> JsonObject:
    return {"properties": {name: {"type": "string", "minLength": 1}}, "required": [name]}
