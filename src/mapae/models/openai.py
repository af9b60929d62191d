"""The OpenAI chat format, as vLLM, llama.cpp, SGLang and mlx-lm speak it."""

from mapae.messages import Message, ToolSpec
from mapae.models.api import Api, assemble, encode, reply_schema
from mapae.models.base import Request
from mapae.models.draft import Draft
from mapae.models.memo import remembered
from mapae.models.prompting import as_seen, described
from mapae.models.schemas import BOUNDED, Keywords
from mapae.values import Json, JsonObject, to_text


class OpenAI(Api):
    @property
    def url(self) -> str:
        return f"{self.config.base_url}/chat/completions"

    def body(self, request: Request, max_tokens: int | None) -> bytes:
        config, style = self.config, self.server.style
        tools = request.tools if style == "native" else ()
        fields: JsonObject = {
            "model": config.name,
            "stream": True,
            "stream_options": {"include_usage": True},
            "temperature": config.temperature,
            "max_tokens": max_tokens,
        }
        if config.thinking is not None:
            fields["chat_template_kwargs"] = {"enable_thinking": config.thinking}
        if forced := [tool for tool in tools if request.force == tool.name]:
            if self.server.kind == "llama.cpp":  # it reads a named choice as "auto"
                tools, fields["tool_choice"] = forced, "required"
            else:
                fields["tool_choice"] = {"type": "function", "function": {"name": request.force}}
        elif schema := reply_schema(request):
            wanted = {"name": "reply", "schema": schema}
            fields["response_format"] = {"type": "json_schema", "json_schema": wanted}
        return assemble(
            fields,
            tools=[function(tool, BOUNDED) for tool in tools],
            messages=[_message(seen) for seen in as_seen(request.messages, request.tools, style)],
        )

    def take(self, event: JsonObject, draft: Draft) -> None:
        if usage := event.get("usage"):
            draft.input_tokens = usage.get("prompt_tokens") or 0
            draft.output_tokens = usage.get("completion_tokens") or 0
            draft.cached_tokens = (usage.get("prompt_tokens_details") or {}).get(
                "cached_tokens"
            ) or 0
        for choice in event.get("choices") or ():
            whole = choice.get("message")
            delta = choice.get("delta") or whole or {}
            draft.add(draft.reasoning, delta.get("reasoning_content") or delta.get("reasoning"))
            draft.add(draft.text, _text(delta.get("content") or delta.get("refusal")))
            for piece in delta.get("tool_calls") or ():
                take_call(piece, draft, whole=delta is whole)
            if choice.get("finish_reason") or delta is whole:
                draft.finished = True
                draft.cut_off |= choice.get("finish_reason") in (
                    "length",
                    "abort",
                    "content_filter",
                )


def take_call(piece: JsonObject, draft: Draft, *, whole: bool) -> None:
    """Servers omit the index, hold it at zero, repeat the name, and repeat or omit the id."""
    part = piece.get("function") or {}
    index, id, name = piece.get("index"), piece.get("id") or "", part.get("name") or ""
    arguments = "" if part.get("arguments") is None else to_text(part["arguments"])
    call = draft.open_calls.get(index) or (draft.calls[-1] if draft.calls and not name else None)
    if call and name and call.name and not whole:
        if id and call.id and id != call.id:
            whole = True
        elif call.arguments:
            follows = call.arguments[-1].rstrip().endswith("}") and arguments[:1] in ("", "{")
            whole = name != call.name or (index is None and follows)
        elif name != call.name:
            whole = bool(arguments)
            name = name if whole or name.startswith(call.name) else call.name + name
    if whole or not call or (id and not name and index not in draft.open_calls and id != call.id):
        call = draft.open_call(index)
    call.id, call.name = call.id or id, name or call.name
    draft.add(call.arguments, arguments)


@remembered
def function(tool: ToolSpec, keywords: Keywords) -> bytes:
    return encode({"type": "function", "function": described(tool, keywords)})


def _text(content: Json) -> str | None:
    if isinstance(content, list):
        return "".join(part.get("text") or "" for part in content)
    return None if content is None else to_text(content)


@remembered
def _message(message: Message) -> bytes:
    sent: JsonObject = {"role": message.role, "content": message.content}
    if message.images:
        urls = [f"data:{image.media_type};base64,{image.data}" for image in message.images]
        sent["content"] = [{"type": "image_url", "image_url": {"url": url}} for url in urls]
        sent["content"].append({"type": "text", "text": message.content})
    if message.reasoning:  # servers disagree on the name, and each ignores the other
        sent["reasoning"] = sent["reasoning_content"] = message.reasoning
    if message.calls:
        sent["tool_calls"] = [
            {
                "id": call.id,
                "type": "function",
                "function": {"name": call.name, "arguments": to_text(call.arguments)},
            }
            for call in message.calls
        ]
    if message.role == "tool":
        sent["tool_call_id"] = message.call_id
    return encode(sent)
