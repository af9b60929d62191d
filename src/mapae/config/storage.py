"""`storage:` says where the journal lives."""

from pydantic import Field

from mapae.config.base import Section


class StorageConfig(Section):
    url: str = Field("sqlite:///.mapae/mapae.db", repr=False)
    """A SQLite or PostgreSQL URL."""
    key: str = ""
    """The master key's file. By default in `FOLDER-keys`, beside the data folder `FOLDER`."""
    folder: str = ""
    """The data folder. By default the SQLite file's, and `.mapae` with PostgreSQL."""
