"""Reads a Swagger 2.0 or OpenAPI 3 file, names its operations and resolves its references."""

import hashlib
import json
import re
from collections import Counter
from pathlib import Path
from urllib.parse import urlsplit

import yaml

from mapae import schemas
from mapae.values import Json, JsonObject

MAX_BYTES = 50_000_000
MAX_NAME_LENGTH = 64
METHODS = ("get", "put", "post", "delete", "patch", "head", "options")


class InvalidDocument(Exception):
    """The document, or one of its operations, cannot be used."""


class _Loader(getattr(yaml, "CSafeLoader", yaml.SafeLoader)):  # type: ignore[misc]
    """Reads only JSON's scalars, as OpenAPI requires: `NO`, `004` and `2026-01-01` stay text."""

    yaml_implicit_resolvers: JsonObject = {}


for _tag, _pattern in {
    "null": "null|Null|NULL|~|",
    "bool": "true|True|TRUE|false|False|FALSE",
    "int": "-?(0|[1-9][0-9]*)",
    "float": r"-?(0|[1-9][0-9]*)(\.[0-9]+)?([eE][-+]?[0-9]+)?",
    "merge": "<<",
}.items():
    _Loader.add_implicit_resolver(f"tag:yaml.org,2002:{_tag}", re.compile(f"({_pattern})$"), None)


class OpenApiDocument:
    def __init__(self, file: Path) -> None:
        self.root = root = _read(file)
        try:
            self.paths: dict[str, JsonObject] = {
                path: self.resolve(item or {})
                for path, item in root["paths"].items()
                if not path.startswith("x-")
            }
            self.base_path = self._base_path()
            schemes = root.get("components", {}).get("securitySchemes")
            self.api_keys: dict[str, tuple[str, str]] = {
                name: (scheme["in"], scheme["name"])
                for name, node in (schemes or root.get("securityDefinitions") or {}).items()
                if (scheme := self.resolve(node))["type"] == "apiKey"
            }
            """The location and name of the API key, for each security scheme that has one."""
        except (TypeError, AttributeError, KeyError, ValueError):
            raise InvalidDocument("its paths, servers or security schemes are not valid") from None

    def operations(self) -> dict[str, tuple[str, str]]:
        """Return each operation's method and path by tool name. Names do not depend on order."""
        ids = {
            (method, path): _slug(str(item[method].get("operationId", "")))
            for path, item in self.paths.items()
            for method in item
            if method in METHODS and isinstance(item[method], dict)
        }
        counts = Counter(ids.values())
        names = {
            (method, path): name
            if re.search("[A-Za-z]", name) and counts[name] == 1
            else _slug(f"{method} {path.replace('{', 'by ')}")
            for (method, path), name in ids.items()
        }
        counts = Counter(names.values())
        return {
            name
            if counts[name] == 1 and len(name) <= MAX_NAME_LENGTH
            else _with_hash(name, route): route
            for route, name in names.items()
        }

    def lookup_ref(self, reference: str) -> Json:
        if not reference.startswith("#/"):
            raise InvalidDocument(
                f"$ref {reference} is outside the file; bundle the document into one"
            )
        if (node := schemas.resolve_ref(reference, self.root)) is None:
            raise InvalidDocument(f"$ref {reference} points at nothing")
        return node

    def resolve(self, node: JsonObject) -> JsonObject:
        """Follow a node's `$ref`, if it has one. Keys beside the `$ref` override the target's."""
        seen = set()
        while reference := node.get("$ref"):
            if reference in seen:
                raise InvalidDocument(f"$ref {reference} points at itself")
            seen.add(reference)
            node = self.lookup_ref(reference) | {k: v for k, v in node.items() if k != "$ref"}
        return node

    def _base_path(self) -> str:
        server = (self.root.get("servers") or [{}])[0]
        url = server.get("url") or self.root.get("basePath", "")
        for name, variable in server.get("variables", {}).items():
            url = url.replace(f"{{{name}}}", str(variable["default"]))
        return "/" + str(urlsplit(url).path).strip("/")


def _read(file: Path) -> JsonObject:
    try:
        if file.stat().st_size > MAX_BYTES:
            raise InvalidDocument(f"it is larger than {MAX_BYTES // 1_000_000} MB")
        data = file.read_bytes()
        root = json.loads(data) if file.suffix.lower() == ".json" else yaml.load(data, _Loader)
    except OSError as error:
        raise InvalidDocument(f"cannot read it: {error.strerror}") from None
    except (ValueError, RecursionError, yaml.YAMLError) as error:
        raise InvalidDocument(f"cannot read it: {' '.join(str(error).split())}") from None
    version = root.get("openapi", root.get("swagger")) if isinstance(root, dict) else None
    if not str(version).startswith(("2", "3")):
        raise InvalidDocument("it has neither `openapi: 3.x` nor `swagger: '2.0'`")
    if not root.get("paths"):
        raise InvalidDocument("it has no `paths`")
    return dict(root)


def _slug(text: str) -> str:
    return re.sub(r"[^A-Za-z0-9_-]+", "_", text).strip("_")


def _with_hash(name: str, route: tuple[str, str]) -> str:
    """Make a name unique and short enough by ending it with a hash of the route."""
    return (
        f"{name[: MAX_NAME_LENGTH - 7]}_{hashlib.sha256(' '.join(route).encode()).hexdigest()[:6]}"
    )
