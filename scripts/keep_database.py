"""Write a small database with this release, for every later one to open, verify and resume.

Usage: uv run python scripts/keep_database.py
"""

import asyncio
import re
import shutil
import tempfile
from importlib.metadata import version
from pathlib import Path

from mapae import Runtime
from mapae.testing import ScriptedModel, call

RELEASES = Path(__file__).parent.parent / "tests" / "releases"


def model(request):
    last = request.messages[-1]
    if last.role == "tool":
        return "기억했습니다."
    if phone := re.search(r"\[PHONE_\w+\]", last.content):
        return call("transfer", phone=phone[0], amount=39000)
    return call("remember", topic="지점", value="서울 강남점", kind="preference")


async def write(project):
    models = {"default": ScriptedModel(model)}
    async with Runtime.open(project / "mapae.yaml", models=models) as runtime:
        first = await runtime.run("저는 강남점을 주로 써요.", user="kim", conversation="kept")
        assert [receipt.status for receipt in first.receipts] == ["ok"]
        request = "010-1234-5678로 39,000원 보내줘."
        waiting = await runtime.run(request, user="kim", conversation="kept")
        await runtime.approve(waiting.waiting[0].call, "lee")
        await runtime.wait(waiting.run)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        project = Path(shutil.copytree(RELEASES / "project", Path(folder) / "project"))
        asyncio.run(write(project))
        locks = shutil.ignore_patterns("locks", "*.lock", ".gitignore")
        shutil.copytree(project / ".mapae", RELEASES / version("mapae"), ignore=locks)
        shutil.copy(project / ".mapae-keys/master.key", RELEASES / version("mapae"))
