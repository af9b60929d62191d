"""Saves the files that runs have made."""

import os
from itertools import count
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Option

from mapae.cli.context import Cli
from mapae.cli.options import UserName
from mapae.errors import UsageError
from mapae.whole_files import whole_file

if TYPE_CHECKING:
    from mapae.runtime import Runtime


async def download(
    cli: Cli,
    id: Annotated[str, Argument(metavar="FILE", help="The id that was printed with the answer.")],
    save: Annotated[Path, Option("--save", metavar="FOLDER", help="Where to write it.")] = Path(),
    reason: Annotated[
        str,
        Option("--reason", metavar="TEXT", help="Get personal data in full. This needs a role."),
    ] = "",
    user: UserName = None,
) -> None:
    """Save a file that a run made. The download is recorded."""
    make_folder(save)
    async with cli.runtime() as runtime:
        path = await save_file(cli, runtime, id, save, user, reason)
    cli.out.record({"id": id, "path": str(path)})


def make_folder(folder: Path) -> None:
    try:
        folder.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise UsageError(f"The folder {folder} cannot be made: {error.strerror}.") from error


async def save_file(
    cli: Cli, runtime: "Runtime", id: str, folder: Path, user: str | None, reason: str = ""
) -> Path:
    """Write a file that only its owner can read. It never replaces another."""
    file = await runtime.download(id, user, reason=reason)
    first = folder / file.name
    paths = (first.with_stem(f"{first.stem}-{n}") if n > 1 else first for n in count(1))
    path = next(path for path in paths if not os.path.lexists(path))
    try:
        with whole_file(path, 0o600) as opened:
            opened.write(file.data)
    except OSError as error:
        raise UsageError(f"{path} cannot be written: {error.strerror}.") from error
    cli.out.line(f"Saved {path}")
    return path
