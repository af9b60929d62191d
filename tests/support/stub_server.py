"""The tests' stub HTTP server. It listens on loopback and records every request."""

import json
import socket
import ssl
import threading
from dataclasses import dataclass, field
from email.message import Message
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qsl, urlsplit

import trustme


@dataclass
class Request:
    method: str
    target: str
    """The path with its query, or the whole URL when the stub acts as a proxy."""
    headers: Message
    body: bytes
    connection: socket.socket
    """For a test that sends raw bytes. It then returns `HANG_UP`."""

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
class Reply:
    status: int = 200
    body: object = b""
    """A `str` is sent as HTML, `bytes` as ready-made JSON, and other values are encoded as JSON."""
    headers: dict = field(default_factory=dict)


HANG_UP = Reply(0)
"""Closes the connection without a response."""


class StubServer(ThreadingHTTPServer):
    """Answers with `reply(request)`, which returns a `Reply` or the body of a 200 response."""

    def __init__(self, reply=lambda request: {"ok": True}, tls=None, keep_alive=False):
        super().__init__(("127.0.0.1", 0), _Handler)
        if tls:
            self.socket = tls.wrap_socket(self.socket, server_side=True)
        self.reply, self.requests, self.keep_alive = reply, [], keep_alive
        self.url = f"{'https' if tls else 'http'}://127.0.0.1:{self.server_port}"

    def __enter__(self):
        threading.Thread(target=self.serve_forever, args=[0.01], daemon=True).start()
        return self

    def __exit__(self, *raised):
        self.shutdown()
        self.server_close()


class _Handler(BaseHTTPRequestHandler):
    @property
    def protocol_version(self):
        return "HTTP/1.1" if self.server.keep_alive else "HTTP/1.0"

    def respond(self):
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        request = Request(self.command, self.path, self.headers, body, self.connection)
        self.server.requests.append(request)
        reply = self.server.reply(request)
        if not isinstance(reply, Reply):
            reply = Reply(200, reply)
        if not reply.status:
            self.close_connection = True
            return
        content, content_type = reply.body, "application/json"
        if isinstance(content, str):
            content, content_type = content.encode(), "text/html"
        elif not isinstance(content, bytes):
            content = json.dumps(content).encode()
        self.send_response(reply.status)
        defaults = {"Content-Type": content_type, "Content-Length": len(content)}
        for name, value in (defaults | reply.headers).items():
            self.send_header(name, value)
        self.end_headers()
        if self.command != "HEAD":
            self.wfile.write(content)

    do_GET = do_POST = do_PUT = do_PATCH = do_DELETE = do_HEAD = do_OPTIONS = do_CONNECT = respond

    def log_message(self, *arguments):
        pass


def mutual_tls(folder):
    """Returns a server context that requires a client certificate, and the matching `network`."""
    authority, tls = trustme.CA(), ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    authority.issue_cert("127.0.0.1", "intra.test").configure_cert(tls)
    authority.configure_trust(tls)
    tls.verify_mode = ssl.CERT_REQUIRED
    files = {"ca": str(folder / "ca.pem"), "certificate": str(folder / "me.pem")}
    authority.cert_pem.write_to_path(files["ca"])
    authority.issue_cert("mapae").private_key_and_cert_chain_pem.write_to_path(files["certificate"])
    return tls, files
