"""Exports the audit trail as JSON Lines or CSV, and verifies a JSON Lines export.

A JSON Lines export has the events of whole runs, then their seals, then a signed trailer.
"""

import codecs
import csv
import hashlib
import json
import unicodedata
from collections.abc import Iterable, Iterator
from contextlib import suppress
from datetime import UTC, datetime, tzinfo
from itertools import groupby
from pathlib import Path
from typing import BinaryIO, Literal

from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey, Ed25519PublicKey
from pydantic_core import from_json

from mapae.audit.query import RUN_COLUMNS, Query, RunWithEvents, Trail, TrailEntry
from mapae.audit.seals import Seal, SealFolder, SignedLine, line_hash
from mapae.audit.verify import ChainVerifier, VerifyReport
from mapae.errors import Tampered, UsageError
from mapae.journal.events import now
from mapae.journal.security.hash_chain import StoredEvent
from mapae.values import JsonObject, escape_invisible

_ADDED_FIELDS = ',"requester":'
_SEAL_PREFIX, _TRAILER_PREFIX = b'{"type":"seal",', b'{"type":"export",'


class ExportTrailer(SignedLine):
    """An export's last line. It proves that no run was removed, which the seals alone cannot."""

    type: Literal["export"] = "export"
    format: Literal[1] = 1
    at: datetime
    query: JsonObject
    sha256: str
    """The hash of all earlier lines, without their line endings."""


def write_jsonl(
    file: BinaryIO,
    runs: Iterable[RunWithEvents],
    query: Query,
    folder: SealFolder,
    last: int,
    key: Ed25519PrivateKey,
    zone: tzinfo | None,
) -> int:
    """Write an export and return its run count. `last` is the last seal when the runs were read."""
    digest = hashlib.sha256()

    def write(line: bytes) -> None:
        digest.update(line)
        file.write(line + b"\n")

    earliest_start = now()
    exported: set[str] = set()
    for run, rows in runs:
        exported.add(run.id)
        earliest_start = min(earliest_start, datetime.fromtimestamp(run.started, UTC))
        for row in rows:
            write(_event_line(row, run.user, zone))

    is_unfiltered = query == Query()
    for number in range(1 if is_unfiltered else folder.first_since(earliest_start, last), last + 1):
        seal = None if is_unfiltered else folder.peek(number)
        if seal and seal.restored is None and exported.isdisjoint([*seal.heads, *seal.removed]):
            continue
        if line := folder.line(number):
            write(line if query.tenant is None else _excerpt(number, line, exported, key))
    write(ExportTrailer(at=now(), query=query.to_json(), sha256=digest.hexdigest()).sign(key))
    return len(exported)


def _excerpt(number: int, line: bytes, runs: set[str], key: Ed25519PrivateKey) -> bytes:
    """Sign a copy of a seal that names only these runs, as others may be another tenant's."""
    try:
        seal = Seal.read(line, key.public_key(), "")
    except Tampered:  # never sign a forged seal; this line fails verification, as the seal would
        return _SEAL_PREFIX + f'"number":{number},"damaged":true}}'.encode()
    return seal.changed(
        heads={run: head for run, head in seal.heads.items() if run in runs},
        removed=[run for run in seal.removed if run in runs],
        erased=[],
        deleted=[],
        excerpt_of=line_hash(line),
    ).sign(key)


def verify_export(path: Path, key: Ed25519PublicKey) -> VerifyReport:
    """Verify an export using only the public key."""
    with ChainVerifier() as verifier:
        digest, last = hashlib.sha256(), b""
        for _, line in _lines(path):
            digest.update(last)
            last = line
        if not last.startswith(_TRAILER_PREFIX):
            raise Tampered(f"{path} is cut short, or is not an export in JSON Lines.")
        trailer = ExportTrailer.read(last, key, "The export's last line")

        for number, line in _lines(path):
            if line.startswith(_SEAL_PREFIX):
                verifier.add_seal(
                    line, key, f"The seal on line {number}", allow_gaps=bool(trailer.query)
                )
        rows = (
            _parse_event_line(*each)
            for each in _lines(path)
            if not each[1].startswith((_SEAL_PREFIX, _TRAILER_PREFIX))
        )
        for run, run_rows in groupby(rows, lambda row: row.run):
            verifier.check_run(run, list(run_rows))
        if not trailer.query:
            verifier.check_no_run_missing()
        if digest.hexdigest() != trailer.sha256:
            raise Tampered("Lines of the export were removed, added or edited after it was signed.")
    return verifier.report


def _event_line(row: StoredEvent, requester: str, zone: tzinfo | None) -> bytes:
    """Append fields to the stored facts, whose bytes must not change: they are hashed."""
    more = json.dumps(requester)
    with suppress(ValueError, KeyError, TypeError):  # a damaged event is exported as it is
        at = datetime.fromisoformat(from_json(row.facts)["at"]).astimezone(zone)
        more += ',"local_time":' + json.dumps(at.isoformat(timespec="seconds"))
    more += f',"content_hash":"{row.content_hash.hex()}"'
    return f'{row.facts[:-1]}{_ADDED_FIELDS}{more},"hash":"{row.hash.hex()}"}}'.encode()


def _parse_event_line(number: int, line: bytes) -> StoredEvent:
    try:
        fields, facts = json.loads(line), line.decode().rpartition(_ADDED_FIELDS)[0] + "}"
        hashes = bytes.fromhex(fields["content_hash"]), bytes.fromhex(fields["hash"])
        return StoredEvent(str(fields["run"]), int(fields["seq"]), facts, *hashes, None)
    except (ValueError, KeyError, TypeError, RecursionError):
        raise Tampered(f"Line {number} of the export was edited.") from None


def _lines(path: Path) -> Iterator[tuple[int, bytes]]:
    try:
        with path.open("rb") as file:
            for number, raw in enumerate(file, 1):
                if line := raw.removeprefix(codecs.BOM_UTF8).strip():
                    yield number, line
    except OSError as error:
        raise UsageError(f"{path} cannot be read: {error.strerror}.") from error


def read_public_key(pem: bytes) -> Ed25519PublicKey:
    from cryptography.hazmat.primitives.serialization import load_pem_public_key

    with suppress(ValueError):
        if isinstance(key := load_pem_public_key(pem), Ed25519PublicKey):
            return key
    raise UsageError("That is not a public key as `mapae audit key` prints it.")


def write_csv(file: BinaryIO, trails: Iterable[Trail], zone: tzinfo | None) -> int:
    """Write a CSV and return its run count. Without a BOM, Korean Excel would read it as CP949."""
    table = csv.writer(codecs.getwriter("utf-8-sig")(file), quoting=csv.QUOTE_ALL)
    columns = list(TrailEntry.model_fields)[1:]
    table.writerow(["at", *RUN_COLUMNS, *columns])
    count = 0
    for run in trails:
        count += 1
        for entry in run.entries:
            at = entry.at.astimezone(zone).isoformat(" ", "seconds")
            values = [getattr(run, n) for n in RUN_COLUMNS] + [getattr(entry, n) for n in columns]
            table.writerow([at, *(_escape_cell(str(value)) for value in values)])
    return count


def _escape_cell(text: str) -> str:
    """Escape text that a spreadsheet would run as a formula."""
    first = unicodedata.normalize("NFKC", text.lstrip()[:1])
    is_formula = first in ("=", "+", "-", "@") or text[:1].isspace()
    return ("'" if is_formula else "") + escape_invisible(text)
