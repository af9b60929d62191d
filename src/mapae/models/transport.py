"""Sends HTTP requests to a chat model's server and splits its streamed replies into events.

This file uses aiohttp, while the rest of Mapae uses httpx2. A reply arrives as one small chunk for
each token, and aiohttp needs much less CPU for a chunk (`docs/benchmarks.md` has the figures).
No aiohttp type or exception leaves this file.
"""

import asyncio
import errno
import json
from base64 import b64encode
from collections.abc import AsyncGenerator
from contextlib import suppress

import aiohttp

from mapae import network
from mapae.config import Config
from mapae.config.models import ModelConfig
from mapae.models.retry import ModelHTTPError
from mapae.values import Json, JsonObject

_CONNECT_SECONDS = 5
_PROBE_SECONDS = 5
_ERROR_BODY_SECONDS = 3
_KEEPALIVE_SECONDS = 4  # vLLM closes an idle connection after 5
_MAX_HEADER_BYTES = 65_536
_MAX_EVENT_BYTES = 8_000_000
_LINES_PER_TURN = 16
_MAX_ERROR_BYTES = 65_536
_TEMPORARY_STATUSES = (408, 429, 502, 503, 504)


class ModelTransport:
    """A connection pool for one model server. It follows no redirects.

    Every failure is raised as `ModelHTTPError`.
    """

    def __init__(self, config: Config, model: ModelConfig) -> None:
        route = network.route(config, model.base_url)
        proxy, self._proxy_headers = _split_proxy_login(route.proxy)
        # These are sent with each request. As session headers, aiohttp would also send them to
        # the proxy, outside TLS, which would reveal the API key.
        self._headers = _api_headers(model)
        if model.base_url.lower().startswith("http:"):
            self._headers |= self._proxy_headers
        # aiohttp's `sock_read` timeout would miss a stalled upload and a reply with broken framing.
        self._idle_timeout = model.timeout
        self._session = aiohttp.ClientSession(
            connector=aiohttp.TCPConnector(
                ssl=route.tls if route.uses_tls else True,
                limit=0,
                keepalive_timeout=_KEEPALIVE_SECONDS,
            ),
            proxy=proxy,
            timeout=aiohttp.ClientTimeout(connect=_CONNECT_SECONDS),
            max_field_size=_MAX_HEADER_BYTES,
            # A load balancer's cookie keeps a run on the server that has its prefix cached.
            cookie_jar=aiohttp.CookieJar(unsafe=True, quote_cookie=False),
        )

    async def stream(
        self, url: str, body: bytes, *, keep_alive: bool
    ) -> AsyncGenerator[bytes, None]:
        """POST the body, and yield the JSON text of each event in the reply.

        The reply may be server-sent events, JSON lines, or a single JSON document.
        """
        try:
            async with await self._send(url, body, keep_alive=keep_alive) as response:
                if response.status >= 300:
                    raise await self._status_error(response)
                content_type = response.headers.get("content-type", "")
                is_document = content_type.startswith(("application/json", "text/html"))
                buffer = bytearray()
                while chunk := await self._read_chunk(response):
                    buffer += chunk
                    if len(buffer) > _MAX_EVENT_BYTES:
                        raise ModelHTTPError(413, "a reply of more than 8 MB in one piece")
                    if b"\n" in chunk and not is_document:
                        *lines, buffer = buffer.split(b"\n")
                        for number, line in enumerate(lines, 1):
                            if number % _LINES_PER_TURN == 0:
                                await asyncio.sleep(0)  # a backlog must not stall other runs
                            if line.startswith((b"data:", b"{")):
                                yield bytes(line.removeprefix(b"data:").strip())
                if is_document or buffer.rstrip().endswith((b"}", b"[DONE]")):
                    yield bytes(buffer.removeprefix(b"data:").strip())
        except (aiohttp.ClientError, TimeoutError) as error:
            raise ModelHTTPError(0, _describe(error)) from None

    async def probe(
        self, url: str, body: bytes | None = None, seconds: float = _PROBE_SECONDS
    ) -> JsonObject:
        """Query an endpoint that the server may not have. Return its JSON object, or `{}`.

        A failure that may be temporary is raised, since it does not show what the server has.
        """
        try:
            async with asyncio.timeout(seconds), await self._send(url, body) as response:
                # A 500 for a POST is how a chat template rejects a conversation.
                if response.status in _TEMPORARY_STATUSES or (response.status == 500 and not body):
                    raise await self._status_error(response)
                if response.status >= 300:
                    return {}
                result = json.loads(await self._read_body(response, _MAX_EVENT_BYTES))
        except (aiohttp.ClientConnectorError, aiohttp.ClientHttpProxyError, TimeoutError) as error:
            raise ModelHTTPError(0, _describe(error)) from None
        except (aiohttp.ClientConnectionError, aiohttp.ClientPayloadError) as error:
            raise ModelHTTPError(500, _describe(error)) from None
        except (aiohttp.ClientError, ValueError, RecursionError):
            return {}
        return result if isinstance(result, dict) else {}

    async def aclose(self) -> None:
        await self._session.close()

    async def _send(
        self, url: str, body: bytes | None, *, keep_alive: bool = True
    ) -> aiohttp.ClientResponse:
        async with asyncio.timeout(self._idle_timeout):
            return await self._session.request(
                "POST" if body else "GET",
                url,
                data=body,
                headers=self._headers if keep_alive else self._headers | {"connection": "close"},
                proxy_headers=self._proxy_headers,
                allow_redirects=False,
            )

    async def _read_chunk(self, response: aiohttp.ClientResponse) -> bytes:
        """Return the next bytes of the body, or no bytes at its end."""
        if chunk := response.content.read_nowait():
            return chunk
        async with asyncio.timeout(self._idle_timeout):
            return await response.content.readany()

    async def _read_body(self, response: aiohttp.ClientResponse, limit: int) -> bytearray:
        """Return the body, or its beginning if it has more than `limit` bytes."""
        body = bytearray()
        while len(body) < limit and (chunk := await response.content.readany()):
            body += chunk
        return body

    async def _status_error(self, response: aiohttp.ClientResponse) -> ModelHTTPError:
        body: Json = ""
        with suppress(aiohttp.ClientError, TimeoutError, ValueError, RecursionError):
            async with asyncio.timeout(min(self._idle_timeout, _ERROR_BODY_SECONDS)):
                body = (await self._read_body(response, _MAX_ERROR_BYTES)).decode(errors="replace")
            body = json.loads(body)
        retry_after = response.headers.get("retry-after", "")
        return ModelHTTPError(response.status, body or response.reason, retry_after)


