import csv
import runpy
import sqlite3
from collections import Counter
from contextlib import closing

from support import approval_request

from mapae import Runtime
from mapae.testing import ScriptedModel, call

COLUMNS = {"charge_id": "charge_id", "amount": "overcharge"}
SCRIPT = [
    call("query_table", sql="select branch, sum(overcharge) as total from t1 group by branch"),
    call("export_table", table="t2", format="csv"),
    "Here are the totals.",
    call("for_each_row", table="t1", tool="refund_fee", columns=COLUMNS),
    "The list is done.",
]


async def test_a_sheet_is_summed_downloaded_and_refunded_with_one_review(example):
    config = example("back_office")
    rows = runpy.run_path(str(config.parent / "make_data.py"))["make_data"](charge_count=300)
    totals = Counter()
    for _, branch, *_, amount in rows:
        totals[branch] += amount
    model = ScriptedModel(SCRIPT)
    async with Runtime.open(config, models={"default": model}) as runtime:
        sheet = config.parent / "overcharged.xlsx"
        summed = await runtime.run("Give me the total by branch as a file.", files=[sheet])
        file = await runtime.download(summed.files[0].id, "kim")
        waiting = await runtime.run("Refund the whole list.", conversation=summed.conversation)
        [review] = waiting.waiting
        await runtime.approve(review.call, "lee", without=[5])
        done = await runtime.wait(waiting.run)
    with closing(sqlite3.connect(config.parent / "bank.db")) as db:
        paid = db.execute("select charge_id, amount from refunds where clerk = 'kim'").fetchall()
    downloaded = csv.DictReader(file.data.decode("utf-8-sig").splitlines())
    assert {row["branch"]: int(row["total"]) for row in downloaded} == totals
    batch = approval_request(waiting).card.batch
    assert [row.number for row in batch.rows if row.refused] == [3, 7]
    assert done.status == "answered"
    assert sorted(paid) == [(r[0], r[-1]) for n, r in enumerate(rows, 1) if n not in (3, 5, 7)]
    assert rows[0][3] not in str(model.requests)
