"""The OpenAI chat format, as vLLM, llama.cpp, SGLang and mlx-lm speak it."""

from mapae.messages import Message, ToolSpec
from mapae.models.base import Request
from mapae.models.constrained_decoding import (
    allowed_calls,
    call_grammar,
    json_grammar,
    reply_schema,
)
from mapae.models.portable_schema import EXTENDED_KEYWORDS, Keywords
from mapae.models.prompting import cache_by_identity, render_tool
from mapae.models.providers.base import (
    ModelHTTPError,
    Provider,
    StreamAccumulator,
    build_body,
    encode,
)
from mapae.values import Json, JsonObject, to_text


class OpenAIProvider(Provider):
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
        if self.server.kind == "llama.cpp" and "calls_as_text" in self.rewrites(request):
            fields["timings_per_token"] = True  # the counts survive a hang-up after the calls
        return build_body(
            fields | self._constraint(request, with_tools=bool(tools)),
            tools=[encode_tool(tool, EXTENDED_KEYWORDS) for tool in tools],
            messages=[encode_message(seen) for seen in self.seen(request)],
        )

    def _constraint(self, request: Request, *, with_tools: bool) -> JsonObject:
        """The fields that hold the reply to its calls or schema. They leave the prompt alone."""
        if not (schema := reply_schema(request)):
            return {}
        server, names = self.server, {name for name, _ in allowed_calls(request)}
        as_text = "calls_as_text" in self.rewrites(request)
        if with_tools and len(names) == 1 and not (server.constrains or as_text):
            return {"tool_choice": {"type": "function", "function": {"name": names.pop()}}}
        fields: JsonObject = {}
        # Both still render the tools. Under "auto", llama-server refuses a grammar and vLLM lets
        # any call past the schema. SGLang would leave the tools out of the prompt.
        if with_tools and names and server.kind in ("llama.cpp", "vllm"):
            fields["tool_choice"] = "none"
        # Other families wrap a reply in markup of their own, which the server's conversion knows.
        if server.takes_grammars and (as_text or server.hermes):
            may_think = self.config.thinking is not False
            if names:
                rules = call_grammar(schema, server.tag_tokens, may_think=may_think)
            else:
                rules = None if may_think or with_tools else json_grammar(schema)
            if rules:
                return fields | {"grammar": rules}
        wanted = {"name": "reply", "schema": schema}
        return fields | {"response_format": {"type": "json_schema", "json_schema": wanted}}

    def without(self, fault: ModelHTTPError, request: Request) -> Request | None:
        if self.server.takes_grammars and fault.status == 400 and "grammar" in fault.text:
            self.server.takes_grammars = False  # older builds cannot name a token in one
            return request
        return None

    def take(self, event: JsonObject, draft: StreamAccumulator) -> None:
        if usage := event.get("usage"):
            draft.input_tokens = usage.get("prompt_tokens") or 0
            draft.output_tokens = usage.get("completion_tokens") or 0
            draft.cached_tokens = (usage.get("prompt_tokens_details") or {}).get(
                "cached_tokens"
            ) or 0
        elif timings := event.get("timings"):
            draft.cached_tokens = timings.get("cache_n") or 0
            draft.input_tokens = draft.cached_tokens + (timings.get("prompt_n") or 0)
            draft.output_tokens = timings.get("predicted_n") or 0
        for choice in event.get("choices") or ():
            whole = choice.get("message")
            delta = choice.get("delta") or whole or {}
            draft.add(draft.reasoning, delta.get("reasoning_content") or delta.get("reasoning"))
            draft.add(draft.text, _text(delta.get("content") or delta.get("refusal")))
            for piece in delta.get("tool_calls") or ():
                add_call_delta(piece, draft, whole=delta is whole)
            if choice.get("finish_reason") or delta is whole:
                draft.finished = True
                draft.cut_off |= choice.get("finish_reason") in (
                    "length",
                    "abort",
                    "content_filter",
                )


def add_call_delta(piece: JsonObject, draft: StreamAccumulator, *, whole: bool) -> None:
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


@cache_by_identity
def encode_tool(tool: ToolSpec, keywords: Keywords) -> bytes:
    return encode({"type": "function", "function": render_tool(tool, keywords)})


def _text(content: Json) -> str | None:
    if isinstance(content, list):
        return "".join(part.get("text") or "" for part in content)
    return None if content is None else to_text(content)


@cache_by_identity
def encode_message(message: Message) -> bytes:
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
