"""Builds small documents in each format that knowledge search reads."""

import io
import zipfile
import zlib

RULES = """\
취업규칙

제1장 총칙

제1조(목적) 이 규칙은 직원의 근로조건을 정한다.

제2장 휴가
제1절 연차

제2조(연차휴가) ① 회사는 1년을 근속한 직원에게 15일의 휴가를 준다.
② 신청은 사흘 전까지 한다. 그 절차는
제3조(병가)에 따른 절차를 따르며,
제3조 및 제4조는 수습 직원에게 적용하지 않는다.
제2조의2(반차) 직원은 반차를 쓸 수 있다.
제3조(병가) 질병이 있는 직원은 진단서를 내고 60일까지 쉴 수 있다.
제4조 삭제

부칙 <2026. 1. 1.>
제1조(시행일) 이 규칙은 공포한 날부터 시행한다.
"""

SECTIONS = [
    "",
    "제1장 총칙 > 제1조 (목적)",
    "제2장 휴가 > 제1절 연차 > 제2조 (연차휴가)",
    "제2장 휴가 > 제1절 연차 > 제2조의2 (반차)",
    "제2장 휴가 > 제1절 연차 > 제3조 (병가)",
    "제2장 휴가 > 제1절 연차 > 제4조",
    "부칙 <2026. 1. 1.> > 제1조 (시행일)",
]


def pdf(*pages, trailer=b"", extra=b"null"):
    """Builds a PDF. Each page is a list of lines, or None for a page with only an image."""
    font = (
        b"<</Type/Font/Subtype/Type0/BaseFont/HYSMyeongJo-Medium/Encoding/UniKS-UCS2-H"
        b"/DescendantFonts[<</Type/Font/Subtype/CIDFontType0/BaseFont/HYSMyeongJo-Medium"
        b"/CIDSystemInfo<</Registry(Adobe)/Ordering(Korea1)/Supplement 1>>>>]>>"
    )
    kids = b" ".join(b"%d 0 R" % (5 + 2 * n) for n in range(len(pages)))
    tree = b"<</Type/Pages/Count %d/Kids[%s]>>" % (len(pages), kids)
    objects = [b"<</Type/Catalog/Pages 2 0 R>>", tree, font, extra]
    for lines in pages:
        shown = b"".join(b"<%s>'" % line.encode("utf-16-be").hex().encode() for line in lines or ())
        picture = b"500 0 0 700 0 0 cm BI /W 1 /H 1 /BPC 8 /CS/G ID x EI"
        page = b"<</Type/Page/Parent 2 0 R/MediaBox[0 0 600 800]/Resources<</Font<</F 3 0 R>>>>"
        objects.append(page + b"/Contents %d 0 R>>" % (len(objects) + 2))
        objects.append(stream(b"BT/F 8 Tf 14 TL 20 780 Td %s ET" % shown if lines else picture))
    body = b"".join(b"%d 0 obj\n%s\nendobj\n" % (n, text) for n, text in enumerate(objects, 1))
    return b"%PDF-1.4\n" + body + b"trailer<</Root 1 0 R" + trailer + b">>\n%%EOF"


def stream(data):
    packed = zlib.compress(data, 1)
    return b"<</Filter/FlateDecode/Length %d>>stream\n%s\nendstream" % (len(packed), packed)


def docx(body, **parts):
    """Builds a DOCX file. `parts` gives the contents of footnotes.xml or numbering.xml."""
    w = 'xmlns:w="http://schemas.openxmlformats.org/wordprocessingml/2006/main"'
    kind = "application/vnd.openxmlformats-officedocument.wordprocessingml"
    package = "http://schemas.openxmlformats.org/package/2006"
    role = "http://schemas.openxmlformats.org/officeDocument/2006/relationships"

    def links(targets):
        each = (f'<Relationship Id="{n}" Type="{role}/{n}" Target="{t}"/>' for n, t in targets)
        return f'<Relationships xmlns="{package}/relationships">{"".join(each)}</Relationships>'

    kinds = {"document": "document.main"} | {name: name for name in parts}
    types = "".join(
        f'<Override PartName="/word/{name}.xml" ContentType="{kind}.{own}+xml"/>'
        for name, own in kinds.items()
    )
    files = {
        "[Content_Types].xml": f'<Types xmlns="{package}/content-types">{types}</Types>',
        "_rels/.rels": links([("officeDocument", "word/document.xml")]),
        "word/_rels/document.xml.rels": links((name, f"{name}.xml") for name in parts),
        "word/document.xml": f"<w:document {w}><w:body>{body}</w:body></w:document>",
    }
    return zipped(files | {f"word/{n}.xml": f"<w:{n} {w}>{x}</w:{n}>" for n, x in parts.items()})


def paragraph(text, settings="", more=""):
    text = text.replace("<", "&lt;")
    return f"<w:p><w:pPr>{settings}</w:pPr><w:r><w:t>{text}</w:t></w:r>{more}</w:p>"


def zipped(files):
    data = io.BytesIO()
    with zipfile.ZipFile(data, "w", zipfile.ZIP_DEFLATED, compresslevel=1) as archive:
        for name, text in files.items():
            archive.writestr(name, text)
    return data.getvalue()


def xlsx(rows, merges=(), formats=None):
    """Builds a workbook. `formats` gives columns their number formats."""
    import xlsxwriter

    data = io.BytesIO()
    with xlsxwriter.Workbook(
        data, {"in_memory": True, "default_date_format": "yyyy-mm-dd"}
    ) as book:
        sheet = book.add_worksheet("내역")
        styles = {n: book.add_format({"num_format": code}) for n, code in (formats or {}).items()}
        for cells in merges:
            sheet.merge_range(cells, None)
        for number, row in enumerate(rows):
            for column, value in enumerate(row):
                if isinstance(value, tuple):  # a formula and its result
                    sheet.write_formula(number, column, value[0], value=value[1])
                else:
                    sheet.write(number, column, value, styles.get(column))
    return data.getvalue()
