"""Hide a forgotten memory from the readers of the conversations that recalled it."""

import re
from collections.abc import Sequence
from typing import Any, TypeVar

from pydantic import BaseModel

from mapae.journal import events as ev
from mapae.journal.journal import Journal
from mapae.journal.run_log import RunLog
from mapae.knowledge.law_articles import match_key
from mapae.knowledge.memory.conversation_erasure import recalled, with_values, withdrawn_from
from mapae.knowledge.memory.forgetting import without, words
from mapae.knowledge.memory.store import read_memory
from mapae.privacy.policy import Policy
from mapae.users import User

T = TypeVar("T")

_SAID = {"message", "messages", "reply", "notes", "prompt", "added", "calls", "arguments", "task"}
_SAID |= {"text", "content", "thinking", "result", "shown", "value", "unsupported", "forgotten"}
"""The fields of events and their parts that may repeat a memory. None of them is a fact."""


async def forgotten_words_for(journal: Journal, policy: Policy, log: RunLog) -> list[str]:
    """The words of the memories that this run, or its history, recalled and that are now gone."""
    started = log.state.started
    if not (started.earlier or recalled(log.state)):
        return []
    book = await read_memory(journal, User(id=started.user, tenant=started.tenant))
    gone = [*book.forgotten, *await withdrawn_from(journal, book, log.conversation)]
    if not (gone := [each for each in gone if each.at >= started.at]):
        return []
    earlier = await journal.states(log.conversation, list(started.earlier))
    lines = {line for state in (*earlier, log.state) for line in recalled(state)}
    found: list[str] = []
    for line in lines:
        parts = _topic_and_value(with_values(log, line))
        if its := [each for each in gone if match_key(each.text) in parts]:
            found += [line, *words(its, policy, log.pii_values)]
    return found


def _topic_and_value(line: str) -> set[str]:
    """Either may hold a colon itself, so this gives both sides of each."""
    cuts = [colon.start() for colon in re.finditer(": ", line)]
    return {match_key(side) for cut in cuts for side in (line[:cut], line[cut:])}


def hide_forgotten(item: T, forgotten: Sequence[str]) -> T:
    """An event or a message without those words. A card stays as people sign it."""
    if not forgotten or isinstance(item, ev.ApprovalNeeded):
        return item

    def scrub(value: Any) -> Any:
        if isinstance(value, str):
            return without(value, forgotten)
        if isinstance(value, BaseModel):
            said = {name: scrub(part) for name, part in value if name in _SAID}
            return value.model_copy(update=said)
        if isinstance(value, dict):
            return {scrub(key): scrub(part) for key, part in value.items()}
        return type(value)(map(scrub, value)) if isinstance(value, list | tuple) else value

    result: T = scrub(item)
    return result
