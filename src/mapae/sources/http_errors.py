"""Maps a failed HTTP request to the tool error that says whether it may have taken effect."""

import httpx2

from mapae.tools import NoReply, ToolError, Unreachable

_NEVER_SENT = (httpx2.ConnectError, httpx2.ConnectTimeout, httpx2.PoolTimeout, httpx2.ProxyError)
_STATUS_TEXT = {
    401: "did not accept our credentials",
    403: "does not permit this",
    404: "has no such address",
    429: "is busy",
}


def error_for_status(service: str, status: int) -> Exception:
    """Return `Unreachable` or `ToolError` if nothing happened, and `NoReply` if that is unknown."""
    text = f"{service} {_STATUS_TEXT.get(status, 'answered with an error')} (HTTP {status})."
    if status == 429:
        return Unreachable(text)
    return ToolError(text) if 400 <= status < 500 and status not in (408, 409) else NoReply(text)


def error_for_exception(service: str, error: httpx2.HTTPError) -> Exception:
    """Return `Unreachable` if the request was never sent, and `NoReply` if its reply was lost."""
    if isinstance(error, httpx2.HTTPStatusError):
        return error_for_status(service, error.response.status_code)
    if isinstance(error, _NEVER_SENT):
        return Unreachable(f"{service} cannot be reached ({str(error) or type(error).__name__}).")
    return NoReply(f"The reply of {service} was lost ({type(error).__name__}).")
