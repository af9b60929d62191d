"""Converts YAML to plain values using the config's field types, and records line numbers.

YAML's implicit typing turns `no` into false, `0012` into 10 and `3.10` into 3.1. Here a scalar
stays text unless it is a plain boolean or number and its field accepts that type.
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
"""The path to a value in the file, such as ("agents", "default", "tools", 0)."""


@dataclass
class Locations:
    """Maps each key to its line, so that an error found after loading can name the line."""

    file: Path | None = None
    """None for a config that was built in code."""
    lines: dict[KeyPath, int] = field(default_factory=dict)
    included: set[str] = field(default_factory=set)
    """The files that `${file:PATH}` references include."""
    references: dict[KeyPath, str] = field(default_factory=dict)
    """The values that hold a `${...}` reference, as they were written."""
    substituted: set[str] = field(default_factory=set)
    """Text from environment variables and included files. It may be secret."""

    def path(self, relative: str | Path) -> Path:
        """Resolve a path against the file's folder, or the working directory if there is none."""
        return (self.file.parent if self.file else Path.cwd()) / Path(relative).expanduser()

    def error(self, key_path: KeyPath, problem: str) -> ConfigError:
        """Build an error that names the file, the line and the key."""
        lines = (self.lines.get(key_path[:depth]) for depth in range(len(key_path), 0, -1))
        line = next(filter(None, lines), None)
        where = f"{self.file.name}, line {line}: " if self.file and line else ""
        return ConfigError(f"{where}{'.'.join(map(str, key_path))}: {problem}")

    def missing(self, key_path: KeyPath, kind: str, name: str, known: Iterable[str]) -> ConfigError:
        """Build the error for a name that is not in `known`, suggesting the closest one."""
        return self.error(key_path, f"there is no {kind} {name!r}.{did_you_mean(name, known)}")


MAX_DEPTH = 50
MAX_VALUES = 200_000
MAX_BYTES = 2_000_000

_BOOLEAN_OR_NUMBER = re.compile(r"true|false|-?(0|[1-9][0-9]{0,99})(\.[0-9]+)?")
_REFERENCE = re.compile(r"\$\$\{|\$\{(?:([A-Za-z_]\w*)\}|file:([^}]+)\})?")
_NULL = ("null", "Null", "NULL", "~")


class StrictLoader(yaml.BaseLoader):
    """Rejects deep nesting, and YAML tags, which would drop the `!` of an unquoted rule."""

    depth = 0

    def compose_node(self, parent: yaml.Node | None, index: Any) -> yaml.Node:
        event = self.peek_event()  # type: ignore[no-untyped-call]
        if getattr(event, "tag", None):
            raise _yaml_error("a value that starts with ! needs quotes", event.start_mark)
        if self.depth > MAX_DEPTH:
            raise _yaml_error(f"it is nested more than {MAX_DEPTH} deep", event.start_mark)
        self.depth += 1
        node = super().compose_node(parent, index)
        self.depth -= 1
        return node


