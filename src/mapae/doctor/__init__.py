"""`mapae doctor`: finds problems in a project and suggests fixes."""

from typing import Literal, NamedTuple


class Diagnostic(NamedTuple):
    check: Literal["config", "host", "model", "agent", "tool"]
    subject: str
    status: Literal["ok", "info", "warning", "failed"]
    text: str
    fix: str = ""
