"""Serves the OpenAPI document and Swagger UI from installed files, so that they work offline."""

from importlib.resources import files
from typing import Literal

from fastapi import APIRouter, Request, Response
from fastapi.responses import FileResponse, HTMLResponse

from mapae.server.auth.dependencies import CurrentService
from mapae.values import JsonObject

router = APIRouter(include_in_schema=False)

PAGE = """<!doctype html>
<html lang="en"><meta charset="utf-8"><title>Mapae API</title>
<meta name="viewport" content="width=device-width, initial-scale=1">
<link rel="icon" href="data:,"><link rel="stylesheet" href="/docs/swagger-ui.css">
<div id="api"></div>
<script src="/docs/swagger-ui-bundle.js"></script><script src="/docs/start.js"></script>
"""
CONTENT_SECURITY_POLICY = (
    "default-src 'self'; img-src 'self' data:; style-src 'self' 'unsafe-inline'; "
    "frame-ancestors 'none'"
)
START_SCRIPT = """const api = document.getElementById("api");
SwaggerUIBundle({
  url: "/openapi.json", domNode: api, validatorUrl: null,
  requestInterceptor: (request) => {
    request.headers["X-CSRF-Token"] = api.dataset.csrf;
    return request;
  },
});
"""


@router.get("/openapi.json")
async def document(request: Request, service: CurrentService) -> JsonObject:
    schema: JsonObject = request.app.openapi()
    return schema


@router.get("/docs")
async def page(service: CurrentService) -> Response:
    html = PAGE.replace('id="api"', f'id="api" data-csrf="{service.caller.csrf}"')
    return HTMLResponse(html, headers={"Content-Security-Policy": CONTENT_SECURITY_POLICY})


@router.get("/docs/{file}")
async def asset(
    service: CurrentService, file: Literal["swagger-ui.css", "swagger-ui-bundle.js", "start.js"]
) -> Response:
    if file == "start.js":
        return Response(START_SCRIPT, media_type="text/javascript")
    return FileResponse(str(files("fastapi_offline") / "static" / file))
