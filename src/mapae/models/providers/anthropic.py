"""The Anthropic Messages API."""

import re
from dataclasses import replace
from itertools import groupby, islice

from mapae.messages import Message
from mapae.models.base import Request, Rewrite
from mapae.models.portable_schema import BASIC_KEYWORDS, portable_schema
from mapae.models.prompting import cache_by_identity
from mapae.models.providers.anthropic_tools import (
    alias,
    encode_tool,
    parameter_alias,
    restore_names,
)
from mapae.models.providers.base import (
    Provider,
    StreamAccumulator,
    encode,
)
from mapae.models.retry import ModelHTTPError
from mapae.models.transport import ModelTransport
from mapae.values import Json, JsonObject, to_text

_MAX_TOKENS = 16_000  # the API requires a limit
_MIN_THINKING_TOKENS = 1024
_SIGNED_TYPES = ("thinking", "redacted_thinking")
_TEXT_FIELDS = {"text", "thinking", "signature"}
_CUT_OFF_REASONS = ("max_tokens", "model_context_window_exceeded", "schema_enforcement_failed")


class AnthropicProvider(Provider):
    @property
    def url(self) -> str:
        return f"{self.config.base_url}/messages"

    def rewrites(self, request: Request) -> tuple[Rewrite, ...]:
        # The API rejects tool blocks in a request without tools, so write earlier calls as text.
        as_text = not request.tools and any(message.calls for message in request.messages)
        return ("calls_as_text",) if as_text else super().rewrites(request)

    def body(self, request: Request, max_tokens: int | None) -> bytes:
        rendered = self.messages(request)
        tools = request.tools if self.server.style == "native" else ()
        is_vllm = self.server.kind == "vllm"
        # vLLM rejects a request whose prompt and `max_tokens` together exceed the context.
        default = (self.server.context or 0) // 4 if is_vllm else 0
        max_tokens = max_tokens or min(default or _MAX_TOKENS, _MAX_TOKENS)
        thinking: JsonObject | None = {"type": kind} if (kind := self._thinking_type()) else None
        if kind == "enabled":  # the budget must be smaller than `max_tokens`
            max_tokens = max(max_tokens, 2 * _MIN_THINKING_TOKENS)
            thinking = {"type": kind, "budget_tokens": max_tokens // 2}
        fields: JsonObject = {
            "model": self.config.name,
            "max_tokens": max_tokens,
            "stream": True,
            "cache_control": {"type": "ephemeral"},
            "thinking": thinking,
            "chat_template_kwargs": self.template_options() if is_vllm else None,
        }
        if system := "\n\n".join(m.content for m in rendered if m.role == "system").strip():
            fields["system"] = system
        if request.force in (tool.name for tool in tools) and not self.config.thinking:
            fields["tool_choice"] = {"type": "tool", "name": alias(request.force)}
        if request.schema:
            schema = _forbid_extra_fields(portable_schema(request.schema, BASIC_KEYWORDS))
            fields["output_config"] = {"format": {"type": "json_schema", "schema": schema}}
        turns = []
        non_empty = (
            message for message in rendered if message.role != "system" and _encode_blocks(message)
        )
        for from_model, group in groupby(non_empty, lambda message: message.role == "assistant"):
            results_first = sorted(group, key=lambda message: message.role != "tool")
            role = b"assistant" if from_model else b"user"
            blocks = b", ".join(map(_encode_blocks, results_first))
            turns.append(b'{"role": "%s", "content": [%s]}' % (role, blocks))
        return self.build_body(fields, tools=[encode_tool(tool) for tool in tools], messages=turns)

    def _thinking_type(self) -> str:
        """Return the first `thinking.type` that fits the config and that the model may accept."""
        if self.config.thinking is None:
            return ""
        wanted = ("adaptive", "enabled") if self.config.thinking else ("disabled", "between_tools")
        return next((kind for kind in wanted if kind in self.server.thinking_types), "")

    def simplify(self, request: Request, error: ModelHTTPError) -> Request | None:
        if error.status != 400:
            return None
        if request.force and "tool_choice" in error.text:  # the newest models reject it
            return replace(request, force="")
        if request.schema and re.search("schema|output_config", error.text):
            return replace(request, schema=None)
        types = self.server.thinking_types
        if re.search(r"thinking\.type|thinking is not supported", error.text):
            # The message names the rejected type first, and may then suggest another.
            named = re.search("adaptive|enabled|disabled|between_tools", error.text)
            rejected = named[0] if named else self._thinking_type()
            self.server.thinking_types = tuple(kind for kind in types if kind != rejected)
            if rejected in types:
                return request
        # A thinking block's signature is invalid if earlier messages changed, as in a compaction.
        if "thinking" in error.text and any(message.signed_blocks for message in request.messages):
            unsigned = [m.model_copy(update={"signed_blocks": ()}) for m in request.messages]
            return replace(request, messages=unsigned)
        return None

    def add_event(self, event: JsonObject, stream: StreamAccumulator) -> None:
        delta = event.get("delta") or {}
        match event.get("type"):
            case "message_start":
                _add_input_usage(event["message"].get("usage") or {}, stream)
            case "content_block_start":
                _start_block(event["index"], event["content_block"], stream)
            case "content_block_delta" if "partial_json" in delta:
                stream.add(stream.open_calls[event["index"]].arguments, delta["partial_json"])
            case "content_block_delta":
                _add_to_block(event["index"], delta, stream)
            case "message_delta":
                _finish(delta.get("stop_reason"), event, stream)
            case "message":
                for index, block in enumerate(event["content"]):
                    _start_block(index, block, stream)
                _finish(event.get("stop_reason"), event, stream)

    async def restore(
        self, request: Request, stream: StreamAccumulator, transport: ModelTransport
    ) -> None:
        restore_names(stream.calls, request.tools)
        blocks = [
            {key: "".join(value) if key in _TEXT_FIELDS else value for key, value in block.items()}
            for block in stream.blocks.values()
        ]
        if any(block["type"] in _SIGNED_TYPES for block in blocks):
            stream.signed_blocks = _with_placeholders(blocks)


def _start_block(index: int, block: JsonObject, stream: StreamAccumulator) -> None:
    if block["type"] == "tool_use":
        call = stream.open_call(index, block["id"], block["name"])
        stream.add(call.arguments, to_text(block.get("input") or ""))
    stream.blocks[index] = {key: [] if key in _TEXT_FIELDS else block[key] for key in block}
    _add_to_block(index, block, stream)


def _add_to_block(index: int, delta: JsonObject, stream: StreamAccumulator) -> None:
    stream.add(stream.reasoning, delta.get("thinking"))
    stream.add(stream.text, delta.get("text"))
    block = stream.blocks.setdefault(index, {"type": "text"})
    for key in delta.keys() & _TEXT_FIELDS:
        block.setdefault(key, []).append(str(delta[key] or ""))


def _with_placeholders(blocks: list[JsonObject]) -> list[JsonObject]:
    """Keep the signed blocks, and only the places of the text and calls between them.

    The message holds the text and the calls, so that they are stored once, and masked.
    """
    text = "".join(block.get("text", "") for block in blocks)
    edges = {"before": text[: len(text) - len(text.lstrip())], "after": text[len(text.rstrip()) :]}
    kept: list[JsonObject] = []
    for block in blocks:
        if block["type"] in _SIGNED_TYPES:
            kept.append(block)
        elif block["type"] == "text":
            kept.append({"type": "text", "length": len(block.get("text", "")), **edges})
        elif block["type"] == "tool_use":
            kept.append({"type": "tool_use"})
    return kept


def _finish(reason: str | None, event: JsonObject, stream: StreamAccumulator) -> None:
    if reason == "refusal":
        raise ModelHTTPError(200, "the model declined the request")
    stream.finished, stream.cut_off = True, reason in _CUT_OFF_REASONS
    _add_input_usage(event.get("usage") or {}, stream)
    stream.output_tokens = (event.get("usage") or {}).get("output_tokens") or 0


def _add_input_usage(usage: JsonObject, stream: StreamAccumulator) -> None:
    """Update the counts that this event has. The API's `input_tokens` leaves out the cache's."""
    uncached = stream.input_tokens - stream.cached_tokens - stream.cache_write_tokens
    uncached = usage.get("input_tokens") or uncached
    stream.cached_tokens = usage.get("cache_read_input_tokens") or stream.cached_tokens
    stream.cache_write_tokens = (
        usage.get("cache_creation_input_tokens") or stream.cache_write_tokens
    )
    stream.input_tokens = uncached + stream.cached_tokens + stream.cache_write_tokens


def _forbid_extra_fields(schema: Json) -> Json:
    if isinstance(schema, list):
        return [_forbid_extra_fields(part) for part in schema]
    closed = schema | {
        key: _forbid_extra_fields(schema[key]) for key in schema.keys() & {"items", "anyOf"}
    }
    if "properties" in schema:
        fields = {name: _forbid_extra_fields(part) for name, part in schema["properties"].items()}
        closed |= {"properties": fields, "additionalProperties": False}
    return closed


@cache_by_identity
def _encode_blocks(message: Message) -> bytes:
    """Encode a message's content blocks, separated by commas and without the list's brackets."""
    blocks: list[JsonObject] = [
        {"type": "image", "source": {"type": "base64", **image.model_dump()}}
        for image in message.images
    ]
    blocks += _in_original_order(message)
    if message.role == "tool":
        result = {"tool_use_id": alias(message.call_id), "is_error": message.is_error}
        blocks = [
            {
                "type": "tool_result",
                **result,
                "content": blocks if message.images else message.content,
            }
        ]
    is_empty = all(block["type"] in _SIGNED_TYPES for block in blocks)
    return b"" if is_empty else encode(blocks)[1:-1]


def _in_original_order(message: Message) -> list[JsonObject]:
    """Return the text, calls and signed blocks, each in the place where the model wrote it."""
    calls = (
        {
            "type": "tool_use",
            "id": alias(call.id),
            "name": alias(call.name),
            "input": {parameter_alias(key): value for key, value in call.arguments.items()},
        }
        for call in message.calls
    )
    texts = [block for block in message.signed_blocks if block["type"] == "text"]
    text = texts[0]["before"] + message.content + texts[0]["after"] if texts else message.content
    blocks: list[JsonObject] = []
    for block in message.signed_blocks:
        if block["type"] == "text":
            end = len(text) if block is texts[-1] else block["length"]
            blocks.append({"type": "text", "text": text[:end]})
            text = text[end:]
        else:
            blocks += islice(calls, 1) if block["type"] == "tool_use" else [block]
    blocks += [{"type": "text", "text": text}, *calls]
    # The API rejects a blank text block.
    return [block for block in blocks if block["type"] != "text" or block["text"].strip()]
