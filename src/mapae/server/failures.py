"""Every error leaves in one form, which OpenAI's clients read too."""

import logging
from http import HTTPStatus
from typing import NamedTuple

from fastapi import Response
from fastapi.exceptions import RequestValidationError
from starlette.exceptions import HTTPException

from mapae import errors
from mapae.server.wire import JsonReply
from mapae.values import JsonObject


class NotSignedIn(errors.MapaeError):
    """No credential came, or none that is good today."""


class Unavailable(errors.MapaeError):
    """The server is stopping, or something that it needs does not answer."""


class Failure(NamedTuple):
    status: int
    message: str
    headers: dict[str, str] = {}

    def to_json(self) -> JsonObject:
        kind = HTTPStatus(self.status).name.lower()
        return {"error": {"message": self.message, "type": kind, "code": self.status}}

    def response(self) -> Response:
        return JsonReply(self.to_json(), self.status, self.headers)


def failure_of(error: Exception) -> Failure:
    match error:
        case NotSignedIn():
            return Failure(401, str(error), {"WWW-Authenticate": "Bearer"})
        case errors.Busy():
            return Failure(429, str(error), {"Retry-After": str(getattr(error, "seconds", 1))})
        case errors.Conflict():
            return Failure(409, str(error))
        case errors.Refused():
            return Failure(403, str(error))
        case errors.NotFound():
            return Failure(404, str(error))
        case errors.UsageError() if not isinstance(error, errors.ConfigError):
            return Failure(400, str(error))
        case RequestValidationError():
            return Failure(422, " ".join(map(_problem, error.errors()[:5])))
        case HTTPException():
            return Failure(error.status_code, str(error.detail), dict(error.headers or {}))
        case Unavailable():
            return Failure(503, str(error), {"Retry-After": "5"})
    logging.getLogger("mapae").error("A request failed.", exc_info=error)
    if isinstance(error, errors.Tampered):
        return Failure(500, str(error))
    if isinstance(error, errors.StorageError):
        return Failure(503, "The journal cannot be used just now.", {"Retry-After": "5"})
    return Failure(500, "The server failed. Its log has the cause.")


def _problem(problem: JsonObject) -> str:
    if problem["type"] == "json_invalid":
        return f"The body is not JSON: {problem['ctx']['error']}."
    place = ".".join(map(str, problem["loc"][1:] or problem["loc"]))
    return f"{place[:100]}: {problem['msg']}."
