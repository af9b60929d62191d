"""The server's side of the OpenAI chat format, and the faults that a script can ask of it."""

import json
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field

from mapae.messages import Image, Message, ToolCall, ToolSpec
from mapae.models.base import Reply, Request
from mapae.testing.script import pieces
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
    """The connection breaks after this much of an answer."""

    text: str = ""


@dataclass(frozen=True)
class HttpError:
    status: int
    body: Json = "scripted failure"
    """A message, or the whole JSON body."""
    headers: dict[str, str] = field(default_factory=dict)


def raw_call(name: str, arguments: str) -> Raw:
    """A call whose arguments are this very text, valid or not."""
    return Raw({"tool_calls": [_call("call_raw", name, arguments)]}, "tool_calls")


def _call(id: str, name: str, arguments: str) -> JsonObject:
    return {"id": id, "type": "function", "function": {"name": name, "arguments": arguments}}


def raw(reply: Reply) -> Raw:
    said = reply.message
    message: JsonObject = {"content": said.content}
    if said.reasoning:
        message["reasoning_content"] = said.reasoning
    if said.calls:
        message["tool_calls"] = [_call(c.id, c.name, to_text(c.arguments)) for c in said.calls]
    return Raw(message, "length" if reply.cut_off else "tool_calls" if said.calls else "stop")


def chunks(reply: Raw) -> Iterator[JsonObject]:
    for key in ("reasoning", "reasoning_content", "content"):
        for piece in pieces(reply.message.get(key) or ""):
            yield {"delta": {key: piece}}
    for index, made in enumerate(reply.message.get("tool_calls") or ()):
        yield {"delta": {"tool_calls": [{"index": index, **made}]}}
    yield {"delta": {}, "finish_reason": reply.finish_reason}


def request(body: JsonObject) -> Request:
    names: dict[str, str] = {}
    messages = []
    for sent in body["messages"]:
        functions = {made["id"]: made["function"] for made in sent.get("tool_calls") or ()}
        calls = tuple(
            ToolCall(id=id, name=function["name"], arguments=json.loads(function["arguments"]))
            for id, function in functions.items()
        )
        names |= {made.id: made.name for made in calls}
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
        schema=schema(body),
    )


def schema(body: JsonObject) -> Json:
    return body.get("response_format", {}).get("json_schema", {}).get("schema")
