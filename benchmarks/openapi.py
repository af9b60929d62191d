"""How long OpenAPI documents take to load, and how much of each the model is shown.

uv run python benchmarks/openapi.py FILE...
"""

import asyncio
import json
import sys
import time

from mapae import Config
from mapae.privacy.vault import admit_placeholders
from mapae.sources.openapi.source import OpenApiSource

NOWHERE = "http://127.0.0.1:9"  # nothing is called


def size(value):
    return len(json.dumps(value, ensure_ascii=False))


async def measure(file):
    models = {"default": {"url": NOWHERE, "name": "none"}}
    config = Config(models=models, sources={"api": {"openapi": file, "url": NOWHERE}})
    began = time.process_time()
    source = OpenApiSource("api", config)
    tools = source.offered
    seconds = time.process_time() - began
    await source.aclose()
    shown = [
        size({"type": "function", "function": admit_placeholders(tool.spec).model_dump()})
        for tool in tools
    ]
    checked = sum(size(tool.parameters) for tool in tools)
    name = file.rpartition("/")[2]
    print(
        f"| {name} | {len(tools)} | {seconds:.2f} | {checked:,} | {sum(shown):,} | {max(shown):,} |"
    )


if __name__ == "__main__":
    print(
        "| Document | Tools | Load, CPU s | Checked | Shown | Longest tool |\n" + "|---" * 6 + "|"
    )
    for file in sys.argv[1:]:
        asyncio.run(measure(file))
