"""The client for a chat model behind a URL: sends a request, reads the reply, counts its cost."""

import asyncio
import json
import re
from collections.abc import Callable
from contextlib import aclosing
from dataclasses import replace
from functools import partial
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
    Provider,
    ServerCapabilities,
    StreamAccumulator,
    estimate_tokens,
)
from mapae.models.providers.detection import detect_provider
from mapae.models.retry import ModelHTTPError, with_retries
from mapae.models.transport import ModelTransport

_MAX_REPLY_TOKENS = 500_000
_TOKENS_PER_IMAGE = 1000
_IMAGES = attrgetter("images")

# Servers report these conditions only in the text of their errors.
_CONTEXT_OVERFLOW = re.compile(
    r"maximum context length|context (size|length|window)|prompt is too long|maximum model length"
    r"|context limit",
    re.I,
)
_TOOLS_UNSUPPORTED = re.compile(
    r"does not support tools|--enable-auto-tool-choice|--tool-call-parser|--jinja"
)
_MALFORMED_CALL = re.compile(
    r"pars(e|ing) (tool call|input at pos)|does not match the expected", re.I
)


class ServedModel:
    """A `Model` that runs on a server, such as vLLM, llama-server, Ollama or Anthropic's API."""

    def __init__(self, config: Config, model: ModelConfig, report: Callable[[str], None]) -> None:
        self._config, self._model, self._report = config, model, report
        self._in_flight = asyncio.Semaphore(model.concurrency)
        self._detecting = asyncio.Lock()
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
        completion = _Completion(provider, transport, request, text, self._report)
        try:
            async with self._in_flight:
                stream = await with_retries(completion.send, self._model.retries)
        except ModelHTTPError as error:
            raise self._explain(error, provider.server.models) from None
        message, repairs = parse_reply(stream, request)
        self._template_opens_thinking |= "unopened_thinking" in repairs
        text.finish(message.content)
        usage = _usage(stream, self._model.price or Price())
        style, rewrites = provider.server.style, provider.rewrites(request)
        return Reply(message, usage, self._model.name, stream.cut_off, style, repairs, rewrites)

    async def aclose(self) -> None:
        if transport := self._transport:
            self._transport = None
            await transport.aclose()

    async def _connect(self) -> tuple[Provider, ModelTransport]:
        transport = self._transport = self._transport or ModelTransport(self._config, self._model)
        if self._provider:
            return self._provider, transport
        async with self._detecting:
            self._provider = self._provider or await self._detect(transport)
            return self._provider, transport

    async def _detect(self, transport: ModelTransport) -> Provider:
        """Detect the server's capabilities, then apply the config's overrides."""
        model = self._model
        detect = partial(detect_provider, model, transport)
        try:
            provider = await with_retries(detect, model.retries, retry_connection_errors=False)
        except ModelHTTPError as error:
            raise self._explain(error, []) from None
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
        unknown = error.status == 404 or re.search(r"model.*(not found|not exist|invalid)", detail)
        if unknown and served_models and name not in served_models:
            hint = (
                did_you_mean(name, served_models) or f" It serves {', '.join(served_models[:8])}."
            )
            return ModelError(f"{server} has no model {name!r}.{hint}")
        return ModelError(f"{server} answered {error.status} for {name!r}: {detail}.")


