"""How often does a real model make the right tool call, asked in each of three ways?

    uv run python benchmarks/tool_calls.py DATA results.jsonl [--url URL --model NAME]

DATA holds `bfcl/` and `functionchat/`. Each result is appended as it comes, and a second run
continues from there.
"""

import argparse
import asyncio
import json
import re
import tempfile
import time
from collections import Counter
from pathlib import Path

import httpx2
from jsonschema import Draft202012Validator
from tool_cases import Case, is_right, load

from mapae import Runtime
from mapae.config import Config
from mapae.config.contract import Contract
from mapae.config.models import ModelConfig
from mapae.messages import Usage, assistant
from mapae.models.base import Reply
from mapae.models.local.server import start_server
from mapae.models.local.weights import DEFAULT_LOCAL
from mapae.models.registry import ModelRegistry
from mapae.tools import Tool
from mapae.values import to_text

MAX_TOKENS = 300
AT_ONCE = 4  # a server writes several replies in little more time than one
PLAIN_PROMPT = """You have these tools:
{tools}

To call tools, reply with only a JSON list, in this form:
[{{"name": "tool_name", "arguments": {{"argument_name": "value"}}}}]
If no tool fits, answer in plain text."""


async def chat(model: ModelConfig, system: str, question: str, **fields) -> dict:
    messages = [{"role": "system", "content": system}] if system else []
    body = {
        "model": model.name,
        "messages": [*messages, {"role": "user", "content": question}],
        "temperature": 0,
        "max_tokens": MAX_TOKENS,
        "chat_template_kwargs": {"enable_thinking": False},
    }
    key = {"authorization": f"Bearer {model.api_key.get_secret_value()}"} if model.api_key else {}
    async with httpx2.AsyncClient(timeout=None, headers=key) as http:
        response = await http.post(f"{model.url}/chat/completions", json=body | fields)
    if response.status_code == 500:  # llama-server could not parse what the model wrote
        return {}
    return response.raise_for_status().json()["choices"][0]["message"]


async def by_server(case: Case, model: ModelConfig, client) -> dict:
    """Uses the server's own tool calling, and executes every call."""
    # A template without tools cannot produce a call, so there is no need to wait for its text.
    length = MAX_TOKENS if (await client.server()).style == "native" else 8
    tools = [{"type": "function", "function": tool} for tool in case.tools]
    said = await chat(model, case.instructions, case.question, tools=tools, max_tokens=length)
    try:
        functions = [call["function"] for call in said.get("tool_calls") or ()]
        calls = [(call["name"], json.loads(call["arguments"])) for call in functions]
    except ValueError:
        return {"calls": [], "answer": ""}
    return {"calls": calls, "answer": said.get("content") or ""}


async def by_plain_prompt(case: Case, model: ModelConfig, client) -> dict:
    """Puts the tools in the prompt, parses with `json.loads`, and executes every call."""
    prompt = PLAIN_PROMPT.format(tools="\n".join(map(to_text, case.tools)))
    said = await chat(model, f"{case.instructions}\n\n{prompt}".lstrip(), case.question)
    text = said.get("content") or ""
    try:
        read = json.loads(text)
        calls = [(c["name"], c["arguments"]) for c in (read if isinstance(read, list) else [read])]
    except (ValueError, TypeError, KeyError):
        calls = []
    return {"calls": calls, "answer": text}


class UntilCallsRan:
    """Ends the run once a step's calls have run, because the cases define no tool results."""

    def __init__(self, model):
        self.prepare, self._complete, self.replies = model.prepare, model.complete, []

    async def complete(self, request, on_text):
        since = 1 + max((at for at, m in enumerate(request.messages) if m.calls), default=-1)
        if since and not any(message.is_error for message in request.messages[since:]):
            return Reply(assistant("Done."), Usage(), "none")
        self.replies.append(await self._complete(request, on_text))
        return self.replies[-1]


