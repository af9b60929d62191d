"""Hides forgotten memories from people who read the conversations that recalled them."""

import re
from collections.abc import Sequence
from itertools import chain
from typing import Any, TypeVar

from pydantic import BaseModel

from mapae.journal import events as ev
from mapae.journal.journal import Journal
from mapae.journal.run_log import RunLog
from mapae.knowledge.law_articles import match_key
from mapae.knowledge.memory.conversation_erasure import (
    recalled_entries,
    restore_values,
    withdrawn_values,
)
from mapae.knowledge.memory.forgetting import forgotten_words, from_result, without
from mapae.knowledge.memory.store import read_memory
from mapae.privacy.policy import Policy
from mapae.users import User

T = TypeVar("T")

_CONTENT_FIELDS = {
    "message",
    "messages",
    "reply",
    "notes",
    "prompt",
    "added",
    "calls",
    "arguments",
    "task",
}
_CONTENT_FIELDS |= {
    "text",
    "content",
    "draft",
    "thinking",
    "result",
    "shown",
    "value",
    "unsupported",
    "forgotten",
}
"""The event fields that can repeat a memory. All of them are content, not facts."""


async def forgotten_words_for(journal: Journal, policy: Policy, log: RunLog) -> list[list[str]]:
    """Return the words of each memory that this run or its history recalled, if since forgotten."""
    started = log.state.started
    if not (started.earlier or recalled_entries(log.state)):
        return []
    memory = await read_memory(journal, User(id=started.user, tenant=started.tenant))
    forgotten = [*memory.forgotten, *await withdrawn_values(journal, memory, log.conversation)]
    if not (forgotten := [each for each in forgotten if each.at >= started.at]):
        return []
    earlier = await journal.states(log.conversation, list(started.earlier))
    lines = {line for state in (*earlier, log.state) for line in recalled_entries(state)}
    found: list[list[str]] = []
    for line in lines:
        parts = _topic_and_value(restore_values(log, line))
        if matching := [each for each in forgotten if match_key(each.text) in parts]:
            found += [[line, *forgotten_words([each], policy, log.pii_values)] for each in matching]
    return found


def _topic_and_value(line: str) -> set[str]:
    """Return both sides of every colon, since the topic or the value may contain one too."""
    cuts = [colon.start() for colon in re.finditer(": ", line)]
    return {match_key(side) for cut in cuts for side in (line[:cut], line[cut:])}


def hide_forgotten(item: T, forgotten: Sequence[Sequence[str]]) -> T:
    """Return an event or message with the words hidden. Cards are kept as they were approved."""
    if not forgotten or isinstance(item, ev.ApprovalNeeded):
        return item

    words = list(chain(*forgotten))

    def hide(value: Any, in_result: bool = False) -> Any:
        if isinstance(value, str):
            return from_result(value, forgotten) if in_result else without(value, words)
        if isinstance(value, BaseModel):
            is_result = isinstance(value, ev.ToolResult) or getattr(value, "role", "") == "tool"
            changes = {
                name: hide(part, is_result) for name, part in value if name in _CONTENT_FIELDS
            }
            return value.model_copy(update=changes)
        if isinstance(value, dict):
            return {hide(key, in_result): hide(part, in_result) for key, part in value.items()}
        if isinstance(value, list | tuple):
            return type(value)(hide(part, in_result) for part in value)
        return value

    result: T = hide(item)
    return result
