"""Removes a deleted conversation's memories, and hides their copies in other conversations.

A copy cannot be removed from another conversation's events. Instead the value is recorded as
withdrawn, encrypted with that conversation's key, so the record lasts no longer than the copy.
"""

import re
from base64 import b64decode, b64encode
from collections import defaultdict
from collections.abc import Iterator
from contextlib import suppress

import sqlalchemy as sa

from mapae.errors import NotFound, Tampered
from mapae.journal.journal import Journal
from mapae.journal.run_log import RunLog
from mapae.journal.security.keys import Cipher, conversation_key, has_key
from mapae.journal.state import RunState
from mapae.journal.tables import runs
from mapae.knowledge.law_articles import match_key
from mapae.knowledge.memory.forgetting import contains_word, run_text
from mapae.knowledge.memory.recall import PREFACE
from mapae.knowledge.memory.store import ForgottenValue, UserMemory, read_memory, update_memory
from mapae.users import User

_PURPOSE = b"withdrawn"


async def forget_conversation(journal: Journal, user: User, conversation: str) -> list[str]:
    """Delete what a conversation remembered. Return the other conversations that have copies."""
    memory, at = await read_memory(journal, user), await journal.latest_time()
    entries = [entry for slot in memory.slots.values() for entry in (*slot.former, slot.entry)]
    remembered = {
        match_key(entry.topic + entry.value): entry.forgotten(at)
        for entry in entries
        if entry.conversation == conversation
    }
    forgotten = [each for each in memory.forgotten if each.conversation == conversation]
    if not (remembered or forgotten or conversation in memory.withdrawn):
        return []

    def find_copies(connection: sa.Connection) -> dict[str, list[str]]:
        copied: dict[str, set[ForgottenValue]] = defaultdict(set)
        for log in _readable_runs(journal, connection, user) if remembered or forgotten else ():
            lines = {match_key(restore_values(log, line)) for line in recalled_entries(log.state)}
            copied[log.conversation].update(remembered[line] for line in lines & remembered.keys())
            # A forgotten value stays hidden even where the user typed it themselves.
            text = restore_values(log, run_text(log.state)) if forgotten else ""
            copied[log.conversation].update(f for f in forgotten if contains_word(text, f.text))
        return {
            name: [_encrypt(cipher, each) for each in values]
            for name, values in copied.items()
            if values and name != conversation and (cipher := _cipher(journal, connection, name))
        }

    def remove(memory: UserMemory) -> None:
        memory.slots = {
            k: s for k, s in memory.slots.items() if s.entry.conversation != conversation
        }
        memory.forgotten = [each for each in memory.forgotten if each.conversation != conversation]
        for slot in memory.slots.values():
            slot.former = [entry for entry in slot.former if entry.conversation != conversation]
        memory.withdrawn.pop(conversation, None)
        for name, values in copies.items():
            memory.withdrawn.setdefault(name, []).extend(values)

    copies = await journal.database.read(find_copies)
    await update_memory(journal, user, remove)
    return list(copies)


async def withdrawn_values(
    journal: Journal, memory: UserMemory, conversation: str
) -> list[ForgottenValue]:
    """Return the values from deleted conversations that this conversation must hide."""
    if conversation not in memory.withdrawn:
        return []
    cipher = await journal.database.read(lambda c: _cipher(journal, c, conversation))
    if cipher is None:
        return []
    found = []
    for value in memory.withdrawn[conversation]:
        with suppress(Tampered):  # it belongs to an expired conversation with the same id
            plain = cipher.decrypt(b64decode(value), _PURPOSE, "A memory")
            found.append(ForgottenValue.model_validate_json(plain))
    return found


def _readable_runs(journal: Journal, connection: sa.Connection, user: User) -> Iterator[RunLog]:
    query = sa.select(runs.c.id).filter_by(user=user.id, tenant=user.tenant)
    query = query.where(has_key(runs.c.conversation))
    for run in connection.scalars(query.order_by(runs.c.started)).all():
        with suppress(NotFound, Tampered):  # an unreadable run cannot reach a model either
            yield journal.read_run(connection, run)


def recalled_entries(state: RunState) -> list[str]:
    """Return the topic and value of each entry that a run got at its start or from `recall`."""
    texts = [note.text for note in state.started.notes]
    results = (call.result.result for call in state.calls.values() if call.result)
    texts += [result for result in results if isinstance(result, str)]
    lines = [line for text in texts if text.startswith(PREFACE) for line in text.split("\n")[1:]]
    return [line.partition(": ")[2] for line in lines]


def restore_values(log: RunLog, text: str) -> str:
    """Replace the placeholders in a text with their real values."""
    return re.sub(r"\[\w+\]", lambda name: log.pii_values.get(name[0], name[0]), text)


def _cipher(journal: Journal, connection: sa.Connection, conversation: str) -> Cipher | None:
    key = journal.keys.get(connection, conversation_key(conversation))
    return Cipher(key) if key else None


def _encrypt(cipher: Cipher, value: ForgottenValue) -> str:
    return b64encode(cipher.encrypt(value.model_dump_json().encode(), _PURPOSE)).decode()
