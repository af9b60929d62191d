"""The config's `network`, for any client: which proxy leads to a host, and whom to trust."""

import ssl
from functools import cache
from ipaddress import ip_address, ip_network

from mapae.config import Config

_LOOPBACK = ("localhost", "127.0.0.0/8", "::1")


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


def _covers(entry: str, host: str) -> bool:
    try:
        return ip_address(host) in ip_network(entry, strict=False)
    except ValueError:
        return f".{host}".endswith(f".{entry.lower().lstrip('*.')}")


@cache
def _context(ca: str, certificate: str, key: str) -> ssl.SSLContext:
    import httpx2

    context = httpx2.create_ssl_context()
    if ca:
        context.load_verify_locations(ca)
    if certificate:
        context.load_cert_chain(certificate, key or None, password="")  # never ask on a terminal
    return context
