"""Measures how long the largest requests of each kind keep a server from serving others.

uv run python benchmarks/stalls.py [--megabytes 9.5] [--where] [CASE...]

A stall is the server's CPU time between two turns of its event loop. It counts the loop's own work,
and the time for which another thread keeps the interpreter's lock.
"""

import argparse
import asyncio
import base64
import gc
import json
import os
import random
import re
import subprocess
import sys
import tempfile
import threading
import time
from collections.abc import Callable, Iterator
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import httpx2

from mapae.server.process.web_server import server_process
from mapae.testing import ScriptedServer, call
from mapae.user_threads import DefaultExecutor

TOOLS = '''
import json
from pathlib import Path
from mapae import tool

@tool(risk="read")
def python(file: str) -> object:
    """Read a file."""
    return json.loads(Path(__file__).with_name(file).read_text(), object_hook=lambda found: found)

@tool(risk="read")
def count(text: str = "", numbers: list[int] = [], rows: list[dict[str, str]] = []) -> int:
    """Count things."""
    return len(text) + len(numbers) + len(rows)

@tool(risk="critical")
def save(text: str = "", rows: list[dict[str, str]] = []) -> str:
    """Save things."""
    return "Saved."
'''
MCP_SERVER = """
import json, sys
tool = {"name": "mcp", "inputSchema": {"type": "object", "properties": {"file": {}}}}
for request in map(json.loads, sys.stdin):
    given, reply = request.get("params", {}), {"error": {"code": -32601, "message": "No."}}
    if request["method"] == "initialize":
        about = {"capabilities": {"tools": {}}, "serverInfo": {"name": "files", "version": "1"}}
        reply = {"result": about | {"protocolVersion": given["protocolVersion"]}}
    elif request["method"] == "tools/list":
        reply = {"result": {"tools": [tool]}}
    elif request["method"] == "tools/call":
        text = open(given["arguments"]["file"]).read().strip('"').replace("\\\\n", "\\n")
        reply = {"result": {"content": [{"type": "text", "text": text}]}}
    if "id" in request:
        print(json.dumps({"jsonrpc": "2.0", "id": request["id"]} | reply, ensure_ascii=False))
        sys.stdout.flush()
"""
FILE = {"name": "file", "in": "path", "required": True, "schema": {"type": "string"}}
OPERATION = {"operationId": "openapi", "parameters": [FILE], "responses": {"200": {}}}
API = {"openapi": "3.0.0", "paths": {"/{file}": {"get": OPERATION}}}


def people(size: int, write: Callable[[dict], object]) -> list:
    pick, items = random.Random(1), []
    while size > 0:
        person = {
            "name": "".join(map(pick.choice, ("김이박최정", "민서지현수영", "준연호아진희"))),
            "phone": f"010-{pick.randrange(2000, 9999)}-{pick.randrange(1000, 9999)}",
            "email": f"user{len(items)}@example.com",
        }
        items.append(write(person))
        size -= len(json.dumps(items[-1], ensure_ascii=False).encode()) + 2
    return items


def prose(size: int) -> str:
    line = "{name} 고객님이 {phone}로 전화해 배송을 문의했습니다. 답은 {email}로 보냅니다.\n"
    return "".join(people(size, line.format_map))


def nested(size: int) -> dict:
    def record(person: dict) -> dict:
        return {"customer": person, "orders": [{"paid": 39000, "note": "on time"}]}

    return {f"c{number}": item for number, item in enumerate(people(int(size * 0.9), record))}


