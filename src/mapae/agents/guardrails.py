"""Applies guardrails to a run's input and answer, and records their findings."""

from collections.abc import Callable, Sequence

from mapae.config.privacy import GuardrailTarget
from mapae.control_flow import RunAborted
from mapae.errors import Refused
from mapae.journal import events as ev
from mapae.journal.event_values import Note
from mapae.journal.run_log import RunLog
from mapae.journal.state import RunState
from mapae.privacy.guardrails import GuardrailResult, Guardrails
from mapae.privacy.vault import Vault
from mapae.run_context import Services
from mapae.users import User

BLOCKED = "[A guardrail blocked this message.]"
"""Replaces a blocked message in the history of later turns."""


async def guarded_start(
    guardrails: Guardrails, vault: Vault, started: ev.RunStarted, given: Sequence[Note]
) -> list[ev.Event]:
    """Check the request and the caller's notes (`given`), and return the run's first events."""
    if started.only_call or not guardrails.has_checks("message"):
        return [started]
    notes, notices = [], []
    for note in started.notes:
        if note in given and not note.trusted:
            checked = await _check(guardrails, vault, "message", note.text)
            notices += _notices("note", checked)
            note = note.model_copy(update={"text": BLOCKED if checked.refusal else checked.text})
        notes.append(note)
    checked = await _check(guardrails, vault, "message", started.message)
    update = {"message": BLOCKED if checked.refusal else checked.text, "notes": notes}
    return [started.model_copy(update=update), *notices, *_notices("message", checked)]


def stop_if_blocked(state: RunState) -> None:
    for event in state.events[1:]:
        if not isinstance(event, ev.Notice):
            return
        if event.details.get("checks") == "message" and event.details["action"] != "rewritten":
            raise RunAborted("blocked", event.text.partition("\n")[0])


async def guarded_reply(services: Services, log: RunLog, call: str, user: User, text: str) -> str:
    """Return a user's reply, masked. If it is blocked, raise and leave the question open."""
    vault = Vault(services.policy, log.pii_values)
    checked = await _check(services.guardrails, vault, "message", await vault.amask(text))
    notices = _notices("reply", checked, call=call, user=user.id)
    await log.append_if_current(lambda: notices, as_owner=False)
    if checked.refusal:
        raise Refused(checked.refusal)
    return checked.text


async def end_guarded(
    guardrails: Guardrails, vault: Vault, log: RunLog, make: Callable[[], ev.Ending]
) -> None:
    """Check and record a run's ending. An aborted run's partial results are checked too."""
    content = make().content if guardrails.has_checks("answer") else ""
    if log.state.started.only_call or not content:
        await log.append_if_current(lambda: [make()])
        return
    checked = await _check(guardrails, vault, "answer", content)

    def ending() -> ev.Ending:
        event = make().model_copy(update={"content": "" if checked.refusal else checked.text})
        if isinstance(event, ev.Answer) and not checked.refusal:
            return event.changed(unsupported=[x for x in event.unsupported if x in checked.text])
        if isinstance(event, ev.Error):
            return event
        totals = {name: getattr(event, name) for name in ev.Ending.model_fields if name != "type"}
        return ev.Error(**totals, stop_reason="blocked", message=checked.refusal)

    await log.append_if_current(lambda: [*_notices("answer", checked), ending()])


async def _check(
    guardrails: Guardrails, vault: Vault, what: GuardrailTarget, text: str
) -> GuardrailResult:
    return await guardrails.check(what, text, lambda new: str(vault.mask(new)))


def _notices(what: str, checked: GuardrailResult, call: str = "", user: str = "") -> list[ev.Event]:
    """Build one notice per finding: a summary line, then the text that was checked."""
    notices: list[ev.Event] = []
    for found in checked.findings:
        is_rewritten = found.action == "rewritten"
        summary = f"{found.guardrail} rewrote this {what}." if is_rewritten else checked.refusal
        details = {"guardrail": found.guardrail, "checks": what, "action": found.action}
        text = f"{' '.join(summary.split())}\n{found.before}"
        notices.append(
            ev.Notice(kind="guardrail", call=call, user=user, details=details, text=text)
        )
    return notices
