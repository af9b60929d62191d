"""The Anthropic Messages API."""

import re
from dataclasses import replace
from itertools import groupby

from mapae.messages import Message, ToolSpec
from mapae.models.base import Request, Rewrite
from mapae.models.portable_schema import BASIC_KEYWORDS, EXTENDED_KEYWORDS, portable_schema
from mapae.models.prompting import cache_by_identity, render_tool
from mapae.models.providers.base import (
    Provider,
    StreamAccumulator,
    build_body,
    encode,
)
from mapae.models.retry import ModelHTTPError
from mapae.values import Json, JsonObject, to_text

_MAX_TOKENS = 16_000  # the API requires a limit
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
        fields: JsonObject = {
            "model": self.config.name,
            "max_tokens": max_tokens or _MAX_TOKENS,
            "stream": True,
            "cache_control": {"type": "ephemeral"},
            "thinking": {"type": "adaptive"} if self.config.thinking else None,
        }
        if system := "\n\n".join(m.content for m in rendered if m.role == "system").strip():
            fields["system"] = system
        if request.force in (tool.name for tool in tools) and not self.config.thinking:
            fields["tool_choice"] = {"type": "tool", "name": _identifier(request.force)}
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
        return build_body(fields, tools=[_encode_tool(tool) for tool in tools], messages=turns)

    def simplify(self, request: Request, error: ModelHTTPError) -> Request | None:
        if error.status != 400:
            return None
        if request.force and "tool_choice" in error.text:  # the newest models reject it
            return replace(request, force="")
        if request.schema and re.search("schema|output_config", error.text):
            return replace(request, schema=None)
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
                stream.add(stream.text, delta.get("text"))
                stream.add(stream.reasoning, delta.get("thinking"))
                for key in delta.keys() & {"thinking", "signature"}:
                    block = stream.signed_blocks[-1]
                    block[key] = block.get(key, "") + delta[key]
            case "message_delta":
                _finish(delta.get("stop_reason"), event, stream)
            case "message":
                for index, block in enumerate(event["content"]):
                    _start_block(index, block, stream)
                _finish(event.get("stop_reason"), event, stream)


def _start_block(index: int, block: JsonObject, stream: StreamAccumulator) -> None:
    if block["type"] == "tool_use":
        call = stream.open_call(index, block["id"], block["name"])
        stream.add(call.arguments, to_text(block.get("input") or ""))
    elif block["type"] in ("thinking", "redacted_thinking"):
        stream.signed_blocks.append(block)
    stream.add(stream.reasoning, block.get("thinking"))
    stream.add(stream.text, block.get("text"))


def _finish(reason: str | None, event: JsonObject, stream: StreamAccumulator) -> None:
    if reason == "refusal":
        raise ModelHTTPError(200, "the model declined the request")
    stream.finished, stream.cut_off = True, reason in _CUT_OFF_REASONS
    _add_input_usage(event.get("usage") or {}, stream)
    stream.output_tokens = (event.get("usage") or {}).get("output_tokens") or 0


def _add_input_usage(usage: JsonObject, stream: StreamAccumulator) -> None:
    cached = usage.get("cache_read_input_tokens") or 0
    total = (
        cached + (usage.get("cache_creation_input_tokens") or 0) + (usage.get("input_tokens") or 0)
    )
    if total:
        stream.input_tokens, stream.cached_tokens = total, cached


def _identifier(name: str) -> str:
    """Reduce a tool name or call id to the characters and length that the API accepts."""
    return re.sub(r"[^A-Za-z0-9_-]", "_", name)[:128]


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
def _encode_tool(tool: ToolSpec) -> bytes:
    rendered = render_tool(tool, EXTENDED_KEYWORDS)
    named = {"name": _identifier(tool.name), "description": rendered["description"]}
    return encode(named | {"input_schema": rendered["parameters"]})


@cache_by_identity
def _encode_blocks(message: Message) -> bytes:
    """Encode a message's content blocks, separated by commas and without the list's brackets."""
    blocks: list[JsonObject] = [
        {"type": "image", "source": {"type": "base64", **image.model_dump()}}
        for image in message.images
    ]
    if message.content.strip():  # the API refuses a blank text block
        blocks.append({"type": "text", "text": message.content})
    if message.role == "tool":
        result = {"tool_use_id": _identifier(message.call_id), "is_error": message.is_error}
        blocks = [
            {
                "type": "tool_result",
                **result,
                "content": blocks if message.images else message.content,
            }
        ]
    for call in message.calls:
        named = {"id": _identifier(call.id), "name": _identifier(call.name)}
        blocks.append({"type": "tool_use", **named, "input": call.arguments})
    return encode([*message.signed_blocks, *blocks])[1:-1] if blocks else b""
