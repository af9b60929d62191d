"""Reads `mapae.yaml`, or says in one sentence what is wrong and on which line."""

import os
import re
from pathlib import Path
from typing import TypeVar

import yaml
from pydantic import BaseModel, ValidationError
from pydantic_core import ErrorDetails

from mapae.config.document import MAX_BYTES, Composer, Document
from mapae.config.places import Place, Places
from mapae.config.schema import Config
from mapae.errors import ConfigError, nearest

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


def read_yaml(file: Path, model: type[M], text: str | None = None) -> tuple[M, Places]:
    """The file as `model`, or else `text` as if it stood in that file."""
    places = Places(file)
    document = Document(places)
    content = _read(file) if text is None else text.encode()
    try:
        root = yaml.compose(content, Composer)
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


def _invalid(document: Document, errors: list[ErrorDetails]) -> ConfigError:
    places = document.places
    found = [(_place(places, error), error) for error in errors]
    # A misspelt key also shows as a missing one, and each branch of a union reports apart.
    place, error = min(found, key=lambda f: (f[1]["type"] != "extra_forbidden", -len(f[0])))
    if error["type"] == "extra_forbidden":
        keys = document.keys.get(place[:-1], [])
        hint = nearest(str(place[-1]), keys) or f" The keys here are {', '.join(keys)}."
        return places.error(place, f"unknown key.{hint}")
    problem = _problem([error for at, error in found if at == place])
    for secret in document.inserted:
        problem = problem.replace(secret, "…") if len(secret) > 5 else problem
    return places.error(place, problem) if place else ConfigError(problem)


def _place(places: Places, error: ErrorDetails) -> Place:
    """Pydantic's location, without the names of union branches that it puts in."""
    place: Place = ()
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
            hint = nearest(str(error["input"]), re.findall(r"'([^']+)'", expected[-1]))
        elif kind in _EXPECTED and fault in ("type", "parsing", "from_float"):
            expected.append(_EXPECTED[kind])
        else:
            message = error["msg"].removeprefix("Value error, ").replace("Input should", "must")
            return message if message.endswith((".", "?")) else f"{message}."
    return f"expected {', or '.join(dict.fromkeys(expected))}.{hint}"
