"""The connection to a chat model's server.

It is aiohttp's, which takes far less CPU than httpx2 for each token that streams in.
"""

import asyncio
import errno
import json
from base64 import b64encode
from collections.abc import AsyncGenerator
from contextlib import aclosing, suppress
from urllib.parse import urlsplit

import aiohttp
from aiohttp import ClientResponse

from mapae import network
from mapae.config import Config
from mapae.config.models import ModelConfig
from mapae.models.parsing.streaming import OverrunDetector
from mapae.models.providers.base import ModelHTTPError, Provider, StreamAccumulator
from mapae.values import Json

BROKEN = (aiohttp.ClientError, TimeoutError)

_CONNECT_SECONDS = 5
_LONGEST_HEADER = 65_536
_IDLE_SECONDS = 4  # vLLM closes a connection after 5


class ModelTransport:
    """It follows no redirect and no proxy variable."""

    def __init__(self, config: Config, model: ModelConfig) -> None:
        url = urlsplit(model.base_url)
        proxy, login = _without_login(network.proxy_for(config, url.hostname or ""))
        is_secure = url.scheme == "https" or proxy.startswith("https")
        # Not the session's own headers: aiohttp would show those to the proxy, outside TLS.
        self._headers = _headers(model) | (login if url.scheme == "http" else {})
        self._for_tunnel = login
        # Not aiohttp's `sock_read`, which misses a stalled upload and a reply with broken framing.
        self._silence = model.timeout
        self._session = aiohttp.ClientSession(
            connector=aiohttp.TCPConnector(
                ssl=network.tls(config) if is_secure else True,
                limit=0,
                keepalive_timeout=_IDLE_SECONDS,
            ),
            proxy=proxy or None,
            timeout=aiohttp.ClientTimeout(connect=_CONNECT_SECONDS),
            max_field_size=_LONGEST_HEADER,
            # A load balancer's cookie keeps a run on the server that has its prefix cached.
            cookie_jar=aiohttp.CookieJar(unsafe=True, quote_cookie=False),
        )

    async def send(
        self, url: str, body: bytes | None = None, *, last: bool = False
    ) -> aiohttp.ClientResponse:
        """GET, or POST with a body. Read the response under `async with`.

        `last`: the connection is not used again.
        """
        async with asyncio.timeout(self._silence):
            return await self._session.request(
                "POST" if body else "GET",
                url,
                data=body,
                headers=self._headers | {"connection": "close"} if last else self._headers,
                proxy_headers=self._for_tunnel,
                allow_redirects=False,
            )

    async def receive(self, response: aiohttp.ClientResponse) -> bytes:
        """What has arrived of the body. Nothing at its end."""
        if arrived := response.content.read_nowait():
            return arrived
        async with asyncio.timeout(self._silence):
            return await response.content.readany()

    async def aclose(self) -> None:
        await self._session.close()


def cause(error: Exception) -> str:
    """In a few words: aiohttp's own quote the whole request."""
    if isinstance(error, TimeoutError):
        return "it did not answer in time"
    if isinstance(error, aiohttp.ClientHttpProxyError):
        return f"the proxy answered {error.status}"
    if isinstance(error, aiohttp.ClientConnectorError):
        is_refused = error.os_error.errno == errno.ECONNREFUSED
        said = "nothing is listening there" if is_refused else str(error.os_error) or "no answer"
        is_proxy = isinstance(error, aiohttp.ClientProxyConnectionError)
        return f"at its proxy, {said}" if is_proxy else said
    if isinstance(error, aiohttp.ClientResponseError):
        return "its reply is not valid HTTP"
    if isinstance(error, aiohttp.InvalidURL):
        return "its address or the proxy's is not valid"
    return "the connection broke"


def _headers(model: ModelConfig) -> dict[str, str]:
    key = model.api_key.get_secret_value() if model.api_key else ""
    headers = {"content-type": "application/json"}
    if model.provider == "anthropic":
        return headers | {"anthropic-version": "2023-06-01", "x-api-key": key}
    return headers | ({"authorization": f"Bearer {key}"} if key else {})


def _without_login(proxy: str) -> tuple[str, dict[str, str]]:
    """The proxy's address, and its header. aiohttp cannot read `CORP\\kim` or Hangul in a URL."""
    if not proxy:
        return "", {}
    import httpx2

    parsed = httpx2.Proxy(proxy)
    login = b64encode(b":".join(parsed.raw_auth or ())).decode()
    return str(parsed.url), {"proxy-authorization": f"Basic {login}"} if login else {}


_LONGEST_EVENT = 8_000_000  # bytes


async def stream(
    api: Provider,
    client: ModelTransport,
    body: bytes,
    draft: StreamAccumulator,
    most: int,
    overrun: OverrunDetector | None,
) -> None:
    # llama-server drops the connection after a stream, which would fail the next request.
    last = api.server.kind == "llama.cpp"
    try:
        async with await client.send(api.url, body, last=last) as response:
            if response.status >= 300:
                async with asyncio.timeout(api.config.timeout):
                    said: Json = (await response.read()).decode(errors="replace")
                with suppress(ValueError):
                    said = json.loads(said)
                retry_after = response.headers.get("retry-after", "")
                raise ModelHTTPError(response.status, said or response.reason, retry_after)
            async with aclosing(_events(client, response)) as events:
                async for data in events:
                    _take(api, data, draft)
                    if overrun and overrun.trim():
                        draft.cut_off = False
                        return
                    if draft.written > most and not draft.finished:
                        draft.cut_off = True
                        return
    except BROKEN as error:
        if not draft.finished:
            raise ModelHTTPError(0, cause(error)) from None
    if not draft.finished:
        raise ModelHTTPError(0, "its reply broke off")


async def _events(client: ModelTransport, response: ClientResponse) -> AsyncGenerator[bytes, None]:
    """The JSON texts of server-sent events, of JSON lines, or of one unstreamed reply."""
    whole = response.headers.get("content-type", "").startswith(("application/json", "text/html"))
    pending = bytearray()
    while received := await client.receive(response):
        pending += received
        if len(pending) > _LONGEST_EVENT:
            raise ModelHTTPError(413, "a reply of more than 8 MB in one piece")
        if b"\n" in received and not whole:
            *lines, pending = pending.split(b"\n")
            for line in lines:
                if line.startswith((b"data:", b"{")):
                    yield bytes(line.removeprefix(b"data:").strip())
    if whole or pending.rstrip().endswith((b"}", b"[DONE]")):
        yield bytes(pending.removeprefix(b"data:").strip())


def _take(api: Provider, data: bytes, draft: StreamAccumulator) -> None:
    if data == b"[DONE]":
        draft.finished = True
    elif data:
        try:
            event = json.loads(data.decode(errors="replace"))
            if event.get("error"):
                raise ModelHTTPError.in_stream(event)
            api.take(event, draft)
        except (ValueError, TypeError, AttributeError, LookupError, RecursionError):
            raise ModelHTTPError(502, "what it sent is not a model's reply; check `url`") from None
