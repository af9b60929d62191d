"""Finds the element that a browser action would hit, and decides if it can commit a change."""

import hmac
import re
import secrets
import textwrap
from collections.abc import Callable
from urllib.parse import urlsplit

from playwright.async_api import ElementHandle, Page

from mapae.config.sources import ScreenConfig
from mapae.sources.screen.base import Action
from mapae.sources.screen.browser.redaction import SCRIPT, frame_origin
from mapae.tools import ToolError
from mapae.values import JsonObject, to_text

_KOREAN_COMMIT_WORDS = (
    "결재|결제|이체|송금|삭제|승인|반려|상신|저장|등록|제출|전송|발송|확인|확정|실행|신청|해지|"
    "취소|환불|출금|입금|지급|주문|구매|매수|매도|변경|수정|탈퇴|동의|완료|처리|보내기"
)
_ENGLISH_COMMIT_WORDS = (
    "pay|transfer|send|submit|save|delete|remove|approve|reject|confirm|ok|yes|buy|sell|order|"
    "purchase|cancel|refund|withdraw|apply|execute|update|accept|agree|publish|checkout"
)
_COMMIT_WORDS = re.compile(rf"{_KOREAN_COMMIT_WORDS}|(?<![a-z])({_ENGLISH_COMMIT_WORDS})(?![a-z])")
_NAVIGATION_KEYS = re.compile(r"(Shift\+)?(Tab|Escape|Home|End|Page\w+|Arrow\w+)")
_EDITING_KEYS = re.compile(r"(Shift\+)?(.|Space|Backspace|Delete)|Control\+[acvxz]")
_DIGEST_KEY = secrets.token_bytes(32)  # keyed, because the digest covers passwords


async def find_element(page: Page, at: tuple[float, float] | None) -> ElementHandle:
    """Return the element at a point, or else the focused one, looking inside frames."""
    frame, inside = page.main_frame, at
    while True:
        found = await frame.evaluate_handle(f"(point) => {SCRIPT}.at(point)", inside and [*inside])
        if not (element := found.as_element()):
            raise ToolError("There is nothing at that place.")
        if not (inner := await element.content_frame()):
            return element
        left, top = await frame_origin(element) or (0, 0)
        frame, inside = inner, at and (at[0] - left, at[1] - top)


async def locate_ref(page: Page, ref: str) -> tuple[float, float]:
    """Scroll the element with this accessibility ref into view, and return its centre."""
    name = re.fullmatch(r"\[?(?:ref=)?((?:f\d+)?e\d+)\]?", ref.strip())
    element = name and page.locator(f"aria-ref={name[1]}")
    if not element or not await element.count():
        raise ToolError('The page has no such ref. Copy a "ref" from the last page.')
    await element.evaluate("(e) => e.scrollIntoView({block: 'nearest', behavior: 'instant'})")
    if not (box := await element.bounding_box()):
        raise ToolError("That element is not shown. To pick from a list, type into the list.")
    return box["x"] + box["width"] / 2, box["y"] + box["height"] / 2


async def describe(element: ElementHandle) -> JsonObject:
    target: JsonObject = await element.evaluate(f"(e) => {SCRIPT}.describe(e)")
    return target


def check_typing(action: Action, target: JsonObject) -> None:
    if action.is_secret != (target["type"] == "password"):
        raise ToolError("A password field takes a `secret`, and a secret goes nowhere else.")
    if target["tag"] == "select":
        if action.text not in target["options"]:
            raise ToolError(f"That list has: {', '.join(target['options'][:50])}.")
    elif not target["editable"]:
        raise ToolError("That is no text field. Choose one, or click it first.")
    if re.search(r"[\r\n\t]", action.text) and target["tag"] != "textarea":
        raise ToolError("Type one line, and press Enter or Tab as a key.")


def can_commit(
    action: Action, target: JsonObject, settings: ScreenConfig, is_safe: Callable[[str], bool]
) -> bool:
    keys = "+".join(action.keys)
    if action.kind == "drag":
        return True
    if action.kind == "type" or _NAVIGATION_KEYS.fullmatch(keys):
        return False
    if keys and target["editable"] and _EDITING_KEYS.fullmatch(keys):
        return False
    if keys not in ("", "Enter", "Space"):
        return True  # older systems save and approve with keys such as F8
    if target["is_field"]:
        return keys == "Enter" and not (target["form"] and is_safe(target["form"]))
    if target["submits"] and not is_safe(target["form"]):
        return True
    if not target["is_control"] and len(target["label"]) > 30:
        return False  # ordinary prose
    link = urlsplit(target["link"])
    text = f"{target['label']} {link.path} {link.query} {target['code']}"
    spaced = re.sub(r"(?<=[a-z])(?=[A-Z])", " ", text).lower()
    joined = re.sub(r"\s", "", text).lower()  # older buttons have spaced labels such as "결 재"
    configured = (re.sub(r"\s", "", word).lower() for word in settings.commit_words)
    is_listed = _COMMIT_WORDS.search(spaced) or re.search(_KOREAN_COMMIT_WORDS, joined)
    return bool(is_listed or any(word in joined for word in configured))


def card_state(target: JsonObject) -> JsonObject:
    """Return what the approval card shows, with a digest that also covers hidden fields."""
    everything = to_text(
        [target[key] for key in ("unshown", "shown", "around", "form", "link", "code")]
    )
    digest = hmac.digest(_DIGEST_KEY, everything.encode(errors="replace"), "sha256").hex()[:12]
    values: JsonObject = {}
    for name, value in target["shown"][:100]:
        values[f"{name} ({len(values) + 1})" if name in values else name] = value
    # Cut between words, since masking would not recognize half of a number.
    around = textwrap.shorten(target["around"], 500, placeholder=" …", break_on_hyphens=False)
    label = target["label"] or target["tag"]
    return {"target": label, "text": around, "values": values, "digest": digest}


async def fill_field(page: Page, field: ElementHandle, text: str) -> None:
    tag = await field.evaluate("(e) => e.localName")
    if tag == "select":
        await field.select_option(label=text)
    elif tag == "input" and await field.evaluate("(e) => !/date|time|month|week/.test(e.type)"):
        await field.fill("")
        await page.keyboard.type(text)  # key by key, since older pages format as one types
    else:
        await field.fill(text)