class _Completion:
    """One request for a reply. It drops the features that the server rejects, for all retries."""

    def __init__(
        self,
        provider: Provider,
        transport: ModelTransport,
        request: Request,
        text: TextStreamFilter,
        report: Callable[[str], None],
    ) -> None:
        self._provider, self._transport, self._request = provider, transport, request
        self._text, self._report = text, report
        self._max_tokens = provider.config.max_tokens
        limits = (request.token_budget, self._max_tokens, _MAX_REPLY_TOKENS)
        self._token_limit = min(limit for limit in limits if limit is not None)

    async def send(self) -> StreamAccumulator:
        """Send the request and read the reply. Raises `ModelHTTPError` if adapting cannot help."""
        server = self._provider.server
        while True:
            body, style = self._provider.body(self._request, self._max_tokens), server.style
            prompt = _estimate_prompt_tokens(body, self._request)
            if self._max_tokens and server.context and prompt + self._max_tokens > server.context:
                self._max_tokens = None  # vLLM would reject it; `_read` still enforces the limit
                continue
            stream = StreamAccumulator(input_tokens=prompt)
            stream.on_text = self._text.start(stream)
            try:
                await self._read(body, stream)
            except ModelHTTPError as error:
                if error.status == 500 and _MALFORMED_CALL.search(error.text):
                    stream.problem = "the server found its syntax broken"
                    return stream
                if not self._adapt(error, style):
                    raise
            else:
                stream.input_tokens = stream.input_tokens or prompt
                return stream

    def _adapt(self, error: ModelHTTPError, sent_style: str) -> bool:
        """Change the request to avoid this error, and return whether that was possible."""
        model, server = self._provider.config, self._provider.server
        may_switch_style = sent_style == "native" and model.tool_style == "auto"
        if error.status in (400, 413, 422, 500) and _CONTEXT_OVERFLOW.search(error.text):
            if not self._max_tokens:
                raise ContextOverflow(
                    f"The prompt does not fit the context of {model.name}: {error.text}"
                ) from None
            self._max_tokens = None
        elif may_switch_style and _TOOLS_UNSUPPORTED.search(error.text):
            server.style, server.refuses_tools = "prompted", server.kind != "ollama"
            self._report(f"Tools go in the prompt, as the server says: {error.text}")
        elif simpler := self._provider.simplify(self._request, error):
            self._request = simpler
        else:
            return False
        return True

    async def _read(self, body: bytes, stream: StreamAccumulator) -> None:
        """Fill `stream` from the reply. Disconnect if it gets too long or runs past its calls."""
        provider, request = self._provider, self._request
        calls_are_text = request.tools and "calls_as_text" in provider.rewrites(request)
        overrun = OverrunDetector(request, stream) if calls_are_text else None
        # Our count is an estimate, so leave room when the server enforces the same limit.
        limit = self._token_limit * (2 if self._token_limit == self._max_tokens else 1)
        # llama-server drops the connection after a stream, which would fail the next request.
        keep_alive = provider.server.kind != "llama.cpp"
        events = self._transport.stream(provider.url, body, keep_alive=keep_alive)
        try:
            async with aclosing(events):
                async for data in events:
                    _add_event(provider, data, stream)
                    if overrun and overrun.trim():
                        stream.cut_off = False
                        return
                    if stream.estimated_tokens > limit and not stream.finished:
                        stream.cut_off = True
                        return
        except ModelHTTPError as error:
            if error.status or not stream.finished:  # a disconnect after the end is harmless
                raise
        if not stream.finished:
            raise ModelHTTPError(0, "its reply broke off")


def _add_event(provider: Provider, data: bytes, stream: StreamAccumulator) -> None:
    if data == b"[DONE]":
        stream.finished = True
    elif data:
        try:
            event = json.loads(data.decode(errors="replace"))
            if event.get("error"):
                raise ModelHTTPError.from_event(event)
            provider.add_event(event, stream)
        except (ValueError, TypeError, AttributeError, LookupError, RecursionError):
            raise ModelHTTPError(502, "what it sent is not a model's reply; check `url`") from None


def _without_images(message: Message) -> Message:
    content = f"{message.content}\n[An image is left out: this model cannot read images.]"
    return message.model_copy(update={"content": content, "images": ()})


def _estimate_prompt_tokens(body: bytes, request: Request) -> int:
    sizes = [len(image.data) for image in chain.from_iterable(map(_IMAGES, request.messages))]
    return estimate_tokens(len(body) - sum(sizes)) + _TOKENS_PER_IMAGE * len(sizes)


def _usage(stream: StreamAccumulator, price: Price) -> Usage:
    output_tokens = stream.output_tokens or stream.estimated_tokens
    cached = stream.cached_tokens
    cost = (stream.input_tokens - cached) * price.input + output_tokens * price.output
    cost += cached * (price.input if price.cached is None else price.cached)
    return Usage(
        input_tokens=stream.input_tokens,
        output_tokens=output_tokens,
        cached_tokens=cached,
        cost=cost / 1e6,
        model_calls=1,
    )
