"""A chat model's connection obeys `network`, and shows its key to its own server alone."""

import asyncio
import socket
from base64 import b64encode
from contextlib import asynccontextmanager

import pytest
from support.stub_server import Reply, StubServer, mutual_tls

from mapae.messages import user
from mapae.models.base import ModelError, Request

HELLO = Request([user("Hello.")])
REPLY = {"choices": [{"message": {"content": "Hi."}}]}


async def said(model, request=HELLO):
    return (await model.complete(request, lambda text: None)).message.content


async def test_a_private_ca_and_a_client_certificate(connect, tmp_path):
    tls, files = mutual_tls(tmp_path)
    with StubServer(lambda _: REPLY, tls) as server:
        assert await said(connect(server.url, network=files)) == "Hi."
        with pytest.raises(ModelError, match="certificate verify failed"):
            await said(connect(server.url, network={"certificate": files["certificate"]}))
        with pytest.raises(ModelError, match="cannot be reached"):
            await said(connect(server.url, network={"ca": files["ca"]}))


async def test_requests_go_by_the_proxy_of_the_config(connect):
    with StubServer(lambda _: REPLY) as proxy:
        # The name is only ever handed to the test's own proxy.
        assert await said(connect("http://model.test", network={"proxy": proxy.url})) == "Hi."
    assert proxy.requests[-1].target == "http://model.test/v1/chat/completions"


@pytest.mark.parametrize("provider", ["openai", "anthropic"])
async def test_a_proxy_never_sees_the_key_and_an_error_never_shows_its_password(connect, provider):
    with StubServer(lambda _: Reply(407, "")) as proxy:
        network = {"proxy": proxy.url.replace("//", "//kim:hunter2@")}
        model = connect("https://model.test", network=network, provider=provider, api_key="sesame")
        with pytest.raises(ModelError, match="the proxy answered 407") as raised:
            await said(model)
    [tunnel] = proxy.requests
    assert tunnel.method == "CONNECT" and tunnel.headers["proxy-authorization"]
    assert "sesame" not in str(tunnel.headers) and "hunter2" not in str(raised.value)
    with pytest.raises(ModelError, match="at its proxy, nothing is listening"):
        await said(model)


@pytest.mark.parametrize("login", ["CORP\\kim:p[w", "김:비밀é"])
async def test_a_proxy_login_as_people_have_them(connect, login):
    with StubServer(lambda _: REPLY) as proxy:
        network = {"proxy": proxy.url.replace("//", f"//{login}@")}
        assert await said(connect("http://model.test", network=network)) == "Hi."
    sent = proxy.requests[-1].headers["proxy-authorization"]
    assert sent == f"Basic {b64encode(login.encode()).decode()}"


@asynccontextmanager
async def raw(*replies):
    """Answers each POST with the next of these bytes, and closes. Gives its URL and their heads."""
    heads = []

    async def answer(reader, writer):
        head = await reader.readuntil(b"\r\n\r\n")
        if head.startswith(b"POST"):
            await reader.readuntil(b"]}")
            heads.append(head)
            for piece in replies[min(len(heads), len(replies)) - 1]:
                writer.write(piece)
                await asyncio.sleep(0.02)
        writer.close()

    async with await asyncio.start_server(answer, "127.0.0.1") as server:
        yield f"http://127.0.0.1:{server.sockets[0].getsockname()[1]}", heads


HEAD = b"HTTP/1.1 200 OK\r\nConnection: close\r\n"
WHOLE = b'Content-Type: application/json\r\n\r\n{"choices": [{"message": {"content": "Hi."}}]}'


async def test_a_reply_whose_framing_breaks_is_asked_for_again(connect):
    broken = [HEAD + b"Transfer-Encoding: chunked\r\n\r\n1\r\n\n\r\n", b"HTTP/1.1 502\r\n\r\n"]
    async with raw(broken, [HEAD + WHOLE]) as (url, _), asyncio.timeout(60):
        assert await said(connect(url, timeout=2)) == "Hi."


async def test_a_load_balancers_cookie_goes_back_as_it_came(connect):
    reply = [HEAD + b"Set-Cookie: LB=a/b+c==\r\nX-Long: " + b"x" * 9000 + b"\r\n" + WHOLE]
    async with raw(reply, reply) as (url, heads):
        model = connect(url)
        assert [await said(model), await said(model)] == ["Hi.", "Hi."]
    assert b"Cookie: LB=a/b+c==\r\n" in heads[1]


async def test_a_redirect_is_not_followed(connect):
    with StubServer(lambda _: REPLY) as elsewhere:

        def redirect(request):
            return Reply(302, "", {"Location": elsewhere.url})

        with StubServer(redirect) as server, pytest.raises(ModelError, match="answered 302"):
            await said(connect(server.url))
    assert not elsewhere.requests


@pytest.mark.filterwarnings("ignore:Sending a large body")
async def test_a_server_that_stops_reading_a_long_prompt_times_out(connect):
    with StubServer(lambda _: Reply(404, "")) as server:
        model = connect(server.url, timeout=2, retries=0)
        await model.prepare()
    address = ("127.0.0.1", server.server_port)
    with socket.create_server(address), pytest.raises(ModelError, match="did not answer in time"):
        await said(model, Request([user("long " * 4_000_000)]))
