"""A loopback HTTP server that records what it is sent, and replies as the test says."""

import asyncio
import json
import socket
import threading
from dataclasses import dataclass, field
from email.message import Message
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qsl, urlsplit

import pytest


@dataclass
class Seen:
    method: str
    target: str
    headers: Message
    body: bytes

    @property
    def path(self):
        return urlsplit(self.target).path

    @property
    def query(self):
        return parse_qsl(urlsplit(self.target).query, keep_blank_values=True)

    @property
    def json(self):
        return json.loads(self.body)

    @property
    def form(self):
        return dict(parse_qsl(self.body.decode()))


@dataclass
class Say:
    """A reply other than 200 with JSON. Status 0 hangs up without one."""

    status: int = 200
    body: object = b""
    headers: dict = field(default_factory=dict)


class _Handler(BaseHTTPRequestHandler):
    def answer(self):
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        self.server.seen.append(seen := Seen(self.command, self.path, self.headers, body))
        said = self.server.reply(seen)
        said = said if isinstance(said, Say) else Say(200, said)
        if not said.status:
            return
        content = said.body if isinstance(said.body, bytes) else json.dumps(said.body).encode()
        self.send_response(said.status)
        usual = {"Content-Type": "application/json", "Content-Length": len(content)}
        for name, value in (usual | said.headers).items():
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(b"" if self.command == "HEAD" else content)

    do_GET = do_POST = do_PUT = do_PATCH = do_DELETE = do_HEAD = do_OPTIONS = answer

    def log_message(self, *words):
        pass


class StandIn(ThreadingHTTPServer):
    def __init__(self, reply=lambda seen: {"ok": True}):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.reply, self.seen = reply, []
        self.url = f"http://127.0.0.1:{self.server_port}"

    def __enter__(self):
        threading.Thread(target=self.serve_forever, args=[0.01], daemon=True).start()
        return self

    def __exit__(self, *raised):
        self.shutdown()
        self.server_close()


async def until(found, seconds=30):
    """What `found` gives, as soon as that is anything."""
    async with asyncio.timeout(seconds):
        while not (result := found()):
            await asyncio.sleep(0.02)
    return result


@pytest.fixture
def loopback_only(monkeypatch):
    """Stops a library from looking up its real service, and fails the test if it tried."""
    resolve, tried = socket.getaddrinfo, []

    def guarded(host, *more, **options):
        if host not in ("127.0.0.1", b"127.0.0.1"):
            tried.append(host)
            raise socket.gaierror(f"{host} is not loopback")
        return resolve(host, *more, **options)

    monkeypatch.setattr(socket, "getaddrinfo", guarded)
    for name in ("http_proxy", "https_proxy", "all_proxy"):
        monkeypatch.delenv(name, raising=False)
        monkeypatch.delenv(name.upper(), raising=False)
    yield
    assert not tried
