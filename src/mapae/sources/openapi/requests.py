"""Builds an HTTP request from tool arguments. No value can change the route or add a header."""

import json
import re
import string
from collections.abc import Iterable
from dataclasses import dataclass, field
from decimal import Decimal
from urllib.parse import quote, unquote, urlencode

import httpx2

from mapae.sources.openapi.charsets import declared_charset, web_encoding
from mapae.sources.openapi.operations import FORM, MULTIPART, ArgumentLocation, Operation
from mapae.tools import ToolError
from mapae.values import Json, JsonObject, to_text

Pairs = list[tuple[str, str]]

_SEPARATORS = {"spaceDelimited": " ", "pipeDelimited": "|", "tabDelimited": "\t"}
_VARIABLE = re.compile(r"{(.+?)}")


@dataclass
class PendingRequest:
    """A request that still lacks its base URL and credentials."""

    method: str
    path: str
    encoding: str
    """The encoding of the URL, and of a body that declares no charset."""
    query: Pairs = field(default_factory=list)
    headers: httpx2.Headers = field(default_factory=httpx2.Headers)
    body: JsonObject = field(default_factory=dict)

    def set_value(self, place: str, name: str, text: str) -> None:
        """Set a query parameter, cookie or header."""
        if place == "query":
            self.query = [*(pair for pair in self.query if pair[0] != name), (name, text)]
        elif place == "cookie":
            earlier = self.headers.get_list("Cookie")
            self.headers["Cookie"] = "; ".join([*earlier, f"{name}={quote(text, safe='=+/')}"])
        else:
            self.headers[name] = quote(text.strip(), safe=string.punctuation + " ")

    def to_httpx(self, base: str) -> httpx2.Request:
        # The client's `build_request` would add cookies from another user's response.
        query = urlencode(_encode_pairs(self.query, self.encoding), quote_via=quote)
        url = base + self.path + (query and ("&" if "?" in self.path else "?") + query)
        try:
            return httpx2.Request(self.method, url, headers=self.headers, **self.body)
        except httpx2.InvalidURL as error:
            raise ToolError(f"The request was not sent: {error}.") from None


def build_request(
    operation: Operation, arguments: JsonObject, routes: Iterable[str], encoding: str
) -> PendingRequest:
    """Build the request. `routes` are all the document's paths, for `_check_route`."""
    given = [
        (location, arguments[name])
        for name, location in operation.locations.items()
        if name in arguments
    ]
    in_path = {
        location.name: _path_segment(location, value, encoding)
        for location, value in given
        if location.place == "path"
    }
    request = PendingRequest(
        operation.method, _VARIABLE.sub(lambda m: in_path[m[1]], operation.path), encoding
    )
    _check_route(operation.path, unquote(request.path, _codec(encoding)), routes)
    for location, value in given:
        if location.place == "query":
            request.query += _checked_pairs(operation, location, value)
        elif location.place in ("header", "cookie"):
            request.set_value(location.place, location.name, ",".join(_flatten(value)))
        elif location.place == "body":
            _add_body(request, operation, value, {})
    fields = {location: value for location, value in given if location.place == "field"}
    if fields or operation.always_has_body:
        body = {location.name: value for location, value in fields.items()}
        _add_body(request, operation, body, {location.name: location for location in fields})
    return request


def _add_body(
    request: PendingRequest,
    operation: Operation,
    body: Json,
    locations: dict[str, ArgumentLocation],
) -> None:
    media_type = operation.media_type
    declared = declared_charset(media_type, body if isinstance(body, str) else "")
    charset = declared or request.encoding
    if operation.body_in_query:
        request.query.append((operation.body_in_query, _compact_json(body)))
    elif media_type.startswith(MULTIPART):
        files = {name for name, location in locations.items() if location.is_file}
        request.body["files"] = [
            (name, (name if name in files else None, _encode(_scalar_text(item), charset)))
            for name, value in body.items()
            for item in (value if isinstance(value, list) else [value])
            if item is not None
        ]
    else:
        if media_type.startswith(FORM):
            fields = [
                (locations.get(name, ArgumentLocation("field", name)), value)
                for name, value in body.items()
            ]
            pairs = [p for place, item in fields for p in _checked_pairs(operation, place, item)]
            body = urlencode(_encode_pairs(pairs, charset))
        is_legacy_default = not declared and _codec(charset) != "utf-8"
        if "json" in media_type:
            # Escaped JSON reads the same whether the service expects UTF-8 or its own encoding.
            body = _compact_json(body, escape=is_legacy_default)
        elif is_legacy_default and (encoding := web_encoding(charset)):
            media_type += f"; charset={encoding.name}"
        request.body["content"] = _encode(body, charset)
        request.headers["Content-Type"] = media_type


