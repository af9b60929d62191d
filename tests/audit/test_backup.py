import asyncio
import shutil

import pytest
from support import approve, config_for, in_turn

from mapae.audit.backup import restore
from mapae.errors import Refused, StorageError, Tampered, UsageError
from mapae.testing import call
from mapae.users import User

ADMIN = User(id="admin")


@pytest.fixture
def file(tmp_path):
    return tmp_path / "backup.db"


@pytest.fixture
def elsewhere(tmp_path, storage):
    """The storage of a new machine, to which only the key was brought."""
    return {"url": f"sqlite:///{tmp_path}/new/mapae.db", "key": storage["key"], "folder": ""}


async def test_a_change_that_ran_after_the_backup_is_not_made_again(refunding, shop, file):
    runtime = await refunding()
    waiting = await approve(runtime, await runtime.run("Refund 39,000 on O-17"), "lee")
    await runtime.audit.backup(file, by=ADMIN)
    await approve(runtime, waiting, "park")
    await runtime.audit.seal()
    with pytest.raises(Refused, match="holds runs"):
        await restore(runtime.config, file, ADMIN)
    restored = await restore(runtime.config, file, ADMIN, replace=True)

    runtime, [id] = await refunding(), restored.unknown
    assert await runtime._journal.paused()
    report = await runtime.audit.verify()
    assert (report.fault, report.unsealed) == ("", 0)
    assert "backup was restored" in report.notes[0]
    with pytest.raises(Refused):
        await runtime.approve(id, "park")
    await runtime.unpause()
    await runtime.resume(waiting.run)
    assert (await runtime.wait(waiting.run)).waiting[0].reason == "unknown"
    for person in ("lee", "park"):
        await runtime.resolve(id, person, done=True)
    assert (await runtime.wait(waiting.run)).receipts[0].status == "ok"
    assert len(shop.keys) == 1
    assert (await runtime.audit.verify()).fault == ""


async def test_a_change_that_needed_no_approval_is_unknown_too(open_runtime, shop, file):
    script = in_turn(call("add_note", text="hello"), "Done.")
    runtime = await open_runtime(script, *shop.tools)
    await runtime.pause()
    held = await runtime.run("Note")
    await runtime.audit.backup(file, by=ADMIN)
    [id] = (await restore(runtime.config, file, ADMIN, replace=True)).unknown
    runtime = await open_runtime(script, *shop.tools)
    await runtime.unpause()
    await runtime.resolve(id, "kim", done=True)
    assert (await runtime.wait(held.run)).status == "answered"
    assert shop.keys == []
    assert (await runtime.audit.verify()).fault == ""


async def test_a_backup_among_working_runs_restores_on_a_new_machine(
    open_runtime, file, storage, elsewhere
):
    runtime = await open_runtime(lambda request: "Hello.")
    await runtime.run("First")
    cursors = [await runtime.start("Hi") for _ in range(10)]
    await asyncio.gather(runtime.audit.backup(file, by=ADMIN), *map(runtime.run, "abcdefgh"))
    await restore(config_for(elsewhere), file, ADMIN)
    storage.update(elsewhere)
    new = await open_runtime([])
    assert (await new.audit.verify()).fault == ""
    rows = await new.runs()
    assert {cursor.run for cursor in cursors} < {row.id for row in rows}
    assert {row.status for row in rows} <= {"answered", "stopped"}


async def test_what_was_erased_after_the_backup_stays_erased(paid, refunding, file):
    await paid.audit.backup(file, by=ADMIN)
    await paid.audit.erase_user("kim", by=ADMIN)
    await restore(paid.config, file, ADMIN, replace=True)
    runtime = await refunding()
    assert (await runtime.events(paid.paid.run))[0].message == ""
    assert (await runtime.audit.verify()).fault == ""


async def test_a_bad_backup_is_refused_and_nothing_is_lost(paid, sql, file, tmp_path):
    await sql(paid, "UPDATE changes SET status = 'failed'")
    await paid.audit.backup(file, by=ADMIN)
    with pytest.raises(UsageError, match="exists already"):
        await paid.audit.backup(file, by=ADMIN)
    with pytest.raises(Tampered, match="does not verify"):
        await restore(paid.config, file, ADMIN, replace=True)
    for content in (b"", b"not a database" * 99, file.read_bytes()[:9000]):
        (tmp_path / "bad").write_bytes(content)
        with pytest.raises(UsageError, match="damaged"):
            await restore(paid.config, tmp_path / "bad", ADMIN, replace=True)
    assert not await paid._journal.paused()
    assert (await paid.outcome(paid.paid.run)).content == "환불했습니다."


async def test_rotation_keeps_all_readable_and_shuts_old_backups(paid, refunding, file, elsewhere):
    other, key = await refunding(), paid._journal.keys.file
    waiting = await other.run("Mine", user="yoon")
    await paid.audit.backup(file, by=ADMIN)
    old = shutil.copy(key, key.with_name("old.key"))
    await paid.audit.rotate_key(by=ADMIN)
    assert len(key.read_text().split()) == 1

    assert (await other.events(waiting.run))[0].message == "Mine"
    assert (await other.run("New")).status == "waiting"
    assert (await (await refunding()).audit.verify()).fault == ""
    with pytest.raises(StorageError, match="does not match"):
        await restore(config_for(elsewhere), file, ADMIN)
    await restore(config_for(elsewhere | {"key": str(old)}), file, ADMIN)
