"""The docs' examples run, their commands and links exist, and the references are up to date."""

import ast
import asyncio
import inspect
import json
import os
import re
import runpy
import shlex
import subprocess
import sys
from datetime import timedelta
from pathlib import Path
from typing import get_args

import pytest
import yaml
from pydantic import create_model
from support import in_turn
from support.cli import run_cli

from mapae import Config, Runtime
from mapae.config.base import Section
from mapae.config.loader import read_yaml
from mapae.demo.shop_project import write_project
from mapae.evals.cases import CaseFile
from mapae.gate import pipeline
from mapae.journal import events
from mapae.journal.event_values import Stage, Status
from mapae.journal.events import StopReason, WaitReason
from mapae.policy.cases import PolicyCaseFile
from mapae.server.process.web_server import serving
from mapae.testing import ScriptedServer, call

ROOT = Path(__file__).parent.parent.parent
PAGES = sorted([*ROOT.glob("README*.md"), *ROOT.glob("docs/*.md")])
REFERENCES = runpy.run_path(str(ROOT / "scripts" / "references.py"))
USUAL_SERVER = "http://127.0.0.1:8080"
MODEL_SERVER = "http://127.0.0.1:8000/v1"
FENCE = re.compile(r"^```(\w*)\n(.*?)^```$", re.M | re.S)


def blocks(language, pages=PAGES):
    found = [(page, match) for page in pages for match in FENCE.finditer(page.read_text("utf-8"))]
    return [
        pytest.param(match[2], id=f"{page.name}:{len(match.string[: match.start()].splitlines())}")
        for page, match in found
        if match[1] == language
    ]


def clerk(request):
    asked = [message.content for message in request.messages if message.role == "user"][-1]
    wanted = call("get_order", order_id="O-1001")
    if "Refund" in asked:
        wanted = call("refund", order_id="O-1002", amount=39000)
    elif "parcel" in asked:
        wanted = call("find_parcel", parcel_id="P-7301")
    return in_turn(wanted, f"I was told: {request.messages[-1].content}")(request)


def test_the_references_are_those_of_the_code():
    for name, text in REFERENCES["pages"]().items():
        kept = (ROOT / "docs" / "reference" / name).read_text("utf-8")
        assert kept == text, "run `uv run python scripts/references.py`"


@pytest.mark.parametrize("text", blocks("yaml"))
def test_yaml_examples_load(text, tmp_path):
    """Each section alone, since an example may name what only a whole config would define."""
    text = re.sub(r"(?<!\$)\$\{[^}]+\}", "https://a-value-from-outside.example", text)
    (tmp_path / "example.yaml").write_text(text, "utf-8")
    keys = yaml.safe_load(text)
    fields = {k: (f.annotation, f) for k, f in Config.model_fields.items() if k in keys}
    model = create_model("Part", __base__=Section, **fields)
    if "cases" in keys:  # only a policy case names a tool
        model = PolicyCaseFile if "tool" in keys["cases"][0] else CaseFile
    read_yaml(tmp_path / "example.yaml", model)


@pytest.mark.parametrize("code", blocks("python"))
async def test_python_examples_run_in_the_starter_project(code, tmp_path, monkeypatch):
    compiled = compile(code, "example", "exec", ast.PyCF_ALLOW_TOP_LEVEL_AWAIT)
    monkeypatch.chdir(tmp_path)
    if MODEL_SERVER in code:
        assert run_without_a_project(code) in ("39000\n", "Daejeon\n")
        return
    with ScriptedServer(clerk) as server:
        write_project(tmp_path / "mapae.yaml", server.url, "scripted")
        if "://" in code:
            await run_as_a_client(code, monkeypatch)
            return
        if "asyncio.run(" in code:
            subprocess.run([sys.executable, "-c", code], check=True)
            return
        names = {} if "import " in code else runpy.run_path("tools.py")  # it is to be added there
        started = eval(compiled, names)
        if inspect.isawaitable(started):
            await started
        for test in [value for name, value in names.items() if name.startswith("test_")]:
            await test()


def run_without_a_project(code):
    def script(request):
        if request.schema:
            known = {"order_id": "O-17", "amount": 39000, "city": "Daejeon"}
            return json.dumps({name: known[name] for name in request.schema["properties"]})
        calls = [call("get_order", order_id="O-17")] if request.tools else []
        return in_turn(*calls, "I have noted it.")(request)

    with ScriptedServer(script) as server:
        program = [sys.executable, "-c", code.replace(MODEL_SERVER, server.url)]
        return subprocess.run(program, check=True, stdout=subprocess.PIPE, text=True).stdout


