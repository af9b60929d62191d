"""Personal data is painted over, with the placeholder that stands for it in the conversation."""

import io
import re
from collections.abc import Collection, Iterator
from pathlib import Path

from PIL import Image, ImageDraw, ImageFont
from playwright.async_api import ElementHandle, Frame, Page

from mapae.sources.screen.base import Mask
from mapae.tools import Unreachable
from mapae.values import Json

SCRIPT = Path(__file__).with_name("page.js").read_text(encoding="utf-8")
SECRET = "[SECRET]"
TRIES = 3

_PLACEHOLDER = re.compile(r"(\[[A-Z][A-Z0-9_]*_[A-Za-z0-9]{1,8}\])")
_BOXES = f"""(pieces, spans) => {{
    const tools = {SCRIPT};
    return spans.map(([n, start, end]) =>
        tools.boxes(pieces[n], start, end).map((r) => [r.left, r.top, r.right, r.bottom]));
}}"""

Cover = tuple[list[float], str]


async def covered_picture(page: Page, mask: Mask, secrets: Collection[str]) -> Image.Image:
    """Only a picture taken while the personal data stood still is given out."""
    covers = await _covers(page, mask, secrets)
    for _ in range(TRIES):
        shot = await page.screenshot(animations="disabled", caret="hide")
        before, covers = covers, await _covers(page, mask, secrets)
        if covers == before:
            assert page.viewport_size
            return _painted(shot, covers, page.viewport_size["width"])
    raise Unreachable("Personal data keeps moving on the screen, so it cannot be covered.")


async def corner(frame_element: ElementHandle) -> tuple[float, float] | None:
    """Where a frame's content starts on the screen, if it is shown."""
    box = await frame_element.bounding_box()
    inset = await frame_element.evaluate(
        """(e) => [e.clientLeft + parseFloat(getComputedStyle(e).paddingLeft),
                   e.clientTop + parseFloat(getComputedStyle(e).paddingTop)]"""
    )
    return (box["x"] + inset[0], box["y"] + inset[1]) if box else None


async def _covers(page: Page, mask: Mask, secrets: Collection[str]) -> list[Cover]:
    covers = []
    for frame in page.frames:
        place = await corner(await frame.frame_element()) if frame.parent_frame else (0, 0)
        if place and frame.url:  # without a URL it has no document yet, and may never get one
            for box, label in await _in_frame(frame, mask, secrets):
                covers.append(([edge + place[n % 2] for n, edge in enumerate(box)], label))
    return covers


async def _in_frame(frame: Frame, mask: Mask, secrets: Collection[str]) -> list[Cover]:
    pieces = await frame.evaluate_handle(f"() => {SCRIPT}.pieces()")
    texts = await pieces.evaluate("(all) => all.map((piece) => [piece.labels, piece.text])")
    labelled = [[{label: text} for label in ("", *filter(None, labels))] for labels, text in texts]
    mask(labelled)  # a name that one place labels is then known in every other
    spans = [
        (number, *span)
        for number, ((_, text), readings) in enumerate(zip(texts, mask(labelled), strict=True))
        for span in sorted(set(_spans(text, readings, secrets)))
    ]
    boxes = await pieces.evaluate(_BOXES, [list(span[:3]) for span in spans])
    await pieces.dispose()
    return [(box, span[3]) for span, some in zip(spans, boxes, strict=True) for box in some]


def _spans(text: str, readings: Json, secrets: Collection[str]) -> Iterator[tuple[int, int, str]]:
    for secret in secrets:
        yield from ((*match.span(), SECRET) for match in re.finditer(re.escape(secret), text))
    for masked in {value for reading in readings for value in reading.values()} - {text}:
        parts = _PLACEHOLDER.split(masked)
        place = len(parts[0])
        if len(parts) == 1 or not text.startswith(parts[0]) or not text.endswith(parts[-1]):
            yield 0, len(text), ""
        elif len(parts) == 3:
            yield place, len(text) - len(parts[2]), parts[1]
        else:
            # What lies between two values, such as a space, may also lie inside them.
            yield place, len(text) - len(parts[-1]), " ".join(parts[1::2])


def _painted(shot: bytes, covers: list[Cover], width: int) -> Image.Image:
    picture = Image.open(io.BytesIO(shot)).convert("RGB")
    scale, pen = picture.width / width, ImageDraw.Draw(picture)
    for box, label in covers:
        left, top, right, bottom = (edge * scale for edge in box)
        pen.rectangle((left - scale, top - scale, right + scale, bottom + scale), fill="#222222")
        size = min(12 * scale, 1.7 * (right - left) / max(len(label), 1))
        if size >= 6:
            pen.text(
                (left, (top + bottom) / 2), label, font=ImageFont.load_default(size), anchor="lm"
            )
    return picture
