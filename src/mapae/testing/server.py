"""A scripted model served over HTTP on loopback, in the OpenAI chat format."""

import asyncio
import json
import socket
import threading
from contextlib import suppress
from http.server import BaseHTTPRequestHandler
from inspect import iscoroutine
from typing import Any, Self

from mapae.testing import openai_format
from mapae.testing.script import Replies, Script
from mapae.values import Json, JsonObject, to_text


class ScriptedServer:
    """An OpenAI-compatible server that follows a script. Use it in a `with` block.

    It accepts the replies of `ScriptedModel`, and also `Raw`, `Chunks`, `Dropped` and `HttpError`.
    It serves any model name at `url`. With `native_tools=False` it imitates a llama-server whose
    chat template does not support tools.
    """

    def __init__(
        self,
        replies: Replies,
        *,
        delay: float = 0,
        context: int | None = None,
        native_tools: bool = True,
    ) -> None:
        self.requests: list[JsonObject] = []
        self.headers: list[dict[str, str]] = []
        self.pages: dict[str, Json] = {
            "/v1/models": {"data": [{"id": "scripted", "max_model_len": context}]}
        }
        """The JSON responses for paths other than the chat endpoint."""
        if not native_tools:
            self.pages["/props"] = {
                "chat_template_caps": {"supports_tools": False},
                "default_generation_settings": {"n_ctx": context},
            }
        self._script = Script(replies)
        self._delay = delay
        self._closed = threading.Event()
        self._connections: set[socket.socket] = set()

    def __enter__(self) -> Self:
        self._listener = socket.create_server(("127.0.0.1", 0), backlog=1024)
        self.url = f"http://127.0.0.1:{self._listener.getsockname()[1]}/v1"
        self._thread = threading.Thread(target=self._accept, daemon=True)
        self._thread.start()
        return self

    def __exit__(self, *_: object) -> None:
        self._closed.set()
        socket.create_connection(self._listener.getsockname()).close()  # wakes accept()
        self._thread.join()
        self._listener.close()
        for connection in list(self._connections):
            with suppress(OSError):
                connection.shutdown(socket.SHUT_RDWR)

    def _accept(self) -> None:
        while not self._closed.is_set():
            connection, _ = self._listener.accept()
            self._connections.add(connection)
            threading.Thread(target=self._serve, args=(connection,), daemon=True).start()

    def _serve(self, connection: socket.socket) -> None:
        with connection, suppress(OSError):  # a client may hang up at any time
            _Handler(connection, ("127.0.0.1", 0), self)  # type: ignore[arg-type]
        self._connections.discard(connection)

    def next_reply(self, body: JsonObject, size: int) -> tuple[Any, JsonObject | None]:
        try:
            scripted = self._script.next(
                lambda: openai_format.parse_request(body), body["messages"][0].get("content")
            )
            if iscoroutine(scripted):
                scripted = asyncio.run(scripted)
            self._closed.wait(self._delay)
            if isinstance(
                scripted,
                openai_format.Raw
                | openai_format.Chunks
                | openai_format.Dropped
                | openai_format.HttpError,
            ):
                return scripted, None
            reply = self._script.reply(scripted, size)
        except Exception as error:  # 400 is not retried, so the test sees the cause at once
            return openai_format.HttpError(400, f"{type(error).__name__}: {error}"), None
        used = reply.usage
        usage = {"prompt_tokens": used.input_tokens, "completion_tokens": used.output_tokens}
        return openai_format.to_raw(reply), usage


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True
    wbufsize = -1
    server: ScriptedServer  # type: ignore[assignment]

    def log_message(self, format: str, *args: Any) -> None:
        pass

    def do_GET(self) -> None:
        page = self.server.pages.get(self.path)
        self._json(404 if page is None else 200, page or {"error": {"message": "Not Found"}})

    def do_POST(self) -> None:
        sent = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        if self.path != "/v1/chat/completions":
            self.do_GET()
            return
        body = json.loads(sent)
        self.server.requests.append(body)
        self.server.headers.append({key.lower(): value for key, value in self.headers.items()})
        reply, usage = self.server.next_reply(body, len(sent))
        match reply:
            case openai_format.HttpError(status, error, headers):
                wrapped = {"error": {"message": error}} if isinstance(error, str) else error
                self._json(status, wrapped, headers)
            case openai_format.Dropped(text):
                self._stream([{"delta": {"content": text}}], None, complete=False)
            case openai_format.Chunks(chunks):
                self._stream(list(chunks), usage)
            case openai_format.Raw() if body.get("stream"):
                self._stream(list(openai_format.to_chunks(reply)), usage)
            case openai_format.Raw(message, finish):
                choice = {"message": {"role": "assistant", **message}, "finish_reason": finish}
                self._json(200, {"choices": [{"index": 0, **choice}], "usage": usage})

    def _json(self, status: int, body: Json, headers: dict[str, str] | None = None) -> None:
        data = to_text(body).encode()
        self._send(status, "application/json", data, len(data), headers or {})

    def _stream(self, chunks: list[JsonObject], usage: Json, complete: bool = True) -> None:
        events: list[Json] = [{"choices": [{"index": 0, **chunk}]} for chunk in chunks]
        events += [{"choices": [], "usage": usage}] if usage else []
        events += ["[DONE]"] if complete else []
        data = "".join(f"data: {to_text(event)}\n\n" for event in events).encode()
        self._send(200, "text/event-stream", data, len(data) + (not complete), {})
        self.close_connection |= not complete

    def _send(self, status: int, kind: str, data: bytes, size: int, headers: JsonObject) -> None:
        self.send_response_only(status)
        for name, value in {"Content-Type": kind, "Content-Length": size, **headers}.items():
            self.send_header(name, str(value))
        self.end_headers()
        self.wfile.write(data)
