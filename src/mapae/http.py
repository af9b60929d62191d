"""The HTTP client for all but a chat model, which `models/transport.py` talks to."""

import ssl
from typing import Any

import httpx2

from mapae.config import Config
from mapae.network import proxy_for, tls


def client(config: Config, **options: Any) -> httpx2.AsyncClient:
    """A client under the config's `network`. It follows no redirect and no proxy variable."""
    pool = {"limits": options.pop("limits")} if "limits" in options else {}
    routes = transport(config, **pool)
    return httpx2.AsyncClient(transport=routes, follow_redirects=False, trust_env=False, **options)


def transport(config: Config, **pool: Any) -> httpx2.AsyncBaseTransport:
    """Return a transport under the config's `network`, for libraries that make their own client."""
    return _Routes(config, pool)


class _Routes(httpx2.AsyncBaseTransport):
    """Makes each pool on first use: loading the system's certificates takes tens of ms."""

    def __init__(self, config: Config, pool: dict[str, Any]) -> None:
        self._config, self._pool = config, pool
        self._made: dict[tuple[str, bool], httpx2.AsyncHTTPTransport] = {}
        if config.network.ca or config.network.certificate:
            tls(config)  # a wrong file is a config error now, and no failed request later

    async def handle_async_request(self, request: httpx2.Request) -> httpx2.Response:
        proxy, secure = proxy_for(self._config, request.url.host), request.url.scheme == "https"
        if (proxy, secure) not in self._made:
            proxy_tls = tls(self._config) if proxy.startswith("https") else None
            self._made[proxy, secure] = httpx2.AsyncHTTPTransport(
                verify=tls(self._config) if secure else ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT),
                proxy=httpx2.Proxy(proxy, ssl_context=proxy_tls) if proxy else None,
                **self._pool,
            )
        return await self._made[proxy, secure].handle_async_request(request)

    async def aclose(self) -> None:
        for transport in list(self._made.values()):
            await transport.aclose()
