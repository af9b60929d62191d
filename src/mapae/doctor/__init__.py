"""`mapae doctor`: finds problems in a project and suggests fixes."""

from typing import Literal, NamedTuple


class Diagnostic(NamedTuple):
    """The result of one check, with a suggested fix if there is one."""

    check: Literal["config", "host", "model", "agent", "tool"]
    subject: str
    status: Literal["ok", "info", "warning", "failed"]
    text: str
    fix: str = ""
