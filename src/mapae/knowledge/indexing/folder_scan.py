"""Lists a collection's files with their digests.

A file is hashed again when its size or times change.
"""

import hashlib
import os
import stat
import time
import unicodedata
from collections.abc import Collection, Iterator
from pathlib import Path
from typing import NamedTuple

from mapae.knowledge import readers
from mapae.knowledge.readers.base import UnreadableFile

MIN_CACHE_AGE_SECONDS = 2
"""Newer digests are not cached: within one clock tick, a file can change and keep its times."""

_SYSTEM_FILES = ("thumbs.db", "desktop.ini", "__macosx")


class SourceFile(NamedTuple):
    path: str
    digest: str = ""
    problem: str = ""


class FolderScanner:
    def __init__(self, root: Path, excluded: Collection[Path]) -> None:
        """`excluded` paths are skipped. They are the data folder and other collections."""
        self.root = root
        self.digests: dict[str, str] = {}
        """Cached content digests, keyed by a file's inode, size and times."""
        self._excluded = {str(other) for other in excluded if not root.is_relative_to(other)}

    def files(self) -> dict[str, SourceFile]:
        """Return the files by their paths relative to the root."""
        known, self.digests = self.digests, {}
        if self.root.is_file():
            return {_display_name(self.root.name): self._inspect(str(self.root), known)}
        start = len(str(self.root)) + 1
        return {
            _display_name(path[start:]): self._inspect(path, known)
            for path in self._walk(str(self.root))
        }

    def _walk(self, folder: str) -> Iterator[str]:
        with os.scandir(folder) as found:
            entries = sorted(found, key=lambda entry: entry.name)
        for entry in entries:
            hidden = entry.name.startswith((".", "~$")) or entry.name.lower() in _SYSTEM_FILES
            if hidden or entry.path in self._excluded:
                continue
            if entry.is_dir(follow_symlinks=False) and os.access(entry, os.R_OK | os.X_OK):
                yield from self._walk(entry.path)
            else:
                yield entry.path

    def _inspect(self, path: str, known: dict[str, str]) -> SourceFile:
        try:
            status = os.lstat(path)
            if stat.S_ISLNK(status.st_mode):
                status = self._resolve_link(path).stat()
            if not stat.S_ISREG(status.st_mode):
                raise UnreadableFile("it is neither a plain file nor a folder that can be opened")
            signature = f"{status.st_ino} {status.st_size} {status.st_mtime} {status.st_ctime}"
            readers.check(path, status.st_size)
            if not (digest := known.get(signature)):
                with Path(path).open("rb") as file:
                    digest = hashlib.file_digest(file, "sha256").hexdigest()
        except OSError as error:
            return SourceFile(path, problem=f"it cannot be opened ({error.strerror})")
        except UnreadableFile as error:
            return SourceFile(path, problem=str(error))
        if time.time() - status.st_ctime > MIN_CACHE_AGE_SECONDS:
            self.digests[signature] = digest
        return SourceFile(path, digest)

    def _resolve_link(self, link: str) -> Path:
        target = Path(os.path.realpath(link))
        if not target.is_relative_to(self.root) or any(map(target.is_relative_to, self._excluded)):
            raise UnreadableFile("it is a link that leads out of the collection")
        return target


def _display_name(path: str) -> str:
    """Return a path as readable text, composing the Hangul that macOS decomposes."""
    text = os.fsencode(path).decode(errors="backslashreplace")
    return unicodedata.normalize("NFC", text).replace(os.sep, "/")
