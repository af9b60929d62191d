"""Keep reasoning that the server left in the text out of the answer."""

import re

from mapae.models.dialects import CLOSER
from mapae.models.repair import Tools
from mapae.models.scanning import scan

THOUGHTS = {
    "<think>": "</think>",
    "<thinking>": "</thinking>",
    "[THINK]": "[/THINK]",
    "◁think▷": "◁/think▷",
    "<|channel>thought": "<channel|>",
    "<|channel|>analysis<|message|>": "<|end|>",
}

_ROLE = r"(?:<\|start\|>assistant)?"
_OPENER = re.compile(rf"\s*+{_ROLE}({'|'.join(map(re.escape, THOUGHTS))})")
_ANSWER_HEAD = re.compile(rf"\A{_ROLE}<\|channel\|>(?:final|commentary)<\|message\|>")
_TAIL = re.compile(rf"(?:\s*+(?:{CLOSER.pattern}))++\Z")
_MOST_THOUGHTS = 8


def split_thinking(text: str, tools: Tools, *, parsed: bool) -> tuple[str, str, str]:
    """The reasoning, the rest, and the repair's name. `parsed`: the server split it already."""
    thoughts: list[str] = []
    while len(thoughts) < _MOST_THOUGHTS and (opener := _OPENER.match(text)):
        text, closer = text[opener.end() :], THOUGHTS[opener[1]]
        end = _end_of_thought(text, tools) if closer == "</think>" else -1
        end = end if end >= 0 else text.find(closer)
        thoughts.append(text[:end] if end >= 0 else text)
        text = text[end + len(closer) :] if end >= 0 else ""
    repair = "thinking" if thoughts else ""
    if (end := _end_of_thought(text, tools)) >= 0:
        before, after = text[:end], text[end + len("</think>") :]
        said, opened, thought = before.rpartition("\n<think>")
        if opened or not before.strip():
            thoughts.append(thought)
            text, repair = f"{said.rstrip()}\n{after.lstrip()}", "thinking"
        elif not (thoughts or parsed or "<think>" in before):  # the template opened it
            thoughts, text, repair = [before], after, "unopened_thinking"
    return "\n".join(thoughts).strip(), _ANSWER_HEAD.sub("", text.strip()).strip(), repair


def without_closers(text: str) -> str:
    """Less the end-of-call and end-of-turn tokens that a server left at the end."""
    tail = _TAIL.search(text, max(0, len(text) - 200))
    mentioned = tail and tail[0].startswith(" ")
    return text[: tail.start()].rstrip() if tail and not mentioned else text


def _end_of_thought(text: str, tools: Tools) -> int:
    """Where `</think>` is a marker: not in code, in a call's value or in mid-sentence."""
    if "</think>" in text:
        for block in scan(text, tools):
            after_word = text[block.start - 1 : block.start] in (" ", '"', "'", "(", "“", "‘")
            if block.dialect == "thought" and (not after_word or text.startswith("\n", block.end)):
                return block.start
    return -1
