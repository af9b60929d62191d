"""Sends an operation's request to the service, with credentials, redirects and a size limit."""

from contextlib import aclosing
from functools import partial
from urllib.parse import unquote, urlsplit

import httpx2

from mapae import http
from mapae.config import Config
from mapae.journal.journal import Journal
from mapae.sources.http_errors import error_for_exception
from mapae.sources.openapi.document import InvalidDocument, OpenApiDocument
from mapae.sources.openapi.oauth import OAuthTokens
from mapae.sources.openapi.operations import Operation
from mapae.sources.openapi.requests import PendingRequest, build_request
from mapae.sources.openapi.responses import MAX_BYTES, OperationResponse
from mapae.threads import offload
from mapae.tools import Context, ToolError
from mapae.values import Json, JsonObject

MAX_REDIRECTS = 3


class ServiceClient:
    def __init__(
        self, name: str, config: Config, document: OpenApiDocument, journal: Journal | None
    ) -> None:
        self._name, self._settings = name, config.sources[name]
        self._routes, self._api_key_places = list(document.paths), document.api_keys
        url = self._settings.url or ""
        self._base_url = (url if urlsplit(url).path else url + document.base_path).rstrip("/")
        if self._settings.api_key and not self._api_key_places:
            raise InvalidDocument(
                "it names no place for an API key; set `api_key_query`, or put the key in `headers`"
            )
        # The gate enforces the call's timeout. Connecting times out sooner, because that failure
        # proves that nothing was sent.
        connect = min(10, config.limits.tool_seconds / 3)
        oauth = self._settings.oauth
        self._tokens = oauth and OAuthTokens(name, oauth, config, journal, timeout=connect)
        self._client = http.client(
            config,
            timeout=httpx2.Timeout(None, connect=connect, pool=connect),
            # Shorter than servers' idle timeouts: a change sent on a connection that the server is
            # closing would have an unknown outcome.
            limits=httpx2.Limits(max_connections=100, keepalive_expiry=1.5),
        )

    async def aclose(self) -> None:
        await self._client.aclose()

    async def call(self, operation: Operation, arguments: JsonObject, context: Context) -> Json:
        request = self._prepare(operation, arguments, context)
        token = self._settings.token
        if self._tokens:
            token = await self._tokens.get(context.user)
        reply = await self._send_with_redirects(operation, request, token, context)
        if self._tokens and reply.response.status_code == 401:
            token = await self._tokens.get(context.user, rejected=token)
            reply = await self._send_with_redirects(operation, request, token, context)
        if len(reply.content) > MAX_BYTES and reply.response.is_success:
            too_long = f"The reply is over {MAX_BYTES // 1_000_000} MB and was not kept."
            if not context.key:
                raise ToolError(f"{too_long} Ask for less.")
            return f"Done. {too_long}"
        return await offload(reply.content, reply.result)

    def _prepare(
        self, operation: Operation, arguments: JsonObject, context: Context
    ) -> PendingRequest:
        request = build_request(operation, arguments, self._routes, self._settings.encoding)
        headers = httpx2.Headers({"Accept": "application/json, */*;q=0.5", "User-Agent": "mapae"})
        for more in (self._settings.headers, request.headers, context.headers):
            headers.update(more)
        request.headers = headers
        if self._settings.api_key:
            schemes = (name for name in operation.security if name in self._api_key_places)
            scheme = next(schemes, next(iter(self._api_key_places)))
            (place, name), key = self._api_key_places[scheme], self._settings.api_key
            # Some portals hand out the key already percent-encoded.
            request.set_value(place, name, unquote(key) if place == "query" else key)
        for name in operation.required_headers:
            if name not in request.headers:
                raise ToolError(
                    f"The service needs the header {name}. An operator must set it in the "
                    "source's `headers`, or in the tool's `bind` or `idempotency`."
                )
        return request

    async def _send_with_redirects(
        self, operation: Operation, pending: PendingRequest, token: str, context: Context
    ) -> OperationResponse:
        if token:
            pending.headers["Authorization"] = f"Bearer {token}"
        request = pending.to_httpx(self._base_url)
        for hop in range(MAX_REDIRECTS + 1):
            response, content = await self._send(request)
            # A change, which always has a key, goes only to the URL that the document gives.
            redirect = response.next_request
            if context.key or hop == MAX_REDIRECTS or not redirect:
                break
            if (redirect.method, redirect.url.origin) != (request.method, request.url.origin):
                break
            request = httpx2.Request(
                request.method, redirect.url, headers=pending.headers, **pending.body
            )
        redact = partial(self._settings.redact_credentials, token=token)
        return OperationResponse(
            self._name, operation, response, content, redact, self._settings.encoding
        )

    async def _send(self, request: httpx2.Request) -> tuple[httpx2.Response, bytes]:
        content = bytearray()
        try:
            async with aclosing(await self._client.send(request, stream=True)) as response:
                async for chunk in response.aiter_bytes():
                    content += chunk
                    if len(content) > MAX_BYTES:
                        break
        except httpx2.HTTPError as error:
            raise error_for_exception(self._name, error) from None
        return response, bytes(content)
