"""Creates or upgrades the database schema with Alembic. Imported only when that is needed."""

from pathlib import Path

from alembic import command
from alembic.config import Config
from alembic.util import CommandError
from sqlalchemy import Connection

from mapae.errors import StorageError
from mapae.journal.tables import metadata


def create(connection: Connection) -> None:
    """Create the current schema directly, which is quicker than running every migration."""
    metadata.create_all(connection, checkfirst=False)
    command.stamp(_config(connection), "head")


def upgrade(connection: Connection) -> None:
    try:
        command.upgrade(_config(connection), "head")
    except CommandError as error:
        raise StorageError(f"The database is from a newer Mapae ({error}).") from error


def _config(connection: Connection) -> Config:
    config = Config(attributes={"connection": connection})
    config.set_main_option("script_location", str(Path(__file__).parent).replace("%", "%%"))
    return config