def _describe(error: Exception) -> str:
    """Describe a connection error briefly. aiohttp's own messages quote the whole request."""
    if isinstance(error, TimeoutError):
        return "it did not answer in time"
    if isinstance(error, aiohttp.ClientHttpProxyError):
        return f"the proxy answered {error.status}"
    if isinstance(error, aiohttp.ClientConnectorError):
        is_refused = error.os_error.errno == errno.ECONNREFUSED
        reason = "nothing is listening there" if is_refused else str(error.os_error) or "no answer"
        is_proxy = isinstance(error, aiohttp.ClientProxyConnectionError)
        return f"at its proxy, {reason}" if is_proxy else reason
    if isinstance(error, aiohttp.ClientResponseError):
        return "its reply is not valid HTTP"
    if isinstance(error, aiohttp.InvalidURL):
        return "its address or the proxy's is not valid"
    return "the connection broke"


def _api_headers(model: ModelConfig) -> dict[str, str]:
    key = model.api_key.get_secret_value() if model.api_key else ""
    headers = {"content-type": "application/json"}
    if model.provider == "anthropic":
        return headers | {"anthropic-version": "2023-06-01", "x-api-key": key}
    return headers | ({"authorization": f"Bearer {key}"} if key else {})


def _split_proxy_login(proxy: str | None) -> tuple[str | None, dict[str, str]]:
    """Return the proxy's URL without its login, and the login as a header.

    aiohttp cannot parse a login such as `CORP\\kim`, or one in Hangul, inside a URL.
    """
    if not proxy:
        return None, {}
    import httpx2

    parsed = httpx2.Proxy(proxy)
    login = b64encode(b":".join(parsed.raw_auth or ())).decode()
    return str(parsed.url), {"proxy-authorization": f"Basic {login}"} if login else {}
