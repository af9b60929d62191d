"""The floor: a bare loop that appends each message to a file, and calls fsync."""

import json
import os
from contextlib import asynccontextmanager

import httpx2
import task

PARAMETERS = {"type": "object", "properties": {"number": {"type": "integer"}}}
FUNCTION = {"name": "read_record", "description": "Read one record.", "parameters": PARAMETERS}
TOOLS = [{"type": "function", "function": FUNCTION}]


@asynccontextmanager
async def opened(job):
    async def start(name, request):
        messages = [{"role": "system", "content": task.INSTRUCTIONS}]
        with (job.folder / name).open("ab", buffering=0) as log:

            def add(message):
                messages.append(message)
                log.write(json.dumps(message).encode() + b"\n")
                os.fsync(log.fileno())

            add({"role": "user", "content": request})
            while True:
                body = {"model": "instant", "messages": messages, "tools": TOOLS}
                response = await client.post(f"{job.url}/chat/completions", json=body)
                add(reply := response.json()["choices"][0]["message"])
                if "tool_calls" not in reply:
                    return reply["content"]
                for call in reply["tool_calls"]:
                    result = task.record(json.loads(call["function"]["arguments"])["number"])
                    add({"role": "tool", "tool_call_id": call["id"], "content": result})

    async with httpx2.AsyncClient(timeout=60) as client:
        yield task.Actions(start)
