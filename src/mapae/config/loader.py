"""Loads and validates the config file, and detects edits to it."""

import asyncio
import hashlib
import os
import re
from pathlib import Path
from typing import TypeVar

import yaml
from pydantic import BaseModel, ValidationError
from pydantic_core import ErrorDetails

from mapae.config.schema import Config
from mapae.config.yaml_reader import MAX_BYTES, KeyPath, Locations, StrictLoader, YamlReader
from mapae.errors import ConfigError, did_you_mean

_EXPECTED = {
    "bool": "true or false",
    "decimal": "a number without commas",
    "dict": "keys with values",
    "float": "a number without commas",
    "int": "a whole number without commas",
    "list": "a list such as [a, b]",
    "model": "keys with values",
    "string": "text",
}

M = TypeVar("M", bound=BaseModel)


def load(path: str | Path) -> Config:
    file = Path(path).expanduser().absolute()
    if not os.path.lexists(file):
        raise ConfigError(f"There is no config at {file}; `mapae init` writes one.")
    return read_yaml(file, Config)[0]


def read_yaml(file: Path, model: type[M], text: str | None = None) -> tuple[M, Locations]:
    """The file as `model`, or else `text` as if it stood in that file."""
    places = Locations(file)
    document = YamlReader(places)
    content = _read(file) if text is None else text.encode()
    try:
        root = yaml.compose(content, StrictLoader)
        values = document.value(root, model) if root else {}
    except yaml.MarkedYAMLError as error:
        raise _bad_yaml(file, error) from None
    except yaml.YAMLError:
        raise ConfigError(f"{file.name} is not UTF-8 text; save it as UTF-8.") from None
    if not values or not isinstance(values, dict):
        first = next(iter(model.model_fields))
        raise ConfigError(f"{file.name} must hold sections such as `{first}:`.")
    try:
        return model.model_validate(values, context=places), places
    except ValidationError as error:
        # Without the cause, whose text quotes the values.
        raise _invalid(document, error.errors()) from None


def _read(file: Path) -> bytes:
    try:
        with file.open("rb") as stream:
            content = stream.read(MAX_BYTES + 1)
    except OSError as error:
        raise ConfigError(f"Cannot read {file}: {error.strerror}.") from None
    if len(content) > MAX_BYTES:
        raise ConfigError(f"{file.name} is larger than {MAX_BYTES:,} bytes.")
    return content


def _bad_yaml(file: Path, error: yaml.MarkedYAMLError) -> ConfigError:
    mark, problem = error.problem_mark, error.problem or ""
    assert mark and mark.buffer and mark.pointer is not None
    if mark.buffer[mark.pointer - 1 : mark.pointer + 1] == "${":
        problem = 'inside { } or [ ], a variable needs quotes: "${NAME}"'
    elif mark.buffer[mark.pointer] == "\t":
        problem = "YAML takes spaces, not tabs"
    elif re.search(r":[\u00a0\u3000].*\n?.*$", mark.buffer[: mark.pointer][-500:]):
        problem = "a colon on or near this line has a special space after it; type a plain one"
    elif "undefined alias" in problem or "duplicate anchor" in (error.context or ""):
        problem = "a value that starts with * or & needs quotes"  # theirs would quote the value
    elif error.context and error.context_mark:
        problem = f"{error.context} from line {error.context_mark.line + 1}, {problem}"
    elif "mapping values" in problem:
        problem = "check the indentation, and quote text that holds a colon"
    return ConfigError(f"{file.name}, line {mark.line + 1}: {problem}.")


def _invalid(document: YamlReader, errors: list[ErrorDetails]) -> ConfigError:
    places = document.places
    found = [(_place(places, error), error) for error in errors]
    # A misspelt key also shows as a missing one, and each branch of a union reports apart.
    place, error = min(found, key=lambda f: (f[1]["type"] != "extra_forbidden", -len(f[0])))
    if error["type"] == "extra_forbidden":
        keys = document.keys.get(place[:-1], [])
        hint = did_you_mean(str(place[-1]), keys) or f" The keys here are {', '.join(keys)}."
        return places.error(place, f"unknown key.{hint}")
    problem = _problem([error for at, error in found if at == place])
    for secret in document.inserted:
        problem = problem.replace(secret, "…") if len(secret) > 5 else problem
    return places.error(place, problem) if place else ConfigError(problem)


def _place(places: Locations, error: ErrorDetails) -> KeyPath:
    """Pydantic's location, without the names of union branches that it puts in."""
    place: KeyPath = ()
    *outer, key = error["loc"] or [""]
    for part in outer:
        if (*place, part) in places.lines:
            place = (*place, part)
    return (*place, key) if error["type"] == "missing" or (*place, key) in places.lines else place


def _problem(errors: list[ErrorDetails]) -> str:
    expected, hint = [], ""
    for error in errors:
        kind, _, fault = error["type"].partition("_")
        if kind == "missing":
            return "this key is required."
        if kind == "literal":
            expected.append(error["ctx"]["expected"].replace("False", "false"))
            hint = did_you_mean(str(error["input"]), re.findall(r"'([^']+)'", expected[-1]))
        elif kind in _EXPECTED and fault in ("type", "parsing", "from_float"):
            expected.append(_EXPECTED[kind])
        else:
            message = error["msg"].removeprefix("Value error, ").replace("Input should", "must")
            return message if message.endswith((".", "?")) else f"{message}."
    return f"expected {', or '.join(dict.fromkeys(expected))}.{hint}"


SETTLE_SECONDS = 0.25
"""A file that is half written may be valid, and lack its limits. So it must first stand still."""
MAX_SETTLES = 20

Contents = dict[Path, bytes | None]
"""Compared whole, since two edits can leave a file's size and times the same."""


class ConfigWatcher:
    def __init__(self, path: str | Path) -> None:
        self.path = Path(path).expanduser().absolute()
        self.seen: Contents = {self.path: _content(self.path)}
        """As they were when last judged, valid or not."""

    def first_load(self) -> Config:
        config = load(self.path)
        self.seen = _with_included(self.seen, config)
        return config

    def is_edited(self) -> bool:
        return self._contents() != self.seen

    async def settled(self) -> Contents:
        """The contents, once they have stopped changing. It gives up on a file that never does."""
        contents = self._contents()
        for _ in range(MAX_SETTLES if contents != self.seen else 0):
            await asyncio.sleep(SETTLE_SECONDS)
            before, contents = contents, self._contents()
            if contents == before:
                break
        return contents

    async def load(self, contents: Contents) -> Config:
        """The config that these contents give. The files that it names are added to them."""
        config = await asyncio.to_thread(load, self.path)
        if self._contents() != contents:
            raise ConfigError(f"{self.path.name} is still being written.")
        contents |= _with_included(contents, config)
        return config

    def sha256(self, contents: Contents) -> str:
        return hashlib.sha256(contents[self.path] or b"").hexdigest()

    def _contents(self) -> Contents:
        return {file: _content(file) for file in self.seen}


def _with_included(contents: Contents, config: Config) -> Contents:
    return {file: _content(file) for file in config.included_files} | contents


def _content(file: Path) -> bytes | None:
    """None for what is missing or unreadable, and for a pipe, which can be read only once."""
    try:
        if not file.is_file():
            return None
        with file.open("rb") as stream:
            return stream.read(min(file.stat().st_size, MAX_BYTES) + 1)
    except OSError:
        return None
