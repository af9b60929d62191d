"""The local proxy through which the browser makes every request.

It allows only the configured origins, applies `network:`, and sends each request once. Chromium
cannot be given a CA or a client certificate, and it resends even a POST when a reused connection
closes without a reply. So TLS ends here, and Mapae's HTTP client makes the request.
"""

import asyncio
import base64
import hashlib
import hmac
import secrets
import ssl
from collections.abc import Collection
from contextlib import aclosing, suppress
from datetime import UTC, datetime, timedelta
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Self
from urllib.parse import urlsplit

import h11
import httpx2
from cryptography import x509
from cryptography.hazmat.primitives import hashes
from cryptography.hazmat.primitives import serialization as keys
from cryptography.hazmat.primitives.asymmetric import ec

from mapae import http
from mapae.config import Config
from mapae.sources.screen.browser.request_guard import origin

PROXY_USER = "mapae"

_TIMEOUT = httpx2.Timeout(300, connect=10)
_LIMITS = httpx2.Limits(keepalive_expiry=1.5)  # shorter than servers' idle timeouts
_MAX_HEAD = 1_000_000


class BrowserProxy:
    def __init__(self, config: Config, origins: Collection[str]) -> None:
        self._config, self._origins = config, origins
        self.password = secrets.token_hex()
        """Without a password, any program on the machine could use the client certificate."""
        self._tls, self.key_digest = _self_signed_tls()
        self._tasks: set[asyncio.Task[None]] = set()

    async def __aenter__(self) -> Self:
        self._server = await asyncio.start_server(self._accept, "127.0.0.1", 0)
        self.url = f"http://127.0.0.1:{self._server.sockets[0].getsockname()[1]}"
        return self

    async def __aexit__(self, *_: object) -> None:
        self._server.close()
        for task in self._tasks:
            task.cancel()
        await asyncio.gather(*self._tasks, return_exceptions=True)

    def _accept(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        self._tasks.add(
            task := asyncio.create_task(self._serve(_BrowserConnection(reader, writer)))
        )
        task.add_done_callback(self._tasks.discard)
        task.add_done_callback(lambda _: writer.close())

    async def _serve(self, connection: "_BrowserConnection") -> None:
        # One client for each connection, since a server may tie a sign-in to the connection.
        async with http.client(self._config, timeout=_TIMEOUT, limits=_LIMITS) as client:
            with suppress(OSError, ValueError, h11.ProtocolError, httpx2.HTTPError):
                try:
                    while isinstance(incoming := await connection.read(), h11.Request):
                        await self._forward(incoming, connection, client)
                except _ProxyError as error:
                    await connection.send_error(*error.args)

    async def _forward(
        self, incoming: h11.Request, connection: "_BrowserConnection", client: httpx2.AsyncClient
    ) -> None:
        headers, body = dict(incoming.headers), await connection.body()
        url = (
            "https://" if incoming.method == b"CONNECT" else connection.tunnel_origin
        ) + incoming.target.decode()
        if origin(urlsplit(url)) not in self._origins or b"upgrade" in headers:
            raise _ProxyError(403, "This site is not allowed.")
        credentials = b"Basic " + base64.b64encode(f"{PROXY_USER}:{self.password}".encode())
        if not (
            connection.tunnel_origin
            or hmac.compare_digest(headers.get(b"proxy-authorization", b""), credentials)
        ):
            raise _ProxyError(407, "This proxy is the browser's.")
        if incoming.method == b"CONNECT":
            await connection.tunnel(url, self._tls)
            return
        forwarded = [
            pair for pair in incoming.headers.raw_items() if pair[0][:6].lower() != b"proxy-"
        ]
        try:
            request = httpx2.Request(incoming.method.decode(), url, headers=forwarded, content=body)
            reply = await client.send(request, stream=True)
        except Exception as error:  # the browser must always get a response
            raise _ProxyError(
                502, f"No answer came ({str(error) or type(error).__name__})."
            ) from None
        status, reason = reply.status_code, reply.extensions["reason_phrase"]
        async with aclosing(reply):
            if status == 407:
                raise _ProxyError(502, "The proxy in `network` did not accept our credentials.")
            if status in (408, 421):  # Chromium would resend the request on these
                raise _ProxyError(502, f"The server answered {status}.")
            await connection.send(
                h11.Response(status_code=status, reason=reason, headers=reply.headers.raw)
            )
            async for chunk in reply.aiter_raw():
                await connection.send(h11.Data(chunk))
        await connection.send(h11.EndOfMessage())


class _ProxyError(Exception):
    """An error response for the browser. Its arguments are the status and the reason."""


class _BrowserConnection:
    """One connection from the browser."""

    def __init__(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        self._reader, self._writer = reader, writer
        self.tunnel_origin = ""
        """The origin that the connection leads to, once CONNECT has made it a tunnel."""
        self._http = h11.Connection(h11.SERVER, _MAX_HEAD)

    async def read(self) -> object:
        if self._http.our_state is h11.MUST_CLOSE:
            return None
        if self._http.our_state is h11.DONE:
            self._http.start_next_cycle()
        while (event := self._http.next_event()) is h11.NEED_DATA:
            self._http.receive_data(await self._reader.read(65536))
        return event

    async def body(self) -> bytes:
        chunks = []
        while isinstance(event := await self.read(), h11.Data):
            chunks.append(event.data)
        return b"".join(chunks)

    async def send(self, event: h11.Event) -> None:
        self._writer.write(self._http.send(event) or b"")
        await self._writer.drain()

    async def send_error(self, status: int, reason: str) -> None:
        text = ascii(reason)[1:-1].encode()
        headers = [("Content-Type", "text/plain"), ("Connection", "close")]
        headers += [("Proxy-Authenticate", f'Basic realm="{PROXY_USER}"')] if status == 407 else []
        await self.send(h11.Response(status_code=status, reason=text, headers=headers))
        await self.send(h11.Data(text))
        await self.send(h11.EndOfMessage())

    async def tunnel(self, tunnel_origin: str, tls: ssl.SSLContext) -> None:
        await self.send(h11.Response(status_code=200, headers=[]))
        await self._writer.start_tls(tls)
        self.tunnel_origin, self._http = tunnel_origin, h11.Connection(h11.SERVER, _MAX_HEAD)


def _self_signed_tls() -> tuple[ssl.SSLContext, str]:
    """Return a TLS context with a new key, and the digest that tells Chromium to trust that key."""
    key, now = ec.generate_private_key(ec.SECP256R1()), datetime.now(UTC)
    name = x509.Name.from_rfc4514_string(f"CN={PROXY_USER}")
    certificate = x509.CertificateBuilder(
        name, name, key.public_key(), x509.random_serial_number(), now, now + timedelta(days=3650)
    ).sign(key, hashes.SHA256())
    passphrase = secrets.token_bytes(32).hex().encode()  # `ssl` reads keys only from files
    private = key.private_bytes(
        keys.Encoding.PEM, keys.PrivateFormat.PKCS8, keys.BestAvailableEncryption(passphrase)
    )
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    with TemporaryDirectory() as folder:
        file = Path(folder, "relay.pem")
        file.write_bytes(private + certificate.public_bytes(keys.Encoding.PEM))
        context.load_cert_chain(file, password=passphrase)
    public = key.public_key().public_bytes(
        keys.Encoding.DER, keys.PublicFormat.SubjectPublicKeyInfo
    )
    return context, base64.b64encode(hashlib.sha256(public).digest()).decode()
