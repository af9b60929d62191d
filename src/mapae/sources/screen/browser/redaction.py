"""Paints over personal data in a screenshot, labelling each value with its placeholder."""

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
MAX_ATTEMPTS = 3

_PLACEHOLDER = re.compile(r"(\[[A-Z][A-Z0-9_]*_[A-Za-z0-9]{1,8}\])")
_BOXES = f"""(blocks, spans) => {{
    const tools = {SCRIPT};
    return spans.map(([n, start, end]) =>
        tools.boxes(blocks[n], start, end).map((r) => [r.left, r.top, r.right, r.bottom]));
}}"""

Redaction = tuple[list[float], str]
"""A rectangle (left, top, right, bottom) and the label to draw on it."""


async def redacted_screenshot(page: Page, mask: Mask, secrets: Collection[str]) -> Image.Image:
    """Take a screenshot and redact it. Retry if the personal data moved while it was taken."""
    redactions = await _find_redactions(page, mask, secrets)
    for _ in range(MAX_ATTEMPTS):
        shot = await page.screenshot(animations="disabled", caret="hide")
        before, redactions = redactions, await _find_redactions(page, mask, secrets)
        if redactions == before:
            assert page.viewport_size
            return _paint(shot, redactions, page.viewport_size["width"])
    raise Unreachable("Personal data keeps moving on the screen, so it cannot be covered.")


async def frame_origin(frame_element: ElementHandle) -> tuple[float, float] | None:
    """Return where a frame's content starts on the screen, or None if it is not shown."""
    box = await frame_element.bounding_box()
    inset = await frame_element.evaluate(
        """(e) => [e.clientLeft + parseFloat(getComputedStyle(e).paddingLeft),
                   e.clientTop + parseFloat(getComputedStyle(e).paddingTop)]"""
    )
    return (box["x"] + inset[0], box["y"] + inset[1]) if box else None


async def _find_redactions(page: Page, mask: Mask, secrets: Collection[str]) -> list[Redaction]:
    redactions = []
    for frame in page.frames:
        offset = await frame_origin(await frame.frame_element()) if frame.parent_frame else (0, 0)
        if offset and frame.url:  # without a URL it has no document yet, and may never get one
            for box, label in await _find_in_frame(frame, mask, secrets):
                redactions.append(([edge + offset[n % 2] for n, edge in enumerate(box)], label))
    return redactions


async def _find_in_frame(frame: Frame, mask: Mask, secrets: Collection[str]) -> list[Redaction]:
    blocks = await frame.evaluate_handle(f"() => {SCRIPT}.textBlocks()")
    texts = await blocks.evaluate("(all) => all.map((block) => [block.labels, block.text])")
    labelled = [[{label: text} for label in ("", *filter(None, labels))] for labels, text in texts]
    mask(labelled)  # the first pass learns labelled names, so the second finds them anywhere
    spans = [
        (number, *span)
        for number, ((_, text), variants) in enumerate(zip(texts, mask(labelled), strict=True))
        for span in sorted(set(_spans(text, variants, secrets)))
    ]
    boxes = await blocks.evaluate(_BOXES, [list(span[:3]) for span in spans])
    await blocks.dispose()
    return [
        (box, span[3]) for span, span_boxes in zip(spans, boxes, strict=True) for box in span_boxes
    ]


def _spans(text: str, variants: Json, secrets: Collection[str]) -> Iterator[tuple[int, int, str]]:
    """Yield the start, end and label of each part of `text` that is secret or was masked."""
    for secret in secrets:
        yield from ((*match.span(), SECRET) for match in re.finditer(re.escape(secret), text))
    for masked in {value for variant in variants for value in variant.values()} - {text}:
        parts = _PLACEHOLDER.split(masked)
        offset = len(parts[0])
        if len(parts) == 1 or not text.startswith(parts[0]) or not text.endswith(parts[-1]):
            yield 0, len(text), ""
        elif len(parts) == 3:
            yield offset, len(text) - len(parts[2]), parts[1]
        else:
            # Cover them as one: text between two values, such as a space, may also occur in them.
            yield offset, len(text) - len(parts[-1]), " ".join(parts[1::2])


def _paint(shot: bytes, redactions: list[Redaction], width: int) -> Image.Image:
    image = Image.open(io.BytesIO(shot)).convert("RGB")
    scale, draw = image.width / width, ImageDraw.Draw(image)
    for box, label in redactions:
        left, top, right, bottom = (edge * scale for edge in box)
        draw.rectangle((left - scale, top - scale, right + scale, bottom + scale), fill="#222222")
        size = min(12 * scale, 1.7 * (right - left) / max(len(label), 1))
        if size >= 6:
            draw.text(
                (left, (top + bottom) / 2), label, font=ImageFont.load_default(size), anchor="lm"
            )
    return image
