"""The connection to a chat model's server.

It is aiohttp's, which takes far less CPU than httpx2 for each token that streams in.
"""

import asyncio
import errno
from urllib.parse import urlsplit

import aiohttp

from mapae import network
from mapae.config import Config
from mapae.config.models import ModelConfig

BROKEN = (aiohttp.ClientError, TimeoutError)

_CONNECT_SECONDS = 5
_IDLE_SECONDS = 4  # vLLM closes a connection after 5


class Connection:
    """It follows no redirect and no proxy variable."""

    def __init__(self, config: Config, model: ModelConfig) -> None:
        url = urlsplit(model.base_url)
        proxy = network.proxy_for(config, url.hostname or "")
        tls = network.tls(config) if "https" in (url.scheme, urlsplit(proxy).scheme) else True
        # Not the session's own headers: aiohttp would show those to the proxy, outside TLS.
        self._headers = _headers(model)
        self._silence = model.timeout
        self._session = aiohttp.ClientSession(
            connector=aiohttp.TCPConnector(ssl=tls, limit=0, keepalive_timeout=_IDLE_SECONDS),
            proxy=proxy or None,
            timeout=aiohttp.ClientTimeout(connect=_CONNECT_SECONDS, sock_read=model.timeout),
            # A load balancer's cookie keeps a run on the server that has its prefix cached.
            cookie_jar=aiohttp.CookieJar(unsafe=True),
        )

    async def send(self, url: str, body: bytes | None = None) -> aiohttp.ClientResponse:
        """GET, or POST with a body. Read the response under `async with`."""
        async with asyncio.timeout(self._silence):  # aiohttp's starts once the body is sent
            method = "POST" if body else "GET"
            return await self._session.request(
                method, url, data=body, headers=self._headers, allow_redirects=False
            )

    async def aclose(self) -> None:
        await self._session.close()


def cause(error: Exception) -> str:
    """In our words where aiohttp's would quote a proxy's URL, which may hold a password."""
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
        return "it does not speak HTTP"
    if isinstance(error, aiohttp.InvalidURL):
        return "its address or the proxy's is not valid"
    return "the connection broke"


def _headers(model: ModelConfig) -> dict[str, str]:
    key = model.api_key.get_secret_value() if model.api_key else ""
    headers = {"content-type": "application/json"}
    if model.provider == "anthropic":
        return headers | {"anthropic-version": "2023-06-01", "x-api-key": key}
    return headers | ({"authorization": f"Bearer {key}"} if key else {})
