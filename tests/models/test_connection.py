"""A chat model's connection obeys `network`, and shows its key to its own server alone."""

import socket

import pytest
from remotes import mutual_tls, web

from mapae.messages import user
from mapae.models.base import ModelError, Request

HELLO = Request([user("Hello.")])
REPLY = {"choices": [{"message": {"content": "Hi."}}]}


async def said(model, request=HELLO):
    return (await model.complete(request, lambda text: None)).message.content


async def test_a_private_ca_and_a_client_certificate(connect, tmp_path):
    tls, files = mutual_tls(tmp_path)
    with web(lambda _: (200, REPLY), tls) as (url, _):
        assert await said(connect(url, network=files)) == "Hi."
        with pytest.raises(ModelError, match="certificate verify failed"):
            await said(connect(url, network={"certificate": files["certificate"]}))
        with pytest.raises(ModelError, match="cannot be reached"):
            await said(connect(url, network={"ca": files["ca"]}))


async def test_requests_go_by_the_proxy_of_the_config(connect):
    with web(lambda _: (200, REPLY)) as (proxy, requests):
        # The name is only ever handed to the test's own proxy.
        assert await said(connect("http://model.test", network={"proxy": proxy})) == "Hi."
    assert requests[-1].path == "http://model.test/v1/chat/completions"


@pytest.mark.parametrize("provider", ["openai", "anthropic"])
async def test_a_proxy_never_sees_the_key_and_an_error_never_shows_its_password(connect, provider):
    with web(lambda _: (407, "")) as (proxy, requests):
        network = {"proxy": proxy.replace("//", "//kim:hunter2@")}
        model = connect("https://model.test", network=network, provider=provider, api_key="sesame")
        with pytest.raises(ModelError, match="the proxy answered 407") as raised:
            await said(model)
    [tunnel] = requests
    assert tunnel.command == "CONNECT" and tunnel.headers["proxy-authorization"]
    assert "sesame" not in str(tunnel.headers) and "hunter2" not in str(raised.value)
    with pytest.raises(ModelError, match="at its proxy, nothing is listening"):
        await said(model)


async def test_a_redirect_is_not_followed(connect):
    with web(lambda _: (200, REPLY)) as (elsewhere, reached):

        def redirect(request):
            request.location = elsewhere
            return 302, ""

        with web(redirect) as (url, _), pytest.raises(ModelError, match="answered 302"):
            await said(connect(url))
    assert not reached


@pytest.mark.filterwarnings("ignore:Sending a large body")
async def test_a_server_that_stops_reading_a_long_prompt_times_out(connect):
    with web(lambda _: (404, "")) as (url, _):
        model = connect(url, timeout=0.3, retries=0)
        await model.prepare()
    address = ("127.0.0.1", int(url.rpartition(":")[2]))
    with socket.create_server(address), pytest.raises(ModelError, match="did not answer in time"):
        await said(model, Request([user("long " * 4_000_000)]))
