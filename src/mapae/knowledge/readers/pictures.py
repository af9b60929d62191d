"""Prepares a picture for a vision model."""

import base64
from io import BytesIO

from PIL import Image, ImageOps

from mapae.knowledge.readers.base import UnreadableFile

MAX_PIXELS = 80_000_000
MAX_SIDE = 1568
"""Larger pictures are scaled down, as providers would do anyway."""


def read(data: bytes) -> str:
    """Return the picture as a base64 JPEG, upright and without metadata such as its location."""
    with Image.open(BytesIO(data), formats=["PNG", "JPEG", "GIF", "WEBP", "BMP"]) as opened:
        if opened.width * opened.height > MAX_PIXELS:
            raise UnreadableFile(f"it has more than {MAX_PIXELS:,} pixels")
        opened.draft(None, (MAX_SIDE, MAX_SIDE))  # a JPEG is then decoded at a smaller scale
        ImageOps.exif_transpose(opened, in_place=True)
        picture = opened.convert("RGBA")
    picture.thumbnail((MAX_SIDE, MAX_SIDE))
    page, saved = Image.new("RGB", picture.size, "white"), BytesIO()
    page.paste(picture, mask=picture)
    page.save(saved, "JPEG", quality=90)
    return base64.b64encode(saved.getvalue()).decode()
