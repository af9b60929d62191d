import asyncio
import shutil

import pytest
from support import approve

from mapae.audit.seals import seal_folder
from mapae.errors import Tampered
from mapae.journal import tables
from mapae.journal.events import Notice
from mapae.journal.security import hash_chain


def seal(runtime, number):
    return seal_folder(runtime.config, runtime._journal.database).file(number)


async def test_an_untouched_journal_verifies(paid):
    report = await paid.audit.verify()
    events = await paid.events(paid.paid.run, everything=True)
    assert (report.fault, report.runs, report.seals, report.unsealed) == ("", 2, 2, 0)
    assert report.events == len(events) + 3  # and the record of the config


THE_RUN = "SELECT id FROM runs WHERE agent = 'default'"
SWAP = [
    f"UPDATE events SET seq = {new} WHERE seq = {old}" for old, new in [(2, 99), (3, 2), (99, 3)]
]
EDITS = {
    "Event 1 .* was edited": ["UPDATE events SET facts = replace(facts, 'kim', 'han')"],
    "Event 3 .* was removed": [f"DELETE FROM events WHERE seq = 3 AND run IN ({THE_RUN})"],
    "Event 2 .* was reordered": SWAP,
    "Event 2 .* its content": ["UPDATE events SET content = NULL WHERE seq = 2"],
    "tail .* was cut": ["DELETE FROM events WHERE seq > 8", "UPDATE runs SET seq = 8"],
    "was deleted: seal 1": ["DELETE FROM events", "DELETE FROM runs", "DELETE FROM changes"],
    "was deleted": ["DELETE FROM runs"],
    "index of runs .* status": ["UPDATE runs SET status = 'waiting'"],
    "index of runs .* user": ["UPDATE runs SET \"user\" = 'han'"],
    "index of changes": ["UPDATE changes SET status = 'failed'"],
    "index of changes was": ["DELETE FROM changes"],
    "owner of conversation": ["UPDATE conversations SET \"user\" = 'han'"],
    "no seal records an erasure": ["DELETE FROM keys WHERE name LIKE 'conversation%'"],
    "key of the digests": ["DELETE FROM keys WHERE name = 'digests'"],
    "never signed": ["DELETE FROM keys WHERE name = 'signing'"],
}


@pytest.mark.parametrize("fault", EDITS)
async def test_each_edit_is_named(paid, sql, fault):
    await sql(paid, *EDITS[fault])
    with pytest.raises(Tampered, match=fault):
        raise Tampered((await paid.audit.verify()).fault)


async def test_an_edit_shows_although_the_hashes_were_worked_out_again(paid, sql):
    previous = hash_chain.START
    for seq, facts, content in await sql(
        paid, f"SELECT seq, facts, content_hash FROM events WHERE run IN ({THE_RUN}) ORDER BY seq"
    ):
        facts = facts.replace("39000", "3900")
        previous = hash_chain.link(previous, facts, bytes(content))
        edit = "UPDATE events SET facts = :facts, hash = :hash WHERE seq = :seq AND run = :run"
        head = "UPDATE runs SET hash = :hash WHERE id = :run"
        await sql(paid, edit, head, facts=facts, hash=previous, seq=seq, run=paid.paid.run)
    assert "are not those of seal 1" in (await paid.audit.verify()).fault


async def test_an_edited_masked_value_shows(refunding, sql):
    runtime = await refunding()
    await runtime.run("010-1234-5678로 연락해 주세요")
    assert (await runtime.audit.verify()).ok
    await sql(runtime, "UPDATE hidden SET value = :value", value=bytes(40))
    assert "A masked value" in (await runtime.audit.verify()).fault


async def test_an_event_forged_since_the_last_seal_shows(paid, sql):
    log = await paid._journal.load(paid.paid.run)
    notice = Notice(kind="forged", run=log.id, seq=log.seq + 1)
    forged = hash_chain.store(notice, log.hash, None)
    await paid._journal.database.write(
        lambda c: c.execute(tables.events.insert(), forged._asdict())
    )
    head = "UPDATE runs SET seq = :seq, hash = :hash, updated = :at, unsealed = true"
    head += f" WHERE id IN ({THE_RUN})"
    await sql(paid, head, seq=forged.seq, hash=forged.hash, at=notice.at.timestamp())
    assert f"Event {forged.seq} " in (await paid.audit.verify()).fault


async def test_a_run_cannot_be_kept_out_of_the_seals(refunding, sql):
    runtime = await refunding()
    await runtime.run("Refund 39,000 on O-17")
    assert (await runtime.audit.verify()).unsealed > 0
    await sql(runtime, "UPDATE runs SET unsealed = false")
    assert "marked as sealed" in (await runtime.audit.verify()).fault


@pytest.mark.parametrize("number", [1, 2])
async def test_a_missing_seal_stays_missing(paid, number):
    seal(paid, number).unlink()
    assert (await paid.audit.seals()).in_folder == (number == 1)
    await paid.pause()
    await paid.audit.seal()
    assert f"Seal {number} is missing" in (await paid.audit.verify()).fault


async def test_an_edited_or_replaced_seal_shows(paid):
    first, second = seal(paid, 1), seal(paid, 2)
    text = second.read_text()
    second.unlink()
    second.write_text(text.replace('"at":"2', '"at":"1'))
    assert "Seal 2 was edited" in (await paid.audit.verify()).fault
    shutil.copy(first, second)
    assert "Seal 2 is missing" in (await paid.audit.verify()).fault


async def test_a_run_cut_back_to_before_its_change_does_not_make_it_again(refunding, sql, shop):
    runtime = await refunding()
    waiting = await approve(runtime, await runtime.run("Refund 39,000 on O-17"), "lee")
    [(seq, hash)] = await sql(runtime, f"SELECT seq, hash FROM runs WHERE id IN ({THE_RUN})")
    await approve(runtime, waiting, "park")
    await runtime.audit.seal()
    cut = "DELETE FROM events WHERE seq > :seq", "DELETE FROM changes", "DELETE FROM settings"
    await sql(
        runtime,
        *cut,
        f"UPDATE runs SET seq = :seq, hash = :hash WHERE id IN ({THE_RUN})",
        seq=seq,
        hash=hash,
    )
    for process in (runtime, await refunding()):
        with pytest.raises(Tampered, match="behind seal 1"):
            await process.resume(waiting.run)
            await process.wait(waiting.run)
        await process.audit.seal()  # a newer seal of the cut run does not hide the older one
    with pytest.raises(Tampered, match="behind seal 1"):
        await approve(runtime, waiting, "park")
    assert len(shop.keys) == 1


async def test_new_events_are_sealed_unasked_and_nothing_else(refunding):
    runtime, other = [await refunding(audit={"seal_within": "0.1s"}) for _ in range(2)]
    await runtime.run("Refund 39,000 on O-17")
    while (state := await other.audit.seals()).unsealed:
        await asyncio.sleep(0.02)
    await asyncio.sleep(0.2)
    assert await other.audit.seals() == state
    assert (await other.audit.verify()).ok


async def test_it_verifies_while_runs_and_seals_are_written(open_runtime):
    runtime = await open_runtime(lambda request: "Hello.", audit={"seal_within": "0.02s"})

    async def talk():
        for _ in range(15):
            await runtime.run("Hi")

    talking = asyncio.create_task(talk())
    while not talking.done():
        assert (await runtime.audit.verify()).fault == ""
