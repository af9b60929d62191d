"""A run as an A2A task. Another model will read it, so personal data stays as placeholders."""

from a2a import helpers, types
from a2a.types import TaskState

from mapae.gate.present import full_receipts
from mapae.journal import events as ev
from mapae.journal.state import RunState
from mapae.server.record import late_line, unsupported_line
from mapae.server.site import Site
from mapae.server.words import Words

_STOPS = {"cancelled": TaskState.TASK_STATE_CANCELED, "blocked": TaskState.TASK_STATE_REJECTED}


def task_of(site: Site, state: RunState) -> types.Task:
    run, ending = state.started.run, state.ending
    task = types.Task(id=run, context_id=state.started.conversation)
    task.status.state, text = _status(site, state)
    text = "\n".join(filter(None, [text, *_warnings(state, Words(site.config.server.language))]))
    task.status.timestamp.FromDatetime(state.events[-1].at)
    if text:
        message = helpers.new_text_message(text, context_id=task.context_id, task_id=run)
        message.message_id = f"{run}-status-{state.events[-1].seq}"
        task.status.message.CopyFrom(message)
    if ending and ending.content:
        task.artifacts.add(artifact_id="answer", parts=[helpers.new_text_part(ending.content)])
    if isinstance(ending, ev.Answer) and ending.unsupported:
        unsupported = helpers.new_data_part({"unsupported": ending.unsupported})
        task.artifacts.add(artifact_id="unsupported", parts=[unsupported])
    if state.receipts:
        receipts = {"receipts": [receipt.model_dump() for receipt in full_receipts(state)]}
        task.artifacts.add(artifact_id="receipts", parts=[helpers.new_data_part(receipts)])
    return task


def _warnings(state: RunState, words: Words) -> list[str]:
    lines = [late_line(one, words) for one in full_receipts(state) if one.late_success]
    if isinstance(state.ending, ev.Answer) and state.ending.unsupported:
        lines.append(unsupported_line(state.ending, words))
    return lines


def _status(site: Site, state: RunState) -> tuple[TaskState, str]:
    if isinstance(ending := state.ending, ev.Error):
        return _STOPS.get(ending.stop_reason, TaskState.TASK_STATE_FAILED), ending.message
    if ending:
        return TaskState.TASK_STATE_COMPLETED, ""
    if not state.waiting:
        return TaskState.TASK_STATE_WORKING, ""
    said = " ".join(wait.text for wait in state.waiting)
    text = f"{said} A person must do this, at {site.link(state.started.run)}. Then ask again."
    if all(wait.reason == "approval" for wait in state.waiting):
        return TaskState.TASK_STATE_AUTH_REQUIRED, text
    return TaskState.TASK_STATE_INPUT_REQUIRED, text
