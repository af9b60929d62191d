"""A model behind a URL: one request, its retries, and what it cost."""

import asyncio
import random
import re
import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from email.utils import parsedate_to_datetime
from itertools import chain
from operator import attrgetter

from mapae.config import Config
from mapae.config.models import ModelConfig, Price
from mapae.errors import did_you_mean
from mapae.messages import Message, Usage
from mapae.models.base import ContextOverflow, ModelError, ModelInfo, Reply, Request
from mapae.models.constrained_decoding import ONLY_CHOICE, allowed_calls, only_possible_call
from mapae.models.parsing.reply import parse_reply, with_distinct_ids
from mapae.models.parsing.streaming import OverrunDetector, TextStreamFilter
from mapae.models.providers.base import (
    ModelHTTPError,
    Provider,
    ServerCapabilities,
    StreamAccumulator,
    estimate_tokens,
)
from mapae.models.providers.detection import detect_provider
from mapae.models.transport import BROKEN, ModelTransport, cause, stream

FIRST_WAIT = 0.25
_LONGEST_WAIT = 60
_LONGEST_REPLY = 500_000  # tokens
_IMAGES = attrgetter("images")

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
        self._http: ModelTransport | None = None
        self._api: Provider | None = None
        self._opens_thinking = bool(model.thinking) and model.provider == "openai"

    async def prepare(self) -> ModelInfo:
        api, _ = await self._connect()
        return ModelInfo(api.server.context, self._model.name, api.server.constrains)

    async def server(self) -> ServerCapabilities:
        """What has been learned of the server so far."""
        api, _ = await self._connect()
        return api.server

    async def complete(self, request: Request, on_text: Callable[[str], None]) -> Reply:
        api, client = await self._connect()
        if call := only_possible_call(allowed_calls(request)):
            message = Message(role="assistant", calls=with_distinct_ids([call], request))
            return Reply(message, Usage(), self._model.name, repairs=(ONLY_CHOICE,))
        if not self._model.vision and any(map(_IMAGES, request.messages)):
            request = replace(
                request, messages=[_unseen(m) if m.images else m for m in request.messages]
            )
        live = TextStreamFilter(on_text, request, in_thought=self._opens_thinking)
        async with self._in_flight:
            draft = await self._draft(api, client, request, live)
        message, repairs = parse_reply(draft, request)
        self._opens_thinking |= "unopened_thinking" in repairs
        live.finish(message.content)
        usage = _usage(draft, self._model.price or Price())
        style, rewrites = api.server.style, api.rewrites(request)
        return Reply(message, usage, self._model.name, draft.cut_off, style, repairs, rewrites)

    async def aclose(self) -> None:
        if client := self._http:
            self._http = None
            await client.aclose()

    async def _connect(self) -> tuple[Provider, ModelTransport]:
        model = self._model
        self._http = self._http or ModelTransport(self._config, model)
        if self._api:
            return self._api, self._http
        async with self._probing:
            if not self._api:
                api = await self._probe(self._http)
                sizes = filter(None, (model.context, api.server.context))
                api.server.context = min(sizes, default=None)
                if model.tool_style != "auto":
                    api.server.style = model.tool_style
                self._api = api
        return self._api, self._http

    async def _probe(self, client: ModelTransport, failures: int = 0) -> Provider:
        try:
            return await detect_provider(self._model, client)
        except BROKEN as error:
            raise self._error(ModelHTTPError(0, cause(error)), []) from None
        except ModelHTTPError as fault:
            await self._back_off(fault, failures, [])
        return await self._probe(client, failures + 1)

    async def _back_off(self, fault: ModelHTTPError, failures: int, served: list[str]) -> None:
        """Wait before the next attempt, or raise if there should be none."""
        if not fault.passing or failures >= self._model.retries or _wait(fault, 0) > _LONGEST_WAIT:
            raise self._error(fault, served) from None
        await asyncio.sleep(_wait(fault, failures))

    async def _draft(
        self, api: Provider, client: ModelTransport, request: Request, live: TextStreamFilter
    ) -> StreamAccumulator:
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
            draft = StreamAccumulator(input_tokens=prompt)
            draft.on_text = live.start(draft)
            as_text = request.tools and "calls_as_text" in api.rewrites(request)
            overrun = OverrunDetector(request, draft) if as_text else None
            limit = most if most != max_tokens else 2 * most
            try:
                await stream(api, client, body, draft, limit, overrun)
            except ModelHTTPError as fault:
                if fault.status == 500 and _UNREADABLE.search(fault.text):
                    draft.problem = "the server found its syntax broken"
                    return draft
                if fault.status in (400, 413, 422, 500) and _OVERFLOW.search(fault.text):
                    if not max_tokens:
                        raise ContextOverflow(
                            f"The prompt does not fit the context of {model.name}: {fault.text}"
                        ) from None
                    max_tokens = None
                elif _NO_TOOLS.search(fault.text) and (style, model.tool_style) == (
                    "native",
                    "auto",
                ):
                    server.style, server.refuses_tools = "prompted", server.kind != "ollama"
                    self._report(f"Tools go in the prompt, as the server says: {fault.text}")
                elif simpler := api.without(fault, request):
                    request = simpler
                else:
                    await self._back_off(fault, failures, server.models)
                    failures += 1
            else:
                draft.input_tokens = draft.input_tokens or prompt
                return draft

    def _error(self, fault: ModelHTTPError, served: list[str]) -> ModelError:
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
            hint = did_you_mean(name, served) or f" It serves {', '.join(served[:8])}."
            return ModelError(f"{place} has no model {name!r}.{hint}")
        return ModelError(f"{place} answered {fault.status} for {name!r}: {said}.")


def _unseen(message: Message) -> Message:
    content = f"{message.content}\n[An image is left out: this model cannot read images.]"
    return message.model_copy(update={"content": content, "images": ()})


def _wait(fault: ModelHTTPError, failures: int) -> float:
    asked = 0.0
    with suppress(ValueError):
        asked = parsedate_to_datetime(fault.retry_after).timestamp() - time.time()
    with suppress(ValueError):
        asked = float(fault.retry_after)
    return max(FIRST_WAIT * 2.0**failures * random.uniform(1, 1.5), asked)


def _prompt_tokens(body: bytes, request: Request) -> int:
    images = [len(image.data) for image in chain.from_iterable(map(_IMAGES, request.messages))]
    return estimate_tokens(len(body) - sum(images)) + 1000 * len(images)


def _usage(draft: StreamAccumulator, price: Price) -> Usage:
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
