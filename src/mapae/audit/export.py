"""An export in JSON Lines: whole runs, then their seals, then a signed last line."""

import hashlib
import json
from codecs import BOM_UTF8
from collections.abc import Iterable, Iterator
from contextlib import suppress
from datetime import UTC, datetime
from itertools import groupby
from pathlib import Path
from typing import BinaryIO, Literal

from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey, Ed25519PublicKey

from mapae.audit.query import Query, RunWithEvents
from mapae.audit.seals import SealFolder, SignedLine
from mapae.audit.verify import ChainVerifier, VerifyReport
from mapae.errors import Tampered, UsageError
from mapae.journal.events import now
from mapae.journal.security.hash_chain import StoredEvent
from mapae.values import JsonObject

_PROOF = ',"requester":'
_SEAL, _END = b'{"type":"seal",', b'{"type":"export",'


class ExportTrailer(SignedLine):
    """It shows that no run was taken out of the file, which the seals alone cannot."""

    type: Literal["export"] = "export"
    format: Literal[1] = 1
    at: datetime
    query: JsonObject
    sha256: str
    """Of all the lines before it, without their line ends."""


def write_jsonl(
    file: BinaryIO,
    runs: Iterable[RunWithEvents],
    query: Query,
    folder: SealFolder,
    last: int,
    key: Ed25519PrivateKey,
) -> int:
    """`last` is the number of the last seal when the runs were read."""
    digest = hashlib.sha256()

    def write(line: bytes) -> None:
        digest.update(line)
        file.write(line + b"\n")

    began = now()
    exported: set[str] = set()
    for run, rows in runs:
        exported.add(run.id)
        began = min(began, datetime.fromtimestamp(run.started, UTC))
        for row in rows:
            write(_event_line(row, run.user))

    is_whole = query == Query()
    for number in range(1 if is_whole else folder.first_since(began, last), last + 1):
        seal = None if is_whole else folder.peek(number)
        if seal and seal.restored is None and exported.isdisjoint([*seal.heads, *seal.removed]):
            continue
        if line := folder.line(number):
            write(line)
    write(ExportTrailer(at=now(), query=query.to_json(), sha256=digest.hexdigest()).sign(key))
    return len(exported)


def verify_export(path: Path, key: Ed25519PublicKey) -> VerifyReport:
    """It needs no config, no database and no secret."""
    with ChainVerifier() as proof:
        digest, last = hashlib.sha256(), b""
        for _, line in _lines(path):
            digest.update(last)
            last = line
        if not last.startswith(_END):
            raise Tampered(f"{path} is cut short, or is not an export in JSON Lines.")
        end = ExportTrailer.read(last, key, "The export's last line")

        for number, line in _lines(path):
            if line.startswith(_SEAL):
                proof.add_seal(line, key, f"The seal on line {number}", may_skip=bool(end.query))
        rows = (_stored(*each) for each in _lines(path) if not each[1].startswith((_SEAL, _END)))
        for run, its in groupby(rows, lambda row: row.run):
            proof.check_run(run, list(its))
        if not end.query:
            proof.check_none_is_left()
        if digest.hexdigest() != end.sha256:
            raise Tampered("Lines of the export were removed, added or edited after it was signed.")
    return proof.report


def _event_line(row: StoredEvent, requester: str) -> bytes:
    """The facts byte for byte, since the hash covers them as stored, and three more fields."""
    more = f'{json.dumps(requester)},"content_hash":"{row.content_hash.hex()}"'
    return f'{row.facts[:-1]}{_PROOF}{more},"hash":"{row.hash.hex()}"}}'.encode()


def _stored(number: int, line: bytes) -> StoredEvent:
    try:
        fields, facts = json.loads(line), line.decode().rpartition(_PROOF)[0] + "}"
        hashes = bytes.fromhex(fields["content_hash"]), bytes.fromhex(fields["hash"])
        return StoredEvent(str(fields["run"]), int(fields["seq"]), facts, *hashes, None)
    except (ValueError, KeyError, TypeError, RecursionError):
        raise Tampered(f"Line {number} of the export was edited.") from None


def _lines(path: Path) -> Iterator[tuple[int, bytes]]:
    try:
        with path.open("rb") as file:
            for number, raw in enumerate(file, 1):
                if line := raw.removeprefix(BOM_UTF8).strip():
                    yield number, line
    except OSError as error:
        raise UsageError(f"{path} cannot be read: {error.strerror}.") from error


def read_public_key(pem: bytes) -> Ed25519PublicKey:
    from cryptography.hazmat.primitives.serialization import load_pem_public_key

    with suppress(ValueError):
        if isinstance(key := load_pem_public_key(pem), Ed25519PublicKey):
            return key
    raise UsageError("That is not a public key as `mapae audit key` prints it.")
