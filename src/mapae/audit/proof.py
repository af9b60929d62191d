"""The checks that need no secret: the chain of seals, and each run's chain against them."""

import sqlite3
from collections.abc import Sequence
from dataclasses import asdict, dataclass, field
from typing import Self

from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PublicKey
from pydantic_core import from_json

from mapae.audit.seals import Seal, hash_of
from mapae.errors import Tampered
from mapae.journal import chain
from mapae.values import JsonObject


@dataclass
class Report:
    fault: str = ""
    """The first one found. The counts are of what was checked before it."""
    runs: int = 0
    events: int = 0
    seals: int = 0
    unsealed: int = 0
    """Events that no seal covers yet."""
    notes: list[str] = field(default_factory=list)

    @property
    def ok(self) -> bool:
        return not self.fault

    def to_json(self) -> JsonObject:
        return {"ok": self.ok, **asdict(self)}


class Proof:
    """Give it the seals in order, then the runs. What the seals say is kept on disk.

    A `Tampered` ends its `with` block, and becomes the report's fault.
    """

    def __init__(self) -> None:
        self.report = Report()
        self._last = (0, "")
        """The number and the hash of the last seal."""
        self._said = sqlite3.connect("")
        self._said.executescript(
            "CREATE TABLE heads (run, seal, seq, hash, PRIMARY KEY (run, seal)) WITHOUT ROWID;"
            "CREATE TABLE erased (name PRIMARY KEY) WITHOUT ROWID"
        )

    def __enter__(self) -> Self:
        return self

    def __exit__(self, kind: object, error: BaseException | None, trace: object) -> bool:
        self._said.close()
        if isinstance(error, Tampered):
            self.report.fault = str(error)
        return isinstance(error, Tampered)

    def add_seal(
        self, line: bytes, key: Ed25519PublicKey, what: str, *, may_skip: bool = False
    ) -> None:
        seal = Seal.read(line, key, what)
        number, previous = self._last
        if seal.number == number + 1 and seal.previous != previous:
            raise Tampered(f"Seal {seal.number} does not follow from seal {number}.")
        if seal.number <= number or (seal.number > number + 1 and not may_skip):
            raise Tampered(f"Seal {number + 1} is missing: seal {seal.number} is in its place.")
        if seal.restored is not None:
            self._said.execute("DELETE FROM heads")
            self.report.notes.append(
                f"A backup was restored on {seal.at:%Y-%m-%d %H:%M} UTC (seal {seal.number}). "
                f"Events between seal {seal.restored} and then are not in this journal."
            )
        heads = ((run, seal.number, *head) for run, head in seal.heads.items())
        self._said.executemany("INSERT INTO heads VALUES (?, ?, ?, ?)", heads)
        self._said.executemany("DELETE FROM heads WHERE run = ?", zip(seal.removed))
        self._said.executemany("INSERT OR IGNORE INTO erased VALUES (?)", zip(seal.erased))
        self._last = (seal.number, hash_of(line))
        self.report.seals += 1

    def check_run(self, run: str, rows: Sequence[chain.Stored]) -> int:
        """Returns how many of its events are sealed."""
        previous = chain.START
        for seq, row in enumerate(rows, 1):
            if row.seq != seq or chain.link(previous, row.facts, row.content_hash) != row.hash:
                raise Tampered(f"Event {seq} of run {run} {_what_became_of(seq, rows)}.")
            previous = row.hash
        sealed = 0
        query = "SELECT seal, seq, hash FROM heads WHERE run = ? ORDER BY seal"
        for seal, sealed, hash in self._said.execute(query, [run]).fetchall():
            if not rows:
                raise Tampered(_deleted(run, seal))
            if sealed > len(rows):
                raise Tampered(
                    f"The tail of run {run} was cut: it has {len(rows)} events, "
                    f"and seal {seal} has {sealed}."
                )
            if rows[sealed - 1].hash.hex() != hash:
                raise Tampered(
                    f"Run {run} was edited: its events up to {sealed} are not those of seal {seal}."
                )
        self._said.execute("DELETE FROM heads WHERE run = ?", [run])
        self.report.runs += 1
        self.report.events += len(rows)
        self.report.unsealed += len(rows) - sealed
        return sealed

    def check_none_is_left(self) -> None:
        if left := self._said.execute("SELECT run, seal FROM heads ORDER BY seal").fetchone():
            raise Tampered(_deleted(*left))

    def was_erased(self, key_name: str) -> bool:
        query = "SELECT 1 FROM erased WHERE name = ?"
        return self._said.execute(query, [key_name]).fetchone() is not None


def _deleted(run: str, seal: int) -> str:
    return f"Run {run} was deleted: seal {seal} has it, and retention did not remove it."


def _what_became_of(seq: int, rows: Sequence[chain.Stored]) -> str:
    try:
        claimed = [from_json(row.facts)["seq"] for row in rows]
    except (ValueError, KeyError, TypeError):
        return "was edited"
    if seq not in claimed:
        return (
            "was removed"
            if claimed[seq - 1] == seq + 1 or rows[seq - 1].seq > seq
            else "was edited"
        )
    return "was edited" if claimed[seq - 1] == seq else "was reordered"
