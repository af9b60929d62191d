"""One client for each interface. They have the same methods, as far as the interface offers them.

Each method does what a user's program or browser would, and returns the text that came back.
"""

import asyncio
import base64
import io
import json
import os
import sys
from contextlib import AsyncExitStack
from pathlib import Path
from typing import NamedTuple

import httpx2

from interface_cases.meter import Meter

MAPAE = (sys.executable, "-m", "mapae")
PAGE = 50


class Reply(NamedTuple):
    text: str
    waiting_call: str = ""


def reply_in(lines: str) -> Reply:
    last = json.loads(lines.splitlines()[-1])
    assert last["type"] in ("answer", "waiting"), last
    return Reply(last.get("content", ""), last.get("call", ""))


class Client(AsyncExitStack):
    def __init__(self, folder: Path) -> None:
        super().__init__()
        self.folder = folder


class Cli(Client):
    meter = Meter()

    async def command(self, *words, **options) -> str:
        flags = [f"--{name}={value}" for name, value in options.items() if value]
        process = await asyncio.create_subprocess_exec(
            *MAPAE, *words, *flags, "--json", cwd=self.folder, stdout=asyncio.subprocess.PIPE
        )
        printed, _ = await process.communicate()
        assert process.returncode in (0, 3), f"mapae {words[0]} exited with {process.returncode}"
        return printed.decode()

    async def ask(self, message, user="kim", **options):
        return reply_in(await self.command("run", message, user=user, **options))

    async def approve(self, call):
        return reply_in(await self.command("approve", call, user="lee"))

    async def runs(self):
        return await self.command("runs", user="kim", limit=PAGE)

    async def inbox(self):
        return await self.command("approvals", user="lee", limit=PAGE)

    async def changes(self, value=""):
        return await self.command("audit", "changes", value=value, limit=PAGE)

    async def verify(self):
        return json.loads(await self.command("audit", "verify"))["ok"]

    async def export(self):
        return await self.command("audit", "export")

    async def replay(self):
        return (await self.command("policy", "replay", "new.yaml")).count('"was"')


class Python(Client):
    async def __aenter__(self):
        from mapae import Runtime

        self.meter = Meter(os.getpid())
        self.runtime = await self.enter_async_context(Runtime.open(self.folder / "mapae.yaml"))
        return self

    @staticmethod
    def _reply(outcome):
        assert outcome.status != "stopped", outcome.ending
        return Reply(outcome.content, "".join(wait.call for wait in outcome.waiting))

    async def ask(self, message, user="kim", file=None, **options):
        files = [file] if file else []
        return self._reply(await self.runtime.run(message, user=user, files=files, **options))

    async def approve(self, call):
        return self._reply(await self.runtime.wait((await self.runtime.approve(call, "lee")).run))

    async def runs(self):
        return " ".join(row.id for row in await self.runtime.runs(user="kim", limit=PAGE))

    async def inbox(self):
        return " ".join(card.call for card in await self.runtime.approvals("lee", limit=PAGE))

    async def changes(self, value=""):
        from mapae.audit import Query

        return " ".join(one.call for one in await self.runtime.audit.changes(Query(value=value)))

    async def verify(self):
        return (await self.runtime.audit.verify()).ok

    async def export(self):
        from mapae.audit import Query

        auditor, file = await self.runtime.users.get("seo"), io.BytesIO()
        await self.runtime.audit.export(file, Query(), by=auditor)
        return file.getvalue().decode()


class Served(Client):
    """Starts `mapae serve`. The file `tokens` has a token for each user."""

    async def __aenter__(self):
        self.tokens = json.loads((self.folder / "tokens").read_text())
        log = self.enter_context((self.folder / "log").open("w"))
        pipes = {"stdout": asyncio.subprocess.PIPE, "stderr": log, "cwd": self.folder}
        server = await asyncio.create_subprocess_exec(
            *MAPAE, "serve", "--port=0", "--json", **pipes
        )
        self.push_async_callback(server.wait)
        self.callback(server.terminate)
        self.url = json.loads(await server.stdout.readline())["address"]
        self.http, probes = await self.connect(), await self.connect()
        self.meter = Meter(server.pid, lambda: probes.get("/healthz"))
        return self

    async def connect(self, **options):
        client = httpx2.AsyncClient(base_url=self.url, trust_env=False, timeout=300, **options)
        return await self.enter_async_context(client)

    def as_user(self, user):
        return {"Authorization": f"Bearer {self.tokens[user]}"}

    async def get(self, user, path, **query):
        response = await self.http.get(path, params=query, headers=self.as_user(user))
        return response.raise_for_status().text

    async def post(self, user, path, **body):
        return (await self.http.post(path, headers=self.as_user(user), **body)).raise_for_status()

    async def chat(self, message, user, file=None, **options):
        if file:
            upload = await self.post(
                user, "/v1/files", files={"file": (file.name, file.read_bytes())}
            )
            options["files"] = [upload.json()["id"]]
        return await self.post(user, "/v1/agent/chat", json={"message": message, **options})

    async def approve(self, call):
        cursor = (await self.post("lee", f"/v1/calls/{call}/approve", json={})).json()
        path = f"/v1/runs/{cursor['run']}/events"
        return reply_in(await self.get("kim", path, after=cursor["after"]))


