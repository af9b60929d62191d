"""The OpenAI chat completions API, as served by vLLM, llama.cpp, SGLang and mlx-lm."""

from dataclasses import replace

from mapae.messages import Message, ToolSpec
from mapae.models.base import Request
from mapae.models.constrained_decoding import (
    allowed_calls,
    call_grammar,
    json_grammar,
    reply_schema,
)
from mapae.models.parsing.json_repair import OfferedTools
from mapae.models.portable_schema import EXTENDED_KEYWORDS, Keywords
from mapae.models.prompting import cache_by_identity, render_tool
from mapae.models.providers.base import (
    Provider,
    StreamAccumulator,
    encode,
)
from mapae.models.retry import ModelHTTPError
from mapae.values import Json, JsonObject, to_text

_CUT_OFF_REASONS = ("length", "abort", "content_filter", "repetition")
_MAX_NAME_CHARS = 1000


class OpenAIProvider(Provider):
    @property
    def url(self) -> str:
        return f"{self.config.base_url}/chat/completions"

    def body(self, request: Request, max_tokens: int | None) -> bytes:
        tools = request.tools if self.server.style == "native" else ()
        return self.build_body(
            self.fields(request, max_tokens) | self._constraint(request, with_tools=bool(tools)),
            tools=[encode_tool(tool, EXTENDED_KEYWORDS) for tool in tools],
            messages=[encode_message(message) for message in self.messages(request)],
        )

    def fields(self, request: Request, max_tokens: int | None) -> JsonObject:
        """Return the request's settings."""
        config = self.config
        fields: JsonObject = {
            "model": config.name,
            "stream": True,
            "stream_options": {"include_usage": True},
            "temperature": config.temperature,
            "top_p": config.top_p,
            "top_k": config.top_k,
            "max_tokens": max_tokens,
            "chat_template_kwargs": self.template_options(),
        }
        if self.server.kind == "llama.cpp" and "calls_as_text" in self.rewrites(request):
            fields["timings_per_token"] = True  # gives token counts even if we disconnect early
        return fields

    def _constraint(self, request: Request, *, with_tools: bool) -> JsonObject:
        """Return the request fields that constrain the reply without changing the prompt."""
        if not (schema := reply_schema(request)):
            return {}
        server, names = self.server, {name for name, _ in allowed_calls(request)}
        as_text = "calls_as_text" in self.rewrites(request)
        if with_tools and len(names) == 1 and not (server.constrains or as_text):
            return {"tool_choice": {"type": "function", "function": {"name": names.pop()}}}
        fields: JsonObject = {}
        # With "auto", llama-server rejects a grammar and vLLM lets any call bypass the schema.
        # With "none", both still render the tools in the prompt; SGLang would leave them out.
        if with_tools and names and server.kind in ("llama.cpp", "vllm"):
            fields["tool_choice"] = "none"
        # Our grammar fits only the Hermes format. For others, the server converts the schema.
        if server.supports_grammars and (as_text or server.uses_hermes):
            may_think = self.config.thinking is not False
            if names:
                rules = call_grammar(schema, server.tag_tokens, may_think=may_think)
            else:
                rules = None if may_think or with_tools else json_grammar(schema)
            if rules:
                return fields | {"grammar": rules}
        json_schema = {"name": "reply", "schema": schema}
        return fields | {"response_format": {"type": "json_schema", "json_schema": json_schema}}

    def simplify(self, request: Request, error: ModelHTTPError) -> Request | None:
        if self.server.supports_grammars and error.status == 400 and "grammar" in error.text:
            self.server.supports_grammars = False  # older builds reject token ids in a grammar
            return request
        return None

    def second_attempt(
        self, request: Request, stream: StreamAccumulator, message: Message
    ) -> Provider | None:
        server = self.server
        if stream.problem or server.kind == "llama.cpp":
            return None
        if server.kind in ("vllm", "sglang") and server.supports_thinking is None:
            if stream.reasoning and message.content:
                server.supports_thinking = True
            elif (
                stream.reasoning
                and not (message.calls or stream.cut_off)
                and self.config.thinking is None
            ):
                server.supports_thinking = False
                return self
        if server.style == "native" and request.tools and self.lost_call(request, stream, message):
            return type(self)(self.config, replace(server, style="prompted"))
        return None

    def lost_call(self, request: Request, stream: StreamAccumulator, message: Message) -> bool:
        """Return whether the server's tool parser seems to have dropped a call or its arguments.

        vLLM's Hermes parser, which may be behind any gateway, sends only a call's name if it does
        not find the key `arguments`. A call that really has no arguments arrives as `{}`.
        """
        tools = OfferedTools(request.tools)
        return any(
            not call.arguments and tools.schema(tools.find(call.name)).get("properties")
            for call in (stream.calls[:-1] if stream.cut_off else stream.calls)
        )

    def add_event(self, event: JsonObject, stream: StreamAccumulator) -> None:
        if usage := event.get("usage"):
            stream.input_tokens = usage.get("prompt_tokens") or 0
            stream.output_tokens = usage.get("completion_tokens") or 0
            details = usage.get("prompt_tokens_details") or {}
            stream.cached_tokens = details.get("cached_tokens") or 0
        elif timings := event.get("timings"):
            stream.cached_tokens = timings.get("cache_n") or 0
            stream.input_tokens = stream.cached_tokens + (timings.get("prompt_n") or 0)
            stream.output_tokens = timings.get("predicted_n") or 0
        for choice in event.get("choices") or ():
            message = choice.get("message")
            delta = choice.get("delta") or message or {}
            stream.add(stream.reasoning, delta.get("reasoning_content") or delta.get("reasoning"))
            stream.add(stream.text, _content_text(delta.get("content") or delta.get("refusal")))
            stream.token_ids += choice.get("token_ids") or ()
            for call_delta in delta.get("tool_calls") or ():
                add_call_delta(call_delta, stream, is_new=delta is message)
            if choice.get("finish_reason") or delta is message:
                stream.finished = True
                stream.cut_off |= choice.get("finish_reason") in _CUT_OFF_REASONS


