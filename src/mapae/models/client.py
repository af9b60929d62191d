"""A model behind a URL: one request, its retries, and what it cost."""

import asyncio
import json
import random
import re
import time
from collections.abc import AsyncGenerator, Callable
from contextlib import aclosing, suppress
from email.utils import parsedate_to_datetime

import httpx2

from mapae import http
from mapae.config import Config
from mapae.config.models import ModelConfig, Price
from mapae.errors import nearest
from mapae.messages import Json, Usage
from mapae.models.api import Api, Fault
from mapae.models.base import ContextOverflow, ModelError, ModelInfo, Reply, Request
from mapae.models.draft import Draft, estimate_tokens
from mapae.models.live import LiveText
from mapae.models.probe import probe
from mapae.models.reading import read_reply

FIRST_WAIT = 0.25
_LONGEST_WAIT = 60
_LONGEST_REPLY = 500_000  # tokens
_LONGEST_EVENT = 8_000_000  # bytes

_OVERFLOW = re.compile(
    r"maximum context length|context (size|length|window)|prompt is too long|maximum model length"
    r"|context limit",
    re.I,
)
_NO_TOOLS = re.compile(
    r"does not support tools|--enable-auto-tool-choice|--tool-call-parser|--jinja"
)
_UNREADABLE = re.compile(r"pars(e|ing) (tool call|input at pos)|does not match the expected", re.I)


class ServedModel:
    def __init__(self, config: Config, model: ModelConfig, report: Callable[[str], None]) -> None:
        self._config, self._model, self._report = config, model, report
        self._in_flight = asyncio.Semaphore(model.concurrency)
        self._probing = asyncio.Lock()
        self._http: httpx2.AsyncClient | None = None
        self._api: Api | None = None
        self._opens_thinking = bool(model.thinking)

    async def prepare(self) -> ModelInfo:
        api, _ = await self._connect()
        return ModelInfo(context=api.server.context, name=self._model.name)

    async def complete(self, request: Request, on_text: Callable[[str], None]) -> Reply:
        api, client = await self._connect()
        if not self._model.vision and any(message.images for message in request.messages):
            raise ModelError(f"{self._model.name} was sent an image, but lacks `vision: true`.")
        live = LiveText(on_text, request, in_thought=self._opens_thinking)
        async with self._in_flight:
            draft = await self._draft(api, client, request, live)
        message, repairs = read_reply(draft, request)
        self._opens_thinking |= "unopened_thinking" in repairs
        live.finish(message.content)
        usage = _usage(draft, self._model.price or Price())
        return Reply(message, usage, self._model.name, draft.cut_off, api.server.style, repairs)

    async def aclose(self) -> None:
        if client := self._http:
            self._http = None
            await client.aclose()

    async def _connect(self) -> tuple[Api, httpx2.AsyncClient]:
        model = self._model
        self._http = self._http or http.client(
            self._config,
            headers=_headers(model),
            timeout=httpx2.Timeout(model.timeout, connect=5, pool=None),
            limits=httpx2.Limits(max_connections=None, max_keepalive_connections=model.concurrency),
        )
        async with self._probing:
            if not self._api:
                try:
                    api = await probe(model, self._http)
                except httpx2.TransportError as error:
                    raise self._error(Fault(0, _cause(error)), []) from None
                sizes = filter(None, (model.context, api.server.context))
                api.server.context = min(sizes, default=None)
                if model.tool_style != "auto":
                    api.server.style = model.tool_style
                self._api = api
        return self._api, self._http

    async def _draft(
        self, api: Api, client: httpx2.AsyncClient, request: Request, live: LiveText
    ) -> Draft:
        model, server = self._model, api.server
        limits = (request.token_budget, model.max_tokens, _LONGEST_REPLY)
        most = min(limit for limit in limits if limit is not None)
        max_tokens, failures = model.max_tokens, 0
        while True:
            body, style = api.body(request, max_tokens), server.style
            prompt = _prompt_tokens(body, request)
            if max_tokens and server.context and prompt + max_tokens > server.context:
                max_tokens = None  # vLLM would refuse; hanging up keeps the limit
                continue
            draft = Draft(input_tokens=prompt)
            draft.on_text = live.start(draft)
            try:
                await _stream(api, client, body, draft, most if most != max_tokens else 2 * most)
            except Fault as fault:
                refused = not fault.passing or fault.status == 500
                if refused and _UNREADABLE.search(fault.text):
                    draft.problem = "the server found its syntax broken"
                    return draft
                if refused and _OVERFLOW.search(fault.text):
                    if not max_tokens:
                        raise ContextOverflow(
                            f"The prompt does not fit the context of {model.name}: {fault.text}"
                        ) from None
                    max_tokens = None
                elif _NO_TOOLS.search(fault.text) and (style, model.tool_style) == (
                    "native",
                    "auto",
                ):
                    server.style = "prompted"
                    self._report(f"Tools go in the prompt, as the server says: {fault.text}")
                elif simpler := api.without(fault, request):
                    request = simpler
                elif (
                    fault.passing and failures < model.retries and _wait(fault, 0) <= _LONGEST_WAIT
                ):
                    await asyncio.sleep(_wait(fault, failures))
                    failures += 1
                else:
                    raise self._error(fault, server.models) from None
            else:
                draft.input_tokens = draft.input_tokens or prompt
                return draft

    def _error(self, fault: Fault, served: list[str]) -> ModelError:
        name, place = self._model.name, f"The model server at {self._model.base_url}"
        said = fault.text[:300].rstrip(".")
        if key := self._model.api_key:
            said = re.sub(rf"(?<!\w){re.escape(key.get_secret_value())}(?!\w)", "***", said)
        if not fault.status:
            return ModelError(f"{place} cannot be reached: {said}.")
        if fault.status in (401, 403):
            return ModelError(f"{place} refused access ({fault.status}): check `api_key`.")
        unknown = fault.status == 404 or re.search(r"model.*(not found|not exist|invalid)", said)
        if unknown and served and name not in served:
            hint = nearest(name, served) or f" It serves {', '.join(served[:8])}."
            return ModelError(f"{place} has no model {name!r}.{hint}")
        return ModelError(f"{place} answered {fault.status} for {name!r}: {said}.")


