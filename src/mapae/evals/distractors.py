"""Tools that no case needs, to see how many a model can choose among."""

import random
from collections.abc import Collection
from itertools import product

from mapae.config.contract import Contract
from mapae.errors import UsageError
from mapae.tools import Context, Tool
from mapae.values import JsonObject

_THINGS = (
    "invoice,shipment,supplier,warehouse,coupon,campaign,employee,payslip,meeting room,contract,"
    "ticket,asset,budget,expense report,vehicle,survey,subscription,branch office,training course,"
    "press release,server,licence,visitor,parking permit,job opening"
)
_ACTIONS = {
    "get": ("Look up one {} by its id.", "id"),
    "search": ("Search {} records by keyword.", "query"),
    "list": ("List the {} records of a month.", "month"),
    "count": ("Count the {} records in a given state.", "state"),
    "check": ("Check whether one {} is still valid.", "id"),
    "summarize": ("Summarize the {} records of a department.", "department"),
    "trace": ("Show the history of one {}.", "id"),
    "describe": ("Explain one field of the {} form.", "field"),
}


def distractors(count: int, taken: Collection[str]) -> list[Tool]:
    """Always the same ones, and a larger count includes a smaller one's."""
    tools = [_tool(verb, thing) for verb, thing in product(_ACTIONS, _THINGS.split(","))]
    random.Random(0).shuffle(tools)
    tools = [tool for tool in tools if tool.name not in taken]
    if count > len(tools):
        raise UsageError(f"There are {len(tools)} distractor tools, not {count}.")
    return tools[:count]


def _tool(verb: str, thing: str) -> Tool:
    description, field = _ACTIONS[verb]
    schema = {"type": "object", "properties": {field: {"type": "string"}}, "required": [field]}
    name = f"{verb}_{thing.replace(' ', '_')}"
    return Tool(name, description.format(thing), schema, _nothing, contract=Contract(risk="read"))


async def _nothing(arguments: JsonObject, context: Context) -> str:
    return "Nothing was found."
