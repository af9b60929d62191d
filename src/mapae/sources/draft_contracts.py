"""A first draft of `tools:`, with what a person needs beside each entry to judge it."""

import json
import re
from collections.abc import Iterable, Mapping

from mapae.tools import Tool
from mapae.values import escape_invisible, truncate

_HEAD = """\
# Review each tool. `risk` is read, write, sensitive (the requester confirms) or critical (two
# approvers). What a server says of its own tools is a claim, and was not acted on.
tools:
"""
_WHO = re.compile(r"(user|employee|staff|operator|requester|tenant)_?(id)?", re.IGNORECASE)
_KEY = re.compile(r"idempotency[_-]?key|request[_-]?id", re.IGNORECASE)


def draft_contracts(tools: Iterable[Tool], claims: Mapping[str, str] = {}) -> str:
    return _HEAD + "\n".join(_entry(tool, claims.get(tool.name, "")) for tool in tools)


def _entry(tool: Tool, claim: str) -> str:
    parameters = list(tool.parameters.get("properties", {}))
    about = [tool.description, f"Takes: {', '.join(parameters) or 'nothing'}", claim]
    ideas = ["roles: [support]"]
    for name in parameters:
        if _WHO.fullmatch(name):
            ideas.append(f"bind: {{{name}: user.{'tenant' if 'tenant' in name.lower() else 'id'}}}")
        if tool.changes and _KEY.fullmatch(name):
            ideas.append(f"idempotency: {{argument: {name}}}")
    key = tool.name if re.fullmatch(r"[\w-]+", tool.name) else json.dumps(tool.name)
    lines = [f"  # {_one_line(text)}" for text in about if text]
    lines += [f"  {key}:", f"    risk: {tool.risk}", *(f"    # {idea}" for idea in ideas)]
    return "\n".join(lines) + "\n"


def _one_line(text: str) -> str:
    """A line break in a server's text would end the comment, and start a contract."""
    line = escape_invisible(" ".join(text.split()))
    return "".join(filter(str.isprintable, truncate(line, 200)))
