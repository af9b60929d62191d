"""The browser's only way out: to the allowed origins, under `network:`, each request once.

Chromium cannot be handed a CA or a client certificate, and sends even a POST again when a kept
connection closes unanswered. So TLS ends here, and Mapae's own HTTP client makes each request.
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
_LIMITS = httpx2.Limits(keepalive_expiry=1.5)  # under servers' own idle times
_MAX_HEAD = 1_000_000


class BrowserProxy:
    def __init__(self, config: Config, origins: Collection[str]) -> None:
        self._config, self._origins = config, origins
        self.password = secrets.token_hex()
        """Or any program on the machine could borrow the client certificate."""
        self._tls, self.key_digest = _own_tls()
        self._serving: set[asyncio.Task[None]] = set()

    async def __aenter__(self) -> Self:
        self._server = await asyncio.start_server(self._accept, "127.0.0.1", 0)
        self.url = f"http://127.0.0.1:{self._server.sockets[0].getsockname()[1]}"
        return self

    async def __aexit__(self, *_: object) -> None:
        self._server.close()
        for task in self._serving:
            task.cancel()
        await asyncio.gather(*self._serving, return_exceptions=True)

    def _accept(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        self._serving.add(task := asyncio.create_task(self._serve(_Wire(reader, writer))))
        task.add_done_callback(self._serving.discard)
        task.add_done_callback(lambda _: writer.close())

    async def _serve(self, wire: "_Wire") -> None:
        # A client of its own, since a server may tie a sign-in to the connection.
        async with http.client(self._config, timeout=_TIMEOUT, limits=_LIMITS) as client:
            with suppress(OSError, ValueError, h11.ProtocolError, httpx2.HTTPError):
                try:
                    while isinstance(asked := await wire.read(), h11.Request):
                        await self._answer(asked, wire, client)
                except _Refusal as refusal:
                    await wire.refuse(*refusal.args)

    async def _answer(self, asked: h11.Request, wire: "_Wire", client: httpx2.AsyncClient) -> None:
        headers, body = dict(asked.headers), await wire.body()
        url = ("https://" if asked.method == b"CONNECT" else wire.site) + asked.target.decode()
        if origin(urlsplit(url)) not in self._origins or b"upgrade" in headers:
            raise _Refusal(403, "This site is not allowed.")
        login = b"Basic " + base64.b64encode(f"{PROXY_USER}:{self.password}".encode())
        if not (wire.site or hmac.compare_digest(headers.get(b"proxy-authorization", b""), login)):
            raise _Refusal(407, "This proxy is the browser's.")
        if asked.method == b"CONNECT":
            await wire.tunnel(url, self._tls)
            return
        passed = [pair for pair in asked.headers.raw_items() if pair[0][:6].lower() != b"proxy-"]
        try:
            request = httpx2.Request(asked.method.decode(), url, headers=passed, content=body)
            reply = await client.send(request, stream=True)
        except Exception as error:  # whatever it is, the browser must get an answer
            raise _Refusal(502, f"No answer came ({str(error) or type(error).__name__}).") from None
        status, reason = reply.status_code, reply.extensions["reason_phrase"]
        async with aclosing(reply):
            if status == 407:
                raise _Refusal(502, "The proxy in `network` did not accept our credentials.")
            if status in (408, 421):  # on these too Chromium would send the request again
                raise _Refusal(502, f"The server answered {status}.")
            await wire.send(
                h11.Response(status_code=status, reason=reason, headers=reply.headers.raw)
            )
            async for chunk in reply.aiter_raw():
                await wire.send(h11.Data(chunk))
        await wire.send(h11.EndOfMessage())


class _Refusal(Exception):
    """With a status and the reason."""


class _Wire:
    """One connection from the browser."""

    def __init__(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        self._reader, self._writer = reader, writer
        self.site = ""
        """Where it leads, once it is a tunnel."""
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

    async def refuse(self, status: int, why: str) -> None:
        text = ascii(why)[1:-1].encode()
        headers = [("Content-Type", "text/plain"), ("Connection", "close")]
        headers += [("Proxy-Authenticate", f'Basic realm="{PROXY_USER}"')] if status == 407 else []
        await self.send(h11.Response(status_code=status, reason=text, headers=headers))
        await self.send(h11.Data(text))
        await self.send(h11.EndOfMessage())

    async def tunnel(self, site: str, tls: ssl.SSLContext) -> None:
        await self.send(h11.Response(status_code=200, headers=[]))
        await self._writer.start_tls(tls)
        self.site, self._http = site, h11.Connection(h11.SERVER, _MAX_HEAD)


def _own_tls() -> tuple[ssl.SSLContext, str]:
    """A new key's context, and the digest by which Chromium is told to accept that key."""
    key, now = ec.generate_private_key(ec.SECP256R1()), datetime.now(UTC)
    name = x509.Name.from_rfc4514_string(f"CN={PROXY_USER}")
    certificate = x509.CertificateBuilder(
        name, name, key.public_key(), x509.random_serial_number(), now, now + timedelta(days=3650)
    ).sign(key, hashes.SHA256())
    lock = secrets.token_bytes(32).hex().encode()  # `ssl` reads keys only from files
    private = key.private_bytes(
        keys.Encoding.PEM, keys.PrivateFormat.PKCS8, keys.BestAvailableEncryption(lock)
    )
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    with TemporaryDirectory() as folder:
        file = Path(folder, "relay.pem")
        file.write_bytes(private + certificate.public_bytes(keys.Encoding.PEM))
        context.load_cert_chain(file, password=lock)
    public = key.public_key().public_bytes(
        keys.Encoding.DER, keys.PublicFormat.SubjectPublicKeyInfo
    )
    return context, base64.b64encode(hashlib.sha256(public).digest()).decode()
