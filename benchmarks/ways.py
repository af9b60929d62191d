"""Three ways to hold one conversation with tools: Mapae, a bare loop and forge-guardrails.

Each yields `say`, which takes the user's message and returns the answer, or "" if none came.
"""

import asyncio
import json
import random
import re
import tempfile
import time
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager
from dataclasses import dataclass, field
from pathlib import Path
from unittest import mock

import httpx2

from mapae import Context, Runtime, ToolError, User
from mapae.config import Config
from mapae.sources.builtins.calculator import calculate
from mapae.sources.python.functions import as_tool
from mapae.tools import Tool
from mapae.values import to_text

MAX_TOKENS = 200
PATIENCE = 3600  # seconds; a slow machine must not decide a result
USERS = {"staff": {}, "first": {"roles": ["approver"]}, "second": {"roles": ["approver"]}}
CALCULATOR = Tool(
    "calculate",
    "Do arithmetic exactly.",
    {
        "type": "object",
        "properties": {"expression": {"type": "string"}},
        "required": ["expression"],
    },
    as_tool(calculate).execute,
)
"""Mapae's built-in calculator, in fixed words, so that the peers' cached replies stay valid."""

Say = Callable[[str], Awaitable[str]]


@dataclass
class Setup:
    id: str
    url: str
    model: str
    instructions: str
    tools: list[Tool]
    calculator: bool = True
    max_steps: int = 8
    """For the bare loop. The others keep their own defaults."""
    forge_python: str = ""
    config: dict = field(default_factory=dict)
    """For Mapae: sections of its config, in place of the one default agent."""
    files: list[Path] = field(default_factory=list)
    """For Mapae: attached to the first message."""
    log: list[tuple[float, str]] = field(default_factory=list)
    """What happened between model calls, and when."""


class Peer:
    """What a peer is given: the same tools, and the advice in Mapae's default prompt."""

    def __init__(self, setup: Setup) -> None:
        self._setup = setup
        self._tools = {tool.name: tool for tool in setup.tools + [CALCULATOR] * setup.calculator}
        advice = " Do all arithmetic with calculate." * setup.calculator
        self.system = f"{setup.instructions}{advice} Answer in the user's language."
        self.specs = [
            {"name": tool.name, "description": tool.description, "parameters": tool.parameters}
            for tool in self._tools.values()
        ]

    async def call(self, name: str, arguments: dict) -> str:
        self._setup.log.append((time.time(), f"call {name} {to_text(arguments)}"))
        if name not in self._tools:
            raise ToolError(f"There is no tool {name}. The tools are {', '.join(self._tools)}.")
        return to_text(await self._tools[name].execute(arguments, Context(User(id="staff"))))


def calls_in(message: dict) -> list[dict]:
    """Parsed by the server or not. Raises ValueError on a call that is not valid JSON."""
    if parsed := message.get("tool_calls"):
        functions = [call["function"] for call in parsed]
        return [{"name": f["name"], "arguments": json.loads(f["arguments"])} for f in functions]
    text = (message.get("content") or "").strip()
    blocks = re.findall(r"<tool_call>\s*(.*?)(?:</tool_call>|\Z)", text, re.DOTALL)
    if not blocks and re.match(r'\{\s*"name"', text):
        blocks = [text]
    calls = [json.JSONDecoder().raw_decode(block)[0] for block in blocks]
    for call in calls:
        if not (isinstance(call, dict) and isinstance(call.get("name"), str)):
            raise ValueError("a call needs a name and arguments")
    return calls


@asynccontextmanager
async def bare(setup: Setup) -> AsyncIterator[Say]:
    """Tools through the template, and calls kept in the history as the model writes them."""
    peer = Peer(setup)
    messages = [{"role": "system", "content": peer.system}]
    body = {
        "model": setup.model,
        "messages": messages,
        "tools": [{"type": "function", "function": spec} for spec in peer.specs],
        "temperature": 0,
        "max_tokens": MAX_TOKENS,
        "chat_template_kwargs": {"enable_thinking": False},
    }

    async def result_of(call: dict) -> str:
        try:
            return await peer.call(call["name"], call.get("arguments") or {})
        except ToolError as error:
            return f"Error: {error}"

    async def say(text: str) -> str:
        messages.append({"role": "user", "content": text})
        for _ in range(setup.max_steps):
            response = await http.post(f"{setup.url}/v1/chat/completions", json=body)
            message = response.raise_for_status().json()["choices"][0]["message"]
            content = (message.get("content") or "").strip()
            try:
                calls = calls_in(message)
                results = [await result_of(call) for call in calls]
            except ValueError as error:
                calls, results = [], [f"Error: the call could not be read: {error}"]
            if message.get("tool_calls"):
                content += "\n".join(f"<tool_call>\n{to_text(c)}\n</tool_call>" for c in calls)
            messages.append({"role": "assistant", "content": content})
            if not results:
                return content
            messages.extend({"role": "tool", "content": result} for result in results)
        return ""

    async with httpx2.AsyncClient(timeout=PATIENCE, trust_env=False) as http:
        yield say


