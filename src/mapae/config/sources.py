"""`sources:` says where tools come from."""

from mapae.config.base import Section


class SourceConfig(Section):
    python: str = ""
    """A Python file with `@tool` functions."""
    prefix: str = ""
    """Put before each tool's name, to resolve a clash."""
    only: list[str] | None = None
    """Take these tools and no others."""
