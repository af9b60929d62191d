"""Locates the master key and the rollback marks, which are kept outside the data folder."""

import os
from contextlib import suppress
from pathlib import Path

from mapae.errors import StorageError

KEY_FILE = "master.key"


def keys_folder(data: Path) -> Path:
    """Return a sibling of the data folder, so that copies of the data do not include the key."""
    return Path(f"{os.path.abspath(data)}-keys")  # noqa: PTH100 (a link is not followed)


def default_key_file(data: Path) -> Path:
    """Prefer a key that already exists inside the data folder."""
    inside = data / KEY_FILE
    return inside if os.path.lexists(inside) else keys_folder(data) / KEY_FILE


def check_new_key_lasts(data: Path, key: Path) -> None:
    """Refuse to create a key next to a mounted volume, where it would vanish with the container."""
    if key.parent == keys_folder(data) and data.is_mount() and not key.parent.exists():
        raise StorageError(
            f"The data folder {data} is a volume, and its key needs a lasting place outside it. "
            f"Mount one at {key.parent}, or set `storage.key`."
        )


def marks_folder(data: Path, key: Path) -> Path:
    """Keep the marks with the key, unless that is in the data folder or is read-only."""
    beside = key.parent / ".mapae-marks"
    is_outside = not key.resolve().is_relative_to(data.resolve())
    if is_outside and (os.path.lexists(beside) or os.access(key.parent, os.W_OK)):
        return beside
    return keys_folder(data) / beside.name


def make_private(folder: Path) -> None:
    """Create a folder that git ignores. A folder with the user's own files is left unchanged."""
    folder.mkdir(mode=0o700, parents=True, exist_ok=True)
    with suppress(OSError):  # it has its .gitignore, or is read-only
        if folder.name.startswith(".mapae") or not any(folder.iterdir()):
            with (folder / ".gitignore").open("x") as file:
                file.write("*\n")