def _codec(charset: str) -> str:
    if not (encoding := web_encoding(charset)):
        raise ToolError(f"The request was not sent: the charset {charset:.40} is not known.")
    return str(encoding.codec_info.name)


def _encode(text: str, charset: str) -> bytes:
    try:
        return text.encode(_codec(charset))
    except UnicodeEncodeError as error:
        raise ToolError(
            f"The request was not sent: the service's `encoding`, {charset}, has no character "
            f"U+{ord(text[error.start]):04X}."
        ) from None


def _encode_pairs(pairs: Pairs, charset: str) -> list[tuple[bytes, bytes]]:
    return [(_encode(name, charset), _encode(text, charset)) for name, text in pairs]


def _checked_pairs(operation: Operation, location: ArgumentLocation, value: Json) -> Pairs:
    """Return `_pairs`, refusing an object key that would override another parameter."""
    pairs = _pairs(location, value)
    # Some servers read a parameter's name in any letter case.
    others = {
        other.name.lower()
        for other in operation.locations.values()
        if other.place == location.place
    }
    if clashes := [key for key, _ in pairs if key != location.name and key.lower() in others]:
        raise ToolError(f"{location.name} cannot have the key {min(clashes)}.")
    return pairs


def _pairs(location: ArgumentLocation, value: Json) -> Pairs:
    """Serialize a value to name-value pairs in the parameter's style."""
    if value is None:
        return []
    if location.style == "json":
        return [(location.name, _compact_json(value))]
    if isinstance(value, dict) and (location.explode or location.style == "deepObject"):
        deep = location.style == "deepObject"
        named = {f"{location.name}[{key}]" if deep else key: item for key, item in value.items()}
        return [
            p
            for name, item in named.items()
            for p in _pairs(ArgumentLocation("", name, location.style), item)
        ]
    if location.explode:
        return [(location.name, text) for text in _flatten(value)]
    texts, separator = _flatten(value), _SEPARATORS.get(location.style, ",")
    if isinstance(value, list | dict) and any(separator in text for text in texts):
        raise ToolError(
            f"An item of {location.name} cannot hold {separator!r}, which parts the items."
        )
    return [(location.name, separator.join(texts))]


def _path_segment(location: ArgumentLocation, value: Json, encoding: str) -> str:
    texts = _flatten(value)
    # Encoding is not enough: many servers and proxies decode %2F before they route.
    if not texts or any(re.search(r"[/\\\x00-\x1f]|^[.\s]*(;|$)", text) for text in texts):
        raise ToolError(f"{location.name} must be one name or id: no slash, and not only dots.")
    prefix = {"label": ".", "matrix": f";{location.name}="}.get(location.style, "")
    separator = prefix if prefix and location.explode else ","
    return prefix + separator.join(quote(_encode(text, encoding), safe="") for text in texts)


def _check_route(template: str, path: str, routes: Iterable[str]) -> None:
    """Refuse a value that leads to another route, such as `logout` in `/user/{name}`."""
    fixed = len(_VARIABLE.sub("", template))
    for route in routes:
        if route.count("/") == path.count("/") and len(_VARIABLE.sub("", route)) > fixed:
            pattern = "[^/]+".join(map(re.escape, _VARIABLE.split(route)[::2]))
            if "{" in template and re.fullmatch(pattern, path, re.IGNORECASE):
                raise ToolError(f"With that value the request would go to {route} instead.")


def _flatten(value: Json) -> list[str]:
    if isinstance(value, dict):
        value = [part for pair in value.items() for part in pair]
    items = value if isinstance(value, list) else [value]
    return [_scalar_text(item) for item in items if item is not None]


def _scalar_text(value: Json) -> str:
    """Write a number without an exponent, since many services cannot read `1e-05`."""
    return f"{Decimal(repr(value)):f}" if isinstance(value, float) else to_text(value)


def _compact_json(value: Json, escape: bool = False) -> str:
    return json.dumps(value, ensure_ascii=escape, separators=(",", ":"))
