"""Detects a damaged run as it is read, and remembers a failed verification."""

import json
import re
from collections.abc import Sequence
from datetime import datetime
from typing import Any

import sqlalchemy as sa

from mapae.audit.database import get_setting, set_setting
from mapae.errors import Tampered
from mapae.journal.events import now
from mapae.journal.journal import RUN_ID
from mapae.journal.security import hash_chain
from mapae.journal.security.keys import Cipher, Keys, conversation_key
from mapae.journal.tables import settings
from mapae.values import Frozen, JsonObject

_SETTING = "failed_verification"


class FailedVerification(Frozen):
    at: datetime
    fault: str

    @property
    def run(self) -> str:
        """The id of the run that the fault names, if it names one."""
        found = re.search(rf"\b{RUN_ID}\b", self.fault)
        return found[0] if found else ""


def failed_verification(connection: sa.Connection) -> FailedVerification | None:
    stored = get_setting(connection, _SETTING)
    return FailedVerification.model_validate_json(stored) if stored else None


def store_verdict(connection: sa.Connection, fault: str) -> None:
    """Keep a verification's fault until a later verification passes."""
    if fault:
        failed = FailedVerification(at=now(), fault=fault)
        set_setting(connection, _SETTING, failed.model_dump_json())
    else:
        connection.execute(settings.delete().where(settings.c.name == _SETTING))


class DamageCheck:
    """Checks one run at a time, without the seals. It also trusts the last verification."""

    def __init__(self, connection: sa.Connection, keys: Keys) -> None:
        self._connection = connection
        self._keys = keys
        self._failed = failed_verification(connection)

    def is_damaged(self, run: Any, rows: Sequence[hash_chain.StoredEvent]) -> bool:
        """`rows` may go beyond `run.seq`, if events were added between the two reads."""
        if not 0 < run.seq <= len(rows) or rows[run.seq - 1].hash != run.hash:
            return True
        try:
            key = self._keys.get(self._connection, conversation_key(run.conversation))
            cipher, previous = Cipher(key) if key else None, hash_chain.START
            for row in rows:
                if hash_chain.link(previous, row.facts, row.content_hash) != row.hash:
                    return True
                if cipher:  # this fails for edited facts even if the hashes were recomputed
                    cipher.decrypt(row.content or b"", previous + row.facts.encode(), "An event")
                previous = row.hash
            started, *_ = (json.loads(row.facts) for row in rows)
        except (Tampered, ValueError):
            return True
        return self.differs(run, started)

    def differs(self, run: Any, started: JsonObject) -> bool:
        """Check a run whose chain is sound against its index row and the last verification."""
        if self._failed and self._failed.run == run.id:
            return True
        indexed = {"run": run.id, "user": run.user, "tenant": run.tenant, "agent": run.agent}
        return any(started.get(name) != value for name, value in indexed.items())
