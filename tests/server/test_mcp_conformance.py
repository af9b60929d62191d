"""The MCP project's conformance suite against `/mcp`, for the scenarios that apply."""

import asyncio
import json
import re
import shutil
import socket

import pytest
import uvicorn
from support import needs

from mapae import ToolError
from mapae.config.contract import Contract
from mapae.messages import Image
from mapae.tools import Output, Tool

IN_BOTH = """tools-list tools-call-simple-text tools-call-image tools-call-error json-schema-2020-12
resources-list prompts-list prompts-get-simple prompts-get-with-args dns-rebinding-protection"""
SCENARIOS = {
    "2025-11-25": f"{IN_BOTH} server-initialize ping",
    "2026-07-28": f"{IN_BOTH} sep-2164-resource-not-found caching http-header-validation"
    " server-sse-multiple-streams server-stateless",
}
PIXEL = "iVBORw0KGgoAAAANSUhEUgAAAAEAAAABCAYAAAAfFcSJAAAADUlEQVR42mP8z8DwHwAFBQIAX8jx0gAAAABJRU5ErkJggg=="  # noqa: E501
PROMPTS = {
    "test_simple_prompt": {"text": "This is a simple prompt for testing."},
    "test_prompt_with_arguments": {"text": "Prompt with arguments: arg1='{arg1}', arg2='{arg2}'"},
}
SCHEMA = {
    "$schema": "https://json-schema.org/draft/2020-12/schema",
    "type": "object",
    "$defs": {"address": {"$anchor": "addressDef", "type": "object"}},
    "properties": {"name": {"type": "string"}, "address": {"$ref": "#/$defs/address"}},
    "allOf": [{"anyOf": [{"required": ["name"]}, {"required": ["address"]}]}],
    "if": {"required": ["address"]},
    "then": {"required": ["name"]},
    "else": {},
    "additionalProperties": False,
}


def giving(name, result, parameters=None):
    async def execute(arguments, context):
        if isinstance(result, Exception):
            raise result
        return result

    parameters = parameters or {"type": "object"}
    return Tool(name, "For the suite.", parameters, execute, contract=Contract(risk="read"))


@pytest.mark.parametrize("revision", SCENARIOS)
async def test_conformance(serve, tmp_path, revision):
    suite = needs(shutil.which("conformance"), "needs npm's @modelcontextprotocol/conformance")
    (rules := tmp_path / "rules").mkdir()
    (rules / "rule.md").write_text("# A rule\n\nIt holds.")
    served = await serve(
        [],
        giving("test_simple_text", "This is a simple text response for testing."),
        giving(
            "test_image_content", Output("A dot.", (Image(media_type="image/png", data=PIXEL),))
        ),
        giving("test_error_handling", ToolError("This tool always fails.")),
        giving("json_schema_2020_12_tool", "", SCHEMA),
        prompts=PROMPTS,
        knowledge={"rules": {"path": str(rules)}},
    )
    bearer = (b"authorization", f"Bearer {await served.token('kim')}".encode())

    async def signed_in(scope, receive, send):
        """The suite cannot send a token."""
        await served.app(scope | {"headers": [*scope["headers"], bearer]}, receive, send)

    front = uvicorn.Server(uvicorn.Config(signed_in, lifespan="off", log_config=None))
    with socket.create_server(("127.0.0.1", 0)) as listener:
        url = f"http://127.0.0.1:{listener.getsockname()[1]}/mcp"
        serving = asyncio.create_task(front.serve([listener]))
        process = await asyncio.create_subprocess_exec(
            *(suite, "server", "--url", url, "--suite", "all", "--spec-version", revision),
            *("--output-dir", tmp_path / "found"),
            stdout=asyncio.subprocess.DEVNULL,
        )
        await process.wait()
        front.should_exit = True
        await serving
    found = {
        re.sub(r"^server-|-\d{4}-\d\d-\d\dT.*", "", file.parent.name): json.loads(file.read_bytes())
        for file in tmp_path.glob("found/*/checks.json")
    }
    for name in SCENARIOS[revision].split():
        # Four checks of server-stateless need tools that log, or that ask the client something.
        checks = [c for c in found[name] if "Not testable" not in c.get("errorMessage", "")]
        assert {check["status"] for check in checks} - {"INFO", "SKIPPED"} == {"SUCCESS"}, name
