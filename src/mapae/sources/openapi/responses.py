"""Turns an HTTP response into a tool result or error, and logs hints for the operator."""

import base64
import json
import logging
import re
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property

import httpx2

from mapae.messages import PICTURE_TYPES, Image
from mapae.sources.openapi.charsets import decode
from mapae.sources.openapi.operations import Operation
from mapae.tools import NoReply, Output, RemoteError, ToolError, Unreachable
from mapae.values import Json, map_text, parse_json, to_text, unescape_json

log = logging.getLogger("mapae.openapi")

MAX_BYTES = 10_000_000
MAX_ERROR_CHARACTERS = 20_000

_UNDECODABLE = (
    "The reply's text could not be decoded. An operator must set the source's `encoding`, or "
    "correct the charset that the service declares."
)
_ERRORS_BY_STATUS: dict[int, tuple[type[Exception], str]] = {
    401: (ToolError, "The service did not accept our credential. An operator must fix this."),
    403: (ToolError, "This is not permitted. Do not try again."),
    404: (ToolError, "No such record was found. Check the id."),
    408: (NoReply, "The service timed out."),
    409: (RemoteError, "This conflicts with the record's state, or with a request in progress."),
    429: (Unreachable, "Too many requests. Nothing was done; try again later."),
}
# The 404 bodies that FastAPI, Go and Spring send when no route matched.
_NO_ROUTE = re.compile(r'^\{"detail": ?"Not Found"\}$|^404 page not found|No static resource')


@dataclass(frozen=True)
class OperationResponse:
    source: str
    operation: Operation
    response: httpx2.Response
    content: bytes
    redact: Callable[[str], str]
    encoding: str

    @property
    def media_type(self) -> str:
        return str(self.response.headers.get("content-type", "")).partition(";")[0].strip().lower()

    @cached_property
    def text(self) -> str | None:
        """The body as text, or None if it is not valid in its encoding."""
        try:
            return decode(
                self.content, self.response.headers.get("content-type", ""), self.encoding
            )
        except UnicodeError:
            return None

    @property
    def _ambiguous_error(self) -> type[Exception]:
        """The error type for an unexpected web page, a redirect or unreadable text.

        These often follow a success, so a change stays unknown even with `errors: definite`.
        """
        return RemoteError if self.operation.method in ("GET", "HEAD") else NoReply

    def result(self) -> Json:
        """Return the tool's result, or raise the tool error that the response stands for."""
        status, kind = self.response.status_code, self.media_type
        if not self.response.is_success:
            raise self._error()
        if kind == "text/html" and kind not in to_text(self.operation.responses):
            self._warn("a web page came back, perhaps a sign-in page. Check `url` and the proxy")
            raise self._ambiguous_error("A web page came back in place of the service's answer.")
        if not self.content:
            return {"status": status}
        if kind in PICTURE_TYPES:
            image = Image(media_type=kind, data=base64.b64encode(self.content).decode())
            return Output("A picture.", (image,))
        if kind and not re.search("^text/|json|xml|yaml", kind):
            return {"status": status, "media_type": kind, "bytes": len(self.content)}
        if self.text is None:
            self._warn("the reply could not be decoded. Check `encoding`")
            raise self._ambiguous_error(_UNDECODABLE)
        return self._parse_body(self.text)

    def _parse_body(self, text: str) -> Json:
        value: Json = text
        if "json" in self.media_type or text.lstrip().startswith(("{", "[")):
            with suppress(ValueError, RecursionError):
                value = parse_json(text)
        return map_text(value, lambda part: self.redact(unescape_json(part)))

    def _error(self) -> Exception:
        status = self.response.status_code
        kind, meaning = _ERRORS_BY_STATUS.get(
            status, (ToolError, "The service refused the request.")
        )
        if status >= 500:
            kind, meaning = NoReply, "The service has a fault of its own."
        elif status < 400:
            self._warn("a redirect was not followed. Check `url`")
            # 307 and 308 ask for the request to be made again, so it was not carried out.
            kind = ToolError if status in (307, 308) else self._ambiguous_error
            meaning = "The service redirected the request, which is not followed."
        elif self._is_wrong_route():
            self._warn(f"wrong route at {self.response.url.host}. Check `url` and its base path")
            meaning = "The service has no such route, which says nothing about the record."
        elif status in (401, 403):
            self._log_auth_failure()
        if (wait := self.response.headers.get("retry-after", "")).isdigit():
            meaning += f" Wait {wait} s."
        # Never truncate: masking would not recognize half of a resident number.
        detail = (
            "" if self.media_type == "text/html" else to_text(self._parse_body(self.text or ""))
        )
        if self.text is None and self.media_type != "text/html":
            meaning += f" {_UNDECODABLE}"
        detail = f" It said: {detail}" if 0 < len(detail) <= MAX_ERROR_CHARACTERS else ""
        return kind(f"HTTP {status}. {meaning}{detail}")

    def _is_wrong_route(self) -> bool:
        if self.response.status_code != 404:
            return self.response.status_code == 405
        names_no_record = not self.operation.locations and "404" not in self.operation.responses
        return (
            names_no_record
            or self.media_type == "text/html"
            or bool(_NO_ROUTE.search(self.text or ""))
        )

    def _log_auth_failure(self) -> None:
        from joserfc import errors, jws

        detail = f"{self.response.headers.get('www-authenticate', '')} {self.text or ''}"
        token = self.response.request.headers.get("authorization", "").removeprefix("Bearer ")
        audience = ""
        with suppress(errors.JoseError, ValueError, AttributeError):
            claims = json.loads(jws.extract_compact(token.encode()).payload)
            audience = f" The token is for {claims.get('aud', 'no audience')!r}."
        if re.search(r"\baud(ience)?s?\b", detail, re.IGNORECASE):
            self._warn(f"wrong audience.{audience} Check `oauth.audience`, or the token")
        elif self.response.status_code == 401:
            self._warn(f"the credential was refused.{audience} Check `token`, `api_key` or `oauth`")

    def _warn(self, problem: str) -> None:
        """Log a problem with the route's template, since the actual URL may hold personal data."""
        route = f"{self.operation.method} {self.operation.path}"
        log.warning("%s: %s: HTTP %s: %s.", self.source, route, self.response.status_code, problem)
