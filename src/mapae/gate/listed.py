"""Stage 1: the agent lists the tool, and the user has its role."""

from collections.abc import Mapping

from mapae.errors import did_you_mean
from mapae.gate.flow import Refusal
from mapae.tools import Tool
from mapae.users import User

NAMES_SHOWN = 12


def may_call(user: User, tool: Tool) -> bool:
    return tool.contract.roles is None or user.has_any(tool.contract.roles)


def check_listed(
    name: str, listed: Mapping[str, Tool], every: Mapping[str, Tool], user: User
) -> Tool:
    tool = listed.get(name)
    if tool and may_call(user, tool):
        return tool
    if tool or name in every:
        raise Refusal(
            "denied", "listed", f"{name} is not available to this user. Do not try again."
        )
    mine = [name for name, tool in listed.items() if may_call(user, tool)]
    hint = did_you_mean(name, mine, max_hints=3)
    if not hint and 0 < len(mine) <= NAMES_SHOWN:
        hint = f" The tools are: {', '.join(mine)}."
    hint += " If no tool fits, answer in plain text."
    raise Refusal("invalid", "listed", f"There is no tool {name[:100]!r}.{hint}")
