"""A stateless scripted model for all contenders, which replies at once.

It gives the expected answer only if the last prompt holds every tool result in full.
"""

import json
import re
import subprocess
import sys
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from uuid import uuid4

import task


@contextmanager
def running():
    """Starts the model in its own process, and yields its URL."""
    with subprocess.Popen([sys.executable, __file__], stdout=subprocess.PIPE, text=True) as process:
        try:
            yield process.stdout.readline().strip()
        finally:
            process.kill()


def reply(messages):
    texts = [str(m["content"]) if m["role"] == "user" else "" for m in messages]
    asked, *messages = messages[max(n for n, text in enumerate(texts) if "records," in text) :]
    order = re.search(
        r"Read (\d+) records, from number (\d+)(?:, then transfer (\d+))?", str(asked["content"])
    )
    steps, first, pays = int(order[1]), int(order[2]), int(order[3] or 0)
    results = [str(m["content"]) for m in messages if m["role"] == "tool"]
    if len(results) < steps:
        return call("read_record", number=first + len(results))
    if not all(task.last_words(first + step) in results[step] for step in range(steps)):
        return {"content": "A result is missing or cut short."}
    if not pays:
        return {"content": task.answer(len(results))}
    if len(results) == steps:
        return call("transfer", amount=pays)
    return {"content": task.PAID if "sent" in results[-1] else f"The tool said: {results[-1]}"}


def call(name, **arguments):
    function = {"name": name, "arguments": json.dumps(arguments)}
    made = {"index": 0, "id": f"call_{uuid4().hex[:24]}", "type": "function", "function": function}
    return {"content": None, "tool_calls": [made]}


class Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True
    wbufsize = -1

    def log_message(self, *_):
        pass

    def do_GET(self):
        models = {"data": [{"id": "instant", "max_model_len": 1_000_000}]}
        self.send(json.dumps(models), status=200 if self.path == "/v1/models" else 404)

    def do_POST(self):
        sent = self.rfile.read(int(self.headers["Content-Length"]))
        if self.path != "/v1/chat/completions":
            self.send("{}", status=404)
            return
        body = json.loads(sent)
        message = {"role": "assistant", **reply(body["messages"])}
        choice = {"index": 0, "finish_reason": "tool_calls" if "tool_calls" in message else "stop"}
        tokens = len(sent) // 4
        usage = {"prompt_tokens": tokens, "completion_tokens": 20, "total_tokens": tokens + 20}
        head = {"id": uuid4().hex, "created": 1, "model": "instant", "usage": usage}
        if body.get("stream"):
            chunk = {"object": "chat.completion.chunk", "choices": [choice | {"delta": message}]}
            self.send(f"data: {json.dumps(head | chunk)}\n\ndata: [DONE]\n\n", "text/event-stream")
        else:
            whole = {"object": "chat.completion", "choices": [choice | {"message": message}]}
            self.send(json.dumps(head | whole))

    def send(self, text, kind="application/json", status=200):
        data = text.encode()
        self.send_response_only(status)
        self.send_header("Content-Type", kind)
        self.send_header("Content-Length", str(len(data)))
        self.end_headers()
        self.wfile.write(data)


class Server(ThreadingHTTPServer):
    def handle_error(self, request, client_address):
        if not isinstance(sys.exception(), ConnectionError):  # contenders get killed
            super().handle_error(request, client_address)


if __name__ == "__main__":
    server = Server(("127.0.0.1", 0), Handler)
    print(f"http://127.0.0.1:{server.server_port}/v1", flush=True)
    server.serve_forever()