@pytest.mark.timeout(400)
def test_the_typed_examples_pass_strict_mypy(tmp_path):
    if not (os.environ.get("CI") or (ROOT / ".mypy_cache").exists()):
        pytest.skip("slow without mypy's cache; run `uv run mypy` first")
    [readme] = [block.values[0] for block in blocks("python", [ROOT / "README.md"])]
    guide = blocks("python", [ROOT / "docs" / "python.md"])[0].values[0]
    assert len(readme.splitlines()) <= 15
    # Strict mypy reports an unused `ignore`, so these prove that each mistake is caught.
    mistakes = """
async def mistakes() -> None:
    tool(rsik="read")  # type: ignore[call-overload]
    async with Runtime.open(agents={"default": Agent(output=Summary)}) as runtime:
        (await runtime.run("Hi")).output.town  # type: ignore[attr-defined]
        await runtime.run("Hi", usr="kim")  # type: ignore[call-arg]
        await runtime.runs(status="wating")  # type: ignore[arg-type]
"""
    (tmp_path / "readme.py").write_text(readme)
    (tmp_path / "guide.py").write_text(guide + mistakes)
    command = [sys.executable, "-m", "mypy", "--strict", *tmp_path.glob("*.py")]
    checked = subprocess.run(command, cwd=ROOT, capture_output=True, text=True)
    assert checked.returncode == 0, checked.stdout + checked.stderr


async def run_as_a_client(code, monkeypatch):
    assert set(re.findall(r"\w+://[^/\"]+", code)) == {USUAL_SERVER}
    async with Runtime.open() as runtime, serving(runtime, port=0) as served:
        token = await served.app_state.authenticator.tokens.issue(
            "token", "kim", timedelta(hours=1)
        )
        monkeypatch.setenv("MAPAE_TOKEN", token)
        await asyncio.to_thread(exec, code.replace(USUAL_SERVER, served.address), {})
        assert [row.status for row in await runtime.runs()] == ["answered"]


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_commands_and_links_exist(page):
    text, commands, wrong = page.read_text("utf-8"), REFERENCES["commands"](), []
    prose = FENCE.sub("", text)
    code = [block.values[0] for block in blocks("sh", [page])] + re.findall(r"`([^`]+)`", prose)
    for line in re.findall(r"(?:^|run |&& |\| )mapae ([^\n#|&>]+)", "\n".join(code), re.M):
        words = re.sub(r"\"[^\"]*\"|'[^']*'", "TEXT", line).split()
        named = next(n for n in (words[:2], words[:1], []) if tuple(n) in commands)
        options = {name for p in commands[tuple(named)].params for name in p.opts} | {"--help"}
        unknown = [word for word in words if word.startswith("--") and word not in options]
        if unknown or not (named or words[0].startswith("-") or words[0].isupper()):
            wrong.append(f"mapae {line}")
    for file, anchor in re.findall(r"\]\((?!\w+:)([^)#]*)#?([^)]*)\)", prose):
        target = page.parent / file if file else page
        if not target.exists() or (anchor and anchor not in anchors(target)):
            wrong.append(f"{file}#{anchor}")
    assert wrong == []


def test_troubleshooting_explains_every_stage_status_and_reason():
    page = (ROOT / "docs" / "troubleshooting.md").read_text("utf-8")
    rows = set(re.findall(r"^\| `(\w+)` \|", page, re.M))
    values = {value for kind in (Stage, Status, WaitReason, StopReason) for value in get_args(kind)}
    assert values - rows == {""}  # the default stage


def anchors(page):
    headings = re.findall(r"^#+ (.+)", page.read_text("utf-8"), re.M)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


@pytest.mark.timeout(400)
def test_the_tutorial_line_by_line(tmp_path):
    lines = "".join(b.values[0] for b in blocks("sh", [ROOT / "docs" / "tutorial.md"])).splitlines()
    folder, ids, printed = tmp_path, {}, ""
    with ScriptedServer(clerk, context=32768) as server:
        for line in lines:
            program, *words = [ids.get(word, word) for word in shlex.split(line, comments=True)]
            if program == "cd":
                folder /= words[0]
                continue
            words += ["--url", server.url, "--model", "scripted"] if words[0] == "init" else []
            assert program == "mapae"
            done = run_cli(*words, cwd=folder)
            promised = re.search(r"# exits (\d)", line)
            assert done.returncode == (int(promised[1]) if promised else 0), (line, done.stderr)
            if waits := re.search(r"mapae approve ((\w+)-\d+)", done.stdout):
                ids = {"CALL": waits[1], "RUN": waits[2]}
            printed += done.stdout
    assert f"Receipt: refund ok  {ids['CALL']}" in printed


def test_the_gates_stages_are_documented_in_their_order():
    listed = re.findall(r"^\| `(\w+)` \|", section("contracts.md", "The stages"), re.M)
    source = inspect.getsource(pipeline._run_stages)
    called = re.findall(r"\b(\w+)(?:\(|, )(?:context|proposal)", source)
    assert listed == called


def test_every_event_type_is_documented_and_matched():
    text = (ROOT / "docs" / "events.md").read_text("utf-8")
    assert [name for name in events.TYPES if f"`{name}`" not in text] == []
    assert set(get_args(events.AnyEvent)) == set(events.TYPES.values())


def section(page, heading):
    text = (ROOT / "docs" / page).read_text("utf-8")
    return text.partition(f"## {heading}\n")[2].partition("\n## ")[0]
