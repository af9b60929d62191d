"""A reverse proxy for llama-server that caches replies on disk and records what each one cost."""

import asyncio
import hashlib
import json
import os
import time
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from dataclasses import dataclass, field
from itertools import takewhile
from pathlib import Path

import aiohttp
from aiohttp import web

HANG_UP_SECONDS = 2  # for a client to hang up again, when a cut-off reply is replayed


@dataclass
class Recording:
    seconds: float = 0
    parts: list[str] = field(default_factory=list)
    """The JSON body, or the data of each event of a stream."""
    complete: bool = False

    def _objects(self) -> list[dict]:
        return [json.loads(part) for part in self.parts if part != "[DONE]"]

    def tokens(self, name: str) -> int:
        """`prompt_n` (processed), `cache_n` (reused) or `predicted_n`, as the server counted."""
        return max((part.get("timings", {}).get(name, 0) for part in self._objects()), default=0)

    @property
    def text(self) -> str:
        pieces = []
        for part in self._objects():
            pieces.append(part.get("content"))
            for choice in part.get("choices", ()):
                said = choice.get("delta") or choice.get("message") or {}
                pieces += [choice.get("text"), said.get("reasoning_content"), said.get("content")]
                for call in said.get("tool_calls") or ():
                    pieces += call["function"].values()
        return "".join(filter(None, pieces))


@dataclass
class ModelCall:
    request: dict
    reply: Recording
    cached: bool
    at: float = field(default_factory=time.time)


def without_call_ids(body: dict) -> dict:
    """Call ids are random, so they stay out of the cache key."""
    return json.loads(
        json.dumps(body),
        object_hook=lambda item: {
            key: value
            for key, value in item.items()
            if key != "tool_call_id" and not (key == "id" and "function" in item)
        },
    )


def shared_messages(one: dict, other: dict) -> int:
    pairs = zip(one.get("messages", ()), other.get("messages", ()), strict=False)
    return sum(1 for _ in takewhile(lambda pair: pair[0] == pair[1], pairs))


