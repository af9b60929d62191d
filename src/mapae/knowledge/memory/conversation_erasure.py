"""Take a deleted conversation's memories out of the book, and hide them wherever they went.

Another conversation's copy cannot be cut out of its events. So the value is withdrawn there:
it is noted under that conversation's key, so the note lasts no longer than the copy.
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
from mapae.knowledge.memory.forgetting import holds, text_of
from mapae.knowledge.memory.recall import PREFACE
from mapae.knowledge.memory.store import ForgottenValue, UserMemory, read_memory, update_memory
from mapae.users import User
from mapae.values import to_text

_PURPOSE = b"withdrawn"


async def forget_conversation(journal: Journal, user: User, conversation: str) -> list[str]:
    """Returns the other conversations that hold something that was remembered in it."""
    book = await read_memory(journal, user)
    entries = [entry for slot in book.slots.values() for entry in (*slot.former, slot.entry)]
    made = {
        match_key(entry.topic + entry.value): entry.forgotten()
        for entry in entries
        if entry.conversation == conversation
    }
    forgotten = [each for each in book.forgotten if each.conversation == conversation]
    if not (made or forgotten or conversation in book.withdrawn):
        return []

    def find_copies(connection: sa.Connection) -> dict[str, list[str]]:
        held: dict[str, set[ForgottenValue]] = defaultdict(set)
        for log in _readable_runs(journal, connection, user) if made or forgotten else ():
            lines = {match_key(with_values(log, line)) for line in recalled(log.state)}
            held[log.conversation].update(made[line] for line in lines & made.keys())
            # What the user had asked to forget stays hidden also where they said it themselves.
            text = with_values(log, text_of(log.state)) if forgotten else ""
            held[log.conversation].update(f for f in forgotten if holds(text, f.text))
        return {
            name: [_encrypted(cipher, each) for each in values]
            for name, values in held.items()
            if values and name != conversation and (cipher := _cipher(journal, connection, name))
        }

    def remove(book: UserMemory) -> None:
        book.slots = {k: s for k, s in book.slots.items() if s.entry.conversation != conversation}
        book.forgotten = [each for each in book.forgotten if each.conversation != conversation]
        for slot in book.slots.values():
            slot.former = [entry for entry in slot.former if entry.conversation != conversation]
        book.withdrawn.pop(conversation, None)
        for name, values in copies.items():
            book.withdrawn.setdefault(name, []).extend(values)

    copies = await journal.database.read(find_copies)
    await update_memory(journal, user, remove)
    return list(copies)


async def withdrawn_from(
    journal: Journal, book: UserMemory, conversation: str
) -> list[ForgottenValue]:
    if conversation not in book.withdrawn:
        return []
    cipher = await journal.database.read(lambda c: _cipher(journal, c, conversation))
    if cipher is None:
        return []
    found = []
    for value in book.withdrawn[conversation]:
        with suppress(Tampered):  # of an earlier conversation by this name, which has expired
            plain = cipher.decrypt(b64decode(value), _PURPOSE, "A memory")
            found.append(ForgottenValue.model_validate_json(plain))
    return found


def _readable_runs(journal: Journal, connection: sa.Connection, user: User) -> Iterator[RunLog]:
    theirs = sa.select(runs.c.id).filter_by(user=user.id, tenant=user.tenant)
    theirs = theirs.where(has_key(runs.c.conversation))
    for run in connection.scalars(theirs.order_by(runs.c.started)).all():
        with suppress(NotFound, Tampered):  # what cannot be read reaches no model either
            yield journal.read_run(connection, run)


def recalled(state: RunState) -> list[str]:
    """The topic and the value of each entry that a run was given, at its start or by `recall`."""
    texts = [note.text for note in state.started.notes]
    texts += [to_text(call.result.result) for call in state.calls.values() if call.result]
    lines = [line for text in texts if text.startswith(PREFACE) for line in text.split("\n")[1:]]
    return [line.partition(": ")[2] for line in lines]


def with_values(log: RunLog, text: str) -> str:
    """With the values behind its placeholders."""
    return re.sub(r"\[\w+\]", lambda name: log.pii_values.get(name[0], name[0]), text)


def _cipher(journal: Journal, connection: sa.Connection, conversation: str) -> Cipher | None:
    key = journal.keys.get(connection, conversation_key(conversation))
    return Cipher(key) if key else None


def _encrypted(cipher: Cipher, value: ForgottenValue) -> str:
    return b64encode(cipher.encrypt(value.model_dump_json().encode(), _PURPOSE)).decode()
