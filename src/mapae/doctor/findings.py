from typing import Literal, NamedTuple


class Finding(NamedTuple):
    check: Literal["config", "host", "model", "agent", "tool"]
    subject: str
    status: Literal["ok", "info", "warning", "failed"]
    text: str
    fix: str = ""