@asynccontextmanager
async def forge(setup: Setup) -> AsyncIterator[Say]:
    """forge runs in its own environment, and calls back for each tool."""
    peer, pipe = Peer(setup), asyncio.subprocess.PIPE
    script = Path(__file__).parent / "peers" / "forge_worker.py"
    worker = await asyncio.create_subprocess_exec(
        setup.forge_python, script, stdin=pipe, stdout=pipe
    )

    def send(**fields: object) -> None:
        worker.stdin.write(json.dumps(fields).encode() + b"\n")

    async def say(text: str) -> str:
        send(message=text)
        while "answer" not in (asked := json.loads(await worker.stdout.readline())):
            try:
                send(result=await peer.call(asked["name"], asked["arguments"]))
            except ToolError as error:
                send(error=str(error))
        if "stopped" in asked:
            setup.log.append((time.time(), f"stopped {asked['stopped']}"))
        return asked["answer"]

    send(url=setup.url, model=setup.model, system=peer.system, tools=peer.specs, limit=MAX_TOKENS)
    try:
        yield say
    finally:
        worker.stdin.close()
        await worker.wait()


def described(event) -> str:
    match event.type:
        case "tool_call":
            return f"call {event.tool} {to_text(event.arguments)} {event.problem}"
        case "tool_result":
            return f"result {event.tool} {event.status}/{event.stage} {to_text(event.result)}"
        case "approval_needed":
            guesses = [to_text(v.model_dump(mode="json")) for v in event.card.values if v.guess]
            return f"card {event.tool} why={event.card.why} doubt={event.card.doubt} {guesses}"
        case "notice":
            return f"notice {event.kind} {to_text(event.details)} {event.text}"
        case "recorded":
            return f"recorded {event.name} {event.kind} {to_text(event.value)}"
        case "error":
            return f"stopped {event.stop_reason} {event.message}"
        case "answer" if event.unsupported:
            return f"unsupported {event.unsupported}"
    return ""


def seeded_placeholders(seed: str):
    """So that a rerun sends the same requests."""
    draw = random.Random(seed).choice

    def suffix(length: int, is_text: bool) -> str:
        sets = ["abcdefghjkmnpqrstuvwxyz", "23456789"][:: 1 if is_text else -1]
        return "".join(map(draw, [*sets, *["".join(sets)] * (length - 2)]))

    return mock.patch("mapae.privacy.vault._suffix", suffix)


@asynccontextmanager
async def mapae(setup: Setup) -> AsyncIterator[Say]:
    """The runtime on its defaults, with people who confirm whatever they are shown."""
    outcome, logged = None, set()

    async def confirm(call: str) -> None:
        asked = [e for e in outcome.events if e.type == "approval_needed" and e.call == call][-1]
        for user in ["first", "second"][: asked.needs] if asked.roles else ["staff"]:
            await runtime.approve(call, user)

    async def say(text: str) -> str:
        nonlocal outcome
        if outcome and outcome.waiting:
            await runtime.reply(outcome.waiting[0].call, text, "staff")
            outcome = await runtime.wait(outcome.run)
        else:
            conversation, files = (outcome.conversation, []) if outcome else (None, setup.files)
            outcome = await runtime.run(text, user="staff", conversation=conversation, files=files)
        while calls := [wait.call for wait in outcome.waiting if wait.reason == "approval"]:
            await confirm(calls[0])
            outcome = await runtime.wait(outcome.run)
        for event in await runtime.events(outcome.run, everything=True):
            if (event.run, event.seq) not in logged and (line := described(event)):
                logged.add((event.run, event.seq))
                setup.log.append((event.at.timestamp(), line))
        if outcome.status == "answered":
            return outcome.content
        return " ".join(wait.text for wait in outcome.waiting if wait.reason == "question")

    model = {"url": setup.url, "name": setup.model, "timeout": PATIENCE}
    model |= {"thinking": False, "temperature": 0, "max_tokens": MAX_TOKENS}
    names = [tool.name for tool in setup.tools] + ["calculate"] * setup.calculator
    agent = {"instructions": setup.instructions, "tools": names}
    with tempfile.TemporaryDirectory() as folder, seeded_placeholders(setup.id):
        config = Config(
            models={"default": model},
            users=USERS,
            limits={"seconds": PATIENCE},
            storage={"url": f"sqlite:///{folder}/data/mapae.db"},
            **{"agents": {"default": agent}} | setup.config,
        )
        async with Runtime.open(config, tools=setup.tools) as runtime:
            yield say


WAYS = {"mapae": mapae, "bare": bare, "forge": forge}
