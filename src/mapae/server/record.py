"""What the journal says of a run, in words that every front end shares."""

import re
import unicodedata
from functools import cache

from mapae.gate.late import LateSuccess
from mapae.journal import events as ev
from mapae.journal.parts import Receipt
from mapae.runtime import Outcome
from mapae.server.words import ENGLISH, LANGUAGES, Words
from mapae.values import Json, leaves, literal, truncate

MOST_VALUES = 40
VALUE_CHARACTERS = 200

_LABELS = ("chat.receipts", "chat.no_changes", "chat.unsupported")


def model_text(outcome: Outcome) -> str:
    """The answer, or the questions that wait. The model or a tool wrote these."""
    questions = [wait.text for wait in outcome.waiting if wait.reason == "question"]
    return "\n\n".join(filter(None, [outcome.content, *questions]))


def record_lines(outcome: Outcome, words: Words = ENGLISH) -> list[str]:
    """They go below the model's text. Each is one line, whatever it quotes."""
    ending, say = outcome.ending, words.say
    lines = [wait.text for wait in outcome.waiting if wait.reason != "question"]
    if isinstance(ending, ev.Error):
        lines.append(f"{say('status.stopped')} ({ending.stop_reason}): {ending.message}")
    if isinstance(ending, ev.Answer):
        lines += [unsupported_line(ending, words)] if ending.unsupported else []
        for cited in ending.citations:
            place = ", ".join(filter(None, [cited.source, cited.section]))
            unseen = "" if cited.seen else f" ({say('chat.unseen')})"
            lines.append(f"{say('chat.source')}: {place}{unseen}")
    lines += [_receipt_line(receipt, words) for receipt in outcome.receipts]
    lines += [late_line(one, words) for one in outcome.receipts if one.late_success]
    changed = any(receipt.status in ("ok", "unknown") for receipt in outcome.receipts)
    # A reader who has just seen a false receipt is always shown the true one.
    is_imitated = any(map(imitates_record, model_text(outcome).splitlines()))
    if (ending and ending.no_changes) or (is_imitated and not changed):
        lines.append(f"{say('chat.no_changes')}.")
    return [" ".join(line.splitlines()) for line in lines]


def unsupported_line(answer: ev.Answer, words: Words) -> str:
    return f"{words.say('chat.unsupported')}: {', '.join(map(literal, answer.unsupported))}"


def late_line(late: Receipt | LateSuccess, words: Words) -> str:
    return words.say("chat.late_success", tool=late.tool, call=late.call)


def value_list(value: Json) -> str:
    """Each value is shortened by itself, so that a long memo cannot push an amount out of view."""
    shown = [
        (field and f"{truncate(field, VALUE_CHARACTERS)}: ")
        + truncate(literal(one), VALUE_CHARACTERS)
        for field, one in (leaves(value) if value else ())
    ]
    return ", ".join(shown[:MOST_VALUES] + ["…"] * (len(shown) > MOST_VALUES))


def result_status(result: ev.ToolResult) -> str:
    """Its status, except for a call that was answered without being run."""
    if result.repeat_of:
        return "repeat"
    is_steered = result.status == "invalid" and result.stage in ("guess", "check")
    return "sent_back" if is_steered else result.status


def result_label(result: ev.ToolResult, words: Words) -> str:
    status = result_status(result)
    return status if status == result.status else words.label("status", status).lower()


def steering_line(event: ev.Recorded, words: Words) -> str:
    """Empty for a record that is not about steering."""
    match event.kind, event.value:
        case "steering", {"reason": reason} as value:
            line = words.label("steering", reason)
            if about := value.get("about"):
                line += f": {', '.join(map(literal, about))}"
            if reads := value.get("reads"):
                line += f". {words.say('steering.reads', names=', '.join(reads))}"
            return line
        case "check", {"call": call, "doubt": doubt}:
            return (
                f"{words.say('steering.check', call=call)} {words.label('doubt', doubt or 'none')}"
            )
    return ""


def imitates_record(line: str) -> bool:
    """Whether it opens as one of the journal's lines does, in any language or formatting."""
    return bool(_imitation().match(_letters(line)))


def marked(line: str, words: Words) -> str:
    """A line of the model's, labelled as such if it could pass for the journal's."""
    return f"({words.say('chat.model_wrote')}) {line.lstrip()}" if imitates_record(line) else line


def _receipt_line(receipt: Receipt, words: Words) -> str:
    line = f"{words.say('chat.receipts')}: {receipt.tool} {receipt.status} ({receipt.call})"
    return " · ".join(filter(None, [line, value_list(receipt.arguments)]))


def _letters(text: str) -> str:
    plain = unicodedata.normalize("NFKC", re.sub(r"&#?\w+;", "", text)).casefold()
    return "".join(char for char in plain if char.isalpha() or char == ":")


@cache
def _imitation() -> re.Pattern[str]:
    labels = [_letters(Words(language).say(key)) for language in LANGUAGES for key in _LABELS]
    return re.compile(f"(?:{'|'.join(labels)})(?::|$)")