class Http(Served):
    async def ask(self, message, user="kim", **options):
        return reply_in((await self.chat(message, user, **options)).text)

    async def runs(self):
        return await self.get("kim", "/v1/runs", limit=PAGE)

    async def inbox(self):
        return await self.get("lee", "/v1/approvals", limit=PAGE)

    async def changes(self, value=""):
        return await self.get("seo", "/v1/audit/changes", value=value, limit=PAGE)


class OpenAi(Served):
    """The official client, streaming. It has no approvals, so those go through the HTTP API."""

    async def ask(self, message, user="kim", agent="default", file=None, history=()):
        import openai

        content = [{"type": "text", "text": message}]
        if file:
            data = "data:;base64," + base64.b64encode(file.read_bytes()).decode()
            content.append({"type": "file", "file": {"filename": file.name, "file_data": data}})
        client = openai.AsyncOpenAI(
            base_url=f"{self.url}/v1", api_key=self.tokens[user], http_client=self.http
        )
        messages = [*history, {"role": "user", "content": content}]
        stream = await client.chat.completions.create(model=agent, messages=messages, stream=True)
        chunks = [chunk async for chunk in stream]
        text = "".join(choice.delta.content or "" for chunk in chunks for choice in chunk.choices)
        if chunks[-1].mapae["status"] != "waiting":
            return Reply(text)
        run = json.loads(await self.get(user, f"/v1/runs/{chunks[-1].mapae['run']}"))
        return Reply(text, run["waiting"][0]["call"])


class Mcp(Served):
    """The official client. An outside agent calls the tools, so Mapae asks no model."""

    async def __aenter__(self):
        from mcp import Client as Session
        from mcp.client.streamable_http import streamable_http_client

        await super().__aenter__()
        http = await self.connect(headers=self.as_user("agent"))
        transport = streamable_http_client(f"{self.url}/mcp", http_client=http)
        self.session = await self.enter_async_context(Session(transport))
        return self

    async def call(self, tool, **arguments):
        result = await self.session.call_tool(tool, arguments)
        is_waiting = result.meta["mapae/status"] == "waiting"
        assert is_waiting or not result.is_error, result
        return Reply(result.content[0].text, result.meta["mapae/call"] if is_waiting else "")

    async def approve(self, call):
        await self.post("lee", f"/v1/calls/{call}/approve", json={})
        return await self.call("mapae_check_call", call=call)


class Console(Served):
    """The requests of the console's pages, without a browser. A turn is drawn once, at its end."""

    async def _drawn(self, user, run):
        await self.get(user, "/history")
        return await self.get(user, f"/runs/{run}/part")

    async def ask(self, message, user="kim", **options):
        if conversation := options.get("conversation"):
            await self.get(user, f"/conversations/{conversation}")
        events = await self.chat(message, user, **options)
        reply, drawn = reply_in(events.text), await self._drawn(user, events.headers["x-mapae-run"])
        assert reply.text[:20].strip() in drawn, drawn
        return reply

    async def approve(self, call):
        await self.get("lee", f"/inbox/{call}")
        reply = await super().approve(call)
        assert reply.text in await self._drawn("kim", call.partition("-")[0])
        return reply

    async def runs(self):
        return await self.get("kim", "/runs")

    async def inbox(self):
        return await self.get("lee", "/inbox", order="oldest")

    async def changes(self, value=""):
        return await self.get("seo", "/audit", value=value)

    async def verify(self):
        report = (await self.post("seo", "/audit/verify")).text
        return "events" in report and "note bad" not in report

    async def export(self):
        return (await self.post("seo", "/audit/export", data={"format": "jsonl"})).text


CLIENTS = {"CLI": Cli, "Python": Python, "HTTP": Http, "OpenAI": OpenAi, "MCP": Mcp}
CLIENTS["Console"] = Console
