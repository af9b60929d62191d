"""Converts a config to plain values, with or without its secrets."""

import hashlib
import re
from collections.abc import Callable
from datetime import timedelta
from decimal import Decimal
from functools import cached_property

from pydantic import BaseModel, SecretStr

from mapae.config import Config
from mapae.config.base import format_duration
from mapae.config.yaml_reader import KeyPath
from mapae.privacy.policy import Policy
from mapae.values import Json, JsonObject, map_text

_SECRET_NAME = re.compile("auth|key|token|secret|pass|pwd|pswd|credential|암호|비밀", re.I)
_NAMED_VALUES = {"attributes", "arguments", "parameters"}
"""Maps in which the user chooses the names, and a value may be a credential."""
_SCRIPT = re.compile(r"[\w./-]+\.(py|m?js|ts|jar|sh)")
_URL = re.compile(r"(?<![\w+])([\w+]+://)(\S*@)?([^\s/?#]*)([^\s?#]*)([?#]\S*)?")
_RANDOM_SEGMENT = re.compile(r"(?<=/)(?:(?=[^/]*\d)[^/]{16,}|[^/.-]{24,}|[^/]*[;=][^/]*)")
_MIN_SEARCHED_LENGTH = 6


def plain_values(config: Config) -> JsonObject:
    """Return the keys that the config sets, secrets included. Never store or show the result."""
    return {name: value for name, value in _plain(config).items() if value != {}}


def source_files(config: Config) -> dict[str, str]:
    """Return a hash of each file that defines tools, since it may declare contracts too."""
    hashes = {}
    for source in config.sources.values():
        if (name := source.python or source.openapi) and config.path(name).is_file():
            hashes[name] = hashlib.sha256(config.path(name).read_bytes()).hexdigest()
    return hashes


def _plain(value: object) -> Json:
    match value:
        case BaseModel():
            return {
                field.alias or name: _plain(getattr(value, name))
                for name, field in type(value).model_fields.items()
                if name in value.model_fields_set
            }
        case dict():
            return {str(name): _plain(item) for name, item in value.items()}
        case list() | tuple():
            return [_plain(item) for item in value]
        case None | bool() | int() | float() | str():
            return value
        case SecretStr():
            return value.get_secret_value()
        case timedelta():
            return format_duration(value)
        case Decimal():
            return int(value) if value == value.to_integral_value() else float(value)
    if hasattr(value, "isoformat"):
        return value.isoformat()
    # A function or class given in Python. Its `repr` would differ in every process.
    return f"<{getattr(value, '__qualname__', type(value).__qualname__)}>"


class Redactor:
    """Replaces each secret with a keyed fingerprint, which shows only that it has changed."""

    def __init__(self, config: Config, digest: Callable[..., str]) -> None:
        self._config = config
        self._digest = digest
        self._written = {_shape_free(path): text for path, text in config.references.items()}
        self._secret_keys = set(_secret_keys(config, ()))

    def document(self, files: dict[str, str]) -> JsonObject:
        """Return the config without its secrets, and a fingerprint of each of its source files."""
        document: JsonObject = self._redact(plain_values(self._config), ())
        marks = {self._text(name): self._mark(content) for name, content in files.items()}
        return document | ({"(source files)": marks} if marks else {})

    def _redact(self, value: Json, path: KeyPath) -> Json:
        is_secret = any(path[:depth] in self._secret_keys for depth in range(len(path) + 1))
        written = self._written.get(_shape_free(path))
        if written is not None and not is_secret and not _holds_secret(path, written):
            return f"{self._text(written)} {self._mark(value)}"
        if isinstance(value, dict):
            return {name: self._redact(item, (*path, name)) for name, item in value.items()}
        if isinstance(value, list):
            return [self._redact(item, (*path, n)) for n, item in enumerate(value)]
        if is_secret or written is not None or _holds_secret(path, value):
            return self._mark(value)
        return map_text(value, self._text)

    def _text(self, text: str) -> str:
        # A validator may have moved a `${...}` value to another key, so search for it too.
        for secret in self._config.substituted:
            if len(secret) >= _MIN_SEARCHED_LENGTH and secret in text:
                text = text.replace(secret, self._mark(secret))
        for span in reversed(self._policy.find(text) if len(text) > _MIN_SEARCHED_LENGTH else []):
            if span.kind == "SECRET" and "${" not in (secret := text[span.start : span.end]):
                text = text[: span.start] + self._mark(secret) + text[span.end :]
        return _URL.sub(self._url, text)

    def _url(self, match: re.Match[str]) -> str:
        scheme, login, host, path, query = match.groups("")
        path = _RANDOM_SEGMENT.sub(lambda segment: self._mark(segment[0]), path)
        host, _, options = host.partition(";")
        login = login and f"{self._mark(login)}@"
        options = options and f";{self._mark(options)}"
        query = query and query[0] + self._mark(query)
        return f"{scheme}{login}{host}{options}{path}{query}"

    def _mark(self, value: Json) -> str:
        return f"[hidden:{self._digest('config value', value)[:8]}]"

    @cached_property
    def _policy(self) -> Policy:
        return Policy(self._config, self._digest)


def _secret_keys(value: object, path: KeyPath) -> list[KeyPath]:
    """Return the paths of the fields that the schema marks as secret."""
    if isinstance(value, SecretStr):
        return [path]
    if isinstance(value, BaseModel):
        found = []
        for name in value.model_fields_set:
            field = type(value).model_fields[name]
            inner = (*path, field.alias or name)
            found += _secret_keys(getattr(value, name), inner) if field.repr else [inner]
        return found
    if isinstance(value, dict | list):
        items = value.items() if isinstance(value, dict) else enumerate(value)
        return [found for key, item in items for found in _secret_keys(item, (*path, key))]
    return []


def _holds_secret(path: KeyPath, value: Json) -> bool:
    """Recognise the places where people put credentials, though the schema does not expect one."""
    match path:
        case ("sources", _, "mcp", "command", int(position)):
            return position > 0 and not _SCRIPT.fullmatch(str(value))
        case ("server", "webhook", "url"):
            return True
        case (*_, str(group), str(name), "value") | (*_, str(group), str(name)) if (
            group in _NAMED_VALUES
        ):
            return bool(_SECRET_NAME.search(name))
    return False


def _shape_free(path: KeyPath) -> KeyPath:
    """Treat one item and a list of that one item as the same place, as keys such as `cap` do."""
    return tuple(key for key in path[:-1] if key != 0) + path[-1:]
