"""A backup is one SQLite file, whatever the database: every table at one moment, and the seals."""

import shutil
import tempfile
from collections.abc import AsyncIterator
from contextlib import aclosing, asynccontextmanager
from pathlib import Path

import sqlalchemy as sa

from mapae.audit.sealer import Sealer, latest
from mapae.audit.storage import copy_tables, open_database, stored_at
from mapae.config import Config
from mapae.errors import UsageError
from mapae.journal.database import Database
from mapae.journal.journal import Journal
from mapae.users import User

seal_files = sa.Table(
    "seal_files",
    sa.MetaData(),
    sa.Column("number", sa.Integer, primary_key=True),
    sa.Column("line", sa.LargeBinary, nullable=False),
)


def _url(file: Path) -> str:
    return sa.URL.create("sqlite", database=str(file.absolute())).render_as_string()


async def backup(config: Config, sealer: Sealer, file: Path, by: User) -> None:
    if file.exists():
        raise UsageError(f"{file} exists already; name a new file for the backup.")
    journal = sealer.journal

    def copy(target: sa.Connection) -> None:
        copy_tables(journal.database, target)
        seal_files.create(target)
        for number in range(1, latest(target).number + 1):
            if line := sealer.folder.line(number):
                target.execute(seal_files.insert(), {"number": number, "line": line})

    try:
        with tempfile.TemporaryDirectory(dir=file.parent, prefix=".") as folder:
            await journal.administer(by, "backup")
            await sealer.seal()
            draft = Path(folder, "backup")
            draft.touch(0o600)
            async with open_database(stored_at(config, url=_url(draft))) as database:
                await database.write(copy)
            draft.rename(file)
    except OSError as error:
        raise UsageError(f"{file} cannot be written: {error.strerror}.") from error


@asynccontextmanager
async def open_copy(config: Config, file: Path, beside: Database) -> AsyncIterator[Journal]:
    """The backup as a journal that may be changed, at today's schema. The file stays as it is."""
    with tempfile.TemporaryDirectory(dir=beside.folder, prefix=".") as scratch:
        try:
            copy = shutil.copyfile(file, Path(scratch, "backup"))
        except OSError as error:
            raise UsageError(f"{file} cannot be read: {error.strerror}.") from error
        engine = sa.create_engine(_url(copy), poolclass=sa.NullPool)
        try:
            is_backup = sa.inspect(engine).has_table(seal_files.name)
        except sa.exc.DatabaseError:
            is_backup = False
        if not is_backup:
            raise UsageError(f"{file} is damaged, or was not made by `mapae backup`.")
        its_config = stored_at(config, url=_url(copy), key=str(beside.key_file.absolute()))
        async with aclosing(await Journal.open(its_config)) as journal:
            yield journal
