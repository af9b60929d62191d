import asyncio
import logging
import shutil
import subprocess
from pathlib import Path

import pytest
from support import approve, config_for, in_turn, needs
from support.databases import on_sqlite

from mapae import Runtime
from mapae.audit import Audit
from mapae.audit.backup import restore
from mapae.audit.database import copy_tables, open_database
from mapae.errors import Refused, StorageError
from mapae.testing import ScriptedModel, call
from mapae.users import User

ADMIN = User(id="admin")
REFUND = in_turn(call("refund", order_id="O-17", amount=39000), "Done.")


@pytest.fixture
def opened(shop):
    """A runtime on a project's default storage."""

    def opened(project, **storage):
        config = config_for({"url": f"sqlite:///{project}/.mapae/mapae.db", **storage})
        return Runtime.open(config, tools=shop.tools, models={"default": ScriptedModel(REFUND)})

    return opened


async def test_the_key_moves_with_the_project_but_not_with_the_data(opened, tmp_path, caplog):
    async with opened(tmp_path / "a") as runtime:
        run = (await runtime.run("Refund 39,000 on O-17")).run
    (tmp_path / "a").rename(tmp_path / "b")
    async with opened(tmp_path / "b") as runtime:
        assert (await runtime.events(run))[0].message == "Refund 39,000 on O-17"
    [said] = caplog.messages
    assert str(tmp_path / "a/.mapae-keys/master.key") in said

    shutil.copytree(tmp_path / "b/.mapae", tmp_path / "c/.mapae")
    with pytest.raises(StorageError, match="is missing"):
        await opened(tmp_path / "c").__aenter__()
    assert not (tmp_path / "c/.mapae-keys").exists()


async def test_git_ignores_the_data_and_the_key_and_nothing_else(opened, tmp_path):
    git = needs(shutil.which("git"), "needs git")
    (tmp_path / "tools.py").touch()
    async with opened(tmp_path) as runtime:
        await runtime.run("Refund 39,000 on O-17")
    async with opened(tmp_path, folder=str(tmp_path), key=f"{tmp_path}/.mapae-keys/master.key"):
        pass
    subprocess.run([git, "init", "-q"], cwd=tmp_path, check=True)
    assert subprocess.check_output([git, "status", "-s"], cwd=tmp_path) == b"?? tools.py\n"


async def test_the_database_may_lie_outside_the_data_folder(opened, tmp_path):
    async with opened(tmp_path, folder=str(tmp_path / "data")):
        assert (tmp_path / ".mapae/.gitignore").read_text() == "*\n"


async def test_no_key_is_made_beside_a_volume(opened, tmp_path, monkeypatch):
    monkeypatch.setattr(Path, "is_mount", lambda path: path.name == ".mapae")
    with pytest.raises(StorageError, match="lasting place"):
        await opened(tmp_path).__aenter__()
    (tmp_path / ".mapae-keys").mkdir()
    async with opened(tmp_path):
        assert (tmp_path / ".mapae-keys/master.key").exists()


@pytest.mark.parametrize("key", ["", ".mapae/master.key"])
async def test_a_folder_that_is_copied_back_pays_no_second_time(opened, shop, tmp_path, key):
    storage = {"key": key and str(tmp_path / key)}
    async with opened(tmp_path, **storage) as runtime:
        waiting = await approve(runtime, await runtime.run("Refund 39,000 on O-17"), "lee")
    shutil.copytree(tmp_path / ".mapae", tmp_path / "copy")
    async with opened(tmp_path, **storage) as runtime:
        await approve(runtime, waiting, "park")
    shutil.rmtree(tmp_path / ".mapae")
    shutil.copytree(tmp_path / "copy", tmp_path / ".mapae")

    async with Audit.open(runtime.config) as audit:
        for number in range(4):  # these write no seals, which would bring it level
            await audit.backup(tmp_path / f"{number}.db", by=ADMIN)
        assert "behind its mark" in (await audit.verify()).fault

    async def start():
        async with opened(tmp_path, **storage) as runtime:
            return await runtime._journal.paused()

    assert await asyncio.gather(start(), start()) == [True, True]
    async with opened(tmp_path, **storage) as runtime:
        await runtime.unpause()
        with pytest.raises(Refused):
            await runtime.approve(waiting.waiting[0].call, "park")
        assert [pending.reason for pending in await runtime.approvals()] == ["unknown"]
        report = await runtime.audit.verify()
        assert (report.fault, len(report.notes), len(shop.keys)) == ("", 1, 1)


@pytest.fixture
async def failing_over(refunding, tmp_path):
    """A runtime, its refund, and a function that takes the database back to before the refund."""
    runtime = await refunding(audit={"seal_within": "1s"})
    waiting = await approve(runtime, await runtime.run("Refund 39,000 on O-17"), "lee")
    await runtime.audit.seal()
    database = runtime._journal.database
    async with open_database(config_for({"url": f"sqlite:///{tmp_path}/replica/db"})) as replica:
        await replica.write(lambda connection: copy_tables(database, connection))
        await approve(runtime, waiting, "park")
        yield runtime, waiting, lambda: database.write(lambda c: copy_tables(replica, c))


async def test_a_running_process_notices_a_database_that_went_back(failing_over, shop):
    runtime, waiting, go_back = failing_over
    await go_back()
    with pytest.raises((StorageError, Refused), match=r"behind|unknown|not waiting"):
        await approve(runtime, waiting, "park")
    async with asyncio.timeout(20):
        while not (await runtime.audit.verify()).notes:
            await asyncio.sleep(0.1)
    assert [pending.reason for pending in await runtime.approvals()] == ["unknown"]
    assert (await runtime._journal.paused(), len(shop.keys)) == (True, 1)


@on_sqlite
async def test_an_edited_journal_is_not_sealed_anew_as_a_restored_one(paid, refunding, sql):
    await sql(
        paid, "UPDATE changes SET status = 'failed'", "DELETE FROM settings WHERE name='mark'"
    )
    runtime = await refunding()
    with pytest.raises(StorageError, match="behind its mark"):
        await approve(runtime, await runtime.run("Refund 39,000 on O-17"), "lee", "park")
    assert "was edited" in (await runtime.audit.verify()).fault


async def test_a_trial_restore_with_the_same_key_pauses_nobody_else(opened, tmp_path):
    async with opened(tmp_path / "real") as runtime:
        await runtime.audit.backup(tmp_path / "backup", by=ADMIN)
    key = str(runtime._journal.keys.file)
    trial = config_for({"url": f"sqlite:///{tmp_path}/trial/.mapae/mapae.db", "key": key})
    await restore(trial, tmp_path / "backup", ADMIN)
    async with opened(tmp_path / "trial", key=key) as runtime:
        await runtime.unpause()
    async with opened(tmp_path / "real") as runtime:
        assert not await runtime._journal.paused()


async def test_a_mark_that_cannot_be_written_is_reported_once(opened, shop, tmp_path, caplog):
    (tmp_path / ".mapae-keys").touch()
    async with opened(tmp_path, key=f"{tmp_path}/.mapae/master.key") as runtime:
        await approve(runtime, await runtime.run("Refund 39,000 on O-17"), "lee", "park")
    [record] = caplog.records
    assert (record.levelno, len(shop.keys)) == (logging.ERROR, 1)
    assert "mark cannot be written" in record.message
