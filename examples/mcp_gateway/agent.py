"""An agent that knows only MCP and a chat API: python agent.py USER QUESTION

MODEL_URL and MODEL name the model.
"""

import asyncio
import json
import os
import sys
from pathlib import Path

import httpx2
from mcp import Client, StdioServerParameters

MODEL_URL = os.environ.get("MODEL_URL", "http://127.0.0.1:8000/v1")
MODEL = os.environ.get("MODEL", "Qwen/Qwen3-8B")
MOST_STEPS = 8


async def ask(user: str, question: str) -> str:
    server = StdioServerParameters(
        command=sys.executable,
        args=["-m", "mapae", "mcp", "--user", user],
        cwd=Path(__file__).parent,
    )
    async with Client(server) as tools, httpx2.AsyncClient(timeout=300) as model:
        offered = [
            {"name": tool.name, "description": tool.description, "parameters": tool.input_schema}
            for tool in (await tools.list_tools()).tools
        ]
        messages = [{"role": "user", "content": question}]
        request = {"model": MODEL, "messages": messages}
        request["tools"] = [{"type": "function", "function": tool} for tool in offered]
        for _ in range(MOST_STEPS):
            response = await model.post(f"{MODEL_URL}/chat/completions", json=request)
            messages.append(reply := response.raise_for_status().json()["choices"][0]["message"])
            if not reply.get("tool_calls"):
                return reply["content"]
            for call in reply["tool_calls"]:
                name, arguments = call["function"]["name"], call["function"]["arguments"]
                text = (await tools.call_tool(name, json.loads(arguments))).content[0].text
                print(f"{name}: {text}")
                messages.append({"role": "tool", "tool_call_id": call["id"], "content": text})
    return "No answer."


if __name__ == "__main__":
    print(asyncio.run(ask(*sys.argv[1:])))
