"""Parses OpenAI chat requests and renders replies, including scripted faults."""

import json
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field

from mapae.messages import Image, Message, ToolCall, ToolSpec
from mapae.models.base import Reply, Request
from mapae.testing.script import stream_chunks
from mapae.values import Json, JsonObject, to_text


@dataclass(frozen=True)
class Raw:
    """An assistant message exactly as the server would send it."""

    message: JsonObject
    finish_reason: str = "stop"


@dataclass(frozen=True)
class Chunks:
    """A stream exactly as the server would send it: each chunk has `delta` and `finish_reason`."""

    chunks: Sequence[JsonObject]


@dataclass(frozen=True)
class Dropped:
    """Breaks the connection after streaming `text`."""

    text: str = ""


@dataclass(frozen=True)
class HttpError:
    """Fails the request with this HTTP status."""

    status: int
    body: Json = "scripted failure"
    """A message, or the whole JSON body."""
    headers: dict[str, str] = field(default_factory=dict)


def raw_call(name: str, arguments: str) -> Raw:
    """Return a tool call whose arguments are exactly this text, even if it is not JSON."""
    return Raw({"tool_calls": [_call("call_raw", name, arguments)]}, "tool_calls")


def _call(id: str, name: str, arguments: str) -> JsonObject:
    return {"id": id, "type": "function", "function": {"name": name, "arguments": arguments}}


def to_raw(reply: Reply) -> Raw:
    scripted = reply.message
    message: JsonObject = {"content": scripted.content}
    if scripted.reasoning:
        message["reasoning_content"] = scripted.reasoning
    if scripted.calls:
        message["tool_calls"] = [_call(c.id, c.name, to_text(c.arguments)) for c in scripted.calls]
    return Raw(message, "length" if reply.cut_off else "tool_calls" if scripted.calls else "stop")


def to_chunks(reply: Raw) -> Iterator[JsonObject]:
    for key in ("reasoning", "reasoning_content", "content"):
        for piece in stream_chunks(reply.message.get(key) or ""):
            yield {"delta": {key: piece}}
    for index, tool_call in enumerate(reply.message.get("tool_calls") or ()):
        yield {"delta": {"tool_calls": [{"index": index, **tool_call}]}}
    yield {"delta": {}, "finish_reason": reply.finish_reason}


def parse_request(body: JsonObject) -> Request:
    names: dict[str, str] = {}
    messages = []
    for sent in body["messages"]:
        functions = {
            tool_call["id"]: tool_call["function"] for tool_call in sent.get("tool_calls") or ()
        }
        calls = tuple(
            ToolCall(id=id, name=function["name"], arguments=json.loads(function["arguments"]))
            for id, function in functions.items()
        )
        names |= {tool_call.id: tool_call.name for tool_call in calls}
        content = sent.get("content") or ""
        parts: list[JsonObject] = [{"text": content}] if isinstance(content, str) else content
        urls = [
            part["image_url"]["url"].partition(";base64,") for part in parts if "image_url" in part
        ]
        messages.append(
            Message(
                role=sent["role"],
                content="".join(part.get("text", "") for part in parts),
                images=tuple(Image(media_type=url[0][5:], data=url[2]) for url in urls),
                reasoning=sent.get("reasoning_content", ""),
                calls=calls,
                call_id=sent.get("tool_call_id", ""),
                tool=names.get(sent.get("tool_call_id", ""), ""),
            )
        )
    choice = body.get("tool_choice")
    return Request(
        messages,
        [ToolSpec(**tool["function"]) for tool in body.get("tools", ())],
        force=choice["function"]["name"] if isinstance(choice, dict) else "",
        schema=_schema(body),
    )


def _schema(body: JsonObject) -> Json:
    return body.get("response_format", {}).get("json_schema", {}).get("schema")
