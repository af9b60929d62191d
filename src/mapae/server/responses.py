"""JSON responses, and the mapping from exceptions to HTTP errors in OpenAI's format."""

import logging
import re
from dataclasses import asdict
from http import HTTPStatus
from typing import NamedTuple

from starlette.exceptions import HTTPException
from starlette.responses import JSONResponse, Response

from mapae import errors
from mapae.server.rendering.causes import cause_text
from mapae.server.rendering.i18n import ENGLISH, Translations
from mapae.values import Json, JsonObject, json_parts

# JSON allows these characters in strings, but many clients treat them as line breaks.
_LINE_BREAKS = re.compile("[\x85\u2028\u2029]")

STREAM_HEADERS = {"X-Accel-Buffering": "no"}
"""Stops nginx from buffering a stream."""


def encode_json(value: Json) -> bytes:
    """Encode a value as one line of UTF-8 JSON, without escaping Hangul."""
    parts = (_LINE_BREAKS.sub(_escape, part) for part in json_parts(value))
    return b"".join(part.encode(errors="replace") for part in parts)


def _escape(character: re.Match[str]) -> str:
    return f"\\u{ord(character[0]):04x}"


class JsonResponse(JSONResponse):
    def render(self, content: Json) -> bytes:
        return encode_json(content)


class NotAuthenticated(errors.MapaeError):
    """The request has no valid credential."""


class ServiceUnavailable(errors.MapaeError):
    """The server is stopping, or a service that it depends on does not respond."""


class ApiError(NamedTuple):
    status: int
    message: str
    headers: dict[str, str] = {}
    cause: errors.Cause | None = None

    def explain(self, i18n: Translations) -> str:
        """Return the real cause in the reader's language, or "" if it has no code."""
        return cause_text(self.cause, self.message, i18n) if self.cause else ""

    def to_json(self) -> JsonObject:
        kind = HTTPStatus(self.status).name.lower()
        return {"error": {"message": self.message, "type": kind, "code": self.status}}

    def response(self, i18n: Translations = ENGLISH) -> Response:
        body = self.to_json()
        if self.cause:
            body["error"]["cause"] = asdict(self.cause) | {"text": self.explain(i18n)}
        return JsonResponse(body, self.status, self.headers)


def to_api_error(error: Exception) -> ApiError:
    """Map an exception to an HTTP error. Unexpected ones are logged, and their text withheld."""
    cause = error.cause if isinstance(error, errors.MapaeError) else None
    return _status_and_message(error)._replace(cause=cause)


def _status_and_message(error: Exception) -> ApiError:
    match error:
        case NotAuthenticated():
            return ApiError(401, str(error), {"WWW-Authenticate": "Bearer"})
        case errors.Busy():
            return ApiError(429, str(error), {"Retry-After": str(getattr(error, "seconds", 1))})
        case errors.Conflict():
            return ApiError(409, str(error))
        case errors.Refused():
            return ApiError(403, str(error))
        case errors.NotFound():
            return ApiError(404, str(error))
        case errors.UsageError() if not isinstance(error, errors.ConfigError):
            return ApiError(400, str(error))
        case HTTPException():
            return ApiError(error.status_code, str(error.detail), dict(error.headers or {}))
        case ServiceUnavailable():
            return ApiError(503, str(error), {"Retry-After": "5"})
    logging.getLogger("mapae").error("A request failed.", exc_info=error)
    if isinstance(error, errors.Tampered):
        return ApiError(500, str(error))
    if isinstance(error, errors.StorageError):
        return ApiError(503, "The journal is temporarily unavailable.", {"Retry-After": "5"})
    return ApiError(500, "Internal server error. See the server's log for the cause.")
