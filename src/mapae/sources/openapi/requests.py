"""Arguments into a request. A value stays a value: it never picks the route or adds a header."""

import json
import re
import string
from collections.abc import Iterable
from dataclasses import dataclass, field
from urllib.parse import quote, unquote, urlencode

import httpx2

from mapae.sources.openapi.operations import FORM, MULTIPART, ArgumentLocation, Operation
from mapae.tools import ToolError
from mapae.values import Json, JsonObject, to_text

Pairs = list[tuple[str, str]]

_SEPARATORS = {"spaceDelimited": " ", "pipeDelimited": "|", "tabDelimited": "\t"}
_VARIABLE = re.compile(r"{(.+?)}")


@dataclass
class PendingRequest:
    """A request, but for its address and credentials."""

    method: str
    path: str
    query: Pairs = field(default_factory=list)
    headers: httpx2.Headers = field(default_factory=httpx2.Headers)
    body: JsonObject = field(default_factory=dict)

    def put(self, place: str, name: str, text: str) -> None:
        if place == "query":
            self.query = [*(pair for pair in self.query if pair[0] != name), (name, text)]
        elif place == "cookie":
            earlier = self.headers.get_list("Cookie")
            self.headers["Cookie"] = "; ".join([*earlier, f"{name}={quote(text, safe='=+/')}"])
        else:
            self.headers[name] = quote(text.strip(), safe=string.punctuation + " ")

    def request(self, base: str) -> httpx2.Request:
        # Not through the client, which would add the cookies from another user's reply.
        query = urlencode(self.query, quote_via=quote)
        url = base + self.path + (query and ("&" if "?" in self.path else "?") + query)
        try:
            return httpx2.Request(self.method, url, headers=self.headers, **self.body)
        except httpx2.InvalidURL as error:
            raise ToolError(f"The request was not sent: {error}.") from None


def draft(operation: Operation, arguments: JsonObject, routes: Iterable[str]) -> PendingRequest:
    """`routes` are the document's paths, of which the arguments must not reach another."""
    given = [(slot, arguments[name]) for name, slot in operation.slots.items() if name in arguments]
    in_path = {slot.name: _path_text(slot, value) for slot, value in given if slot.place == "path"}
    made = PendingRequest(operation.method, _VARIABLE.sub(lambda m: in_path[m[1]], operation.path))
    _check_route(operation.path, unquote(made.path), routes)
    for slot, value in given:
        if slot.place == "query":
            made.query += _own_pairs(operation, slot, value)
        elif slot.place in ("header", "cookie"):
            made.put(slot.place, slot.name, ",".join(_flat(value)))
        elif slot.place == "body":
            _add_body(made, operation, value, {})
    fields = {slot: value for slot, value in given if slot.place == "field"}
    if fields or operation.always_has_body:
        body = {slot.name: value for slot, value in fields.items()}
        _add_body(made, operation, body, {slot.name: slot for slot in fields})
    return made


def _add_body(
    made: PendingRequest, operation: Operation, body: Json, slots: dict[str, ArgumentLocation]
) -> None:
    media_type = operation.media_type
    if operation.body_in_query:
        made.query.append((operation.body_in_query, _json(body)))
    elif media_type.startswith(MULTIPART):
        files = {name for name, slot in slots.items() if slot.is_file}
        made.body["files"] = [
            (name, (name if name in files else None, to_text(item).encode()))
            for name, value in body.items()
            for item in (value if isinstance(value, list) else [value])
            if item is not None
        ]
    else:
        if media_type.startswith(FORM):
            fields = [
                (slots.get(name, ArgumentLocation("field", name)), value)
                for name, value in body.items()
            ]
            body = urlencode(
                [p for slot, item in fields for p in _own_pairs(operation, slot, item)]
            )
        made.body["content"] = (_json(body) if "json" in media_type else body).encode()
        made.headers["Content-Type"] = media_type


def _own_pairs(operation: Operation, slot: ArgumentLocation, value: Json) -> Pairs:
    """An object's keys become parameters, and one must not stand in for, say, a bound one."""
    pairs = _pairs(slot, value)
    # Some servers read a parameter's name in any letter case.
    others = {other.name.lower() for other in operation.slots.values() if other.place == slot.place}
    if taken := [key for key, _ in pairs if key != slot.name and key.lower() in others]:
        raise ToolError(f"{slot.name} cannot have the key {min(taken)}.")
    return pairs


def _pairs(slot: ArgumentLocation, value: Json) -> Pairs:
    if value is None:
        return []
    if slot.style == "json":
        return [(slot.name, _json(value))]
    if isinstance(value, dict) and (slot.explode or slot.style == "deepObject"):
        deep = slot.style == "deepObject"
        named = {f"{slot.name}[{key}]" if deep else key: item for key, item in value.items()}
        return [
            p
            for name, item in named.items()
            for p in _pairs(ArgumentLocation("", name, slot.style), item)
        ]
    if slot.explode:
        return [(slot.name, text) for text in _flat(value)]
    texts, separator = _flat(value), _SEPARATORS.get(slot.style, ",")
    if isinstance(value, list | dict) and any(separator in text for text in texts):
        raise ToolError(f"An item of {slot.name} cannot hold {separator!r}, which parts the items.")
    return [(slot.name, separator.join(texts))]


def _path_text(slot: ArgumentLocation, value: Json) -> str:
    texts = _flat(value)
    # Encoding is not enough: many servers and proxies decode %2F before they route.
    if not texts or any(re.search(r"[/\\\x00-\x1f]|^[.\s]*(;|$)", text) for text in texts):
        raise ToolError(f"{slot.name} must be one name or id: no slash, and not only dots.")
    first = {"label": ".", "matrix": f";{slot.name}="}.get(slot.style, "")
    between = first if first and slot.explode else ","
    return first + between.join(quote(text, safe="") for text in texts)


def _check_route(template: str, path: str, routes: Iterable[str]) -> None:
    """With `logout` for a name, `/user/{name}` would be `/user/logout`."""
    fixed = len(_VARIABLE.sub("", template))
    for route in routes:
        if route.count("/") == path.count("/") and len(_VARIABLE.sub("", route)) > fixed:
            pattern = "[^/]+".join(map(re.escape, _VARIABLE.split(route)[::2]))
            if "{" in template and re.fullmatch(pattern, path, re.IGNORECASE):
                raise ToolError(f"With that value the request would go to {route} instead.")


def _flat(value: Json) -> list[str]:
    if isinstance(value, dict):
        value = [part for pair in value.items() for part in pair]
    items = value if isinstance(value, list) else [value]
    return [to_text(item) for item in items if item is not None]


def _json(value: Json) -> str:
    return json.dumps(value, ensure_ascii=False, separators=(",", ":"))
