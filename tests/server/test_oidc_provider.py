"""Sign-in against a real OpenID provider, npm's `oidc-provider`."""

import shutil
import subprocess
from pathlib import Path

import pytest
from support import needs

SCRIPT = Path(__file__).parent.parent / "support" / "oidc_provider.mjs"


@pytest.fixture
def issuer():
    node = needs(shutil.which("oidc-node"), "oidc-provider is missing; see .ci/setup/sign-in.sh")
    with (
        SCRIPT.open() as script,
        subprocess.Popen(
            [node, "--input-type=module"], stdin=script, stdout=subprocess.PIPE, text=True
        ) as process,
    ):
        try:
            yield next(line.strip() for line in process.stdout if line.startswith("http://"))
        finally:
            process.kill()


@pytest.fixture
def serve_with(serve, issuer):
    async def serve_with(**auth):
        served = await serve([], auth={"issuer": issuer} | auth)
        await served.anyone().post(f"{issuer}/console", content=served.url)
        return served

    return serve_with


async def sign_in(browser):
    page = await browser.get("/sign-in/sso?next=/v1/me", follow_redirects=True)
    for prompt in ("login", "consent"):
        form = {"prompt": prompt, "login": "jung", "password": "any"}
        page = await browser.post(page.url, data=form, follow_redirects=True)
    return page


async def test_a_person_signs_in_or_is_told_the_providers_reason(serve_with):
    served = await serve_with(client_id="console", client_secret="hush")
    expected = {"user": "jung", "roles": ["approver"], "tenant": "seoul", "can_decide": True}
    assert (await sign_in(served.anyone())).json() == expected

    browser = served.anyone()
    page = await browser.get("/sign-in/sso", follow_redirects=True)
    aborted = await browser.get(f"{page.url}/abort", follow_redirects=True)
    assert aborted.status_code == 401 and "access_denied: End-User aborted" in aborted.text


async def test_a_wrong_client_secret_is_shown_and_logged(serve_with, caplog):
    served = await serve_with(client_id="console", client_secret="mistyped")
    page, reason = await sign_in(served.anyone()), "invalid_client: client authentication failed"
    assert page.status_code == 401 and reason in page.text and reason in caplog.text


async def test_an_mcp_client_finds_the_provider_from_the_challenge(serve_with):
    served = await serve_with(audience="mapae")
    client = served.anyone()
    challenge = (await client.post("/mcp", json={})).headers["www-authenticate"]
    resource = (await client.get(challenge.split('"')[1])).json()
    assert resource["resource"] == f"{served.url}/mcp"
    [issuer] = resource["authorization_servers"]
    found = (await client.get(f"{issuer}/.well-known/openid-configuration")).json()
    form = {"grant_type": "client_credentials", "resource": resource["resource"]}
    issued = await client.post(found["token_endpoint"], data=form, auth=("console", "hush"))
    listed = await served.anyone(issued.json()["access_token"]).post(
        "/mcp",
        json={"jsonrpc": "2.0", "id": 1, "method": "tools/list"},
        headers={"Accept": "application/json, text/event-stream"},
    )
    assert "calculate" in [tool["name"] for tool in listed.json()["result"]["tools"]]
