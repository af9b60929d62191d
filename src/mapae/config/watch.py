"""Notices edits to a config's file, and to the files that it takes values from."""

import asyncio
import hashlib
from pathlib import Path

from mapae.config.document import MAX_BYTES
from mapae.config.load import load
from mapae.config.schema import Config
from mapae.errors import ConfigError

SETTLE_SECONDS = 0.25
"""A file that is half written may be valid, and lack its limits. So it must first stand still."""
MAX_SETTLES = 20

Contents = dict[Path, bytes | None]
"""Compared whole, since two edits can leave a file's size and times the same."""


class ConfigFile:
    def __init__(self, path: str | Path) -> None:
        self.path = Path(path).expanduser().absolute()
        self.seen: Contents = {self.path: _content(self.path)}
        """As they were when last judged, valid or not."""

    def first_load(self) -> Config:
        config = load(self.path)
        self.seen = _with_included(self.seen, config)
        return config

    def is_edited(self) -> bool:
        return self._contents() != self.seen

    async def settled(self) -> Contents:
        """The contents, once they have stopped changing. It gives up on a file that never does."""
        contents = self._contents()
        for _ in range(MAX_SETTLES if contents != self.seen else 0):
            await asyncio.sleep(SETTLE_SECONDS)
            before, contents = contents, self._contents()
            if contents == before:
                break
        return contents

    async def load(self, contents: Contents) -> Config:
        """The config that these contents give. The files that it names are added to them."""
        config = await asyncio.to_thread(load, self.path)
        if self._contents() != contents:
            raise ConfigError(f"{self.path.name} is still being written.")
        contents |= _with_included(contents, config)
        return config

    def sha256(self, contents: Contents) -> str:
        return hashlib.sha256(contents[self.path] or b"").hexdigest()

    def _contents(self) -> Contents:
        return {file: _content(file) for file in self.seen}


def _with_included(contents: Contents, config: Config) -> Contents:
    return {file: _content(file) for file in config.included_files} | contents


def _content(file: Path) -> bytes | None:
    """None for what is missing or unreadable, and for a pipe, which can be read only once."""
    try:
        if not file.is_file():
            return None
        with file.open("rb") as stream:
            return stream.read(min(file.stat().st_size, MAX_BYTES) + 1)
    except OSError:
        return None