class Proxy:
    """It sends one request at a time, so that the server's CPU time belongs to that request."""

    def __init__(self, http: aiohttp.ClientSession, upstream: str, cache: Path, pid: int | None):
        self.url = ""
        self._http, self._upstream, self._cache, self._pid = http, upstream, cache, pid
        self._lock = asyncio.Lock()
        self._loaded: set[Path] = set()
        self.begin("")

    def begin(self, instructions: str) -> None:
        """Start a task. The first system message with these instructions is its opening."""
        self._instructions = instructions
        self._opening_request: dict | None = None
        self.opening = Recording()
        self.calls: list[ModelCall] = []

    async def settle(self) -> None:
        """Wait until a reply that the client hung up on has been recorded."""
        async with self._lock:
            pass

    async def get(self, path: str) -> dict:
        async with self._http.get(self._upstream + path, raise_for_status=True) as response:
            return await response.json()

    async def handle(self, request: web.Request) -> web.StreamResponse:
        if request.method == "POST" and request.path.endswith(("/completions", "/completion")):
            body = await request.json()
            async with self._lock:
                return await self._complete(request, body)
        url, data = self._upstream + request.path_qs, await request.read()
        async with self._http.request(request.method, url, data=data) as response:
            return await _copy(response)

    async def _complete(self, request: web.Request, body: dict) -> web.StreamResponse:
        plain = without_call_ids(body)
        self._note_opening(body)
        file = self._file(request.path, plain)
        call = ModelCall(plain, _load(file), cached=True)
        self.calls.append(call)
        stream = web.StreamResponse(headers={"content-type": "text/event-stream"})
        if body.get("stream") and call.reply.parts:
            await _send(request, stream, call.reply.parts)
            if not call.reply.complete:
                await asyncio.sleep(HANG_UP_SECONDS)
        if not call.reply.complete:
            await self._warm_up(request.path, body)
            replayed, reply = len(call.reply.parts), Recording()
            call.reply, call.cached, began = reply, False, self._clock()
            # Timings on every event, since a client may hang up before the last.
            sent = body | {"timings_per_token": True} if body.get("stream") else body
            try:
                async with self._http.post(self._upstream + request.path, json=sent) as response:
                    if response.status != 200:
                        return await _copy(response)
                    if not body.get("stream"):
                        reply.parts, reply.complete = [await response.text()], True
                    async for line in response.content:
                        if line.startswith(b"data: "):
                            reply.parts.append(line[6:].decode().strip())
                            reply.complete = reply.parts[-1] == "[DONE]"
                            if len(reply.parts) > replayed:
                                await _send(request, stream, reply.parts[-1:])
            finally:
                reply.seconds = self._clock() - began
                if reply.parts:
                    _save(file, reply)
        return stream if body.get("stream") else web.json_response(text=call.reply.parts[0])

    def _note_opening(self, body: dict) -> None:
        first = (body.get("messages") or [{}])[0]
        is_opening = first.get("role") == "system" and self._instructions in first["content"]
        if is_opening and not self._opening_request:
            self._opening_request = _prompt_only(body, [first, {"role": "user", "content": ""}])
            self.opening = _load(self._file("opening", self._opening_request))

    async def _warm_up(self, path: str, body: dict) -> None:
        """Load what the server would hold by now, so that the task is not charged for it."""
        if self._opening_request:
            file = self._file("opening", self._opening_request)
            if file not in self._loaded:
                loaded = await self._process("/v1/chat/completions", self._opening_request)
                self._loaded.add(file)
                if not self.opening.complete:
                    self.opening = loaded
                    _save(file, loaded)
        *earlier, this = self.calls
        if earlier and earlier[-1].cached:
            count = max(shared_messages(call.request, this.request) for call in earlier)
            if count > 1:
                await self._process(path, _prompt_only(body, body["messages"][:count]))

    async def _process(self, path: str, body: dict) -> Recording:
        began = self._clock()
        async with self._http.post(self._upstream + path, json=body) as response:
            text = await response.text()
        return Recording(self._clock() - began, [text], complete=response.ok)

    def _file(self, path: str, body: dict) -> Path:
        key = json.dumps([path, body, "cpu" if self._pid else "wall"])
        return self._cache / f"{hashlib.sha256(key.encode()).hexdigest()[:32]}.json"

    def _clock(self) -> float:
        if not self._pid:
            return time.monotonic()
        fields = Path(f"/proc/{self._pid}/stat").read_text().rpartition(")")[2].split()
        return (int(fields[11]) + int(fields[12])) / os.sysconf("SC_CLK_TCK")


def _prompt_only(body: dict, messages: list[dict]) -> dict:
    kept = {key: body[key] for key in ("model", "tools", "chat_template_kwargs") if key in body}
    return kept | {"messages": messages, "max_tokens": 1}


def _load(file: Path) -> Recording:
    return Recording(**json.loads(file.read_bytes())) if file.exists() else Recording()


def _save(file: Path, recording: Recording) -> None:
    partial = file.with_suffix(f".{os.getpid()}")  # two runs may share the cache
    partial.write_text(json.dumps(vars(recording)))
    partial.replace(file)


async def _send(request: web.Request, stream: web.StreamResponse, events: list[str]) -> None:
    await stream.prepare(request)
    await stream.write("".join(f"data: {event}\n\n" for event in events).encode())


async def _copy(response: aiohttp.ClientResponse) -> web.Response:
    body = await response.read()
    return web.Response(body=body, status=response.status, content_type=response.content_type)


@asynccontextmanager
async def open_proxy(upstream: str, cache: Path, pid: int | None) -> AsyncIterator[Proxy]:
    cache.mkdir(parents=True, exist_ok=True)
    connector = aiohttp.TCPConnector(force_close=True)
    async with aiohttp.ClientSession(connector=connector, timeout=aiohttp.ClientTimeout()) as http:
        proxy = Proxy(http, upstream.rstrip("/").removesuffix("/v1"), cache, pid)
        app = web.Application(client_max_size=2**26)
        app.router.add_route("*", "/{path:.*}", proxy.handle)
        # A client that hangs up cancels its handler, which hangs up on the server.
        runner = web.AppRunner(app, handler_cancellation=True)
        await runner.setup()
        await web.TCPSite(runner, "127.0.0.1", 0).start()
        proxy.url = f"http://127.0.0.1:{runner.addresses[0][1]}"
        try:
            yield proxy
        finally:
            await runner.cleanup()
