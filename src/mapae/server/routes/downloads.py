"""`GET /v1/files/{id}`: downloads a file that a run made."""

from typing import Annotated
from urllib.parse import quote

from fastapi import Query, Request, Response

from mapae.errors import Refused
from mapae.server.auth.dependencies import CurrentService, api_router

router = api_router("Runs")

_REASON = Query(max_length=1000, description="Asks for personal data in full. It is recorded.")


@router.get("/v1/files/{id}", response_class=Response)
async def download(
    service: CurrentService, request: Request, id: str, reason: Annotated[str, _REASON] = ""
) -> Response:
    """Download one of an answer's `files`. Personal data is partly hidden, and it is recorded."""
    # A link on another site must not be able to record a reveal in a signed-in person's name.
    if reason and request.headers.get("sec-fetch-site", "none") not in ("none", "same-origin"):
        raise Refused("Ask for full values from the console, and not from a link on another site.")
    file = await service.download(id, reason)
    name = quote(file.name, safe="")
    parameter = f'filename="{name}"' if name == file.name else f"filename*=UTF-8''{name}"
    headers = {"Content-Disposition": f"attachment; {parameter}"}
    return Response(file.data, media_type=file.media_type, headers=headers)
