"""The master key, and the keys that it wraps. Destroying a key erases the data it encrypted."""

import base64
import hashlib
import logging
import os
from collections.abc import Callable, Iterable
from pathlib import Path

import sqlalchemy as sa
from cryptography.exceptions import InvalidTag
from cryptography.hazmat.primitives.ciphers.aead import AESGCM

from mapae.errors import StorageError, Tampered
from mapae.journal.database import execute_raw
from mapae.journal.security.folders import check_new_key_lasts, keys_folder, make_private
from mapae.journal.tables import (
    events,
    has_runs,
    hidden,
    keys,
    records,
    runs,
    search_terms,
    settings,
)
from mapae.whole_files import whole_file

DIGESTS = "digests"
"""The first key created. Its row also identifies the current master key."""

_BY_NAME = sa.select(keys.c.master, keys.c.wrapped).where(keys.c.name == sa.bindparam("name"))
_ADD = keys.insert()


class Cipher:
    def __init__(self, key: bytes) -> None:
        self._aes = AESGCM(key)

    def encrypt(self, plain: bytes, associated: bytes) -> bytes:
        nonce = os.urandom(12)
        return nonce + self._aes.encrypt(nonce, plain, associated)

    def decrypt(self, stored: bytes, associated: bytes, what: str) -> bytes:
        try:
            return self._aes.decrypt(stored[:12], stored[12:], associated)
        except (InvalidTag, ValueError):
            raise Tampered(f"{what} was changed after it was written.") from None


class Keys:
    """Stores wrapped keys. Methods that create or rewrap a key need a serial transaction."""

    def __init__(self, file: Path) -> None:
        self.file = file
        self._masters: dict[str, Cipher] = {}

    def first_use(self, connection: sa.Connection, data: Path) -> bytes:
        """Return the digest key, creating a master key only if the database is empty."""
        if (existing := self.get(connection, DIGESTS)) is not None:
            return existing
        if has_runs(connection):
            raise Tampered("The database holds runs but its keys were removed.")
        if not os.path.lexists(self.file):
            check_new_key_lasts(data, self.file)
            self.write_file([os.urandom(32)])
            if self.file.parent == keys_folder(data):
                logging.getLogger("mapae").warning(
                    "Made the master key %s. Nothing stored can be read without it: keep a copy, "
                    "apart from your backups.",
                    self.file,
                )
        return self._add(connection, DIGESTS, fingerprint(self.read_file()[0]))

    def get(self, connection: sa.Connection, name: str) -> bytes | None:
        for master, wrapped in execute_raw(connection, _BY_NAME, {"name": name}).fetchall():
            return self.unwrap(name, master, wrapped)
        return None

    def unwrap(self, name: str, master: str, wrapped: bytes) -> bytes:
        """Decrypt a row of the `keys` table."""
        return self._master(master).decrypt(wrapped, name.encode(), f"The key {name}")

    def get_or_make(self, connection: sa.Connection, name: str) -> bytes:
        if (existing := self.get(connection, name)) is not None:
            return existing
        [(current, _)] = execute_raw(connection, _BY_NAME, {"name": DIGESTS})
        return self._add(connection, name, current)

    def rewrap(self, connection: sa.Connection, master: bytes) -> None:
        """Wrap every key with `master`. The key file must already hold it and the old one."""
        new = fingerprint(master)
        for row in connection.execute(sa.select(keys)).all():
            name = row.name.encode()
            key = self._master(row.master).decrypt(row.wrapped, name, f"The key {row.name}")
            values = {"master": new, "wrapped": self._master(new).encrypt(key, name)}
            connection.execute(keys.update().where(keys.c.name == row.name), values)

    def read_file(self) -> list[bytes]:
        """Read the master keys, one per line. There are two only during a rotation."""
        try:
            masters = [base64.b64decode(line) for line in self.file.read_bytes().split()]
        except FileNotFoundError:
            raise StorageError(
                f"The database's key {self.file} is missing; put it back or set `storage.key`, "
                "since nothing stored can be read without it."
            ) from None
        except (OSError, ValueError) as error:
            raise StorageError(f"The key {self.file} cannot be read: {error}.") from error
        if not masters or any(len(master) != 32 for master in masters):
            raise StorageError(f"{self.file} does not hold a key (32 bytes in base64).")
        return masters

    def write_file(self, masters: list[bytes]) -> None:
        try:
            make_private(self.file.parent)
            write_durably(self.file, b"".join(base64.b64encode(m) + b"\n" for m in masters))
        except OSError as error:
            raise StorageError(
                f"The key {self.file} cannot be written: {error}. `storage.key` sets its place."
            ) from error

    def _add(self, connection: sa.Connection, name: str, master: str) -> bytes:
        key = os.urandom(32)
        wrapped = self._master(master).encrypt(key, name.encode())
        execute_raw(connection, _ADD, {"name": name, "master": master, "wrapped": wrapped})
        return key

    def _master(self, wanted: str) -> Cipher:
        if wanted not in self._masters:  # first use, or another process rotated the key
            self._masters = {fingerprint(master): Cipher(master) for master in self.read_file()}
        if wanted not in self._masters:
            raise StorageError(f"The key {self.file} does not match this database.")
        return self._masters[wanted]


def conversation_key(conversation: str) -> str:
    return f"conversation:{conversation}"


def has_key(conversation: sa.ColumnElement[str]) -> sa.Exists:
    """Return an SQL condition that the conversation in this column has not been erased."""
    return sa.exists().where(keys.c.name == conversation_key("") + conversation)


def pii_count_name(conversation: str) -> str:
    """Return the name of the setting that counts a conversation's masked values."""
    return f"masked values:{conversation}"


def records_key(space: str) -> str:
    return f"records:{space}"


def destroy(connection: sa.Connection, key_names: Iterable[str]) -> None:
    """Delete these keys, and the data that they encrypted."""
    for name in key_names:
        kind, _, of = name.partition(":")
        connection.execute(keys.delete().where(keys.c.name == name))
        if kind == "records":
            connection.execute(records.delete().where(records.c.space == of))
        else:
            its = sa.select(runs.c.id).where(runs.c.conversation == of)
            connection.execute(events.update().where(events.c.run.in_(its)).values(content=None))
            words = search_terms.c.run.in_(its) & ~search_terms.c.is_value
            connection.execute(search_terms.delete().where(words))
            connection.execute(hidden.delete().where(hidden.c.conversation == of))
            connection.execute(settings.delete().where(settings.c.name == pii_count_name(of)))
            connection.execute(records.delete().where(records.c.space == name))  # tables and files


def fingerprint(master: bytes) -> str:
    return hashlib.sha256(b"mapae master key" + master).hexdigest()[:16]


def write_durably(file: Path, data: bytes, put: Callable[[Path, Path], None] = os.replace) -> None:
    """Write a file atomically, with mode 0600 and fsync. `put=os.link` never overwrites."""
    with whole_file(file, 0o600, put) as opened:
        opened.write(data)
    sync_folder(file.parent)


def sync_folder(folder: Path) -> None:
    if os.name == "posix":
        handle = os.open(folder, os.O_RDONLY)
        try:
            os.fsync(handle)
        finally:
            os.close(handle)
