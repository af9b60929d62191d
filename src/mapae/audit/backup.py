"""A backup is one SQLite file, whatever the database: every table at one moment, and the seals."""

import shutil
import tempfile
from collections.abc import AsyncIterator
from contextlib import aclosing, asynccontextmanager
from pathlib import Path

import sqlalchemy as sa

from mapae.audit.sealer import Sealer, latest
from mapae.audit.storage import begin_snapshot, copy_tables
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


def stored_at(config: Config, url: str, key: Path) -> Config:
    storage = config.storage.model_copy(update={"url": url, "key": str(key.absolute())})
    return config.model_copy(update={"storage": storage})


def sqlite_url(file: Path) -> str:
    return sa.URL.create("sqlite", database=str(file.absolute())).render_as_string()


async def backup(config: Config, sealer: Sealer, file: Path, by: User) -> None:
    if file.exists():
        raise UsageError(f"{file} exists already; name a new file for the backup.")
    journal = sealer.journal

    def copy(target: sa.Connection) -> None:
        with journal.database.engine.connect() as source:
            begin_snapshot(source)
            copy_tables(source, target)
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
            database = Database(stored_at(config, sqlite_url(draft), journal.keys.file))
            async with aclosing(database):
                await database.migrate()
                await database.write(copy)
            draft.rename(file)
    except OSError as error:
        raise UsageError(f"{file} cannot be written: {error.strerror}.") from error


@asynccontextmanager
async def open_copy(config: Config, file: Path, folder: Path, key: Path) -> AsyncIterator[Journal]:
    """The backup as a journal that may be changed, at today's schema. The file stays as it is."""
    with tempfile.TemporaryDirectory(dir=folder, prefix=".") as scratch:
        try:
            copy = shutil.copyfile(file, Path(scratch, "backup"))
        except OSError as error:
            raise UsageError(f"{file} cannot be read: {error.strerror}.") from error
        engine = sa.create_engine(sqlite_url(copy), poolclass=sa.NullPool)
        try:
            is_backup = sa.inspect(engine).has_table(seal_files.name)
        except sa.exc.DatabaseError:
            is_backup = False
        if not is_backup:
            raise UsageError(f"{file} is damaged, or was not made by `mapae backup`.")
        async with aclosing(
            await Journal.open(stored_at(config, sqlite_url(copy), key))
        ) as journal:
            yield journal