async def by_mapae(case: Case, model: ModelConfig, client) -> dict:
    """Uses the runtime with its defaults. Only what reaches a tool counts as a call."""
    calls, asked = [], UntilCallsRan(client)

    def tool(spec: dict) -> Tool:
        async def execute(arguments, _):
            calls.append((spec["name"], arguments))
            return "ok"

        described = (spec["name"], spec["description"], spec["parameters"])
        return Tool(*described, execute, contract=Contract(risk="read"))

    with tempfile.TemporaryDirectory() as folder:
        agent = {"instructions": case.instructions, "tools": [spec["name"] for spec in case.tools]}
        config = Config(
            models={"default": model},
            agents={"default": agent},
            limits={"seconds": 86_400, "tool_seconds": 3600},
            storage={"url": f"sqlite:///{folder}/data/mapae.db"},
        )
        tools = [tool(spec) for spec in case.tools]
        async with Runtime.open(config, tools=tools, models={"default": asked}) as runtime:
            outcome = await runtime.run(case.question)
            events = await runtime.events(outcome.run)
    return {
        "calls": calls,
        "answer": events[-1].content if events[-1].type == "answer" else "",
        "said": [reply.message.content for reply in asked.replies],
        "model_calls": len(asked.replies),
        "repairs": [name for reply in asked.replies for name in reply.repairs],
        "refusals": [e.result for e in events if e.type == "tool_result" and e.status != "ok"],
    }


WAYS = {"server": by_server, "plain": by_plain_prompt, "mapae": by_mapae}


def outcome(case: Case, result: dict) -> str:
    if result["calls"]:
        return "right" if is_right(case, result["calls"]) else "wrong call"
    answer = result["answer"].strip()
    if answer in ("", "[]") or re.search(r'<tool_call>|"arguments"\s*:|\A\W*\{\s*"name"', answer):
        return "nothing"
    return "wrong answer" if case.expected else "right"


def executed_invalid(case: Case, result: dict) -> bool:
    schemas = {t["name"]: t["parameters"] | {"additionalProperties": False} for t in case.tools}
    return not all(
        Draft202012Validator(schemas.get(str(name), False)).is_valid(arguments)
        for name, arguments in result["calls"]
    )


def report(cases: dict[str, Case], results: list[dict]) -> None:
    kinds = list(dict.fromkeys(case.kind for case in cases.values()))
    columns = ["cases", "right", "wrong call", "wrong answer", "nothing", "invalid run", *kinds]
    print("", "way", *columns, "median s", "", sep=" | ")
    for way in WAYS:
        own = [(cases[r["id"]], r) for r in results if r["way"] == way and r["id"] in cases]
        counts = Counter(outcome(*pair) for pair in own)
        counts.update(case.kind for case, result in own if outcome(case, result) == "right")
        counts.update({"cases": len(own), "invalid run": sum(executed_invalid(*p) for p in own)})
        if seconds := sorted(result["seconds"] for _, result in own):
            print("", way, *(counts[c] for c in columns), seconds[len(own) // 2], "", sep=" | ")


async def measure(cases: list[Case], options: argparse.Namespace, results: list[dict]) -> None:
    done = {(result["id"], result["way"]) for result in results}
    todo = [(case, way) for case in cases for way in options.ways if (case.id, way) not in done]
    if not todo or options.report:
        return
    keys = {"temperature": 0, "thinking": False, "max_tokens": MAX_TOKENS, "timeout": 3600}
    if options.url:
        model = ModelConfig(url=options.url, name=options.model, **keys)
    else:
        local = ModelConfig(local=options.model, **keys)
        _server, model = start_server(Config(models={"default": local}), local, print)
    pool = ModelRegistry(
        Config(models={"default": model.model_copy(update={"concurrency": AT_ONCE})})
    )
    remaining = iter(todo)

    async def work() -> None:
        for case, way in remaining:
            began = time.monotonic()
            result = await WAYS[way](case, model, pool.get("default"))
            seconds = round(time.monotonic() - began, 1)
            results.append(
                {"id": case.id, "way": way, "model": model.name, "seconds": seconds, **result}
            )
            with options.results.open("a", encoding="utf-8") as file:
                print(to_text(results[-1]), file=file)
            print(case.id, way, outcome(case, result), f"{seconds} s", flush=True)

    await asyncio.gather(*(work() for _ in range(AT_ONCE)))
    await pool.aclose()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("results", type=Path)
    parser.add_argument("--url", help="a server of your own; by default the model runs in process")
    parser.add_argument("--model", default=DEFAULT_LOCAL)
    parser.add_argument("--ways", nargs="+", choices=WAYS, default=list(WAYS))
    parser.add_argument("--tuning", action="store_true", help="use the rows that are not reported")
    parser.add_argument("--every", type=int, default=1, help="take every Nth case")
    parser.add_argument("--report", action="store_true", help="only print what is saved")
    options = parser.parse_args()
    cases = load(options.data, options.tuning)[:: options.every]
    saved = options.results.read_bytes().splitlines() if options.results.exists() else []
    results = [json.loads(line) for line in saved]
    asyncio.run(measure(cases, options, results))
    report({case.id: case for case in cases}, results)


if __name__ == "__main__":
    main()
