"""The one place that makes HTTP clients."""

import ssl
from functools import cache
from typing import Any

import httpx2

from mapae.config import Config

_LOOPBACK = ("all://localhost", "all://127.0.0.1", "all://[::1]")


@cache
def _certificates() -> ssl.SSLContext:
    # Loading them takes tens of milliseconds, so all clients share one context.
    return httpx2.create_ssl_context()


def client(config: Config, **options: Any) -> httpx2.AsyncClient:
    """A client that follows no redirect and reaches loopback without a proxy."""
    return httpx2.AsyncClient(
        verify=_certificates(),
        follow_redirects=False,
        mounts=dict.fromkeys(_LOOPBACK),
        **options,
    )
