import csv
import io
import zipfile
from datetime import date
from xml.etree import ElementTree

import pytest
from python_calamine import CalamineWorkbook

from mapae import NotFound, Refused, Table
from mapae.tables.export import write_xlsx
from mapae.testing import call

EXPORTS = call("export_table", table="t1"), call("export_table", table="T1", format="csv")


def sheet(data):
    return CalamineWorkbook.from_filelike(io.BytesIO(data)).get_sheet_by_index(0).to_python()


async def test_an_export_is_masked_for_its_reader_and_recorded(with_fees):
    users, privacy = {"kim": {}, "han": {"roles": ["privacy"]}}, {"reveal_roles": ["privacy"]}
    runtime, outcome, _ = await with_fees(*EXPORTS, users=users, privacy=privacy)
    assert [file.name for file in outcome.files] == ["t1.xlsx", "t1.csv"]
    xlsx, text = [(await runtime.download(file.id)).data for file in outcome.files]
    rows = sheet(xlsx)
    assert rows[0] == ["cust_nm", "acnt_no", "branch", "fee", "day", "memo"] and len(rows) == 201
    assert rows[1][0] == "김*수" and rows[1][1].startswith("110-***-**6000#")
    assert rows[1][2:] == ["강남", 0.1, date(2026, 1, 15), "=1+1"]
    assert rows[78][5] == "연락처 010-****-5432 로 안내"
    assert b"<f>" not in zipfile.ZipFile(io.BytesIO(xlsx)).read("xl/worksheets/sheet1.xml")
    lines = list(csv.reader(io.StringIO(text.decode("utf-8-sig"))))
    assert lines[1] == [*rows[1][:3], "0.1", "2026-01-15", "'=1+1"]

    id, officer = outcome.files[0].id, "han"
    with pytest.raises(Refused):
        await runtime.download(id, reason="Curious")
    full = sheet((await runtime.download(id, officer, reason="Ticket 4")).data)
    assert (full[1][:2], full[78][5]) == (
        ["김민수", "110-123-456000"],
        "연락처 010-9876-5432 로 안내",
    )
    events = await runtime.events(outcome.run, everything=True)
    assert [(e.kind, e.user, e.details.get("in_full")) for e in events if e.type == "notice"] == [
        ("downloaded", "kim", False),
        ("downloaded", "kim", False),
        ("reveal_refused", "kim", None),
        ("downloaded", "han", True),
    ]
    with pytest.raises(NotFound):
        await runtime.download(f"{outcome.run}-1")


def test_a_spreadsheet_changes_no_cell(tmp_path):
    row = [12345678901234567, "007", "<r><t>x</t></r>", "{=A1}", "http://a.example", "1899-01-01"]
    table = Table.from_rows(list("abcdef"), [row])
    written = sheet(write_xlsx(table, iter([table.names, *table.rows()]), "t1", tmp_path))
    assert [cell.strip() for cell in written[1]] == list(map(str, row))


async def test_a_chart_has_masked_labels(with_fees):
    runtime, outcome, results = await with_fees(
        call("plot_table", table="t1"),
        call("query_table", sql='select cust_nm, sum(fee) "<b>" from t1 group by 1 order by 1'),
        call("plot_table", table="t2"),
        call("plot_table", table="t1", kind="line", x="day", y="fee"),
    )
    assert "Group it with query_table" in results[0]
    bar, line = [ElementTree.fromstring((await runtime.download(f.id)).data) for f in outcome.files]
    assert {"<b>", "김*수", "6,639.7"} <= set(bar.itertext())
    assert len(line.find("{*}polyline").get("points").split()) == 200
