"""A real server on a loopback port, in the test's own event loop."""

import json
from contextlib import AsyncExitStack, ExitStack
from datetime import timedelta
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from threading import Thread

import httpx2
import pytest
from support import USERS

from mapae import http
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
        """A client with a session's cookie, and its CSRF token as `csrf`."""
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
    """`await serve(script, *tools, **config)`, as `open_runtime`. Servers share one journal."""
    async with AsyncExitStack() as stack:

        async def serve(script, *tools, **sections):
            runtime = await open_runtime(script, *tools, **{"users": STAFF} | sections)
            return Served(await stack.enter_async_context(serving(runtime, port=0)), stack)

        yield serve


@pytest.fixture
def stand_in():
    """`stand_in(answer)` gives a loopback URL, where `answer(request)` gives (status, JSON)."""
    with ExitStack() as stack:

        def start(answer):
            class Handler(BaseHTTPRequestHandler):
                def do_GET(self):
                    self.body = self.rfile.read(int(self.headers.get("content-length", 0)))
                    status, value = answer(self)
                    self.send_response(status)
                    self.end_headers()
                    self.wfile.write(json.dumps(value).encode())

                do_POST = do_GET

                def log_message(self, *_):
                    pass

            server = stack.enter_context(ThreadingHTTPServer(("127.0.0.1", 0), Handler))
            Thread(target=server.serve_forever, args=[0.01]).start()
            stack.callback(server.shutdown)
            return f"http://127.0.0.1:{server.server_port}"

        yield start
