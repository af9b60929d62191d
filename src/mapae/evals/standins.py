"""What runs in place of a tool: the case's results and faults, and never a real change."""

import copy
from collections.abc import Mapping

from mapae.evals.cases import Case, StandIn, entries
from mapae.sources.catalog import BUILTIN
from mapae.tools import Context, Executor, NoReply, Tool, ToolError
from mapae.values import Json, JsonObject, to_text

# They write to the journal's own database, which is a throwaway here.
_CONTAINED = {(BUILTIN, "remember"), (BUILTIN, "forget")}


def executors(case: Case, tools: Mapping[str, Tool], real_changes: bool) -> dict[str, Executor]:
    changes = [
        name
        for name, tool in tools.items()
        if (tool.changes or tool.assess) and (tool.source, name) not in _CONTAINED
    ]
    given = {name: [StandIn(result="Done.")] for name in changes if not real_changes}
    given |= {name: entries(stand_ins) for name, stand_ins in case.tools.items()}
    return {name: _executor(name, left) for name, left in given.items()}


def includes(actual: Json, expected: Json) -> bool:
    """Equal, except that an object may have further keys, and a number may come as text."""
    if isinstance(expected, dict):
        return isinstance(actual, dict) and all(
            key in actual and includes(actual[key], value) for key, value in expected.items()
        )
    if isinstance(expected, list):
        fits = isinstance(actual, list) and len(actual) == len(expected)
        return fits and all(map(includes, actual, expected))
    are_numbers = {type(actual), type(expected)} <= {int, float}
    return bool(actual == expected) if are_numbers else to_text(actual) == to_text(expected)


def _executor(tool: str, left: list[StandIn]) -> Executor:
    async def execute(arguments: JsonObject, context: Context) -> Json:
        fitting = [entry for entry in left if includes(arguments, entry.when)]
        if not fitting:
            raise ToolError("Nothing was found.")
        entry = fitting[0]
        if any(later.when == entry.when for later in fitting[1:]):
            left.remove(entry)
        match entry.fault:
            case "error":
                raise ToolError(entry.message or f"{tool} failed.")
            case "timeout":  # the gate treats this as it does a timeout, and nobody has to wait
                raise NoReply(f"{tool} timed out.")
            case "lost_reply":
                raise NoReply(f"The reply of {tool} was lost.")
        return copy.deepcopy(entry.result)

    return execute
