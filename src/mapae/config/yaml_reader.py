"""Where a file's values were written, so that an error found later can name the line.

YAML's own guesses turn `no` into false, `0012` into 10 and `3.10` into 3.1. Here a scalar stays
the text that was written, unless its field takes the boolean or number that it plainly is.
"""

import json
import os
import re
from collections.abc import Iterable
from dataclasses import dataclass, field
from itertools import pairwise
from pathlib import Path
from types import UnionType
from typing import Annotated, Any, Literal, Union, get_args, get_origin

import yaml
from pydantic import BaseModel

from mapae.errors import ConfigError, did_you_mean

KeyPath = tuple[str | int, ...]
"""Such as ("agents", "default", "tools", 0)."""


@dataclass
class Locations:
    file: Path | None = None
    """None for a config that was built in code."""
    lines: dict[KeyPath, int] = field(default_factory=dict)
    included: set[str] = field(default_factory=set)
    """Each PATH of a `${file:PATH}`."""

    def path(self, relative: str | Path) -> Path:
        """Relative to the file, or to the working folder without one."""
        return (self.file.parent if self.file else Path.cwd()) / Path(relative).expanduser()

    def error(self, place: KeyPath, problem: str) -> ConfigError:
        lines = (self.lines.get(place[:depth]) for depth in range(len(place), 0, -1))
        line = next(filter(None, lines), None)
        where = f"{self.file.name}, line {line}: " if self.file and line else ""
        return ConfigError(f"{where}{'.'.join(map(str, place))}: {problem}")

    def missing(self, place: KeyPath, kind: str, name: str, known: Iterable[str]) -> ConfigError:
        return self.error(place, f"there is no {kind} {name!r}.{did_you_mean(name, known)}")


MAX_DEPTH = 50
MAX_VALUES = 200_000
MAX_BYTES = 2_000_000

_BOOLEAN_OR_NUMBER = re.compile(r"true|false|-?(0|[1-9][0-9]{0,99})(\.[0-9]+)?")
_REFERENCE = re.compile(r"\$\$\{|\$\{(?:([A-Za-z_]\w*)\}|file:([^}]+)\})?")
_NULL = ("null", "Null", "NULL", "~")


class StrictLoader(yaml.BaseLoader):
    """Refuses tags, which swallow the `!` of an unquoted rule, and endless nesting."""

    depth = 0

    def compose_node(self, parent: yaml.Node | None, index: Any) -> yaml.Node:
        event = self.peek_event()  # type: ignore[no-untyped-call]
        if getattr(event, "tag", None):
            raise _bad("a value that starts with ! needs quotes", event.start_mark)
        if self.depth > MAX_DEPTH:
            raise _bad(f"it is nested more than {MAX_DEPTH} deep", event.start_mark)
        self.depth += 1
        node = super().compose_node(parent, index)
        self.depth -= 1
        return node


