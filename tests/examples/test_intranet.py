import json
import shutil
import sys

import pytest
from support import approval_request, approve, needs, results, statuses
from support.processes import free_port, server_process
from support.vision_model import box_of, clicking_model, picture

from mapae import Runtime
from mapae.testing import ScriptedModel, call

AMOUNT, MEMO = "50000", "수수료 환급"
PERSONAL = ("김하늘", "010-0000-1001", "110-000-100101")


def by_pixels(**options):
    def enter(text):
        if options.get("qwen"):
            return call("computer_use", action="type", text=text)
        return call("type", text=text)

    steps = ["#ffffa0", enter("C-1001"), "#80b0ff", "#a0e0a0", "#a0ffff", enter(AMOUNT)]
    return clicking_model(*steps, "#ffd0ff", enter(MEMO), "#ffa060", "끝났습니다.", **options)


def by_tree(request):
    steps = [("고객번호", "C-1001"), ("조 회", ""), ("선택", ""), ("금액", AMOUNT), ("적요", MEMO)]
    pages = [message.content for message in request.messages if message.role == "tool"]
    if not 0 < len(pages) <= len(steps) + 1:
        return "끝났습니다." if pages else call("screenshot")
    label, text = [*steps, ("이 체", "")][len(pages) - 1]
    page = json.loads(pages[-1])["page"]
    [ref] = [item["ref"] for item in page if isinstance(item, dict) and label in item.values()]
    return call("type", ref=ref, text=text) if text else call("click", ref=ref)


@pytest.mark.parametrize(
    ("script", "settings"),
    [
        (by_pixels(), "size: [1024, 600]"),
        (
            by_pixels(pixels=True, qwen=True),
            "size: [1366, 768]; scale: 1.5; pointing: qwen2.5-vl; computer_use: true",
        ),
        (by_tree, "pointing: tree"),
    ],
    ids=["qwen3-vl", "qwen2.5-vl scaled", "tree"],
)
async def test_the_transfer_happens_once_and_only_after_approval(example, script, settings):
    needs(shutil.which("chromium"), "needs Chromium")
    config, port, model = example("intranet"), free_port(), ScriptedModel(script)
    ledger = config.with_name("transfers.jsonl")
    more = "".join(f"\n      {line}" for line in settings.split("; "))
    config.write_text(config.read_text("utf-8").replace(":8800/", f":{port}/{more}"), "utf-8")
    async with (
        server_process([sys.executable, config.with_name("app.py"), str(port)], port),
        Runtime.open(config, models={"default": model}) as runtime,
    ):
        outcome = await runtime.run("C-1001에게 50000원, 적요는 수수료 환급.")
        card = approval_request(outcome).card
        assert card.current["values"] == {"금액": AMOUNT, "적요": MEMO}
        assert "고객명 김*늘" in card.current["text"]
        shot = picture(card.image)
        mark, button = box_of(shot, "#ff0000"), box_of(shot, "#ffa060")
        assert button[0] < (mark[0] + mark[2]) / 2 < button[2]
        assert box_of(shot, "#222222")
        assert not ledger.exists()
        outcome = await approve(runtime, outcome, "kim")
    assert (outcome.status, set(statuses(outcome))) == ("answered", {"ok"})
    assert json.loads(ledger.read_text("utf-8")) == {"id": "C-1001", "amount": 50000, "memo": MEMO}
    assert results(outcome)[-1].result["notes"] == ["A dialog said: 이체하시겠습니까?"]
    read = " ".join(message.content for message in model.requests[-1].messages)
    assert ("전화번호" in read) == (script is by_tree)
    assert not any(value in read for value in PERSONAL)
