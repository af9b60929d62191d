"""The client for a chat model behind a URL: sends a request, reads the reply, counts its cost."""

import asyncio
import re
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from operator import attrgetter

from mapae.config import Config
from mapae.config.models import ModelConfig, Price
from mapae.errors import did_you_mean
from mapae.messages import Message, Usage
from mapae.models.base import ModelError, ModelInfo, Reply, Request
from mapae.models.completion import CONTEXT_FULL, ReplyRequest, SilenceTimer
from mapae.models.constrained_decoding import ONLY_CHOICE, allowed_calls, only_possible_call
from mapae.models.parsing.reply import DROPPED_BY_SERVER, parse_reply, with_distinct_ids
from mapae.models.parsing.streaming import TextStreamFilter
from mapae.models.providers.base import (
    Provider,
    ServerCapabilities,
    StreamAccumulator,
)
from mapae.models.providers.detection import detect_provider
from mapae.models.retry import ModelHTTPError, with_retries
from mapae.models.transport import ModelTransport

_IMAGES = attrgetter("images")
_CACHE_WRITE_FACTOR = 1.25  # what Anthropic charges for its five-minute cache


class ServedModel:
    """A `Model` that runs on a server, such as vLLM, llama-server, Ollama or Anthropic's API."""

    def __init__(self, config: Config, model: ModelConfig, report: Callable[[str], None]) -> None:
        self._config, self._model, self._report = config, model, report
        self._in_flight = asyncio.Semaphore(model.concurrency)
        self._detecting = asyncio.Lock()
        self._detection_error: ModelError | None = None
        self._repeating = asyncio.Lock()
        self._transport: ModelTransport | None = None
        self._provider: Provider | None = None
        self._template_opens_thinking = bool(model.thinking) and model.provider == "openai"

    async def prepare(self) -> ModelInfo:
        server = await self.server()
        return ModelInfo(server.context, self._model.name, server.constrains)

    async def server(self) -> ServerCapabilities:
        """Return what has been detected about the server so far."""
        provider, _ = await self._connect()
        return provider.server

    async def complete(self, request: Request, on_text: Callable[[str], None]) -> Reply:
        provider, transport = await self._connect()
        if call := only_possible_call(allowed_calls(request)):
            message = Message(role="assistant", calls=with_distinct_ids([call], request))
            return Reply(message, Usage(), self._model.name, repairs=(ONLY_CHOICE,))
        if not self._model.vision and any(map(_IMAGES, request.messages)):
            messages = [_without_images(m) if m.images else m for m in request.messages]
            request = replace(request, messages=messages)
        text = TextStreamFilter(on_text, request, in_thinking=self._template_opens_thinking)
        usage, repairs = Usage(model_calls=1), tuple[str, ...]()
        while True:  # at most three times: once as usual, then without each of two parsers
            stream = await self._stream(provider, transport, request, text)
            await provider.restore(request, stream, transport)
            message, found = parse_reply(stream, request)
            used = _usage(stream, self._model.price or Price())
            usage += used
            if not (other := provider.second_attempt(request, stream, message)):
                repairs += found
                break
            if request.token_budget is not None:
                request = replace(request, token_budget=request.token_budget - used.output_tokens)
            if other is provider:
                self._report(f"{self._model.name} wrote only reasoning, so `thinking` is now off.")
            else:
                provider, repairs = other, (DROPPED_BY_SERVER,)
        self._template_opens_thinking |= "unopened_thinking" in repairs
        text.finish(message.content)
        style, rewrites = provider.server.style, provider.rewrites(request)
        return Reply(message, usage, self._model.name, stream.cut_off, style, repairs, rewrites)

    async def _stream(
        self,
        provider: Provider,
        transport: ModelTransport,
        request: Request,
        text: TextStreamFilter,
    ) -> StreamAccumulator:
        """Wait for a free slot, then send the request until it works or the retries are used up."""
        timer = SilenceTimer(request, self._model.timeout)
        completion = ReplyRequest(provider, transport, request, text, timer, self._report)
        try:
            async with timer.timeout, self._in_flight:
                timer.start()
                send = partial(self._send, completion)
                return await with_retries(send, self._model.retries)
        except TimeoutError:
            failure = ModelHTTPError(0, "it did not answer in time")
        except ModelHTTPError as error:
            failure = error
        if provider.server.kind == "openai" and failure.status in (401, 403, 404):
            self._provider = None  # the probes may have failed for the same reason
        raise self._explain(failure, provider.server.models)

    async def _send(self, completion: ReplyRequest) -> StreamAccumulator:
        """Send a request. If concurrent ones fill llama-server's context, repeat them in turn."""
        async with self._repeating:
            pass  # a new request waits for those that are being repeated
        try:
            return await completion.send()
        except ModelHTTPError as error:
            if CONTEXT_FULL not in error.text:
                raise
        async with self._repeating:
            return await completion.send()

    async def aclose(self) -> None:
        if transport := self._transport:
            self._transport = None
            await transport.aclose()

    async def _connect(self) -> tuple[Provider, ModelTransport]:
        transport = self._transport = self._transport or ModelTransport(self._config, self._model)
        if self._provider:
            return self._provider, transport
        earlier_error = self._detection_error
        async with self._detecting:
            if self._detection_error is not earlier_error:  # it failed while this request waited
                raise ModelError(str(self._detection_error))
            self._provider = self._provider or await self._detect(transport)
            return self._provider, transport

    async def _detect(self, transport: ModelTransport) -> Provider:
        """Detect the server's capabilities, then apply the config's overrides."""
        model = self._model
        try:
            provider = await detect_provider(model, transport)
        except ModelHTTPError as error:
            self._detection_error = self._explain(error, [])
            raise self._detection_error from None
        server = provider.server
        server.context = min(filter(None, (model.context, server.context)), default=None)
        if model.tool_style != "auto":
            server.style = model.tool_style
        return provider

    def _explain(self, error: ModelHTTPError, served_models: list[str]) -> ModelError:
        """Turn the last failed request into a message for people, without the API key."""
        name, server = self._model.name, f"The model server at {self._model.base_url}"
        detail = error.text[:300].rstrip(".")
        if key := self._model.api_key:
            detail = re.sub(rf"(?<!\w){re.escape(key.get_secret_value())}(?!\w)", "***", detail)
        if not error.status:
            return ModelError(f"{server} cannot be reached: {detail}.")
        if error.status in (401, 403):
            return ModelError(f"{server} refused access ({error.status}): check `api_key`.")
        if CONTEXT_FULL in error.text:
            fix = "Lower `concurrency`, or start llama-server with a larger --ctx-size."
            return ModelError(f"{server} is busy: concurrent requests fill its context. {fix}")
        unknown = error.status == 404 or re.search(r"model.*(not found|not exist|invalid)", detail)
        if unknown and served_models and name not in served_models:
            hint = (
                did_you_mean(name, served_models) or f" It serves {', '.join(served_models[:8])}."
            )
            return ModelError(f"{server} has no model {name!r}.{hint}")
        return ModelError(f"{server} answered {error.status} for {name!r}: {detail}.")


def _without_images(message: Message) -> Message:
    content = f"{message.content}\n[An image is left out: this model cannot read images.]"
    return message.model_copy(update={"content": content, "images": ()})


def _usage(stream: StreamAccumulator, price: Price) -> Usage:
    output_tokens = stream.output_tokens or stream.estimated_tokens
    cached, written = stream.cached_tokens, stream.cache_write_tokens
    write_price = (
        price.input * _CACHE_WRITE_FACTOR if price.cache_write is None else price.cache_write
    )
    cost = (stream.input_tokens - cached - written) * price.input + output_tokens * price.output
    cost += cached * (price.input if price.cached is None else price.cached) + written * write_price
    return Usage(
        input_tokens=stream.input_tokens,
        output_tokens=output_tokens,
        cached_tokens=cached,
        cost=cost / 1e6,
    )
