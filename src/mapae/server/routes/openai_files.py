"""Turns the file and image parts of OpenAI's chat messages into attachments."""

import asyncio
import base64
import mimetypes
from collections.abc import Sequence
from contextlib import suppress

from pydantic import BaseModel

from mapae.errors import NotFound, UsageError
from mapae.knowledge.attachments.files import MAX_FILES, Attachment, check_file_count, refusal
from mapae.server.service import UserService

_BLOCK = 1 << 20
"""Base64 is decoded in blocks, because one call holds the interpreter's lock."""


class FilePart(BaseModel):
    file_id: str | None = None
    filename: str | None = None
    file_data: str | None = None


class ImageUrl(BaseModel):
    url: str


class ContentPart(BaseModel):
    type: str
    text: str = ""
    file: FilePart | None = None
    image_url: ImageUrl | str | None = None


async def attachments(
    service: UserService, parts: Sequence[ContentPart], earlier: Sequence[ContentPart]
) -> list[Attachment]:
    """Return the files of the last message, after those of earlier ones that can still be had."""
    check_file_count(len(parts))
    files = [await _attachment(service, part) for part in parts]
    for part in earlier[::-1][: MAX_FILES - len(parts)]:
        with suppress(NotFound, UsageError):
            files.insert(0, await _attachment(service, part))
    return files


async def _attachment(service: UserService, part: ContentPart) -> Attachment:
    if part.type == "file" and part.file and part.file.file_id:
        return await service.uploaded(part.file.file_id)
    if part.type == "file" and part.file and part.file.file_data:
        return await asyncio.to_thread(_decode, part.file.filename or "file", part.file.file_data)
    if part.type == "image_url" and part.image_url:
        url = part.image_url if isinstance(part.image_url, str) else part.image_url.url
        if not url.startswith("data:"):
            raise UsageError("Send an image as a `data:` URL. Mapae does not fetch addresses.")
        return await asyncio.to_thread(_decode, "image", url)
    raise UsageError(f"A message may have text, files and images, but not {part.type[:40]!r}.")


def _decode(name: str, content: str) -> Attachment:
    start = content.find(",", 0, 300) + 1 if content.startswith("data:") else 0
    if "." not in name:
        media_type = content[:start].removeprefix("data:").partition(";")[0]
        is_picture = media_type.startswith("image/")  # its reader goes by the content
        name += ".jpg" if is_picture else mimetypes.guess_extension(media_type) or ""
    if "\n" in content:
        content = content.replace("\r", "").replace("\n", "")
    try:
        blocks = (content[n : n + _BLOCK] for n in range(start, len(content), _BLOCK))
        data = b"".join(base64.b64decode(block, validate=True) for block in blocks)
    except ValueError:
        raise refusal(name[:200], "its data is not base64") from None
    return Attachment(name, data)
