"""Stores a conversation's real values by placeholder.

All runs of a conversation in one process share one table. The database keeps a count of its rows,
so one lookup shows whether another process has added any.
"""

from itertools import islice

import sqlalchemy as sa

from mapae.journal.database import execute_raw
from mapae.journal.security.keys import Cipher, pii_count_name
from mapae.journal.tables import hidden, settings
from mapae.values import Placeholders

_COUNTER = sa.bindparam("counter", type_=sa.Text)
_ITS_ROWS = hidden.c.conversation == sa.bindparam("this", type_=sa.Text)
_ROWS = sa.select(hidden.c.placeholder, hidden.c.value).where(_ITS_ROWS)


def count_of(conversation: sa.ColumnElement[str]) -> sa.ColumnElement[int]:
    """Return an expression for the number of a conversation's stored values."""
    stored = sa.select(sa.cast(settings.c.value, sa.Integer)).where(
        settings.c.name == sa.literal(pii_count_name("")).concat(conversation)
    )
    # The count is stored with the first new value. Conversations from 0.1.0 have none.
    counted = sa.select(sa.func.count()).where(hidden.c.conversation == conversation)
    return sa.func.coalesce(stored.scalar_subquery(), counted.scalar_subquery())


_COUNT = sa.select(count_of(sa.bindparam("this", type_=sa.Text)))
_LOCK_COUNT = sa.text(
    "INSERT INTO settings (name, value) VALUES (:counter, '')"
    " ON CONFLICT (name) DO UPDATE SET value = settings.value"
)
_GET_COUNT = sa.select(settings.c.value).where(settings.c.name == _COUNTER)
_SET_COUNT, _ADD = settings.update().where(settings.c.name == _COUNTER), hidden.insert()


class PiiValues(Placeholders):
    """New entries are stored with the next event of any run in the conversation."""

    def __init__(self, conversation: str, cipher: Cipher | None) -> None:
        super().__init__()
        self._conversation, self._cipher = conversation, cipher
        self._counter = {"counter": pii_count_name(conversation)}
        self._stored: set[str] = set()
        self._stored_until = 0
        """Every entry before this position is stored."""

    @property
    def unsaved_count(self) -> int:
        return len(self) - len(self._stored) if self._cipher else 0

    def sync(self, connection: sa.Connection, expected: int | None = None) -> bool:
        """Add the values that others have stored. Return False if the database disagrees.

        That happens after a restore, or if two processes chose one placeholder for two values.
        `expected` is the count, if the caller has just read it.
        """
        known, names = len(self._stored), {"this": self._conversation}
        if self._cipher is None or expected == known:
            return True
        [(count,)] = execute_raw(connection, _COUNT, names).fetchall()
        if count > known:
            return self._load(connection) <= len(self._stored)
        return bool(count == known)

    def write(
        self, connection: sa.Connection, run: str, seq: int, limit: int | None = None
    ) -> list[str]:
        """Store the unsaved entries. Pass the result to `mark_stored` after the commit."""
        if not (self._cipher and self.unsaved_count):
            return []
        execute_raw(connection, _LOCK_COUNT, self._counter)
        [(stored_count,)] = execute_raw(connection, _GET_COUNT, self._counter).fetchall()
        if stored_count != str(count := len(self._stored)):
            count = self._load(connection)
        new, encrypt = self._unsaved(limit), self._cipher.encrypt
        place = {"conversation": self._conversation, "run": run, "seq": seq}
        rows = [
            place | {"placeholder": name, "value": encrypt(self[name].encode(), name.encode())}
            for name in new
        ]
        if rows:
            execute_raw(connection, _ADD, *rows)
        execute_raw(connection, _SET_COUNT, self._counter | {"value": str(count + len(new))})
        return new

    def mark_stored(self, placeholders: list[str]) -> None:
        self._stored.update(placeholders)

    def _unsaved(self, limit: int | None = None) -> list[str]:
        start = self._stored_until
        latest = self.after(start)
        unsaved = list(islice((name for name in latest if name not in self._stored), limit))
        self._stored_until = start + (latest.index(unsaved[0]) if unsaved else len(latest))
        return unsaved

    def _load(self, connection: sa.Connection) -> int:
        """Add the stored values that are not known yet, and return the number of rows."""
        assert self._cipher
        rows = execute_raw(connection, _ROWS, {"this": self._conversation}).fetchall()
        for name, stored in rows:
            if name not in self._stored:
                value = self._cipher.decrypt(stored, name.encode(), "A masked value").decode()
                if self.setdefault(name, value) == value:
                    self._stored.add(name)
        return len(rows)