def add_call_delta(delta: JsonObject, stream: StreamAccumulator, *, is_new: bool) -> None:
    """Add a tool call delta to the call that it continues, or start a new call.

    Servers differ: they omit the index or keep it at zero, repeat the name, and repeat or omit the
    id. `is_new` says that the delta is known to start a call.
    """
    function = delta.get("function") or {}
    index, id, name = delta.get("index"), delta.get("id") or "", function.get("name") or ""
    arguments = "" if function.get("arguments") is None else to_text(function["arguments"])
    call = stream.open_calls.get(index) or (stream.calls[-1] if stream.calls and not name else None)
    if call and name and call.name and not is_new:
        if id and call.id and id != call.id:
            is_new = True
        elif call.arguments:
            is_closed = call.arguments[-1].rstrip().endswith("}")
            starts_next_object = is_closed and arguments[:1] in ("", "{")
            is_new = name != call.name or (index is None and starts_next_object)
        elif name != call.name:  # another call, or the rest of a name that came in parts
            is_new = bool(arguments)
            name = name if is_new or name.startswith(call.name) else call.name + name
    if is_new or not call or (id and not name and index not in stream.open_calls and id != call.id):
        call = stream.open_call(index)
    call.id, call.name = call.id or id, (name or call.name)[:_MAX_NAME_CHARS]
    stream.add(call.arguments, arguments)


@cache_by_identity
def encode_tool(tool: ToolSpec, keywords: Keywords) -> bytes:
    return encode({"type": "function", "function": render_tool(tool, keywords)})


def _content_text(content: Json) -> str | None:
    if isinstance(content, list):
        return "".join(part.get("text") or "" for part in content)
    return None if content is None else to_text(content)


@cache_by_identity
def encode_message(message: Message) -> bytes:
    encoded: JsonObject = {"role": message.role, "content": message.content}
    if message.images:
        urls = [f"data:{image.media_type};base64,{image.data}" for image in message.images]
        encoded["content"] = [{"type": "image_url", "image_url": {"url": url}} for url in urls]
        encoded["content"].append({"type": "text", "text": message.content})
    if message.reasoning:  # servers use one of two names, and ignore the other
        encoded["reasoning"] = encoded["reasoning_content"] = message.reasoning
    if message.calls:
        encoded["tool_calls"] = [
            {
                "id": call.id,
                "type": "function",
                "function": {"name": call.name, "arguments": to_text(call.arguments)},
            }
            for call in message.calls
        ]
    if message.role == "tool":
        encoded["tool_call_id"] = message.call_id
    return encode(encoded)
