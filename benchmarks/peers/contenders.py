"""Lists the frameworks under test, and starts each in its own environment."""

import json
import subprocess
import sys
from contextlib import contextmanager
from functools import cache
from pathlib import Path

import mapae_process

HERE = Path(__file__).resolve().parent
CONTENDERS = {
    "floor": ("Floor", "with_nothing", ""),
    "mapae": ("Mapae", "with_mapae", ""),
    "mapae-cli": ("Mapae, `mapae run --json`", "mapae_process", "cli"),
    "mapae-http": ("Mapae, over HTTP", "mapae_process", "http"),
    "mapae-openai": ("Mapae, the OpenAI route", "mapae_process", "openai"),
    "agno": ("Agno", "with_agno", ""),
    "agno-steps": ("Agno, saving each step", "with_agno", "tool-batch"),
    "openai": ("OpenAI Agents SDK", "with_openai_agents", ""),
    "langgraph": ("LangGraph", "with_langgraph", ""),
    "langgraph-sync": ("LangGraph, durability sync", "with_langgraph", "sync"),
    "pydantic": ("Pydantic AI on DBOS", "with_pydantic_ai", ""),
    "pydantic-id": ("Pydantic AI on DBOS, fixed workflow id", "with_pydantic_ai", "fixed id"),
}


def title(name):
    return CONTENDERS[name][0]


@cache
def interpreter(script):
    """Returns the script's Python. A script that lists dependencies gets its own environment."""
    file = HERE / f"{script}.py"
    if not file.read_text().startswith("# /// script"):
        return sys.executable
    subprocess.run(["uv", "sync", "-q", "--script", file, "--python", sys.executable], check=True)
    return subprocess.check_output(["uv", "python", "find", "--script", file], text=True).strip()


@contextmanager
def started(name, url, folder, mode):
    """Yields a function that sends the contender's process a command and returns its answer."""
    _, script, option = CONTENDERS[name]
    if script == "mapae_process":
        with mapae_process.started(option, url, folder) as ask:
            yield ask
        return
    folder.mkdir()
    command = [interpreter(script), HERE / "worker.py", script, option, url, folder, mode]
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    # None of the caller's keys, proxies or tracing settings reach it.
    environment = {"HOME": str(folder.parent), "LANG": "C.UTF-8"}
    with subprocess.Popen(command, cwd=folder, env=environment, **pipes) as process:

        def answer():
            if not (line := process.stdout.readline()):
                sys.exit(f"{title(name)} ended without an answer.")
            return json.loads(line)

        def ask(*command):
            print(json.dumps(command), file=process.stdin, flush=True)
            return answer()

        answer()
        yield ask


def print_table(head, rows):
    for row in (head, ["---"] * len(head), *rows):
        print("|", " | ".join(map(str, row)), "|")
    print(flush=True)
