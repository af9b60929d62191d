"""The one place that makes HTTP clients."""

import ssl
from functools import cache
from ipaddress import ip_address, ip_network
from typing import Any

import httpx2

from mapae.config import Config

_LOOPBACK = ("localhost", "127.0.0.0/8", "::1")


def client(config: Config, **options: Any) -> httpx2.AsyncClient:
    """A client under the config's `network`. It follows no redirect and no proxy variable."""
    pool = {"limits": options.pop("limits")} if "limits" in options else {}
    routes = _Routes(config, pool)
    return httpx2.AsyncClient(transport=routes, follow_redirects=False, trust_env=False, **options)


def proxy_for(config: Config, host: str) -> str:
    proxy, direct = config.network.proxy, (*_LOOPBACK, *config.network.no_proxy)
    return "" if not proxy or any(_covers(entry, host) for entry in direct) else proxy


def tls(config: Config) -> ssl.SSLContext:
    network = config.network
    files = [
        name and str(config.path(name)) for name in (network.ca, network.certificate, network.key)
    ]
    try:
        return _context(*files)
    except OSError as error:
        names = " or ".join(filter(None, (network.ca, network.certificate, network.key)))
        reason = "not in PEM form" if isinstance(error, ssl.SSLError) else error.strerror
        raise config.error(("network",), f"cannot use {names}: {reason}.") from None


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


def _covers(entry: str, host: str) -> bool:
    try:
        return ip_address(host) in ip_network(entry, strict=False)
    except ValueError:
        return f".{host}".endswith(f".{entry.lower().lstrip('*.')}")


@cache
def _context(ca: str, certificate: str, key: str) -> ssl.SSLContext:
    context = httpx2.create_ssl_context()
    if ca:
        context.load_verify_locations(ca)
    if certificate:
        context.load_cert_chain(certificate, key or None, password="")  # never ask on a terminal
    return context