async def _stream(
    api: Api, client: httpx2.AsyncClient, body: bytes, draft: Draft, most: int
) -> None:
    try:
        async with client.stream("POST", api.url, content=body) as response:
            if not response.is_success:
                said: Json = (await response.aread()).decode(errors="replace")
                with suppress(ValueError):
                    said = json.loads(said)
                retry_after = response.headers.get("retry-after", "")
                raise Fault(response.status_code, said or response.reason_phrase, retry_after)
            async with aclosing(_events(response)) as events:
                async for data in events:
                    _take(api, data, draft)
                    if draft.written > most and not draft.finished:
                        draft.cut_off = True
                        return
    except httpx2.RequestError as error:
        if not draft.finished:
            raise Fault(0, _cause(error)) from None
    if not draft.finished:
        raise Fault(0, "its reply broke off")


async def _events(response: httpx2.Response) -> AsyncGenerator[bytes, None]:
    """The JSON texts of server-sent events, of JSON lines, or of one unstreamed reply."""
    whole = response.headers.get("content-type", "").startswith(("application/json", "text/html"))
    pending = bytearray()
    async for received in response.aiter_bytes():
        pending += received
        if len(pending) > _LONGEST_EVENT:
            raise Fault(413, "a reply of more than 8 MB in one piece")
        if b"\n" in received and not whole:
            *lines, pending = pending.split(b"\n")
            for line in lines:
                if line.startswith((b"data:", b"{")):
                    yield bytes(line.removeprefix(b"data:").strip())
    if whole or pending.rstrip().endswith((b"}", b"[DONE]")):
        yield bytes(pending.removeprefix(b"data:").strip())


def _take(api: Api, data: bytes, draft: Draft) -> None:
    if data == b"[DONE]":
        draft.finished = True
    elif data:
        try:
            event = json.loads(data.decode(errors="replace"))
            if event.get("error"):
                raise Fault.in_stream(event)
            api.take(event, draft)
        except (ValueError, TypeError, AttributeError, LookupError, RecursionError):
            raise Fault(502, "what it sent is not a model's reply; check `url`") from None


def _headers(model: ModelConfig) -> dict[str, str]:
    key = model.api_key.get_secret_value() if model.api_key else ""
    headers = {"content-type": "application/json"}
    if model.provider == "anthropic":
        return headers | {"anthropic-version": "2023-06-01", "x-api-key": key}
    return headers | ({"authorization": f"Bearer {key}"} if key else {})


def _cause(error: Exception) -> str:
    if isinstance(error, httpx2.TimeoutException):
        return "it did not answer in time"
    if str(error) == "All connection attempts failed":
        return "nothing is listening there"
    return str(error) or "the connection broke"


def _wait(fault: Fault, failures: int) -> float:
    asked = 0.0
    with suppress(ValueError):
        asked = parsedate_to_datetime(fault.retry_after).timestamp() - time.time()
    with suppress(ValueError):
        asked = float(fault.retry_after)
    return max(FIRST_WAIT * 2.0**failures * random.uniform(1, 1.5), asked)


def _prompt_tokens(body: bytes, request: Request) -> int:
    images = [len(image.data) for message in request.messages for image in message.images]
    return estimate_tokens(len(body) - sum(images)) + 1000 * len(images)


def _usage(draft: Draft, price: Price) -> Usage:
    written = draft.output_tokens or draft.written
    cached = draft.cached_tokens
    cost = (draft.input_tokens - cached) * price.input + written * price.output
    cost += cached * (price.input if price.cached is None else price.cached)
    return Usage(
        input_tokens=draft.input_tokens,
        output_tokens=written,
        cached_tokens=cached,
        cost=cost / 1e6,
        model_calls=1,
    )
