"""Fake tools for evals: stubs that replace real tools, and distractors that no case needs."""

import copy
import random
from collections.abc import Collection, Mapping
from itertools import product

from mapae.config.contract import Contract
from mapae.errors import UsageError
from mapae.evals.cases import Case, ToolStub, stub_list
from mapae.sources.catalog import BUILTIN
from mapae.tools import Context, Executor, NoReply, Tool, ToolError
from mapae.values import Json, JsonObject, to_text

# These only write to the journal's database, which is temporary in an eval.
_SAFE_TO_RUN = {(BUILTIN, "remember"), (BUILTIN, "forget")}


def stub_executors(
    case: Case, tools: Mapping[str, Tool], real_changes: bool
) -> dict[str, Executor]:
    """Build the case's stubs. Tools that write are stubbed too, unless `real_changes` is set."""
    changes = [
        name
        for name, tool in tools.items()
        if (tool.changes or tool.assess) and (tool.source, name) not in _SAFE_TO_RUN
    ]
    given = {name: [ToolStub(result="Done.")] for name in changes if not real_changes}
    given |= {name: stub_list(stand_ins) for name, stand_ins in case.tools.items()}
    return {name: _stub_executor(name, remaining) for name, remaining in given.items()}


def includes(actual: Json, expected: Json) -> bool:
    """Compare for equality, allowing extra keys in an object and a number given as text."""
    if isinstance(expected, dict):
        return isinstance(actual, dict) and all(
            key in actual and includes(actual[key], value) for key, value in expected.items()
        )
    if isinstance(expected, list):
        fits = isinstance(actual, list) and len(actual) == len(expected)
        return fits and all(map(includes, actual, expected))
    are_numbers = {type(actual), type(expected)} <= {int, float}
    return bool(actual == expected) if are_numbers else to_text(actual) == to_text(expected)


def _stub_executor(tool: str, remaining: list[ToolStub]) -> Executor:
    async def execute(arguments: JsonObject, context: Context) -> Json:
        matching = [entry for entry in remaining if includes(arguments, entry.when)]
        if not matching:
            raise ToolError("Nothing was found.")
        entry = matching[0]
        if any(later.when == entry.when for later in matching[1:]):
            remaining.remove(entry)
        match entry.fault:
            case "error":
                raise ToolError(entry.message or f"{tool} failed.")
            case "timeout":  # The gate handles this like a real timeout, without the wait
                raise NoReply(f"{tool} timed out.")
            case "lost_reply":
                raise NoReply(f"The reply of {tool} was lost.")
        return copy.deepcopy(entry.result)

    return execute


_SUBJECTS = (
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


def distractor_tools(count: int, taken: Collection[str]) -> list[Tool]:
    """Return `count` irrelevant read tools, to test how well a model chooses among many.

    The order is fixed, so a larger count includes the tools of a smaller one.
    """
    tools = [
        _distractor(verb, subject) for verb, subject in product(_ACTIONS, _SUBJECTS.split(","))
    ]
    random.Random(0).shuffle(tools)
    tools = [tool for tool in tools if tool.name not in taken]
    if count > len(tools):
        raise UsageError(f"There are {len(tools)} distractor tools, not {count}.")
    return tools[:count]


def _distractor(verb: str, subject: str) -> Tool:
    description, field = _ACTIONS[verb]
    schema = {"type": "object", "properties": {field: {"type": "string"}}, "required": [field]}
    name = f"{verb}_{subject.replace(' ', '_')}"
    return Tool(
        name, description.format(subject), schema, _find_nothing, contract=Contract(risk="read")
    )


async def _find_nothing(arguments: JsonObject, context: Context) -> str:
    return "Nothing was found."
