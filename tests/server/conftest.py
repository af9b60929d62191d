"""A real server on a loopback port, in the test's own event loop."""

import json
from contextlib import AsyncExitStack, ExitStack
from datetime import timedelta

import httpx2
import pytest
from support import USERS
from support.slack import Slack
from support.stub_server import Reply, StubServer

from mapae import http
from mapae.server import notifications
from mapae.server.process.web_server import serving

STAFF = USERS | {
    "seo": {"roles": ["auditor"], "tenant": "seoul"},
    "bae": {"roles": ["auditor"], "tenant": "busan"},
    "hq": {"roles": ["auditor"]},
    "ops": {"roles": ["admin"]},
    "oh": {"roles": ["admin"], "tenant": "seoul"},
}


class Served:
    def __init__(self, server, stack):
        self.server, self.app, self.app_state = server, server.app, server.app_state
        self.runtime, self.url = server.app_state.runtime, server.address
        self.tokens = server.app_state.authenticator.tokens
        self._stack = stack

    def anyone(self, token="") -> httpx2.AsyncClient:
        headers = {"Authorization": f"Bearer {token}"} if token else {}
        client = http.client(self.runtime.config, base_url=self.url, headers=headers, timeout=30)
        self._stack.push_async_callback(client.aclose)
        return client

    async def token(self, user, can_decide=False, life=timedelta(hours=1)):
        return await self.tokens.issue("token", user, life, can_decide=can_decide)

    async def client(self, user, can_decide=False):
        return self.anyone(await self.token(user, can_decide))

    async def link(self, user):
        return await self.tokens.link(user, self.url)

    async def browser(self, user):
        """Returns a client with a session cookie. Its `csrf` is the session's CSRF token."""
        client = self.anyone()
        await client.get(await self.link(user))
        client.csrf = (
            await self.app_state.authenticator.session(client.cookies["mapae_session"])
        ).csrf
        return client

    @staticmethod
    def lines(response):
        assert response.status_code == 200, response.text
        return [json.loads(line) for line in response.text.splitlines()]

    async def ask(self, client, message="Refund 39,000 on O-17.", **fields):
        return self.lines(await client.post("/v1/agent/chat", json={"message": message} | fields))


@pytest.fixture
async def serve(open_runtime):
    """`await serve(script, *tools, **config)`, serves a runtime. Servers share one journal."""
    async with AsyncExitStack() as stack:

        async def serve(script, *tools, **sections):
            runtime = await open_runtime(script, *tools, **{"users": STAFF} | sections)
            return Served(await stack.enter_async_context(serving(runtime, port=0)), stack)

        yield serve


@pytest.fixture
def stub_server():
    """`stub_server(reply)` starts a `StubServer`, which stops when the test ends."""
    with ExitStack() as stack:
        yield lambda *reply: stack.enter_context(StubServer(*reply))


@pytest.fixture
def hook(stub_server, monkeypatch):
    """The `server` config for a webhook receiver that refuses twice, and the requests it got."""
    monkeypatch.setattr(notifications, "POLL_SECONDS", 0.03)
    receiver = stub_server(lambda _: Reply(503 if len(receiver.requests) <= 2 else 200))
    secret = "sixteen-or-more-characters"
    return {"webhook": {"url": receiver.url, "secret": secret}}, receiver.requests


@pytest.fixture
def slack(monkeypatch):
    monkeypatch.setattr("mapae.server.chat.notifier.POLL_SECONDS", 0.05)
    monkeypatch.setattr("mapae.server.chat.notifier.RETRY_SECONDS", 0.5)
    with Slack() as slack:
        yield slack
