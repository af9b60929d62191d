"""`builtins:` sets up the built-in tools that need it."""

from typing import Literal, Self

from pydantic import Field, field_validator, model_validator

from mapae.config.base import Address, Section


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


class WebSearchConfig(Section):
    provider: Literal["serper", "searxng"]
    """`serper` or `searxng`."""
    url: Address | None = None
    """Where it is. Serper's own address by default."""
    api_key: str = Field("", repr=False, pattern=r"^[!-~]*$")
    """Serper's key."""
    language: str = ""
    """Such as `ko`."""
    results: int = Field(5, ge=1, le=20)
    """How many the model reads."""

    @model_validator(mode="after")
    def _complete(self) -> Self:
        needed = "api_key" if self.provider == "serper" else "url"
        if not getattr(self, needed):
            raise ValueError(f"{self.provider} needs `{needed}`")
        return self


class BuiltinsConfig(Section):
    file_read: FileReadConfig | None = None
    """Without it there is no `file_read`."""
    web_search: WebSearchConfig | None = None
    """Without it there is no `web_search`."""
