"""Where the master key and the journal's mark are kept: outside the data folder."""

import os
from contextlib import suppress
from pathlib import Path

from mapae.errors import StorageError

KEY_FILE = "master.key"


def keys_folder(data: Path) -> Path:
    """Beside the data folder, so that it moves with the project and is in no copy of the data."""
    return Path(f"{os.path.abspath(data)}-keys")  # noqa: PTH100 (a link is not followed)


def default_key_file(data: Path) -> Path:
    """A data folder that holds its key keeps using it."""
    inside = data / KEY_FILE
    return inside if os.path.lexists(inside) else keys_folder(data) / KEY_FILE


def check_new_key_lasts(data: Path, key: Path) -> None:
    """Beside a container's volume is the container's own disk, which goes when it does."""
    if key.parent == keys_folder(data) and data.is_mount() and not key.parent.exists():
        raise StorageError(
            f"The data folder {data} is a volume, and its key needs a lasting place outside it. "
            f"Mount one at {key.parent}, or set `storage.key`."
        )


def marks_folder(data: Path, key: Path) -> Path:
    """With the key, unless that is in the data folder or on a read-only mount."""
    beside = key.parent / ".mapae-marks"
    is_outside = not key.resolve().is_relative_to(data.resolve())
    if is_outside and (os.path.lexists(beside) or os.access(key.parent, os.W_OK)):
        return beside
    return keys_folder(data) / beside.name


def make_private(folder: Path) -> None:
    """Make a folder that git ignores. One that holds the user's own files is left as it is."""
    folder.mkdir(mode=0o700, parents=True, exist_ok=True)
    with suppress(OSError):  # it has its .gitignore, or is read-only
        if folder.name.startswith(".mapae") or not any(folder.iterdir()):
            with (folder / ".gitignore").open("x") as file:
                file.write("*\n")
