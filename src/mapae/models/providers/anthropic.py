"""The Anthropic Messages API."""

import re
from dataclasses import replace
from itertools import groupby

from mapae.messages import Message, ToolSpec
from mapae.models.base import Request, Rewrite
from mapae.models.portable_schema import BASIC_KEYWORDS, EXTENDED_KEYWORDS, portable_schema
from mapae.models.prompting import cache_by_identity, render_tool
from mapae.models.providers.base import (
    ModelHTTPError,
    Provider,
    StreamAccumulator,
    build_body,
    encode,
)
from mapae.values import Json, JsonObject, to_text

_MAX_TOKENS = 16_000  # the API wants a number
_CUT_OFF = ("max_tokens", "model_context_window_exceeded", "schema_enforcement_failed")


class AnthropicProvider(Provider):
    @property
    def url(self) -> str:
        return f"{self.config.base_url}/messages"

    def rewrites(self, request: Request) -> tuple[Rewrite, ...]:
        # Tool blocks need their tools, so a pass without tools tells earlier calls as text.
        told = not request.tools and any(message.calls for message in request.messages)
        return ("calls_as_text",) if told else super().rewrites(request)

    def body(self, request: Request, max_tokens: int | None) -> bytes:
        seen = self.seen(request)
        tools = request.tools if self.server.style == "native" else ()
        fields: JsonObject = {
            "model": self.config.name,
            "max_tokens": max_tokens or _MAX_TOKENS,
            "stream": True,
            "cache_control": {"type": "ephemeral"},
            "thinking": {"type": "adaptive"} if self.config.thinking else None,
        }
        if system := "\n\n".join(m.content for m in seen if m.role == "system").strip():
            fields["system"] = system
        if request.force in (tool.name for tool in tools) and not self.config.thinking:
            fields["tool_choice"] = {"type": "tool", "name": _identifier(request.force)}
        if request.schema:
            schema = _closed(portable_schema(request.schema, BASIC_KEYWORDS))
            fields["output_config"] = {"format": {"type": "json_schema", "schema": schema}}
        turns = []
        said = (message for message in seen if message.role != "system" and _blocks(message))
        for from_model, group in groupby(said, lambda message: message.role == "assistant"):
            results_first = sorted(group, key=lambda message: message.role != "tool")
            role = b"assistant" if from_model else b"user"
            blocks = b", ".join(map(_blocks, results_first))
            turns.append(b'{"role": "%s", "content": [%s]}' % (role, blocks))
        return build_body(fields, tools=[_tool(tool) for tool in tools], messages=turns)

    def without(self, fault: ModelHTTPError, request: Request) -> Request | None:
        if fault.status != 400:
            return None
        if request.force and "tool_choice" in fault.text:  # the newest models are never forced
            return replace(request, force="")
        if request.schema and re.search("schema|output_config", fault.text):
            return replace(request, schema=None)
        # Signed thinking is void once anything before it has changed, as after a compaction.
        if "thinking" in fault.text and any(message.signed_blocks for message in request.messages):
            unsigned = [m.model_copy(update={"signed_blocks": ()}) for m in request.messages]
            return replace(request, messages=unsigned)
        return None

    def take(self, event: JsonObject, draft: StreamAccumulator) -> None:
        delta = event.get("delta") or {}
        match event.get("type"):
            case "message_start":
                _count(event["message"].get("usage") or {}, draft)
            case "content_block_start":
                _open(event["index"], event["content_block"], draft)
            case "content_block_delta" if "partial_json" in delta:
                draft.add(draft.open_calls[event["index"]].arguments, delta["partial_json"])
            case "content_block_delta":
                draft.add(draft.text, delta.get("text"))
                draft.add(draft.reasoning, delta.get("thinking"))
                for key in delta.keys() & {"thinking", "signature"}:
                    block = draft.signed_blocks[-1]
                    block[key] = block.get(key, "") + delta[key]
            case "message_delta":
                _stop(delta.get("stop_reason"), event, draft)
            case "message":
                for index, block in enumerate(event["content"]):
                    _open(index, block, draft)
                _stop(event.get("stop_reason"), event, draft)


def _open(index: int, block: JsonObject, draft: StreamAccumulator) -> None:
    if block["type"] == "tool_use":
        call = draft.open_call(index, block["id"], block["name"])
        draft.add(call.arguments, to_text(block.get("input") or ""))
    elif block["type"] in ("thinking", "redacted_thinking"):
        draft.signed_blocks.append(block)
    draft.add(draft.reasoning, block.get("thinking"))
    draft.add(draft.text, block.get("text"))


def _stop(reason: str | None, event: JsonObject, draft: StreamAccumulator) -> None:
    if reason == "refusal":
        raise ModelHTTPError(200, "the model declined the request")
    draft.finished, draft.cut_off = True, reason in _CUT_OFF
    _count(event.get("usage") or {}, draft)
    draft.output_tokens = (event.get("usage") or {}).get("output_tokens") or 0


def _count(usage: JsonObject, draft: StreamAccumulator) -> None:
    cached = usage.get("cache_read_input_tokens") or 0
    total = (
        cached + (usage.get("cache_creation_input_tokens") or 0) + (usage.get("input_tokens") or 0)
    )
    if total:
        draft.input_tokens, draft.cached_tokens = total, cached


def _identifier(name: str) -> str:
    return re.sub(r"[^A-Za-z0-9_-]", "_", name)[:128]


def _closed(schema: Json) -> Json:
    if isinstance(schema, list):
        return [_closed(part) for part in schema]
    closed = schema | {key: _closed(schema[key]) for key in schema.keys() & {"items", "anyOf"}}
    if "properties" in schema:
        fields = {name: _closed(part) for name, part in schema["properties"].items()}
        closed |= {"properties": fields, "additionalProperties": False}
    return closed


@cache_by_identity
def _tool(tool: ToolSpec) -> bytes:
    seen = render_tool(tool, EXTENDED_KEYWORDS)
    named = {"name": _identifier(tool.name), "description": seen["description"]}
    return encode(named | {"input_schema": seen["parameters"]})


@cache_by_identity
def _blocks(message: Message) -> bytes:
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
