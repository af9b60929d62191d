"""With 500 tools pooled from BFCL, how often is the right one among those offered?

Usage: uv run python benchmarks/tool_selection.py DATA [--tuning]
"""

import asyncio
import random
import sys
import tempfile
from pathlib import Path

from tool_cases import BFCL_KINDS, _bfcl

from mapae import Config, Runtime
from mapae.testing import ScriptedModel
from mapae.tools import Tool

TOOLS = 500


async def never_called(arguments, context):
    raise NotImplementedError


def size(specs):
    return sum(len(spec.model_dump_json()) for spec in specs)


async def main(data, tuning):
    cases = [case for kind in BFCL_KINDS for case in _bfcl(data / "bfcl", kind) if case.expected]
    random.Random(0).shuffle(cases)
    cases = cases[tuning::2]
    # The tools that the requests need come first, then their distractors, up to 500.
    needed = [t for case in cases for t in case.tools if t["name"] in dict(case.expected)]
    others = [
        tool for kind in BFCL_KINDS for case in _bfcl(data / "bfcl", kind) for tool in case.tools
    ]
    pool = {}
    for tool in needed + random.Random(0).sample(others, len(others)):
        if len(pool) < TOOLS:
            pool.setdefault(tool["name"], Tool(**tool, execute=never_called))
    model, found = ScriptedModel(lambda request: "Seen."), 0
    with tempfile.TemporaryDirectory() as folder:
        config = Config(
            models={"default": {"url": "http://127.0.0.1:9/v1", "name": "scripted"}},
            storage={"url": f"sqlite:///{folder}/data/mapae.db"},
        )
        tools = sorted(pool.values(), key=lambda tool: tool.name)
        async with Runtime.open(config, tools=tools, models={"default": model}) as runtime:
            for case in cases:
                await runtime.run(case.question)
                found += dict(case.expected).keys() <= {t.name for t in model.requests[-1].tools}
    offered = [request.tools for request in model.requests]
    smaller = size(tool.spec for tool in tools) / (sum(map(size, offered)) / len(offered))
    print(f"{len(pool)} tools, at most {max(map(len, offered))} offered, {smaller:.0f}x less text")
    print(
        f"the right tool was offered for {found} of {len(cases)} requests: {found / len(cases):.1%}"
    )


if __name__ == "__main__":
    asyncio.run(main(Path(sys.argv[1]), "--tuning" in sys.argv))
