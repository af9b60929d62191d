"""Prepares a picture for a vision model."""

import base64
import math
from io import BytesIO

from PIL import ExifTags, Image, ImageOps

from mapae.knowledge.readers.base import UnreadableFile

MAX_PIXELS = 80_000_000
MAX_SIDE = 1568
"""Larger pictures are scaled down, as providers would do anyway."""
_STRIP_ROWS = 32
_ORIENTATION = ExifTags.Base.Orientation


def read(data: bytes) -> str:
    """Return the picture as a base64 JPEG, upright and without metadata such as its location."""
    with Image.open(BytesIO(data), formats=["PNG", "JPEG", "GIF", "WEBP", "BMP"]) as opened:
        if opened.width * opened.height > MAX_PIXELS:
            raise UnreadableFile(f"it has more than {MAX_PIXELS:,} pixels")
        opened.draft(None, (MAX_SIDE, MAX_SIDE))  # a JPEG is then decoded at a smaller scale
        picture = _reduced(opened)
        picture.getexif()[_ORIENTATION] = opened.getexif().get(_ORIENTATION, 1)
    ImageOps.exif_transpose(picture, in_place=True)
    picture.thumbnail((MAX_SIDE, MAX_SIDE))
    page, saved = Image.new("RGB", picture.size, "white"), BytesIO()
    page.paste(picture, mask=picture)
    page.save(saved, "JPEG", quality=90)
    return base64.b64encode(saved.getvalue()).decode()


def _reduced(picture: Image.Image) -> Image.Image:
    """Convert and shrink it in strips. Whole copies of a scan would not fit a reader's memory."""
    width, height = picture.size
    factor = max(1, max(width, height) // MAX_SIDE)
    reduced = Image.new("RGBA", (math.ceil(width / factor), math.ceil(height / factor)))
    for top in range(0, height, step := factor * _STRIP_ROWS):
        strip = picture.crop((0, top, width, min(top + step, height)))
        reduced.paste(strip.convert("RGBA").reduce(factor), (0, top // factor))
    return reduced
