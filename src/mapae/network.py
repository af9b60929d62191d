"""Chooses the proxy and TLS settings for outgoing HTTP connections, from the config's `network`.

`http.py` builds httpx clients on this. A library with its own client is given a `Route` instead.
"""

import ssl
from dataclasses import dataclass
from functools import cache
from ipaddress import ip_address, ip_network
from urllib.parse import urlsplit

from mapae.config import Config

_LOOPBACK = ("localhost", "127.0.0.0/8", "::1")


@dataclass(frozen=True)
class Route:
    """How to reach one URL."""

    config: Config
    proxy: str | None
    """The proxy's URL, or None for a direct connection."""
    uses_tls: bool
    """Whether the server or the proxy is reached over TLS."""

    @property
    def tls(self) -> ssl.SSLContext:
        return tls_context(self.config)


def route(config: Config, url: str) -> Route:
    """Return the route to a URL. Proxy variables in the environment are ignored."""
    parts, network = urlsplit(url), config.network
    is_direct = not network.proxy or any(
        _matches(entry, parts.hostname or "") for entry in (*_LOOPBACK, *network.no_proxy)
    )
    proxy = "" if is_direct else network.proxy
    return Route(config, proxy or None, parts.scheme == "https" or proxy.startswith("https"))


def tls_context(config: Config) -> ssl.SSLContext:
    """Return a context with the system's CAs, `network.ca` and the client certificate."""
    names = (config.network.ca, config.network.certificate, config.network.key)
    try:
        return _load_context(*(name and str(config.path(name)) for name in names))
    except OSError as error:
        files = " or ".join(filter(None, names))
        reason = "not in PEM form" if isinstance(error, ssl.SSLError) else error.strerror
        raise config.error(("network",), f"cannot use {files}: {reason}.") from None


def _matches(entry: str, host: str) -> bool:
    """Whether a `no_proxy` entry, which is a network or a domain, includes the host."""
    try:
        return ip_address(host) in ip_network(entry, strict=False)
    except ValueError:
        return f".{host}".endswith(f".{entry.lower().lstrip('*.')}")


@cache
def _load_context(ca: str, certificate: str, key: str) -> ssl.SSLContext:
    import httpx2

    context = httpx2.create_ssl_context()
    if ca:
        context.load_verify_locations(ca)
    if certificate:
        # The empty password keeps OpenSSL from prompting on the terminal.
        context.load_cert_chain(certificate, key or None, password="")
    return context
