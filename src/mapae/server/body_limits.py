"""Limits the size of request bodies: `server.body_bytes`, and more where a body carries files."""

import re
import secrets

from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.types import Message, Receive

FILE_BODY_BYTES = 72 * 2**20
"""Enough for the largest file in base64."""
FILE_PATHS = ("/v1/files", "/v1/chat/completions")
"""These routes authenticate before they read the body, and read all of it before they act."""

_INLINE_FILE = re.compile(rb'"(?:file_data|url|image_url)"\s{0,9}:\s{0,9}"')
_MAX_INLINE_FILES = 1000
_LONG_FILE_BYTES = 1_000_000


async def limit_body(request: Request, limit: int) -> Receive:
    """Enforce the limit, and return the `receive` callable for the application.

    A chunked body is read in full here, so that no route acts on part of an oversized one.
    """
    if request.scope["path"] in FILE_PATHS and _has_credential_header(request):
        return _counting(request, max(limit, FILE_BODY_BYTES))
    if int(request.headers.get("content-length", 0)) > limit:
        raise _too_large(limit)
    if "transfer-encoding" not in request.headers:
        return request.receive
    body = bytearray()
    async for chunk in request.stream():
        body += chunk
        if len(body) > limit:
            raise _too_large(limit)
    return replay(bytes(body), request.receive)


def replay(body: bytes, then: Receive) -> Receive:
    """Return a `receive` callable that gives a body that has been read already."""
    unread: list[Message] = [{"type": "http.request", "body": body}]

    async def receive() -> Message:
        return unread.pop() if unread else await then()

    return receive


def check_size_without_files(body: bytes, limit: int) -> None:
    """Apply the limit to a JSON body, apart from its inline files, before it is parsed."""
    position, left = 0, limit
    for _ in range(_MAX_INLINE_FILES):
        if len(body) - position <= left:
            return
        if not (found := _INLINE_FILE.search(body, position, position + left)):
            break
        left -= found.end() - position
        position = max(body.find(b'"', found.end()), found.end())
    raise _too_large(limit)


def split_off_files(body: bytes) -> tuple[bytes, dict[str, str]]:
    """Return a JSON body with a random name in place of each long inline file, and the files.

    No other thread would run while the JSON parser read them.
    """
    parts, files, done, position = [], {}, 0, 0
    while found := _INLINE_FILE.search(body, position):
        start = found.end()
        position = end = max(body.find(b'"', start), start)
        if end - start > _LONG_FILE_BYTES and body.find(b"\\", start, end) < 0:
            files[name := secrets.token_hex(16)] = str(memoryview(body)[start:end], "latin-1")
            parts += [body[done:start], name.encode()]
            done = end
    return b"".join([*parts, body[done:]]), files


def _too_large(limit: int) -> HTTPException:
    return HTTPException(413, f"The request body exceeds the limit of {limit:,} bytes.")


def _has_credential_header(request: Request) -> bool:
    """Without one of these headers, the CSRF check would read the body as a form."""
    is_bearer = request.headers.get("authorization", "").lower().startswith("bearer ")
    return is_bearer or bool(request.headers.get("x-csrf-token"))


def _counting(request: Request, limit: int) -> Receive:
    too_large = HTTPException(413, "The request is too large. A file may have 50 MB.")
    if int(request.headers.get("content-length", 0)) > limit:
        raise too_large
    size = 0

    async def receive() -> Message:
        nonlocal size
        message = await request.receive()
        if (size := size + len(message.get("body", b""))) > limit:
            raise too_large
        return message

    return receive
