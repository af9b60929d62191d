"""What a release stored opens whole in this one. Never write a kept database again."""

import shutil
from pathlib import Path

import pytest
import time_machine
from support.cli import run_cli

from mapae import Runtime
from mapae.testing import ScriptedModel

HERE = Path(__file__).parent


@pytest.mark.parametrize("release", sorted(file.parent.name for file in HERE.glob("*/mapae.db")))
async def test_a_kept_database_opens_verifies_and_resumes(release, tmp_path):
    project = Path(shutil.copytree(HERE / "project", tmp_path / "project"))
    shutil.copytree(HERE / release, project / ".mapae")
    assert run_cli("audit", "verify", cwd=project).returncode == 0
    model = ScriptedModel(["보냈습니다."])
    async with Runtime.open(project / "mapae.yaml", models={"default": model}) as runtime:
        [pending] = await runtime.approvals("park")
        assert pending.signed == ["lee"]
        assert pending.arguments == {"phone": "010-****-5678", "amount": 39000}
        await runtime.approve(pending.call, "park")
        done = await runtime.wait(pending.run)
        with time_machine.travel(pending.at):  # a memory expires
            [memory] = await runtime.memory.entries(await runtime.users.get("kim"))
    assert (done.content, [receipt.status for receipt in done.receipts]) == ("보냈습니다.", ["ok"])
    assert (project / "ledger").read_text() == "010-1234-5678 39000\n"
    assert "저는 강남점을 주로 써요." in [message.content for message in model.requests[0].messages]
    assert memory.value == "서울 강남점"
    assert run_cli("audit", "verify", cwd=project).returncode == 0