SHAPES = {
    "prose": prose,
    "csv": lambda size: (
        "name,phone,email\n" + "".join(people(size, "{name},{phone},{email}\n".format_map))
    ),
    "rows": lambda size: people(size, lambda person: person | {"note": "paid by card"}),
    "nested": nested,
    "line": lambda size: "the parcel_id was delivered, on time. " * (size // 38) + "010-2345-6789",
}


def reply(request):
    last = request.messages[-1]
    if last.role == "user" and (asked := re.search(r"Call (\w+) on (\S+)$", last.content[-99:])):
        return call(asked[1], file=asked[2])
    if last.role == "user" and last.content.endswith("Export it."):
        return call("export_table", table="t1", format="csv")
    return prose(100_000) if last.content.endswith("Write a lot.") else "Done."


def headers_of(user: str) -> dict[str, str]:
    token = subprocess.check_output([sys.executable, "-m", "mapae", "token", user], text=True)
    return {"authorization": f"Bearer {token.strip()}"}


def cases(client: httpx2.Client, folder: Path, size: int) -> Iterator[tuple[str, Callable]]:
    """Yield each case's name and request. A case may read the run that the one before it made."""
    run = ""

    def post(path: str, body: dict, status: int = 200, **options) -> httpx2.Response:
        data = json.dumps(body, ensure_ascii=False, separators=(",", ":"))
        response = client.post(path, content=data, **options)
        assert response.status_code == status, response.text[:300]
        return response

    def get(path: str) -> None:
        client.get(path.format(run=run)).raise_for_status()

    def chat(message: str, **more) -> None:
        nonlocal run
        response = post("/v1/agent/chat", {"message": message, **more})
        run, events = (
            response.headers["x-mapae-run"],
            map(json.loads, response.content.splitlines()),
        )
        for event in events:
            assert event.get("status", "ok") == "ok", str(event)[:500]
        assert event["type"] in ("answer", "error"), event

    def tool(source: str, shape: str) -> None:
        if not (file := folder / f"{shape}.json").exists():
            file.write_text(json.dumps(SHAPES[shape](size), ensure_ascii=False))
        chat(f"Call {source} on {file.name}")

    def mcp(name: str, **arguments) -> None:
        params = {"name": name, "arguments": arguments}
        headers = {"accept": "application/json, text/event-stream"}
        headers |= {"content-type": "application/json"}
        body = {"jsonrpc": "2.0", "id": 1, "method": "tools/call", "params": params}
        post("/mcp", body, headers=headers)

    def attach(name: str, shape: str, message: str) -> None:
        file = {"file": (name, SHAPES[shape](size).encode())}
        chat(message, files=[client.post("/v1/files", files=file).json()["id"]])

    def inline_file() -> None:
        data = base64.b64encode(b"%PDF" + bytes(49_000_000)).decode()
        part = {"type": "file", "file": {"filename": "깨진.pdf", "file_data": data}}
        messages = [{"role": "user", "content": [part]}]
        post("/v1/chat/completions", {"model": "default", "messages": messages}, 400)

    def history(turns: list[str]) -> None:
        messages = [{"role": "user", "content": text} for text in turns]
        post("/v1/chat/completions", {"model": "default", "messages": messages})

    yield "hello", partial(chat, "Hello.")
    for shape in SHAPES:
        for source in ("openapi", "mcp", "python"):
            yield f"{shape} from {source}", partial(tool, source, shape)
        yield f"{shape} fetched", partial(get, "/v1/runs/{run}")
        yield f"{shape} streamed", partial(get, "/v1/runs/{run}/events")
        yield f"{shape} in the console", partial(get, "/runs/{run}")
        yield f"{shape} as the model saw it", partial(get, "/v1/runs/{run}/model")
        yield f"{shape} to an MCP client", partial(mcp, "python", file=f"{shape}.json")
    yield "message", partial(chat, prose(1_000_000))
    yield "history of long turns", partial(history, [prose(100_000)] * 9 + ["Hello."])
    yield "history of short turns", partial(history, prose(750_000).splitlines())
    yield "arguments, text", partial(mcp, "count", text=prose(950_000))
    yield "arguments, rows", partial(mcp, "count", rows=people(950_000, dict))
    yield "arguments, numbers", partial(mcp, "count", numbers=[1] * 300_000)
    yield "arguments, wrong types", partial(mcp, "count", numbers=["a"] * 190_000)
    yield "arguments of a change, text", partial(mcp, "save", text=prose(900_000))
    yield "arguments of a change, rows", partial(mcp, "save", rows=people(800_000, dict))
    wrong = {"message": "Hello.", "tools": [1] * 500_000}
    yield "body, wrong types", partial(post, "/v1/agent/chat", wrong, 422)
    yield "reply", partial(chat, "Write a lot.")
    yield "attached document", partial(attach, "notes.txt", "prose", "Read it.")
    yield "attached inline, 49 MB", inline_file
    yield "attached sheet", partial(attach, "people.csv", "csv", "Export it.")
    yield "attached sheet, exported", partial(get, "/v1/files/{run}-1")
    yield "audit, verify", lambda: client.post("/audit/verify").raise_for_status()
    yield "audit, export", lambda: client.post("/audit/export").raise_for_status()
    yield "audit, list", partial(get, "/v1/audit")


async def serve(config: Path, where: bool) -> None:
    """Serve, and answer each line of the input with the longest stall and the CPU time so far."""
    longest, turned = 0.0, time.process_time()

    def report() -> None:
        nonlocal longest
        for _ in sys.stdin:
            print(longest, time.process_time(), flush=True)
            longest = 0

    def show_stalls() -> None:
        shown = 0.0
        while not time.sleep(0.01):
            if (late := (now := time.process_time()) - max(turned, shown)) > 0.03:
                shown = now
                for frame in sys._current_frames().values():
                    if place := _place(frame):
                        print(f"    {late * 1000:.0f} ms: {place}", file=sys.stderr)

    def show_collection(phase: str, _: dict, began: list[float] = []) -> None:  # noqa: B006
        if phase == "start":
            began[:] = [time.thread_time()]
        elif (took := time.thread_time() - began[0]) > 0.02:
            print(f"    {took * 1000:.0f} ms: the garbage collector", file=sys.stderr)

    gc.callbacks.extend([show_collection] * where)
    asyncio.get_running_loop().set_default_executor(DefaultExecutor())
    async with server_process(config, "127.0.0.1", 0, log=config.with_name("log")) as server:
        print(server.address, flush=True)
        for job in [report, show_stalls] if where else [report]:
            threading.Thread(target=job, daemon=True).start()
        while not server.app_state.closing:
            turned = time.process_time()
            await asyncio.sleep(0.002)
            longest = max(longest, time.process_time() - turned)


def _place(frame) -> str:
    """Name a thread's innermost frame and its latest ones in Mapae, or "" if it is idle."""
    places = []
    if frame.f_code.co_name in (
        "_worker",
        "wait",
        "report",
        "show_stalls",
        "_read_stderr",
        "_do_waitpid",
    ):
        return ""
    while frame and len(places) < 7:
        file = Path(frame.f_code.co_filename)
        place = f"{file.parent.name}/{file.stem}:{frame.f_lineno}"
        is_ours = "mapae" in file.parts and "privacy" not in file.parts
        if (is_ours or not places) and place not in places:
            places.append(place)
        frame = frame.f_back
    return " < ".join(places)


class Files(SimpleHTTPRequestHandler):
    def log_message(self, *_) -> None:
        pass


def measure(folder: Path, model: ScriptedServer, options: argparse.Namespace) -> None:
    files = ThreadingHTTPServer(("127.0.0.1", 0), partial(Files, directory=folder))
    threading.Thread(target=files.serve_forever, daemon=True).start()
    config = {
        "models": {"default": {"url": model.url, "name": "scripted"}},
        "users": {"kim": {"roles": ["auditor"]}},
        "sources": {
            "own": {"python": "tools.py"},
            "api": {"openapi": "api.json", "url": f"http://127.0.0.1:{files.server_port}"},
            "files": {"mcp": {"command": [sys.executable, "files.py"]}},
        },
        "tools": {"mcp": {"risk": "read"}, "openapi": {"risk": "read"}},
        "limits": {"tool_seconds": 300},
    }
    written = {"mapae.yaml": json.dumps(config), "api.json": json.dumps(API)}
    for name, text in (written | {"tools.py": TOOLS, "files.py": MCP_SERVER}).items():
        (folder / name).write_text(text)
    os.chdir(folder)
    headers = headers_of("kim")
    command = [sys.executable, __file__, "--serve", *["--where"] * options.where]
    with subprocess.Popen(command, stdin=-1, stdout=-1, text=True, bufsize=1) as server:

        def counters() -> Iterator[float]:
            time.sleep(0.05)  # so that the loop has turned
            print(file=server.stdin)
            return map(float, server.stdout.readline().split())

        try:
            address = server.stdout.readline().strip()
            client = httpx2.Client(base_url=address, headers=headers, timeout=600)
            for name, request in cases(client, folder, int(options.megabytes * 1e6)):
                if name == "hello" or re.search("|".join(options.cases), name):
                    _, before = counters()
                    request()
                    stall, after = counters()
                    print(f"{name}: stall {stall * 1000:.0f} ms, {after - before:.2f} CPU s")
                    sys.stdout.flush()
                    model.requests.clear()
        finally:
            server.terminate()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cases", nargs="*", help="patterns for the names of the cases to run")
    parser.add_argument("--megabytes", type=float, default=1, help="the size of a tool's result")
    parser.add_argument("--where", action="store_true", help="print the code that stalls")
    parser.add_argument("--serve", action="store_true", help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.serve:
        asyncio.run(serve(Path("mapae.yaml").resolve(), options.where))
        return
    with tempfile.TemporaryDirectory() as folder, ScriptedServer(reply, context=131_072) as model:
        measure(Path(folder), model, options)


if __name__ == "__main__":
    main()
