"""A `local` model's download, from a stand-in for the hub that also serves as a proxy."""

import json
import os
import ssl
import subprocess
import sys
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler
from importlib.util import find_spec

import pytest
import trustme
from remotes import listening
from support import needs

WEIGHTS = b"GGUF, more or less"
# In a process of its own, since the hub's library reads the environment once.
FIND = """
import json, sys
def stay_here(event, arguments):
    if event == "socket.getaddrinfo" and arguments[0] != "127.0.0.1":
        sys.exit(f"looked up {arguments[0]}")
sys.addaudithook(stay_here)
from mapae.config import Config
from mapae.models.local.weights import find_weights
config = Config(models={"default": {"local": "acme/tiny"}}, **json.loads(sys.argv[1]))
print(find_weights(config, config.models["default"], lambda _: None)[1].read_bytes())
"""


@contextmanager
def hub(files_at="", tls=None, login=None):
    asked = []

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            asked.append(self.path)
            status, body, headers = 200, WEIGHTS, {"ETag": '"a1"', "X-Repo-Commit": "c" * 40}
            if self.headers["Authorization"] != login:
                status = 500  # the library quotes the address of this one
            elif "/api/models/" in self.path:
                body = json.dumps({"id": "acme/tiny", "siblings": [{"rfilename": "m.gguf"}]})
                body = body.encode()
            elif files_at and "/resolve/" in self.path:
                status = 302
                headers |= {"Location": f"{files_at}/blob", "X-Linked-Size": len(WEIGHTS)}
                headers["X-Xet-Hash"] = "a1"
                headers["X-Xet-Refresh-Route"] = f"{files_at}/xet"
            self.send_response(status)
            for name, value in (headers | {"Content-Length": len(body)}).items():
                self.send_header(name, value)
            self.end_headers()
            self.wfile.write(body if self.command == "GET" else b"")

        do_HEAD = do_GET

        def log_message(self, *_):
            pass

    with listening(Handler, tls) as url:
        yield url, asked


@pytest.fixture
def find(tmp_path):
    """The environment names a hub and a proxy. `find.environments` is what they were asked."""
    needs(find_spec("huggingface_hub"), "needs the local extra")

    def find(**sections):
        env = {"PATH": os.environ["PATH"], "HF_HOME": str(tmp_path), "HF_ENDPOINT": url}
        env |= dict.fromkeys(["HTTP_PROXY", "HTTPS_PROXY"], url)
        command = [sys.executable, "-c", FIND, json.dumps(sections)]
        done = subprocess.run(command, env=env, capture_output=True, text=True, check=False)
        return done.stdout.strip() or done.stderr

    with hub() as (url, find.environments):
        yield find


def test_a_network_without_a_hub_contacts_nothing_and_uses_what_is_on_disk(find):
    closed = {"no_proxy": ["corp.test"]}
    assert "`network` names no `hub`" in find(network=closed)
    assert not find.environments
    assert find() == str(WEIGHTS)
    find.environments.clear()
    assert find(network=closed) == str(WEIGHTS)
    assert not find.environments


def test_the_download_keeps_to_the_networks_certificates_and_proxy(find, tmp_path):
    authority, tls = trustme.CA(), ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    authority.issue_cert("127.0.0.1").configure_cert(tls)
    authority.cert_pem.write_to_path(ca := str(tmp_path / "ca.pem"))
    # The name files.test is only ever handed to the test's own proxy.
    with hub("http://files.test", tls) as (mirror, _), hub() as (proxy, proxied):
        assert find(network={"hub": mirror, "ca": ca, "proxy": proxy}) == str(WEIGHTS)
    assert set(proxied) == {"http://files.test/blob"}
    assert not find.environments


def test_a_mirrors_password_goes_to_it_alone_and_into_no_error(find):
    with hub() as (files, _), hub(files, login="Basic bWU6c0BjcmV0") as (mirror, _):
        refused = find(network={"hub": mirror.replace("//", "//me:wr0ng@")})
        assert "could not be downloaded" in refused and "wr0ng" not in refused
        assert find(network={"hub": mirror.replace("//", "//me:s%40cret@")}) == str(WEIGHTS)
