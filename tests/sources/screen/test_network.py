"""`network:` holds for the browser. A name in .test is only handed to the test's own proxy."""

import base64
import gzip
import select
import shutil
import socket
import time

import httpx2
import pytest
import trustme
from support import approve, config_for, needs, results, statuses
from support.stub_server import HANG_UP, Reply, StubServer, mutual_tls
from support.vision_model import clicking_model

from mapae.sources.screen.browser.proxy import PROXY_USER, BrowserProxy

SEEING = {"default": {"url": "http://127.0.0.1:9/v1", "name": "scripted", "vision": True}}
GREEN = "#00cc00"
LOGIN = f"Basic {base64.b64encode(b'corp:pw').decode()}"


def page(action="/pay", more=""):
    form = f"<form method=post action='{action}'><input name=amount value=100>"
    return f"<title>in</title>{form}<button style='background: {GREEN}'>go</button></form>{more}"


def posts(requests):
    return [(request.target, request.body) for request in requests if request.method == "POST"]


@pytest.fixture
def browse(open_runtime):
    needs(shutil.which("chromium"), "needs Chromium")

    async def browse(url, network, *steps, **settings):
        sources = {"old": {"screen": {"browser": url, "size": [512, 320], **settings}}}
        script = clicking_model(*steps)
        runtime = await open_runtime(script, sources=sources, models=SEEING, network=network)
        outcome = await runtime.run("Go.")
        return await approve(runtime, outcome, "kim") if outcome.waiting else outcome

    return browse


@pytest.fixture
def private(tmp_path):
    return mutual_tls(tmp_path)


async def test_pages_come_through_the_proxy_and_no_other_site_does(browse):
    def answer(request):
        if "hop" in request.target:
            return Reply(302, "", {"Location": "http://elsewhere.test/"})
        return page("/pay?to=%B1%E8", "<img src=/hop>")

    with StubServer(answer) as proxy:
        network = {"proxy": proxy.url.replace("//", "//corp:pw@")}
        outcome = await browse("http://intra.test/", network, GREEN)
    assert statuses(outcome) == ["ok", "ok"]
    assert posts(proxy.requests) == [("http://intra.test/pay?to=%B1%E8", b"amount=100")]
    assert "http://intra.test/hop" in [request.target for request in proxy.requests]
    seen = {(r.target.split("/")[2], r.headers["Proxy-Authorization"]) for r in proxy.requests}
    assert seen == {("intra.test", LOGIN)}


async def test_a_private_ca_and_a_client_certificate_behind_the_proxy(browse, private):
    def tunnel(request):
        with socket.create_connection(("127.0.0.1", httpx2.URL(site.url).port)) as server:
            request.connection.sendall(b"HTTP/1.1 200 OK\r\n\r\n")
            other = {server: request.connection, request.connection: server}
            while data := (ready := select.select(list(other), [], [])[0][0]).recv(65536):
                other[ready].sendall(data)
        return HANG_UP

    tls, files = private
    with StubServer(lambda _: page(), tls) as site, StubServer(tunnel) as proxy:
        outcome = await browse("https://intra.test/", files | {"proxy": proxy.url}, GREEN)
    assert (statuses(outcome), posts(site.requests)) == (["ok", "ok"], [("/pay", b"amount=100")])
    assert {tunnel.target for tunnel in proxy.requests} == {"intra.test:443"}
    assert not any("Proxy-Authorization" in request.headers for request in site.requests)


async def test_a_server_that_the_ca_does_not_vouch_for_is_not_opened(browse, private):
    tls, files = private
    trustme.CA().cert_pem.write_to_path(files["ca"])
    with StubServer(lambda _: page(), tls) as site:
        [result] = results(await browse(site.url, files))
    assert ("CERTIFICATE_VERIFY_FAILED" in result.result, site.requests) == (True, [])


@pytest.mark.parametrize("status", [None, "cut", 408, 421])
async def test_a_post_whose_reply_is_lost_is_sent_once_and_unknown(browse, status):
    def answer(request):
        if request.method == "GET":
            return page()
        paid.append(request.body)
        if isinstance(status, int):
            return Reply(status, "")
        if status == "cut":
            request.connection.sendall(b"HTTP/1.1 200 OK\r\nContent-Length: 100\r\n\r\n<p>Your pay")
        return HANG_UP

    paid = []
    # Chromium resends by itself when a reused connection closes.
    with StubServer(answer, keep_alive=True) as site, StubServer(lambda _: "") as proxy:
        outcome = await browse(site.url, {"proxy": proxy.url}, GREEN)
    assert (paid, proxy.requests) == ([b"amount=100"], [])  # loopback is direct
    assert statuses(outcome) == ["ok", "unknown"]


@pytest.mark.parametrize(
    ("options", "status", "outcome"),
    [("", 200, "ok"), ("", 504, "unknown"), ("signal: AbortSignal.timeout(500)", 200, "unknown")],
)
async def test_a_scripts_request_is_followed_to_its_reply(
    browse, monkeypatch, options, status, outcome
):
    def answer(request):
        if request.method == "GET":
            send = f"setTimeout(() => fetch('/pay', {{method: 'POST', {options}}}), 500); return !1"
            return page(more=f"<script>document.forms[0].onsubmit = () => {{{send}}}</script>")
        time.sleep(1)
        return Reply(status, "")

    monkeypatch.setattr("mapae.sources.screen.browser.page.MAX_SETTLE_SECONDS", 0.2)
    with StubServer(answer) as site:
        assert statuses(await browse(site.url, {}, GREEN)) == ["ok", outcome]


async def test_the_relay_serves_only_its_browser_and_no_web_socket(storage):
    with StubServer(lambda _: "in") as site:
        async with BrowserProxy(config_for(storage), [site.url]) as relay:

            async def status(password, **headers):
                proxy = httpx2.Proxy(relay.url, auth=(PROXY_USER, password))
                async with httpx2.AsyncClient(proxy=proxy, trust_env=False) as client:
                    return (await client.get(site.url, headers=headers)).status_code

            assert await status("another") == 407
            assert await status(relay.password, Upgrade="websocket") == 403
            assert not site.requests
            assert await status(relay.password) == 200


@pytest.mark.parametrize(
    "reply",
    [
        b"HTTP/1.0 200 OK\nSet-Cookie: a=\xb1\xe8\nSet-Cookie: b=2\n\nin",
        b"HTTP/1.1 200\r\nTransfer-Encoding: chunked\r\n\r\n2\r\nin\r\n0\r\n\r\n",
        b"HTTP/1.1 200 OK\r\nContent-Encoding: gzip\r\n\r\n" + gzip.compress(b"in", mtime=0),
        b"HTTP/1.1 302 \xb1\xe8\r\nLocation: /a b?\xb1\xe8\r\nContent-Length: 2\r\n\r\nin",
    ],
    ids=["no length", "chunked", "gzip", "EUC-KR"],
)
async def test_an_old_server_s_reply_passes_the_relay(storage, reply):
    def answer(request):
        request.connection.sendall(reply)
        return HANG_UP

    with StubServer(answer) as site:
        async with BrowserProxy(config_for(storage), [site.url]) as relay:
            proxy = httpx2.Proxy(relay.url, auth=(PROXY_USER, relay.password))
            async with httpx2.AsyncClient(proxy=proxy, trust_env=False) as client:
                passed = await client.get(site.url)
    assert passed.text == "in"
    assert passed.extensions["reason_phrase"] == reply.splitlines()[0][13:]  # a script may check it
    assert len(passed.headers.get_list("Set-Cookie")) == reply.count(b"Set-Cookie")
