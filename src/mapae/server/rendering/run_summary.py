"""The summary that front ends show below an answer: receipts, sources and warnings.

It is built from the journal, so model text that imitates it is labelled.
"""

import re
import unicodedata
from functools import cache

from mapae.gate.execution.late_successes import LateSuccess
from mapae.journal import events as ev
from mapae.journal.event_values import Receipt
from mapae.runtime import Outcome, Pending
from mapae.server.rendering.approval_line import signed_by
from mapae.server.rendering.causes import result_text, stop_text, wait_text
from mapae.server.rendering.i18n import ENGLISH, LANGUAGES, Translations
from mapae.values import Json, leaves, literal, truncate

MAX_VALUES = 40
MAX_VALUE_LENGTH = 200

_LABELS = ("chat.receipts", "chat.no_changes", "chat.unsupported", "chat.file")


def model_text(outcome: Outcome) -> str:
    """Return the answer and any open questions. A model or a tool wrote this text."""
    questions = [wait.text for wait in outcome.waiting if wait.reason == "question"]
    content = outcome.content
    if content.startswith(ev.PARTIAL_RESULTS) and isinstance(outcome.ending, ev.Error):
        content = ""  # the tools' raw results, which are for programs
    return "\n\n".join(filter(None, [content, *questions]))


def summary_lines(outcome: Outcome, i18n: Translations = ENGLISH) -> list[str]:
    """Return the lines to show below the model's text. None of them contains a line break."""
    ending, t = outcome.ending, i18n.text
    lines = [wait_text(wait, i18n) for wait in outcome.waiting if wait.reason != "question"]
    if isinstance(ending, ev.Error):
        lines.append(f"{stop_label(ending, i18n)}: {stop_text(ending, i18n)}")
    if isinstance(ending, ev.Answer):
        lines += [unsupported_line(ending, i18n)] if ending.unsupported else []
        for cited in ending.citations:
            place = ", ".join(filter(None, [cited.source, cited.section]))
            unseen = "" if cited.seen else f" ({t('chat.unseen')})"
            lines.append(f"{t('chat.source')}: {place}{unseen}")
    results = {e.call: e for e in outcome.events if isinstance(e, ev.ToolResult)}
    lines += [_receipt_line(one, results[one.call], i18n) for one in outcome.receipts]
    lines += [late_success_line(one, i18n) for one in outcome.receipts if one.late_success]
    changed = any(receipt.status in ("ok", "unknown") for receipt in outcome.receipts)
    # If the model imitated a receipt, always show what really happened.
    is_imitated = any(map(imitates_summary, model_text(outcome).splitlines()))
    if (ending and ending.no_changes) or (is_imitated and not changed):
        lines.append(f"{t('chat.no_changes')}.")
    return [" ".join(line.splitlines()) for line in lines]


def stop_label(ending: ev.Error, i18n: Translations) -> str:
    reason = ending.stop_reason if i18n.is_english else i18n.label("stop", ending.stop_reason)
    return f"{i18n.text('status.stopped')} ({reason})"


def unsupported_line(answer: ev.Answer, i18n: Translations) -> str:
    return f"{i18n.text('chat.unsupported')}: {', '.join(map(literal, answer.unsupported))}"


def late_success_line(late: Receipt | LateSuccess, i18n: Translations) -> str:
    return i18n.text("chat.late_success", tool=late.tool, call=late.call)


def format_values(value: Json) -> str:
    """Format values on one line, truncating each so that a long memo cannot hide an amount."""
    shown = [
        (field and f"{truncate(field, MAX_VALUE_LENGTH)}: ")
        + truncate(literal(one), MAX_VALUE_LENGTH)
        for field, one in (leaves(value) if value else ())
    ]
    return ", ".join(shown[:MAX_VALUES] + ["…"] * (len(shown) > MAX_VALUES))


def result_status(result: ev.ToolResult | Receipt) -> str:
    return result.state or result.status


def result_label(result: ev.ToolResult | Receipt, i18n: Translations) -> str:
    if i18n.is_english and not result.state:
        return result.status
    return i18n.label("status", result_status(result)).lower()


def ending_reason(result: ev.ToolResult | Receipt | Pending, i18n: Translations) -> str:
    """Say why a request ended without running. The reason for a refusal is the call's result."""
    if result.denial:
        text = i18n.text(f"ending.{result.state}", user=signed_by(result.denial, i18n))
        return f"{text}: {result.denial.text}" if result.denial.text else text
    if result.state in ("expired", "cancelled"):
        return i18n.text(f"ending.{result.state}")
    if isinstance(result, ev.ToolResult) and result.state == "refused":
        return result_text(result, i18n)
    return ""


def gate_text(result: ev.ToolResult, i18n: Translations) -> str:
    """Word a result that came from the gate or a person. It is empty for a tool's own result."""
    return ending_reason(result, i18n) or result_text(result, i18n)


def steering_line(event: ev.Recorded, i18n: Translations) -> str:
    """Describe a steering record. Return an empty string for any other record."""
    match event.kind, event.value:
        case "steering", {"reason": reason} as value:
            line = i18n.label("steering", reason)
            if about := value.get("about"):
                line += f": {', '.join(map(literal, about))}"
            if reads := value.get("reads"):
                line += f". {i18n.text('steering.reads', names=', '.join(reads))}"
            return line
        case "check", {"call": call, "doubt": doubt}:
            return (
                f"{i18n.text('steering.check', call=call)} {i18n.label('doubt', doubt or 'none')}"
            )
    return ""


def imitates_summary(line: str) -> bool:
    """Return whether a line starts like a summary line, in any language or formatting."""
    return bool(_imitation_pattern().match(_letters(line)))


def label_if_imitation(line: str, i18n: Translations) -> str:
    """Label a line as written by the model if it could be mistaken for a summary line."""
    return f"({i18n.text('chat.model_wrote')}) {line.lstrip()}" if imitates_summary(line) else line


def _receipt_line(receipt: Receipt, result: ev.ToolResult, i18n: Translations) -> str:
    label = result_label(receipt, i18n)
    line = f"{i18n.text('chat.receipts')}: {receipt.tool} {label} ({receipt.call})"
    details = [format_values(receipt.arguments), ending_reason(result, i18n)]
    return " · ".join(filter(None, [line, *details]))


def _letters(text: str) -> str:
    plain = unicodedata.normalize("NFKC", re.sub(r"&#?\w+;", "", text)).casefold()
    return "".join(char for char in plain if char.isalpha() or char == ":")


@cache
def _imitation_pattern() -> re.Pattern[str]:
    labels = [
        _letters(Translations(language).text(key)) for language in LANGUAGES for key in _LABELS
    ]
    return re.compile(f"(?:{'|'.join(labels)})(?::|$)")
