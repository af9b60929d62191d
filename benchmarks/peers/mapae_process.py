"""Runs the same task as `with_mapae.py` through the `mapae` command and its server."""

import http.client
import json
import re
import subprocess
import sys
import time
from contextlib import closing, contextmanager
from pathlib import Path
from urllib.parse import urlsplit

import task

HERE = Path(__file__).resolve().parent
MAPAE = Path(sys.executable).with_name("mapae")
TOOLS = '''
import task
from mapae import tool

for number in range({records}):
    task.record(number)  # made before the clock starts


@tool(risk="read")
async def read_record(number: int) -> str:
    """Read one record."""
    return task.record(number) if number < 100_000 else task.customers(size=number)


@tool(risk="sensitive", approval=dict(roles=["approver"]))
async def transfer(amount: int) -> str:
    """Send money."""
    return "sent"
'''


def cpu_seconds(pid):
    """Returns the CPU time of all of a process's threads, from its clock on Linux."""
    return time.clock_gettime(~pid << 3 | 2)


def peak_bytes(pid):
    return int(re.search(r"VmHWM:\s*(\d+)", Path(f"/proc/{pid}/status").read_text())[1]) * 1024


class Project:
    def __init__(self, url, folder, records=1000, **model):
        folder.mkdir()
        config = {
            "models": {"default": {"url": url, "name": "instant", **model}},
            "sources": {"desk": {"python": "tools.py"}},
            "agents": {
                "default": {"instructions": task.INSTRUCTIONS, "tools": ["read_record", "transfer"]}
            },
            "users": {"kim": {}, "lee": {"roles": ["approver"]}},
            "limits": {"steps": 2000, "tokens": 10**9},
            "server": {"requests_per_minute": 10**6},
            "storage": {"url": "sqlite:///data/mapae.db"},
        }
        (folder / "mapae.yaml").write_text(json.dumps(config))
        (folder / "tools.py").write_text(TOOLS.format(records=records))
        self.folder = folder

    def command(self, *words):
        environment = {"HOME": str(self.folder), "LANG": "C.UTF-8", "PYTHONPATH": str(HERE)}
        pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.DEVNULL, "text": True}
        return subprocess.Popen([MAPAE, *words], cwd=self.folder, env=environment, **pipes)

    def token(self, *words):
        return self.command("token", *words).communicate()[0].strip()

    @contextmanager
    def serving(self):
        token = self.token("kim")
        with self.command("serve", "--port", "0", "--json") as process:
            try:
                address = json.loads(process.stdout.readline())["address"]
                with closing(Client(process.pid, urlsplit(address).port, token)) as client:
                    yield client
            finally:
                process.terminate()


class Client:
    """Sends requests to a server on this machine, over one connection."""

    def __init__(self, pid, port, token=""):
        self.pid, self.port, self.token = pid, port, token
        self._connection = http.client.HTTPConnection("127.0.0.1", port)

    def post(self, path, body, headers=None):
        """Returns the response's text. A body that is not text yet is sent as JSON."""
        return self.request("POST", path, body if type(body) is str else json.dumps(body), headers)

    def request(self, method, path, text=None, headers=None):
        usual = {"Authorization": f"Bearer {self.token}", "Content-Type": "application/json"}
        self._connection.request(method, path, text, usual | (headers or {}))
        return self._connection.getresponse().read().decode()

    def close(self):
        self._connection.close()


def chat(client, message, **options):
    """Returns the events of a run through Mapae's own route."""
    text = client.post("/v1/agent/chat", {"message": message, **options})
    lines = [json.loads(line) for line in text.splitlines()]
    return lines[0].get("results", lines)


def openai_chat(client, message):
    body = {"model": "default", "stream": True, "messages": [{"role": "user", "content": message}]}
    chunks = re.findall(r"^data: (\{.*)", client.post("/v1/chat/completions", body), re.MULTILINE)
    deltas = [choice["delta"] for chunk in chunks for choice in json.loads(chunk)["choices"]]
    return "".join(delta.get("content") or "" for delta in deltas).partition("\n")[0]


@contextmanager
def started(interface, url, folder):
    """Yields a function that makes one run, like that of `contenders.started`."""
    project = Project(url, folder)
    if interface == "cli":
        yield lambda steps, first: _run_command(project, steps, first)
        return
    with project.serving() as client:

        def ask(steps, first):
            client.close()  # it may have been idle for too long
            message = task.request(steps, first)
            cpu, wall = cpu_seconds(client.pid), time.perf_counter()
            if interface == "openai":
                said = openai_chat(client, message)
            else:
                said = chat(client, message)[-1].get("content")
            cpu, wall = cpu_seconds(client.pid) - cpu, time.perf_counter() - wall
            return {"said": said, "cpu": cpu, "wall": wall, "peak": peak_bytes(client.pid)}

        yield ask


def _run_command(project, steps, first):
    """Times the steps from the first result to the last, which leaves out the start-up."""
    marks = []
    with project.command("run", task.request(steps, first), "--user", "kim", "--json") as process:
        for line in process.stdout:
            if (event := json.loads(line))["type"] == "tool_result":
                marks.append((cpu_seconds(process.pid), time.perf_counter()))
                peak = peak_bytes(process.pid)
    share = steps / max(steps - 1, 1)
    cpu, wall = ((end - start) * share for start, end in zip(marks[0], marks[-1], strict=True))
    return {"said": event.get("content"), "cpu": cpu, "wall": wall, "peak": peak}
