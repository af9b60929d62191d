"""`mapae serve` as a real process, with `curl` and signals."""

import json
import os
import shutil
import signal
import subprocess
import sys
import time
from contextlib import ExitStack

import httpx2
import pytest
from support import needs
from support.cli import run_cli

from mapae.testing import ScriptedServer, call

SLOW_TOOL = '''
import time
from pathlib import Path
from mapae import tool

@tool(risk="write")
def book() -> str:
    """Takes until it is let go."""
    with Path("ledger").open("a") as ledger:
        ledger.write("booked\\n")
    while not Path("go").exists():
        time.sleep(0.02)
    return "booked"
'''


class Project:
    def __init__(self, folder, stack):
        self.folder, self._stack = folder, stack

    def configure(self, replies, more=""):
        self.model = self._stack.enter_context(ScriptedServer(replies))
        config = f"models:\n  default: {{url: '{self.model.url}', name: scripted}}\n{more}"
        (self.folder / "mapae.yaml").write_text(config)

    def start(self, *words):
        process = subprocess.Popen(
            [sys.executable, "-m", "mapae", *words],
            cwd=self.folder,
            env=os.environ | {"TMPDIR": str(self.folder)},
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            encoding="utf-8",
        )
        self._stack.enter_context(process)
        self._stack.callback(process.kill)
        return process

    def run(self, *words):
        done = run_cli(*words, cwd=self.folder)
        assert done.returncode == 0, done.stderr
        return done.stdout

    def serve(self, *words):
        process = self.start(*(words or ["serve"]), "--port", "0", "--json")
        return process, json.loads(process.stdout.readline() or process.stderr.read())["url"]

    def client(self, url, token=""):
        headers = {"Authorization": f"Bearer {token}"} if token else {}
        client = httpx2.Client(base_url=url, headers=headers, timeout=60, trust_env=False)
        return self._stack.enter_context(client)


@pytest.fixture
def project(tmp_path):
    with ExitStack() as stack:
        yield Project(tmp_path, stack)


def test_curl_with_only_a_model_configured(project):
    curl = needs(shutil.which("curl"), "needs curl")
    calls = [call("get_current_time"), call("calculate", expression="2**10")]
    project.configure([calls, "1024입니다."])
    server, url = project.serve()
    browser = project.client(url)
    browser.get(json.loads(server.stdout.readline())["url"])
    assert browser.get("/v1/me").json()["can_decide"]

    token = project.run("token", "kim").removesuffix("\n")
    body = (
        '{"message": "현재 시각이랑 2의 10승 계산해줘", "tools": ["get_current_time", "calculate"]}'
    )
    words = ["-sN", "--noproxy", "*", "-H", f"Authorization: Bearer {token}", "-d", body]
    out = subprocess.check_output([curl, *words, f"{url}/v1/agent/chat"], encoding="utf-8")
    events = [json.loads(line) for line in out.splitlines()]
    results = {event["tool"]: event for event in events if event["type"] == "tool_result"}
    assert [event["type"] for event in events].count("tool_call") == 2
    assert results["get_current_time"]["status"] == "ok"
    assert "1024" in str(results["calculate"]["result"])
    assert events[-1]["content"] == "1024입니다."

    listed = json.loads(project.run("tokens", "--user", "kim", "--json"))
    project.run("revoke", listed["id"])
    assert project.client(url, token).get("/v1/me").status_code == 401
    server.send_signal(signal.SIGINT)
    log = server.communicate()[1]
    assert server.returncode == 0 and token not in log and "계산" not in log
    assert "answer" in [json.loads(line)["message"] for line in log.splitlines()]


def test_sigterm_lets_a_change_finish_and_the_next_server_ends_the_run(project):
    (project.folder / "tools.py").write_text(SLOW_TOOL)
    project.configure([call("book"), "Booked."], "sources: {shop: {python: tools.py}}")
    server, url = project.serve()
    token = project.run("token", "kim").strip()
    with project.client(url, token).stream(
        "POST", "/v1/agent/chat", json={"message": "Go"}
    ) as reply:
        while not (project.folder / "ledger").exists():
            time.sleep(0.02)
        server.terminate()
        last = json.loads(list(reply.iter_lines())[-1])
    assert last["type"] == "interrupted"
    with pytest.raises(subprocess.TimeoutExpired):
        server.wait(0.7)
    (project.folder / "go").touch()
    assert server.wait() == 0

    server, url = project.serve()
    rest = project.client(url, token).get("/v1/runs/{run}/events?after={after}".format(**last))
    events = [json.loads(line) for line in rest.text.splitlines()]
    assert [receipt["status"] for receipt in events[-1]["receipts"]] == ["ok"]
    assert (project.folder / "ledger").read_text() == "booked\n"
    server.terminate()
    assert "sign_in" not in server.stdout.read()


def test_the_demo_has_a_link_for_each_of_its_people(project):
    project.configure([])
    server, url = project.serve(
        "demo", "--serve", "--url", project.model.url, "--model", "scripted"
    )
    links = [json.loads(server.stdout.readline()) for _ in range(3)]
    browser = project.client(url)
    for link in [*links, links[0]]:
        browser.get(link["url"])
        assert browser.get("/v1/me").json()["user"] == link["user"]
    assert [link["user"] for link in links] == ["kim", "lee", "park"]


def until(condition):
    deadline = time.monotonic() + 60
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.02)


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGHUP])
def test_a_signal_lets_the_change_of_a_command_finish(project, number):
    (project.folder / "tools.py").write_text(SLOW_TOOL)
    project.configure([call("book"), "Booked.", "Booked."], "sources: {s: {python: tools.py}}")
    process = project.start("run", "Book it.", "--json")
    until((project.folder / "ledger").exists)
    for _ in range(2):
        process.send_signal(number)
        time.sleep(0.2)
    (project.folder / "go").touch()
    _, err = process.communicate()
    assert process.returncode == -number and "Traceback" not in err
    resumed = project.run(*err.partition("To resume: mapae ")[2].split(), "--json")
    assert [r["status"] for r in json.loads(resumed.splitlines()[-1])["receipts"]] == ["ok"]


def test_a_server_takes_up_edits_and_tells_of_an_invalid_one(project):
    project.configure([], "users:\n  kim: {roles: [admin]}\n  lee: {}\n")
    file = project.folder / "mapae.yaml"
    process, url = project.serve()
    lee = project.client(url, project.run("token", "lee").strip())
    file.write_text(valid := file.read_text().replace("lee: {}", "seo: {roles: [admin]}"))
    assert lee.get("/v1/me").status_code == 401
    seo = project.client(url, project.run("token", "seo").strip())
    assert seo.get("/v1/me").json()["roles"] == ["admin"]

    file.write_text(valid + "sources: {s: {python: tools.py}}\n")
    assert "mapae_config_invalid 1.0" in seo.get("/metrics").text
    assert "cannot read" in seo.get("/inbox").text
    assert seo.get("/readyz").json() == {"status": "ok", "config": "invalid"}
    (project.folder / "tools.py").write_text(SLOW_TOOL)
    process.send_signal(signal.SIGHUP)
    until(lambda: seo.get("/readyz").json() == {"status": "ok"})
    process.terminate()
    log = process.communicate()[1]
    assert (process.returncode, log.count("config_reloaded"), log.count("was not applied")) == (
        0,
        2,
        1,
    )
