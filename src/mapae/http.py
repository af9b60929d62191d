"""HTTP clients that obey the config's `network`. Chat models use `models/transport.py` instead."""

import re
import ssl
from collections.abc import Callable
from typing import Any, Generic, TypeVar

import httpx2

from mapae import network
from mapae.config import Config

T = TypeVar("T")


def client(config: Config, **options: Any) -> httpx2.AsyncClient:
    """Return an async client that follows no redirects and ignores proxy variables."""
    pool_options = {"limits": options.pop("limits")} if "limits" in options else {}
    router = transport(config, **pool_options)
    return httpx2.AsyncClient(transport=router, follow_redirects=False, trust_env=False, **options)


def transport(config: Config, **pool_options: Any) -> httpx2.AsyncBaseTransport:
    """Return the routing transport alone, for a library that builds its own async client."""
    return _AsyncRouter(config, httpx2.AsyncHTTPTransport, **pool_options)


def sync_client(config: Config, **options: Any) -> httpx2.Client:
    """Return a blocking client with the same routing, for libraries that work in a thread."""
    router = _SyncRouter(config, httpx2.HTTPTransport)
    return httpx2.Client(transport=router, trust_env=False, **options)


class _ConnectionPools(Generic[T]):
    """Keeps one pool for each route, made on first use: loading the CAs takes tens of ms."""

    def __init__(self, config: Config, make_pool: Callable[..., T], **options: Any) -> None:
        self._config, self._make_pool, self._options = config, make_pool, options
        self._pools: dict[tuple[str | None, bool], T] = {}
        if config.network.ca or config.network.certificate:
            network.tls_context(config)  # report a bad file now, not in the middle of a run

    def _pool_for(self, url: httpx2.URL) -> T:
        route = network.route(self._config, str(url))
        key = (route.proxy, route.uses_tls)
        if key not in self._pools:
            proxy = None
            if route.proxy:
                proxy_tls = route.tls if route.proxy.startswith("https") else None
                proxy = httpx2.Proxy(route.proxy, ssl_context=proxy_tls)
            tls = route.tls if route.uses_tls else ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
            self._pools[key] = self._make_pool(verify=tls, proxy=proxy, **self._options)
        return self._pools[key]


class _AsyncRouter(_ConnectionPools[httpx2.AsyncHTTPTransport], httpx2.AsyncBaseTransport):
    async def handle_async_request(self, request: httpx2.Request) -> httpx2.Response:
        return await self._pool_for(request.url).handle_async_request(request)

    async def aclose(self) -> None:
        for pool in list(self._pools.values()):
            await pool.aclose()


class _SyncRouter(_ConnectionPools[httpx2.HTTPTransport], httpx2.BaseTransport):
    def handle_request(self, request: httpx2.Request) -> httpx2.Response:
        return self._pool_for(request.url).handle_request(request)

    def close(self) -> None:
        for pool in list(self._pools.values()):
            pool.close()


def oauth_refusal(error: object, description: object, *secrets: str) -> str:
    """Return an OAuth server's error as one short line, without any secret that it echoes."""
    text = f"{error}: {description}" if description else str(error)
    for secret in filter(None, secrets):
        text = re.sub(rf"(?<!\w){re.escape(secret)}(?!\w)", "[credential]", text)
    return " ".join(text.split())[:400].rstrip(".")
