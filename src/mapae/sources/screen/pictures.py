"""Screenshots in the size that a model takes, and with a target marked."""

import base64
import io
import math

from PIL import Image, ImageDraw

from mapae import messages
from mapae.sources.screen.base import Point


def fitted(size: tuple[int, int], cell: int, most: int) -> tuple[int, int]:
    """Whole cells, so that the model's server has nothing left to resize."""
    width, height = (max(1, round(side / cell)) * cell for side in size)
    if width * height > most:
        shrink = math.sqrt(size[0] * size[1] / most)
        width, height = (max(1, math.floor(side / shrink / cell)) * cell for side in size)
    return width, height


def marked(picture: Image.Image, point: Point | None) -> Image.Image:
    picture = picture.copy()
    if point:
        centre, radius = (point[0] * picture.width, point[1] * picture.height), picture.width / 40
        pen = ImageDraw.Draw(picture)
        pen.circle(centre, radius + 2, outline="white", width=8)
        pen.circle(centre, radius, outline="#ff0000", width=4)
        pen.circle(centre, 2, fill="#ff0000")
    return picture


def encoded(picture: Image.Image) -> messages.Image:
    file = io.BytesIO()
    picture.save(file, "PNG")
    return messages.Image(media_type="image/png", data=base64.b64encode(file.getvalue()).decode())
