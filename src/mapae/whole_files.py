"""Writes a file whole or not at all, so that a full disk or an interrupt leaves no cut file."""

import os
import secrets
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import BinaryIO


def put_new(draft: Path, file: Path) -> None:
    """Rename a draft without replacing anything, also on a file system that has no hard links."""
    file.touch(exist_ok=False)
    try:
        draft.replace(file)
    except OSError:
        file.unlink()
        raise


@contextmanager
def whole_file(
    file: Path, mode: int = 0o666, put: Callable[[Path, Path], object] = put_new
) -> Iterator[BinaryIO]:
    """Open a hidden draft. If the block succeeds, it is synced and `put` gives it the name."""
    draft = file.parent / f".{secrets.token_hex(8)}"
    opened = open(draft, "xb", opener=lambda path, flags: os.open(path, flags, mode))  # noqa: SIM115
    try:
        with opened:
            yield opened
            opened.flush()
            os.fsync(opened.fileno())
        put(draft, file)
    finally:
        draft.unlink(missing_ok=True)
