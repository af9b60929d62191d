"""Words refusals, waits, stop reasons and errors in the reader's language.

The recorded English sentence is what the model and the API get. An event without a `cause` is
worded from its status, stage or reason.
"""

from mapae.errors import Cause
from mapae.gate.approvals.line import PERSON
from mapae.journal import events as ev
from mapae.server.rendering.i18n import Translations


def cause_text(cause: Cause | None, recorded: str, i18n: Translations) -> str:
    """Word a cause. Return the recorded sentence if the language has no wording of its own."""
    if cause is None or not i18n.has(key := f"cause.{cause.code}"):
        return recorded
    values = {name: _value(name, value, i18n) for name, value in cause.values.items()}
    return i18n.text(key, **values)


def result_text(result: ev.ToolResult, i18n: Translations) -> str:
    """Word a result that the gate wrote. Return an empty string for a tool's own result."""
    code = "outcome_unknown" if result.status == "unknown" else f"{result.status}_{result.stage}"
    if not (result.cause or result.state == "refused" or i18n.has(f"cause.{code}")):
        return ""
    recorded = result.result if isinstance(result.result, str) else ""
    return cause_text(result.cause or Cause.of(code), recorded, i18n)


def wait_text(wait: ev.Waiting, i18n: Translations) -> str:
    return cause_text(wait.cause or Cause.of(f"waits_for_{wait.reason}"), wait.text, i18n)


def stop_text(ending: ev.Error, i18n: Translations) -> str:
    """Say why a run stopped, without the addresses and raw replies that its `message` may hold."""
    return cause_text(ending.cause or Cause.of(f"stop_{ending.stop_reason}"), ending.message, i18n)


def _value(name: str, value: object, i18n: Translations) -> object:
    if not isinstance(value, list | tuple):
        return value
    if name != "roles":
        return ", ".join(value)
    names = [i18n.label("role", role).removeprefix(PERSON) for role in value]
    return i18n.text("row.or").join(names) or i18n.text("reveal.no_role")
