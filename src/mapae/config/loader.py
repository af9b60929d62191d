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
    """Read the config at `path`. An invalid file raises a one-sentence `ConfigError`."""
    file = Path(path).expanduser().absolute()
    if not os.path.lexists(file):
        raise ConfigError(f"There is no config at {file}; `mapae init` writes one.")
    return read_yaml(file, Config)[0]


def read_yaml(file: Path, model: type[M], text: str | None = None) -> tuple[M, Locations]:
    """Validate a YAML file as `model`. If `text` is given, it replaces the file's content."""
    locations = Locations(file)
    reader = YamlReader(locations)
    content = _read_limited(file) if text is None else text.encode()
    try:
        root = yaml.compose(content, StrictLoader)
        values = reader.value(root, model) if root else {}
    except yaml.MarkedYAMLError as error:
        raise _syntax_error(file, error) from None
    except yaml.YAMLError:
        raise ConfigError(f"{file.name} is not UTF-8 text; save it as UTF-8.") from None
    if not values or not isinstance(values, dict):
        first = next(iter(model.model_fields))
        raise ConfigError(f"{file.name} must hold sections such as `{first}:`.")
    try:
        return model.model_validate(values, context=locations), locations
    except ValidationError as error:
        # Drop the cause: its text quotes values, which may be secret.
        raise _validation_error(reader, error.errors()) from None


def _read_limited(file: Path) -> bytes:
    try:
        with file.open("rb") as stream:
            content = stream.read(MAX_BYTES + 1)
    except OSError as error:
        raise ConfigError(f"Cannot read {file}: {error.strerror}.") from None
    if len(content) > MAX_BYTES:
        raise ConfigError(f"{file.name} is larger than {MAX_BYTES:,} bytes.")
    return content


def _syntax_error(file: Path, error: yaml.MarkedYAMLError) -> ConfigError:
    """Turn a YAML syntax error into a message that says how to fix it."""
    mark, problem = error.problem_mark, error.problem or ""
    assert mark and mark.buffer and mark.pointer is not None
    if mark.buffer[mark.pointer - 1 : mark.pointer + 1] == "${":
        problem = 'inside { } or [ ], a variable needs quotes: "${NAME}"'
    elif mark.buffer[mark.pointer] == "\t":
        problem = "YAML takes spaces, not tabs"
    elif re.search(r":[\u00a0\u3000].*\n?.*$", mark.buffer[: mark.pointer][-500:]):
        problem = "a colon on or near this line has a special space after it; type a plain one"
    elif "undefined alias" in problem or "duplicate anchor" in (error.context or ""):
        # PyYAML's message would quote the value.
        problem = "a value that starts with * or & needs quotes"
    elif error.context and error.context_mark:
        problem = f"{error.context} from line {error.context_mark.line + 1}, {problem}"
    elif "mapping values" in problem:
        problem = "check the indentation, and quote text that holds a colon"
    return ConfigError(f"{file.name}, line {mark.line + 1}: {problem}.")


def _validation_error(reader: YamlReader, errors: list[ErrorDetails]) -> ConfigError:
    """Report the most useful of Pydantic's errors, with secrets removed."""
    locations = reader.locations
    found = [(_error_key_path(locations, error), error) for error in errors]
    # Prefer an unknown key, because a misspelt key is also reported as missing. Then prefer the
    # deepest error, because each branch of a union reports its own.
    key_path, error = min(found, key=lambda f: (f[1]["type"] != "extra_forbidden", -len(f[0])))
    if error["type"] == "extra_forbidden":
        keys = reader.keys.get(key_path[:-1], [])
        hint = did_you_mean(str(key_path[-1]), keys) or f" The keys here are {', '.join(keys)}."
        return locations.error(key_path, f"unknown key.{hint}")
    problem = _describe_errors([error for at, error in found if at == key_path])
    for secret in locations.substituted:
        problem = problem.replace(secret, "…") if len(secret) > 5 else problem
    return locations.error(key_path, problem) if key_path else ConfigError(problem)


def _error_key_path(locations: Locations, error: ErrorDetails) -> KeyPath:
    """Return Pydantic's error location without the union branch names that it inserts."""
    key_path: KeyPath = ()
    *outer, key = error["loc"] or [""]
    for part in outer:
        if (*key_path, part) in locations.lines:
            key_path = (*key_path, part)
    return (
        (*key_path, key)
        if error["type"] == "missing" or (*key_path, key) in locations.lines
        else key_path
    )


def _describe_errors(errors: list[ErrorDetails]) -> str:
    expected, hint = [], ""
    for error in errors:
        kind, _, detail = error["type"].partition("_")
        if kind == "missing":
            return "this key is required."
        if kind == "literal":
            expected.append(error["ctx"]["expected"].replace("False", "false"))
            hint = did_you_mean(str(error["input"]), re.findall(r"'([^']+)'", expected[-1]))
        elif kind in _EXPECTED and detail in ("type", "parsing", "from_float"):
            expected.append(_EXPECTED[kind])
        else:
            message = error["msg"].removeprefix("Value error, ").replace("Input should", "must")
            return message if message.endswith((".", "?")) else f"{message}."
    return f"expected {', or '.join(dict.fromkeys(expected))}.{hint}"


SETTLE_SECONDS = 0.25
"""How long a file must stay unchanged. A half-written one may be valid but lack its limits."""
MAX_SETTLES = 20

Contents = dict[Path, bytes | None]
"""Watched files' bytes. Size and mtime are not enough: two edits can leave both the same."""


class ConfigWatcher:
    """Detects edits to a config file and to the files that it includes."""

    def __init__(self, path: str | Path) -> None:
        self.path = Path(path).expanduser().absolute()
        self.seen: Contents = {self.path: _read_watched(self.path)}
        """The contents at the last attempt to load, whether or not they were valid."""

    def first_load(self) -> Config:
        config = load(self.path)
        self.seen = _with_included(self.seen, config)
        return config

    def is_edited(self) -> bool:
        return self._contents() != self.seen

    async def settled(self) -> Contents:
        """Return the contents once they stop changing, or after `MAX_SETTLES` checks."""
        contents = self._contents()
        for _ in range(MAX_SETTLES if contents != self.seen else 0):
            await asyncio.sleep(SETTLE_SECONDS)
            before, contents = contents, self._contents()
            if contents == before:
                break
        return contents

    async def load(self, contents: Contents) -> Config:
        """Load the config if it still has these contents, and add its included files to them."""
        config = await asyncio.to_thread(load, self.path)
        if self._contents() != contents:
            raise ConfigError(f"{self.path.name} is still being written.")
        contents |= _with_included(contents, config)
        return config

    def sha256(self, contents: Contents) -> str:
        return hashlib.sha256(contents[self.path] or b"").hexdigest()

    def _contents(self) -> Contents:
        return {file: _read_watched(file) for file in self.seen}


def _with_included(contents: Contents, config: Config) -> Contents:
    return {file: _read_watched(file) for file in config.included_files} | contents


def _read_watched(file: Path) -> bytes | None:
    """Return None for a missing or unreadable file, and for a pipe, which reads only once."""
    try:
        if not file.is_file():
            return None
        with file.open("rb") as stream:
            return stream.read(min(file.stat().st_size, MAX_BYTES) + 1)
    except OSError:
        return None
