"""`POST /v1/files`: takes a file that a later message will attach."""

import time

from fastapi import APIRouter, Depends, Request
from fastapi.security import HTTPBearer
from starlette.datastructures import UploadFile
from starlette.formparsers import MultiPartException, MultiPartParser

from mapae.errors import UsageError
from mapae.knowledge.attachments.files import Attachment
from mapae.server.auth.dependencies import CurrentService
from mapae.server.body_limits import FILE_BODY_BYTES
from mapae.values import JsonObject

router = APIRouter(tags=["Agent"], dependencies=[Depends(HTTPBearer(auto_error=False))])

_FIELDS = {"file": {"type": "string", "format": "binary"}}
_FORM = {"schema": {"type": "object", "properties": _FIELDS, "required": ["file"]}}
_EXPECTED = "Send one file as multipart/form-data, in the field `file`."


class _InMemoryParser(MultiPartParser):
    spool_max_size = FILE_BODY_BYTES  # a temporary file would not be encrypted


@router.post(
    "/v1/files",
    openapi_extra={"requestBody": {"required": True, "content": {"multipart/form-data": _FORM}}},
)
async def upload(service: CurrentService, request: Request) -> JsonObject:
    """Upload a file of up to 50 MB. For an hour, you can attach it to messages by its `id`."""
    if not request.headers.get("content-type", "").lower().startswith("multipart/form-data"):
        raise UsageError(_EXPECTED)
    parser = _InMemoryParser(request.headers, request.stream(), max_files=1, max_fields=10)
    try:
        form = await parser.parse()
    except (MultiPartException, ValueError, RuntimeError):  # the last if it was read as a form
        raise UsageError(_EXPECTED) from None
    try:
        if not isinstance(sent := form.get("file"), UploadFile):
            raise UsageError(_EXPECTED)
        file = Attachment(sent.filename or "", await sent.read())
    finally:
        await form.close()
    facts = {"filename": file.name, "bytes": len(file.data), "created_at": int(time.time())}
    # The other fields are those that OpenAI's clients expect.
    fixed = {"object": "file", "purpose": "user_data", "status": "uploaded"}
    return {"id": await service.upload(file), **facts, **fixed}
