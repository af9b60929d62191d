"""A `local` model's download, from a stub hub that also acts as a proxy."""

import json
import os
import ssl
import subprocess
import sys
from importlib.util import find_spec

import pytest
import trustme
from support import needs
from support.stub_server import Reply, StubServer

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


def hub(files_at="", tls=None, login=None):
    def answer(request):
        headers = {"ETag": '"a1"', "X-Repo-Commit": "c" * 40}
        if request.headers["Authorization"] != login:
            return Reply(500, WEIGHTS, headers)  # the library's error for a 500 quotes the URL
        if "/api/models/" in request.target:
            return {"id": "acme/tiny", "siblings": [{"rfilename": "m.gguf"}]}
        if files_at and "/resolve/" in request.target:
            headers |= {"Location": f"{files_at}/blob", "X-Linked-Size": len(WEIGHTS)}
            headers |= {"X-Xet-Hash": "a1", "X-Xet-Refresh-Route": f"{files_at}/xet"}
            return Reply(302, WEIGHTS, headers)
        return Reply(200, WEIGHTS, headers)

    return StubServer(answer, tls)


@pytest.fixture
def find(tmp_path):
    """The environment names a hub and a proxy. `find.environment_requests` is what they got."""
    needs(find_spec("huggingface_hub"), "needs the local extra")

    def find(**sections):
        env = {"PATH": os.environ["PATH"], "HF_HOME": str(tmp_path), "HF_ENDPOINT": url}
        env |= dict.fromkeys(["HTTP_PROXY", "HTTPS_PROXY"], url)
        command = [sys.executable, "-c", FIND, json.dumps(sections)]
        done = subprocess.run(command, env=env, capture_output=True, text=True, check=False)
        return done.stdout.strip() or done.stderr

    with hub() as server:
        url, find.environment_requests = server.url, server.requests
        yield find


def test_a_network_without_a_hub_contacts_nothing_and_uses_what_is_on_disk(find):
    closed = {"no_proxy": ["corp.test"]}
    assert "`network` names no `hub`" in find(network=closed)
    assert not find.environment_requests
    assert find() == str(WEIGHTS)
    find.environment_requests.clear()
    assert find(network=closed) == str(WEIGHTS)
    assert not find.environment_requests


def test_the_download_keeps_to_the_networks_certificates_and_proxy(find, tmp_path):
    authority, tls = trustme.CA(), ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    authority.issue_cert("127.0.0.1").configure_cert(tls)
    authority.cert_pem.write_to_path(ca := str(tmp_path / "ca.pem"))
    # The name files.test is only ever handed to the test's own proxy.
    with hub("http://files.test", tls) as mirror, hub() as proxy:
        assert find(network={"hub": mirror.url, "ca": ca, "proxy": proxy.url}) == str(WEIGHTS)
    assert {request.target for request in proxy.requests} == {"http://files.test/blob"}
    assert not find.environment_requests


def test_a_mirrors_password_goes_to_it_alone_and_into_no_error(find):
    with hub() as files, hub(files.url, login="Basic bWU6c0BjcmV0") as mirror:
        refused = find(network={"hub": mirror.url.replace("//", "//me:wr0ng@")})
        assert "could not be downloaded" in refused and "wr0ng" not in refused
        assert find(network={"hub": mirror.url.replace("//", "//me:s%40cret@")}) == str(WEIGHTS)