class YamlReader:
    """Reads one file, and notes the line of each value in `places`."""

    def __init__(self, places: Locations) -> None:
        self.places = places
        self.keys: dict[KeyPath, list[str]] = {}
        """The keys that each section takes."""
        self.inserted: set[str] = set()
        """What came from the environment or from files, and so may be secret."""
        self._count = 0

    def value(self, node: yaml.Node, annotation: Any, place: KeyPath = ()) -> Any:
        self._spend(node, len(place))
        kinds = _alternatives(annotation)
        if isinstance(node, yaml.MappingNode):
            return self._mapping(node, kinds, place)
        if isinstance(node, yaml.SequenceNode):
            item = _inner(kinds, list)
            if {str, float} & set(_alternatives(item)):
                _refuse_split_numbers(node)
            for index, child in enumerate(node.value):
                self.places.lines[*place, index] = child.start_mark.line + 1
            return [self.value(child, item, (*place, i)) for i, child in enumerate(node.value)]
        if _is_blank(node):
            return _empty(kinds)
        if isinstance(node, yaml.ScalarNode) and not node.style:
            if node.value in _NULL:
                return None if Any in kinds or type(None) in kinds else _empty(kinds)
            if _BOOLEAN_OR_NUMBER.fullmatch(node.value.lower()):
                plain = json.loads(node.value.lower())
                if any(_takes(kind, plain) for kind in kinds):
                    return plain
        text = _REFERENCE.sub(lambda match: self._insert(match, place), node.value)
        is_choice = any(text.lower() in get_args(k) for k in kinds if get_origin(k) is Literal)
        return text.lower() if is_choice else text

    def _mapping(self, node: yaml.MappingNode, kinds: list[Any], place: KeyPath) -> dict[str, Any]:
        fields = {
            field.alias or name: field.annotation
            for kind in filter(_is_model, kinds)
            for name, field in kind.model_fields.items()
        }
        self.keys[place] = list(fields)
        other = _inner(kinds, dict)
        values = {}
        for key, (line, child) in self._entries(node, len(place)).items():
            self.places.lines[*place, key] = line
            values[key] = self.value(child, fields.get(key, other), (*place, key))
            if key in fields and values[key] is None and _is_blank(child):
                del values[key]
        return values

    def _entries(self, node: yaml.Node, depth: int) -> dict[str, tuple[int, yaml.Node]]:
        self._spend(node, depth)
        if not isinstance(node, yaml.MappingNode):
            raise _bad("<< takes a mapping or a list of mappings", node.start_mark)
        own: dict[str, tuple[int, yaml.Node]] = {}
        merged: dict[str, tuple[int, yaml.Node]] = {}
        for key, child in node.value:
            self._spend(node, depth)
            if not isinstance(key, yaml.ScalarNode):
                raise _bad("a key must be a plain name", key.start_mark)
            mark = child.start_mark
            if node.flow_style and _is_blank(child) and mark.buffer[mark.pointer - 1] != ":":
                raise _bad(
                    "inside { }, put a space after each colon, write numbers without commas, "
                    "and quote text that holds a comma",
                    key.start_mark,
                )
            if key.value == "<<":
                for part in child.value if isinstance(child, yaml.SequenceNode) else [child]:
                    merged = self._entries(part, depth + 1) | merged
            elif key.value in own:
                raise _bad(f"`{key.value}` is already on line {own[key.value][0]}", key.start_mark)
            else:
                own[key.value] = key.start_mark.line + 1, child
        return merged | own

    def _spend(self, node: yaml.Node, depth: int) -> None:
        self._count += 1
        if depth > MAX_DEPTH or self._count > MAX_VALUES:
            limits = f"{MAX_VALUES:,} keys and values or {MAX_DEPTH} levels"
            raise _bad(f"with its aliases written out, it has over {limits}", node.start_mark)

    def _insert(self, match: re.Match[str], place: KeyPath) -> str:
        variable, file = match.groups()
        if match[0] == "$${":
            return "${"
        if variable:
            if variable not in os.environ:
                raise self.places.error(place, f"the environment variable {variable} is not set.")
            text = os.environ[variable]
        elif file:
            text = self._file_text(file.strip(), place)
        else:
            raise self.places.error(place, "write ${NAME}, ${file:PATH}, or $${ for a plain ${.")
        self.inserted.add(text)
        return text

    def _file_text(self, name: str, place: KeyPath) -> str:
        self.places.included.add(name)
        try:
            with self.places.path(name).open(encoding="utf-8-sig") as file:
                text = file.read(MAX_BYTES + 1)
        except OSError as error:
            raise self.places.error(place, f"cannot read {name}: {error.strerror}.") from None
        except ValueError:
            raise self.places.error(place, f"{name} is not UTF-8 text.") from None
        if len(text) > MAX_BYTES:
            raise self.places.error(place, f"{name} has over {MAX_BYTES:,} characters.")
        return text.rstrip("\n")


def _bad(problem: str, mark: yaml.Mark) -> yaml.MarkedYAMLError:
    return yaml.MarkedYAMLError(problem=problem, problem_mark=mark)


def _refuse_split_numbers(node: yaml.SequenceNode) -> None:
    """YAML reads [58,000] as 58 and 000."""
    plain = [part for part in node.value if isinstance(part, yaml.ScalarNode) and not part.style]
    for first, second in pairwise(plain):
        touch = first.end_mark.index + 1 == second.start_mark.index
        if touch and re.search(r"(?<!\d)\d{1,3}\n\d{3}(?!\d)", f"{first.value}\n{second.value}"):
            raise _bad(
                "inside [ ], write numbers without commas, quote text that holds a comma, "
                "and put a space after a comma between items",
                first.start_mark,
            )


def _inner(kinds: list[Any], container: type) -> Any:
    """The type of a list's items or of a dict's values."""
    return next((get_args(kind)[-1] for kind in kinds if get_origin(kind) is container), Any)


def _alternatives(annotation: Any) -> list[Any]:
    origin, arguments = get_origin(annotation), get_args(annotation)
    if origin is Annotated:
        return _alternatives(arguments[0])
    if origin in (Union, UnionType):
        return [kind for argument in arguments for kind in _alternatives(argument)]
    return [annotation]


def _takes(kind: Any, plain: object) -> bool:
    if get_origin(kind) is Literal:
        return type(plain) in map(type, get_args(kind))
    return kind is Any or kind is type(plain)


def _empty(kinds: list[Any]) -> Any:
    """`roles:` with nothing after it means no role, never any role."""
    containers = [dict if _is_model(kind) else get_origin(kind) for kind in kinds]
    return {} if dict in containers else [] if list in containers else None


def _is_blank(node: yaml.Node) -> bool:
    return isinstance(node, yaml.ScalarNode) and not node.value and not node.style


def _is_model(kind: Any) -> bool:
    return isinstance(kind, type) and issubclass(kind, BaseModel)
