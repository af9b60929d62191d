"""Writes a commented draft of `tools:` for a person to review, as `mapae init --mcp` does."""

import json
import re
from collections.abc import Iterable, Mapping

from mapae.tools import Tool
from mapae.values import escape_invisible, truncate

_HEADER = """\
# Review each tool. `risk` is read, write, sensitive (the requester confirms) or critical (two
# approvers). A server's own annotations are shown as comments and do not affect the risk.
tools:
"""
_USER_PARAMETER = re.compile(
    r"(user|employee|staff|operator|requester|tenant)_?(id)?", re.IGNORECASE
)
_IDEMPOTENCY_PARAMETER = re.compile(r"idempotency[_-]?key|request[_-]?id", re.IGNORECASE)


def draft_contracts(tools: Iterable[Tool], claims: Mapping[str, str] = {}) -> str:
    """Return the YAML. `claims` has, by tool, what the server's annotations say about it."""
    return _HEADER + "\n".join(_entry(tool, claims.get(tool.name, "")) for tool in tools)


def _entry(tool: Tool, claim: str) -> str:
    parameters = list(tool.parameters.get("properties", {}))
    comments = [tool.description, f"Takes: {', '.join(parameters) or 'nothing'}", claim]
    suggestions = ["roles: [support]"]
    for name in parameters:
        if _USER_PARAMETER.fullmatch(name):
            suggestions.append(
                f"bind: {{{name}: user.{'tenant' if 'tenant' in name.lower() else 'id'}}}"
            )
        if tool.changes and _IDEMPOTENCY_PARAMETER.fullmatch(name):
            suggestions.append(f"idempotency: {{argument: {name}}}")
    key = tool.name if re.fullmatch(r"[\w-]+", tool.name) else json.dumps(tool.name)
    lines = [f"  # {_one_line(text)}" for text in comments if text]
    lines += [
        f"  {key}:",
        f"    risk: {tool.risk}",
        *(f"    # {line}" for line in suggestions),
    ]
    return "\n".join(lines) + "\n"


def _one_line(text: str) -> str:
    """Make text safe for a YAML comment, where a line break would let a server add a contract."""
    line = escape_invisible(" ".join(text.split()))
    return "".join(filter(str.isprintable, truncate(line, 200)))
