"""Reads a Swagger 2.0 or OpenAPI 3 file, names its operations and resolves its references."""

import hashlib
import json
import re
from collections import Counter
from contextlib import suppress
from pathlib import Path
from urllib.parse import urlsplit

import yaml

from mapae import schemas
from mapae.values import Json, JsonObject

MAX_BYTES = 50_000_000
MAX_ALIAS_BYTES = 5_000_000
MAX_NAME_LENGTH = 64
METHODS = ("get", "put", "post", "delete", "patch", "head", "options")
_API_KEY_NAME = re.compile("(service|api|auth)[_-]?key", re.IGNORECASE)


class InvalidDocument(Exception):
    """The document, or one of its operations, cannot be used."""


class _Loader(getattr(yaml, "CSafeLoader", yaml.SafeLoader)):  # type: ignore[misc]
    """Reads only JSON's scalars, as OpenAPI requires: `NO`, `004` and `2026-01-01` stay text."""

    yaml_implicit_resolvers: JsonObject = {}

    def construct_document(self, node: yaml.Node) -> Json:
        _check_aliases(node)
        return super().construct_document(node)


def _check_aliases(root: yaml.Node) -> None:
    """Refuse a small file that aliases expand to a huge one, before anything is built from it."""
    sizes: dict[yaml.Node, int] = {}
    added = 0

    def size(node: yaml.Node) -> int:
        nonlocal added
        if node in sizes:
            added += sizes[node]
            if added > MAX_ALIAS_BYTES:
                raise InvalidDocument(
                    f"its YAML aliases add more than {MAX_ALIAS_BYTES // 1_000_000} MB; use $ref"
                )
        elif isinstance(node, yaml.ScalarNode):
            sizes[node] = 4 + len(node.value)
        else:
            sizes[node] = MAX_ALIAS_BYTES + 1  # an alias inside its own anchor never ends
            is_map = isinstance(node, yaml.MappingNode)
            children = [part for pair in node.value for part in pair] if is_map else node.value
            sizes[node] = 4 + sum(map(size, children))
        return sizes[node]

    size(root)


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
        self.paths: dict[str, JsonObject] = {}
        self.unusable: list[str] = []
        """Each path that cannot be read, with the reason."""
        self.api_keys: dict[str, tuple[str, str]] = {}
        """The location and name of the API key, for each security scheme that has one."""
        try:
            for path, item in root["paths"].items():
                self._add_path(str(path), item or {})
            self.base_path = self._base_path()
            schemes = (root.get("components") or {}).get("securitySchemes")
            for name, node in (schemes or root.get("securityDefinitions") or {}).items():
                with suppress(InvalidDocument, AttributeError, KeyError):
                    if (scheme := self.resolve(node))["type"].lower() == "apikey":
                        self.api_keys[name] = scheme["in"], scheme["name"]
        except (TypeError, AttributeError, KeyError, ValueError):
            raise InvalidDocument("its paths, servers or security schemes are not valid") from None

    def _add_path(self, path: str, item: Json) -> None:
        if path.startswith("x-"):
            return
        try:
            if not isinstance(item, dict):
                raise InvalidDocument("it must be an object")
            self.paths[path] = self.resolve(item)
        except InvalidDocument as error:
            self.unusable.append(f"{path}: {error}")

    def use_query_key(self, name: str) -> None:
        """Treat ordinary query parameters as the API key, which is how data.go.kr declares it.

        Without a `name`, they are those called `serviceKey`, `apiKey` or `authKey`.
        """
        self.api_keys = {name: ("query", name)} if name else {}
        operations = [self.paths[path][method] for method, path in self.operations().values()]
        for node in (*self.paths.values(), *operations):
            with suppress(InvalidDocument, TypeError, AttributeError, KeyError):
                for parameter in map(self.resolve, node.get("parameters") or ()):
                    key = parameter["name"]
                    is_key = key.lower() == name.lower() if name else _API_KEY_NAME.fullmatch(key)
                    if is_key and parameter["in"] == "query":
                        self.api_keys[key] = "query", key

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
        url = server.get("url") or self.root.get("basePath") or ""
        for name, variable in (server.get("variables") or {}).items():
            url = url.replace(f"{{{name}}}", str(variable["default"]))
        path = str(urlsplit(url).path).strip("/")
        # data.go.kr writes the base path inside `host`.
        in_host = str(self.root.get("host") or "").split("://")[-1].partition("/")[2].strip("/")
        return "/" + (path if in_host == path else f"{in_host}/{path}").strip("/")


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
