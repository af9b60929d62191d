"""Servers for the tests of outside sources. All are on loopback, or on stdio."""

import asyncio
import json
import socket
import ssl
import subprocess
import sys
import threading
from contextlib import asynccontextmanager, contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import trustme

OLDER = [sys.executable, str(Path(__file__).parent / "sources/older_server.py")]
CURRENT = [sys.executable, str(Path(__file__).parent / "sources/mcp_server.py")]


def free_port():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


async def until(condition):
    async with asyncio.timeout(60):
        while not condition():
            await asyncio.sleep(0.02)


def is_gone(pid):
    status = subprocess.run(["ps", "-o", "stat=", "-p", str(pid)], capture_output=True).stdout
    return status.strip()[:1] in (b"", b"Z")


def listens(port):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


@asynccontextmanager
async def serving(command, port, **options):
    quiet = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
    with subprocess.Popen(command, **quiet, **options) as process:
        try:
            await until(lambda: listens(port))
            yield
        finally:
            process.kill()
    await asyncio.sleep(0.1)


def mutual_tls(folder):
    """A server's context that demands a certificate, and the `network` that gets past it."""
    authority, tls = trustme.CA(), ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    authority.issue_cert("127.0.0.1", "intra.test").configure_cert(tls)
    authority.configure_trust(tls)
    tls.verify_mode = ssl.CERT_REQUIRED
    files = {"ca": str(folder / "ca.pem"), "certificate": str(folder / "me.pem")}
    authority.cert_pem.write_to_path(files["ca"])
    authority.issue_cert("mapae").private_key_and_cert_chain_pem.write_to_path(files["certificate"])
    return tls, files


@contextmanager
def listening(handler, tls=None):
    """Serves on a free loopback port, and gives the URL."""
    with ThreadingHTTPServer(("127.0.0.1", 0), handler) as server:
        if tls:
            server.socket = tls.wrap_socket(server.socket, server_side=True)
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        try:
            yield f"http{'s' * bool(tls)}://127.0.0.1:{server.server_port}"
        finally:
            server.shutdown()


@contextmanager
def web(answer, tls=None):
    """Gives its URL and the requests so far. `answer(request)` returns a status and a body."""
    requests = []

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            self.body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
            requests.append(self)
            status, body = answer(self)
            content = (body if isinstance(body, str) else json.dumps(body)).encode()
            self.send_response(status)
            self.send_header(
                "Content-Type", "text/html" if isinstance(body, str) else "application/json"
            )
            self.send_header("Content-Length", str(len(content)))
            if status == 302:
                self.send_header("Location", self.location)
            self.end_headers()
            self.wfile.write(content)

        do_POST = do_CONNECT = do_GET

        def log_message(self, *_):
            pass

    with listening(Handler, tls) as url:
        yield url, requests
