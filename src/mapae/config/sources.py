"""`sources:` says where tools come from."""

from typing import Self

from pydantic import Field, model_validator

from mapae.config.base import Section

KINDS = ("python",)


class SourceConfig(Section):
    python: str = ""
    """A Python file with `@tool` functions."""
    prefix: str = Field("", pattern=r"^[A-Za-z0-9_-]*$")
    """Put before each tool's name, to resolve a clash."""
    only: list[str] | None = None
    """Take these tools and no others. The names are the source's own, without the prefix."""

    @property
    def kind(self) -> str:
        return next(kind for kind in KINDS if getattr(self, kind))

    @model_validator(mode="after")
    def _one_kind(self) -> Self:
        if sum(bool(getattr(self, kind)) for kind in KINDS) != 1:
            raise ValueError(f"a source needs exactly one of the keys {', '.join(KINDS)}")
        return self
