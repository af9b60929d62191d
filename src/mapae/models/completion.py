"""Sends one request for a reply, and reads the stream within the limits of time and size."""

import asyncio
import json
import re
from collections.abc import Callable
from contextlib import aclosing
from itertools import chain
from math import inf
from operator import attrgetter

from mapae.models.base import ContextOverflow, Request
from mapae.models.parsing.reply import MAX_CALLS
from mapae.models.parsing.streaming import OverrunDetector, TextStreamFilter
from mapae.models.providers.base import (
    Provider,
    StreamAccumulator,
    estimate_tokens,
)
from mapae.models.retry import ModelHTTPError
from mapae.models.transport import ModelTransport

_MAX_REPLY_TOKENS = 500_000
_MAX_STREAM_BYTES = 64_000_000
_SECONDS_AFTER_FINISH = 3  # for the event with the usage
_SECONDS_AFTER_DONE = 0.05  # for the end of the body, which lets the connection be used again
_DONE = b"[DONE]"
_TOKENS_PER_IMAGE = 1000
_IMAGES = attrgetter("images")

# Servers report these conditions only in the text of their errors.
CONTEXT_FULL = "Context size has been exceeded"
"""llama-server's error for all running requests when together they fill its shared context."""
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


class SilenceTimer:
    """Gives up on a model that writes nothing, early enough for its fallbacks to reply.

    Retries and keep-alives do not restart it. Without a fallback it never expires.
    """

    def __init__(self, request: Request, timeout: float) -> None:
        self._loop = asyncio.get_running_loop()
        share = request.seconds_left / (request.fallbacks + 1)
        self._seconds = min(share, timeout) if request.fallbacks else None
        self.timeout = asyncio.timeout(share if request.fallbacks and share < inf else None)

    def start(self) -> None:
        """Note that the request has left the queue, where it used part of its share of the time."""
        if self._seconds is not None:
            deadline = self._loop.time() + self._seconds
            self.timeout.reschedule(min(deadline, self.timeout.when() or inf))

    def restart(self) -> None:
        if self._seconds is not None and not self.timeout.expired():
            self.timeout.reschedule(self._loop.time() + self._seconds)

    def stop(self) -> None:
        if not self.timeout.expired():
            self.timeout.reschedule(None)


class ReplyRequest:
    """One request for a reply. It drops the features that the server rejects, for all retries."""

    def __init__(
        self,
        provider: Provider,
        transport: ModelTransport,
        request: Request,
        text: TextStreamFilter,
        timer: SilenceTimer,
        report: Callable[[str], None],
    ) -> None:
        self._provider, self._transport, self._request = provider, transport, request
        self._text, self._timer, self._report = text, timer, report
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
            stream = StreamAccumulator()
            stream.on_text = self._text.start(stream)
            try:
                await self._read(body, stream)
            except ModelHTTPError as error:
                if error.status == 500 and _MALFORMED_CALL.search(error.text):
                    stream.problem = "the server found its syntax broken"
                elif self._adapt(error, style):
                    continue
                else:
                    raise
            stream.input_tokens = stream.input_tokens or prompt
            return stream

    def _adapt(self, error: ModelHTTPError, sent_style: str) -> bool:
        """Change the request to avoid this error, and return whether that was possible."""
        model, server = self._provider.config, self._provider.server
        may_switch_style = sent_style == "native" and model.tool_style == "auto"
        if CONTEXT_FULL in error.text:
            return False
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
        received, tokens, is_done = 0, 0, False
        try:
            # A server or its proxy may keep the connection open after the reply has ended.
            async with aclosing(events), asyncio.timeout(None) as closing:
                async for data in events:
                    if is_done:
                        return
                    is_done = data == _DONE
                    was_finished, received = stream.finished, received + len(data)
                    _add_event(provider, data, stream)
                    if overrun and overrun.trim():
                        stream.cut_off, stream.token_ids = False, []
                        return
                    has_grown, tokens = stream.estimated_tokens > tokens, stream.estimated_tokens
                    if stream.finished and (has_grown or not was_finished or is_done):
                        self._timer.stop()
                        wait = _SECONDS_AFTER_DONE if is_done else _SECONDS_AFTER_FINISH
                        closing.reschedule(asyncio.get_running_loop().time() + wait)
                    elif has_grown:
                        self._timer.restart()
                    just_finished = stream.finished and not was_finished
                    if (
                        (has_grown and tokens > limit and not just_finished)
                        or len(stream.calls) > MAX_CALLS
                        or received > _MAX_STREAM_BYTES
                    ):
                        stream.cut_off = True
                        return
        except TimeoutError:
            pass
        except ModelHTTPError as error:
            if error.status or not stream.finished:  # a disconnect after the end is harmless
                raise
        if not stream.finished:
            raise ModelHTTPError(0, "its reply broke off")


def _add_event(provider: Provider, data: bytes, stream: StreamAccumulator) -> None:
    if data == _DONE:
        stream.finished = True
    elif data:
        try:
            event = json.loads(data.decode(errors="replace"))
            if event.get("error"):
                raise ModelHTTPError.from_event(event)
            provider.add_event(event, stream)
        except (ValueError, TypeError, AttributeError, LookupError, RecursionError):
            raise ModelHTTPError(502, "what it sent is not a model's reply; check `url`") from None


def _estimate_prompt_tokens(body: bytes, request: Request) -> int:
    sizes = [len(image.data) for image in chain.from_iterable(map(_IMAGES, request.messages))]
    return estimate_tokens(len(body) - sum(sizes)) + _TOKENS_PER_IMAGE * len(sizes)