class YamlReader:
    """Converts one file's YAML nodes to values, and records their lines in `locations`."""

    def __init__(self, locations: Locations) -> None:
        self.locations = locations
        self.keys: dict[KeyPath, list[str]] = {}
        """The valid keys of each section, for suggestions in error messages."""
        self._count = 0

    def value(self, node: yaml.Node, annotation: Any, key_path: KeyPath = ()) -> Any:
        """Convert a node to a plain value for a field of type `annotation`."""
        self._check_limits(node, len(key_path))
        types = _flatten_types(annotation)
        if isinstance(node, yaml.MappingNode):
            return self._mapping(node, types, key_path)
        if isinstance(node, yaml.SequenceNode):
            item = _item_type(types, list)
            if {str, float} & set(_flatten_types(item)):
                _reject_split_numbers(node)
            for index, child in enumerate(node.value):
                self.locations.lines[*key_path, index] = child.start_mark.line + 1
            return [self.value(child, item, (*key_path, i)) for i, child in enumerate(node.value)]
        if _is_blank(node):
            return _blank_value(types)
        if isinstance(node, yaml.ScalarNode) and not node.style:
            if node.value in _NULL:
                return None if Any in types or type(None) in types else _blank_value(types)
            if _BOOLEAN_OR_NUMBER.fullmatch(node.value.lower()):
                plain = json.loads(node.value.lower())
                if any(_accepts(kind, plain) for kind in types):
                    return plain
        text = _REFERENCE.sub(lambda match: self._substitute(match, key_path), node.value)
        is_choice = any(text.lower() in get_args(k) for k in types if get_origin(k) is Literal)
        return text.lower() if is_choice else text

    def _mapping(
        self, node: yaml.MappingNode, types: list[Any], key_path: KeyPath
    ) -> dict[str, Any]:
        fields = {
            field.alias or name: field.annotation
            for kind in filter(_is_model, types)
            for name, field in kind.model_fields.items()
        }
        self.keys[key_path] = list(fields)
        other = _item_type(types, dict)
        values = {}
        for key, (line, child) in self._entries(node, len(key_path)).items():
            self.locations.lines[*key_path, key] = line
            values[key] = self.value(child, fields.get(key, other), (*key_path, key))
            if key in fields and values[key] is None and _is_blank(child):
                del values[key]
        return values

    def _entries(self, node: yaml.Node, depth: int) -> dict[str, tuple[int, yaml.Node]]:
        """Return each key's line and value node, with `<<` merge keys applied."""
        self._check_limits(node, depth)
        if not isinstance(node, yaml.MappingNode):
            raise _yaml_error("<< takes a mapping or a list of mappings", node.start_mark)
        direct: dict[str, tuple[int, yaml.Node]] = {}
        merged: dict[str, tuple[int, yaml.Node]] = {}
        for key, child in node.value:
            self._check_limits(node, depth)
            if not isinstance(key, yaml.ScalarNode):
                raise _yaml_error("a key must be a plain name", key.start_mark)
            mark = child.start_mark
            if node.flow_style and _is_blank(child) and mark.buffer[mark.pointer - 1] != ":":
                raise _yaml_error(
                    "inside { }, put a space after each colon, write numbers without commas, "
                    "and quote text that holds a comma",
                    key.start_mark,
                )
            if key.value == "<<":
                for part in child.value if isinstance(child, yaml.SequenceNode) else [child]:
                    merged = self._entries(part, depth + 1) | merged
            elif key.value in direct:
                raise _yaml_error(
                    f"`{key.value}` is already on line {direct[key.value][0]}", key.start_mark
                )
            else:
                direct[key.value] = key.start_mark.line + 1, child
        return merged | direct

    def _check_limits(self, node: yaml.Node, depth: int) -> None:
        """Enforce the size limits. Aliases can make a small file expand enormously."""
        self._count += 1
        if depth > MAX_DEPTH or self._count > MAX_VALUES:
            limits = f"{MAX_VALUES:,} keys and values or {MAX_DEPTH} levels"
            raise _yaml_error(
                f"with its aliases expanded, the file has over {limits}", node.start_mark
            )

    def _substitute(self, match: re.Match[str], key_path: KeyPath) -> str:
        """Return the text that replaces a `${NAME}` or `${file:PATH}` reference."""
        variable, file = match.groups()
        if match[0] == "$${":
            return "${"
        if variable:
            if variable not in os.environ:
                raise self.locations.error(
                    key_path, f"the environment variable {variable} is not set."
                )
            text = os.environ[variable]
        elif file:
            text = self._read_included(file.strip(), key_path)
        else:
            raise self.locations.error(
                key_path, "write ${NAME}, ${file:PATH}, or $${ for a plain ${."
            )
        self.locations.substituted.add(text)
        self.locations.references[key_path] = match.string
        return text

    def _read_included(self, name: str, key_path: KeyPath) -> str:
        self.locations.included.add(name)
        try:
            with self.locations.path(name).open(encoding="utf-8-sig") as file:
                text = file.read(MAX_BYTES + 1)
        except OSError as error:
            raise self.locations.error(key_path, f"cannot read {name}: {error.strerror}.") from None
        except ValueError:
            raise self.locations.error(key_path, f"{name} is not UTF-8 text.") from None
        if len(text) > MAX_BYTES:
            raise self.locations.error(key_path, f"{name} has over {MAX_BYTES:,} characters.")
        return text.rstrip("\n")


def _yaml_error(problem: str, mark: yaml.Mark) -> yaml.MarkedYAMLError:
    return yaml.MarkedYAMLError(problem=problem, problem_mark=mark)


def _reject_split_numbers(node: yaml.SequenceNode) -> None:
    """Reject `[58,000]`, which YAML reads as the two items 58 and 000."""
    plain = [part for part in node.value if isinstance(part, yaml.ScalarNode) and not part.style]
    for first, second in pairwise(plain):
        adjacent = first.end_mark.index + 1 == second.start_mark.index
        if adjacent and re.search(r"(?<!\d)\d{1,3}\n\d{3}(?!\d)", f"{first.value}\n{second.value}"):
            raise _yaml_error(
                "inside [ ], write numbers without commas, quote text that holds a comma, "
                "and put a space after a comma between items",
                first.start_mark,
            )


def _item_type(types: list[Any], container: type) -> Any:
    """Return the type of a list's items or of a dict's values."""
    return next((get_args(kind)[-1] for kind in types if get_origin(kind) is container), Any)


def _flatten_types(annotation: Any) -> list[Any]:
    """Flatten unions and `Annotated` into a list of plain types."""
    origin, arguments = get_origin(annotation), get_args(annotation)
    if origin is Annotated:
        return _flatten_types(arguments[0])
    if origin in (Union, UnionType):
        return [kind for argument in arguments for kind in _flatten_types(argument)]
    return [annotation]


def _accepts(kind: Any, plain: object) -> bool:
    if get_origin(kind) is Literal:
        return type(plain) in map(type, get_args(kind))
    return kind is Any or kind is type(plain)


def _blank_value(types: list[Any]) -> Any:
    """Return the value of a blank key. A blank `roles:` must mean no role, not any role."""
    containers = [dict if _is_model(kind) else get_origin(kind) for kind in types]
    return {} if dict in containers else [] if list in containers else None


def _is_blank(node: yaml.Node) -> bool:
    return isinstance(node, yaml.ScalarNode) and not node.value and not node.style


def _is_model(kind: Any) -> bool:
    return isinstance(kind, type) and issubclass(kind, BaseModel)
