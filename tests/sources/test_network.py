import json
import os
import ssl
import subprocess
import sys

import httpx2
import pytest
from support import config_for
from support.processes import OLDER_MCP
from support.stub_server import Reply, StubServer, mutual_tls

from mapae import Runtime, http
from mapae.config.loader import load
from mapae.errors import ConfigError
from mapae.network import route
from mapae.sources import http_errors
from mapae.testing import ScriptedModel, ScriptedServer, call


async def get(storage, url, **network):
    async with http.client(config_for(storage, network=network)) as client:
        return await client.get(url)


async def test_a_private_ca_and_a_client_certificate(storage, tmp_path):
    tls, files = mutual_tls(tmp_path)
    with StubServer(lambda _: "in", tls) as server:
        assert (await get(storage, server.url, **files)).text == "in"
        for name, file in files.items():
            with pytest.raises((httpx2.TransportError, ssl.SSLError)):
                await get(storage, server.url, **{name: file})
        with pytest.raises(ConfigError, match=r"none\.pem: No such file"):
            await get(storage, server.url, ca="none.pem")


async def test_the_proxy_is_the_config_s(storage):
    with StubServer(lambda request: request.target) as proxy, StubServer(lambda _: "") as direct:
        # The name is only ever handed to the test's own proxy.
        assert (
            await get(storage, "http://core.test/a", proxy=proxy.url)
        ).text == "http://core.test/a"
        await get(storage, direct.url, proxy=proxy.url)
        assert len(direct.requests) == 1
    config = config_for(
        storage, network={"proxy": proxy.url, "no_proxy": [".Corp.test", "10.0.0.0/8"]}
    )
    hosts = ["corp.test", "a.corp.test", "10.1.2.3", "notcorp.test", "11.0.0.1"]
    is_proxied = [bool(route(config, f"http://{host}").proxy) for host in hosts]
    assert is_proxied == [False] * 3 + [True] * 2


async def test_spans_use_the_configured_tls_and_ignore_proxy_variables(
    storage, tmp_path, monkeypatch
):
    tls, files = mutual_tls(tmp_path)
    with StubServer(lambda _: "", tls) as collector, StubServer(lambda _: "") as proxy:
        monkeypatch.setenv("https_proxy", proxy.url)
        monkeypatch.setenv("no_proxy", "")
        config = config_for(
            storage, network=files, telemetry={"otlp": f"{collector.url}/v1/traces"}
        )
        async with Runtime.open(config, models={"default": ScriptedModel(["Hi."])}) as runtime:
            await runtime.run("Hello.")
    assert {request.target for request in collector.requests} == {"/v1/traces"}
    assert not proxy.requests


def test_a_failure_without_words_is_named_by_its_kind():
    said = str(http_errors.error_for_exception("core", httpx2.ConnectTimeout("")))
    assert said == "core cannot be reached (ConnectTimeout)."


@pytest.mark.parametrize("key", ["proxy", "hub"])
def test_a_password_that_would_end_the_address_is_refused_and_not_shown(tmp_path, key):
    config = {"models": {"default": {"local": "a/b"}}}
    config["network"] = {key: "http://kim:hunter/2@127.0.0.1:1"}
    (tmp_path / "mapae.yaml").write_text(json.dumps(config))
    with pytest.raises(ConfigError, match="write / as %2F") as raised:
        load(tmp_path / "mapae.yaml")
    assert "hunter" not in str(raised.value)


WATCHED = """
import sys
def watch(event, arguments):
    if event == "socket.getaddrinfo":
        target = arguments[:2]
    elif event in ("socket.connect", "socket.sendto") and isinstance(arguments[1], tuple):
        target = arguments[1][:2]
    elif event == "socket.gethostbyname":
        target = arguments[0], 0
    else:
        return
    host = target[0].decode() if isinstance(target[0], bytes) else target[0]
    print("CONTACT", f"{host}:{target[1]}", file=sys.stderr)
    if host != "127.0.0.1":
        raise OSError("stopped before it left the machine")
sys.addaudithook(watch)
from mapae.cli import main
main()
"""


def test_a_whole_run_contacts_only_what_the_config_names(tmp_path):
    script = [[call("web_search", query="x"), call("pid")], "Done."]
    with (
        ScriptedServer(script) as model,
        StubServer(lambda _: {"results": []}) as search,
        StubServer(lambda _: Reply(404, "")) as agent,
        StubServer(lambda _: "") as trap,
    ):
        config = {
            "models": {"default": {"url": model.url, "name": "scripted"}},
            "sources": {"bank": {"mcp": {"command": OLDER_MCP}}, "legal": {"a2a": agent.url}},
            "builtins": {"web_search": {"provider": "searxng", "url": search.url}},
            "tools": {"pid": {"risk": "read"}},
            "agents": {"default": {"tools": ["web_search", "pid"]}},
        }
        (tmp_path / "mapae.yaml").write_text(json.dumps(config))
        lures = ["HTTP_PROXY", "HTTPS_PROXY", "ALL_PROXY", "OTEL_EXPORTER_OTLP_ENDPOINT"]
        done = subprocess.run(
            [sys.executable, "-c", WATCHED, "run", "Search."],
            cwd=tmp_path,
            env=os.environ | dict.fromkeys(lures, trap.url),
            capture_output=True,
            text=True,
        )
    assert done.returncode == 0, done.stderr
    contacted = {line[8:] for line in done.stderr.splitlines() if line.startswith("CONTACT ")}
    assert contacted == {url.split("/")[2] for url in (model.url, search.url, agent.url)}
    assert not trap.requests
