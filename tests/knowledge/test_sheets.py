from datetime import date
from decimal import Decimal

import pytest
from support.documents import xlsx, zipped

from mapae.knowledge import readers
from mapae.knowledge.readers.base import UnreadableFile
from mapae.knowledge.readers.process import ReaderProcess

HEADER = ["지점", "코드", "일자", "수수료 청구", "수수료 정상"]
ROWS = [
    ["강남", "007", date(2026, 1, 5), 1234, Decimal("0.3")],
    ["강남", "012", date(2026, 1, 6), -500, Decimal(1000)],
    ["Total", "120", date(2026, 2, 1), 20000, None],
]
TYPED = [
    '강남,007,2026.01.05,"1,234원",0.30',
    ' 강남 ,="012",2026년 1월 6일,(500),"1,000"',
    "Total,120,2026/2/1,2만원,-",
]
STACKED = [["지점", "코드", "일자", "수수료"], [None, None, None, "청구", "정상"]]
ERROR = ("=1/0", "#DIV/0!")
TOTAL = ["합 계", None, None, 20734, 1000.3]


def csv(*lines, encoding="utf-8"):
    return "\r\n".join(lines).encode(encoding)


NAMES = ",".join(HEADER)
SAVED = {
    "clean.xlsx": xlsx([HEADER, *ROWS]),
    "title.xlsx": xlsx([["1월 내역"], [None] * 4 + ["(단위: 원)"], [], HEADER, *ROWS], ["A1:E1"]),
    "captions.xlsx": xlsx([["작성자", "감사팀", "작성일", date(2026, 3, 1)], HEADER, *ROWS]),
    "merged.xlsx": xlsx([["내역"], *STACKED, *ROWS], ["A1:E1", "A2:A3", "B2:B3", "C2:C3", "D2:E2"]),
    "merged rows.xlsx": xlsx([HEADER, ROWS[0], [None, *ROWS[1][1:]], ROWS[2]], ["A2:A3"]),
    "groups.xlsx": xlsx([["기본", None, None, "금액"], HEADER, *ROWS], ["A1:C1", "D1:E1"]),
    "units.xlsx": xlsx([HEADER, [None, None, None, "(원)", "(원)"], *ROWS]),
    "gaps.xlsx": xlsx([[], *([None, *row] for row in (HEADER, ROWS[0], [], *ROWS[1:]))]),
    "total.xlsx": xlsx([HEADER, *ROWS, TOTAL, [], ["※ 부가세 별도"]]),
    "total without label.xlsx": xlsx([HEADER, *ROWS, [None, *TOTAL[1:]]]),
    "total on top.xlsx": xlsx([HEADER, TOTAL, *ROWS]),
    "subtotal.xlsx": xlsx([HEADER, *ROWS[:2], ["강남 소계", None, None, 734], HEADER, ROWS[2]]),
    "padded.xlsx": xlsx([HEADER, *([r[0], int(r[1]), *r[2:]] for r in ROWS)], formats={1: "000"}),
    "excel.CSV": csv("내역,,,,", ",,,,", NAMES, *TYPED, '합계,,,"20,734",', encoding="cp949"),
    "merged.csv": csv("지점,코드,일자,수수료,", ",,,청구,정상", *TYPED, encoding="utf-8-sig"),
    "tabs.xls": csv(*("\t".join(str(c or "") for c in row) for row in (HEADER, *ROWS))),
    "page.xls": csv(
        "<table>", *("<tr><td>" + "<td>".join(str(c or "") for c in r) for r in (HEADER, *ROWS))
    ),
}


@pytest.mark.parametrize("name", SAVED)
def test_a_sheet_as_people_save_it_gives_the_clean_table(name):
    [sheet] = readers.read_tables(name, SAVED[name])
    assert sheet.columns == HEADER and not sheet.problems
    assert [list(row) for row in zip(*sheet.values, strict=True)] == ROWS


