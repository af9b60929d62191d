"""Where a file's values were written, so that an error found later can name the line."""

from collections.abc import Iterable
from dataclasses import dataclass, field
from pathlib import Path

from mapae.errors import ConfigError, nearest

Place = tuple[str | int, ...]
"""Such as ("agents", "default", "tools", 0)."""


@dataclass
class Places:
    file: Path | None = None
    """None for a config that was built in code."""
    lines: dict[Place, int] = field(default_factory=dict)
    included: set[str] = field(default_factory=set)
    """Each PATH of a `${file:PATH}`."""

    def path(self, relative: str | Path) -> Path:
        """Relative to the file, or to the working folder without one."""
        return (self.file.parent if self.file else Path.cwd()) / Path(relative).expanduser()

    def error(self, place: Place, problem: str) -> ConfigError:
        lines = (self.lines.get(place[:depth]) for depth in range(len(place), 0, -1))
        line = next(filter(None, lines), None)
        where = f"{self.file.name}, line {line}: " if self.file and line else ""
        return ConfigError(f"{where}{'.'.join(map(str, place))}: {problem}")

    def missing(self, place: Place, kind: str, name: str, known: Iterable[str]) -> ConfigError:
        return self.error(place, f"there is no {kind} {name!r}.{nearest(name, known)}")
