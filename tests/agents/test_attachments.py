import base64
import io

import pytest
from PIL import Image
from support import in_turn
from support.documents import docx, paragraph, xlsx

from mapae import Attachment, UsageError
from mapae.journal.events import ToolResult
from mapae.testing import call

PHONE = "010-2345-6789"
FEES = [
    ["고객명", "연락처", "금액"],
    *(["김민수", PHONE, n] for n in range(1, 501)),
    ["합계", None, 125250],
]
FILLER = "".join(
    paragraph(f"{n}번째 문단은 사무용품 구매 절차를 설명한다. " * 5) for n in range(100)
)


def shown(runtime):
    return "\n".join(m.content for request in runtime.model.requests for m in request.messages)


def picture():
    Image.new("RGB", (4000, 20), "red").save(data := io.BytesIO(), "PNG")
    return Attachment("slip.png", data.getvalue())


async def test_a_sheet_becomes_a_masked_table_and_a_short_text_is_shown(open_runtime, tmp_path):
    (sheet := tmp_path / f"명단_{PHONE}.xlsx").write_bytes(xlsx(FEES))
    memo = Attachment("memo.txt", f"담당자 연락처: {PHONE}\n금요일까지 환불".encode("cp949"))
    runtime = await open_runtime(["Read."])
    outcome = await runtime.run("정리해줘", files=[sheet, memo])
    text = shown(runtime)
    assert '"row_count": 500' in text and "금요일까지 환불" in text and len(text) < 3000
    assert PHONE not in text and "김민수" not in text
    state = (await runtime.snapshot(outcome.run)).state
    assert "attachment" in state.untrusted and state.started.stored == ("t1",)
    assert [file.size for file in state.started.attachments] == [
        sheet.stat().st_size,
        len(memo.data),
    ]


async def test_a_long_document_is_searched_in_later_turns_too(open_runtime):
    file = Attachment(
        "guide.docx", docx(FILLER + paragraph(f"법인카드 분실은 {PHONE}로 신고한다."))
    )
    search = call("search_attachments", query="법인카드 분실")
    read = call("read_attachment", file="guide.docx", part=1)
    runtime = await open_runtime(["읽었어요.", search, read, "신고하세요.", "네."])
    first = await runtime.run("읽어줘", files=[file])
    assert "법인카드" not in shown(runtime) and len(shown(runtime)) < 3000
    second = await runtime.run("카드를 잃어버리면?", conversation=first.conversation)
    found, part = [event for event in second.events if isinstance(event, ToolResult)]
    assert "법인카드 분실은" in found.result["passages"][0]["text"] and not found.trusted
    assert part.result["text"].startswith("0번째 문단") and PHONE not in shown(runtime)
    await runtime.run("다른 대화")
    assert "search_attachments" not in [tool.name for tool in runtime.model.requests[-1].tools]


async def test_a_bad_file_is_refused_by_name_before_anything_is_stored(open_runtime, tmp_path):
    runtime = await open_runtime(in_turn("Read."))
    good = Attachment("good.txt", b"fine")
    with (tmp_path / "big.csv").open("wb") as big:
        big.truncate(51 * 2**20)
    for bad, cause in [
        (Attachment("cut.xlsx", xlsx(FEES)[:900]), "cut.xlsx cannot be attached: it is broken"),
        (tmp_path / "big.csv", "big.csv .* larger than 50 MB"),
        (tmp_path / "gone.pdf", "gone.pdf .* cannot be opened"),
        (picture(), "slip.png .* `vision: true`"),
    ]:
        with pytest.raises(UsageError, match=cause):
            await runtime.run("Read these.", files=[good, bad], key="once")
    assert not await runtime.runs()
    first = await runtime.run("Read these.", files=[good], key="once")
    assert (await runtime.run("Read these.", files=[good], key="once")).run == first.run
    with pytest.raises(Exception, match="another request"):
        await runtime.run("Read these.", files=[Attachment("good.txt", b"other")], key="once")


async def test_a_picture_reaches_only_a_vision_model_inside_the_network(open_runtime):
    model = {"url": "http://127.0.0.1:9/v1", "name": "eyes", "vision": True}
    runtime = await open_runtime(["Red."], models={"default": model})
    await runtime.run("What colour?", files=[picture()])
    [image] = [image for m in runtime.model.requests[0].messages for image in m.images]
    assert Image.open(io.BytesIO(base64.b64decode(image.data))).width == 1568
    runtime = await open_runtime([], models={"default": model | {"url": "https://llm.example/v1"}})
    with pytest.raises(UsageError, match="unmasked_pictures"):
        await runtime.run("What colour?", files=[picture()])