@pytest.mark.parametrize(
    ("cells", "values", "problem"),
    [
        (["1234567890123456", "5"], ["1234567890123456", "5"], ""),
        (["15%", "1.5%"], [Decimal("0.15"), Decimal("0.015")], ""),
        ([0.1 + 0.2, 2], [Decimal("0.3"), Decimal(2)], ""),
        (["01/02/2026", "03/04/2026"], ["01/02/2026", "03/04/2026"], "more than one way"),
        (["$5", "5원"], ["$5", "5원"], "mixes the units"),
        ([1, "미정", 3], ["1", "미정", "3"], "'미정' is not a number"),
        ([1, "#N/A"], [1, None], "errors"),
        ([1, ERROR], [1, None], "errors"),
        (["$" + "9" * 29], ["$" + "9" * 29], ""),
    ],
)
def test_a_column_is_typed_only_if_that_loses_nothing(cells, values, problem):
    [sheet] = readers.read_tables("a.xlsx", xlsx([["a", "b"], *(["x", c] for c in cells)]))
    assert sheet.values[1] == values
    assert problem in sheet.problems.get("b", "") and bool(problem) == bool(sheet.problems)


def test_stacked_tables_years_as_names_and_a_missing_header():
    rows = [["지점", 2025, 2026], ["강남", 5, 6], [], ["환율"], ["통화", "값"], ["USD", 1300]]
    first, second = readers.read_tables("a.xlsx", xlsx(rows))
    assert (first.columns, second.columns) == (["지점", "2025", "2026"], ["통화", "값"])
    [bare] = readers.read_tables("a.csv", b"A-1,500\nA-2,700")
    assert (bare.columns, bare.values[1]) == (["column_1", "column_2"], [500, 700])


def test_knowledge_reads_a_sheet_with_its_title_and_total():
    text = [line.text for line in readers.read_text("a.csv", SAVED["excel.CSV"]).lines]
    assert {"내역", "합계 | 20,734", "| 강남 | 007 | 2026-01-05 | 1234 | 0.3 |"} <= set(text)


def test_slides_are_read_in_their_order_with_titles_and_notes():
    def shape(text, kind="body"):
        return f'<sp><nvSpPr><nvPr><ph type="{kind}"/></nvPr></nvSpPr><p><t>{text}</t></p></sp>'

    def links(*targets):
        each = (f'<Relationship Id="r{n}" Target="{t}"/>' for n, t in enumerate(targets))
        return f"<links>{''.join(each)}</links>"

    parts = {
        "presentation.xml": '<p xmlns:r="r"><sldId r:id="r1"/><sldId r:id="r0"/></p>',
        "_rels/presentation.xml.rels": links("slides/a.xml", "/ppt/slides/b.xml"),
        "slides/a.xml": f"<sld>{shape('끝')}{shape('2', 'sldNum')}</sld>",
        "slides/b.xml": f"<sld>{shape('본문')}{shape('계획', 'title')}</sld>",
        "slides/_rels/b.xml.rels": links("../notesSlides/n.xml"),
        "notesSlides/n.xml": f"<notes>{shape('메모')}</notes>",
    }
    text = readers.read_text("a.pptx", zipped({f"ppt/{name}": x for name, x in parts.items()}))
    assert text.lines == [
        ("계획", 2, 1),
        ("본문", 0, 1),
        ("메모", 0, 1),
        ("Slide 2", 2, 2),
        ("끝", 0, 2),
    ]


def test_a_file_that_exhausts_its_reader_is_refused_and_the_next_one_is_read():
    corners = xlsx([["a"], *[[]] * 9000, [None] * 10_000 + ["z"]])
    with ReaderProcess() as process:
        with pytest.raises(UnreadableFile, match=r"memory|columns"):
            process.read(readers.read_tables, "a.xlsx", corners)
        assert process.read(readers.read_tables, "a.xlsx", SAVED["clean.xlsx"])[0].columns == HEADER
