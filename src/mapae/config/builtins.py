"""`builtins:` sets up the built-in tools that need it."""

from pydantic import Field, field_validator

from mapae.config.base import Section


class FileReadConfig(Section):
    folder: str = Field(min_length=1)
    """The one folder that `file_read` may read."""
    page: int = Field(4000, ge=100)
    """Characters in one page of a long file."""
    encoding: str = "utf-8-sig"
    """How the files are saved, such as `cp949`."""

    @field_validator("encoding")
    @classmethod
    def _known(cls, encoding: str) -> str:
        try:
            "a".encode(encoding)
        except LookupError:
            raise ValueError("expected an encoding such as utf-8 or cp949") from None
        return encoding


class BuiltinsConfig(Section):
    file_read: FileReadConfig | None = None
    """Without it there is no `file_read`."""
