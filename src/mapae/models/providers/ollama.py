"""Ollama's native chat API.

Its OpenAI-compatible `/v1` silently drops the oldest messages when a prompt does not fit.
"""

from mapae.messages import Message
from mapae.models.base import Request
from mapae.models.constrained_decoding import reply_schema
from mapae.models.portable_schema import BASIC_KEYWORDS
from mapae.models.prompting import cache_by_identity
from mapae.models.providers.base import Provider, StreamAccumulator, encode
from mapae.models.providers.openai import add_call_delta, encode_tool
from mapae.values import JsonObject


class OllamaProvider(Provider):
    @property
    def url(self) -> str:
        return f"{self.config.base_url.removesuffix('/v1')}/api/chat"

    def body(self, request: Request, max_tokens: int | None) -> bytes:
        config, server = self.config, self.server
        options = {
            "num_ctx": server.context,
            "num_predict": max_tokens,
            "temperature": config.temperature,
            "top_p": config.top_p,
            "top_k": config.top_k,
        }
        fields = {
            "model": config.name,
            "truncate": False,
            "shift": False,
            "think": config.thinking if server.supports_thinking else None,
            "format": reply_schema(request),
            "options": {key: value for key, value in options.items() if value is not None},
        }
        tools = request.tools if server.style == "native" else ()
        return self.build_body(
            fields,
            tools=[encode_tool(tool, BASIC_KEYWORDS) for tool in tools],
            messages=[_encode_message(m) for m in self.messages(request)],
        )

    def add_event(self, event: JsonObject, stream: StreamAccumulator) -> None:
        message = event.get("message") or {}
        stream.add(stream.reasoning, message.get("thinking"))
        stream.add(stream.text, message.get("content"))
        for call in message.get("tool_calls") or ():
            add_call_delta(call, stream, is_new=True)
        if event.get("done"):
            stream.finished, stream.cut_off = True, event.get("done_reason") == "length"
            stream.input_tokens = event.get("prompt_eval_count") or 0
            stream.output_tokens = event.get("eval_count") or 0


@cache_by_identity
def _encode_message(message: Message) -> bytes:
    extras = {
        "images": [image.data for image in message.images],
        "thinking": message.reasoning,
        "tool_calls": [
            {"id": call.id, "function": {"name": call.name, "arguments": call.arguments}}
            for call in message.calls
        ],
        "tool_call_id": message.call_id,
        "tool_name": message.tool,
    }
    present = {key: value for key, value in extras.items() if value}
    return encode({"role": message.role, "content": message.content, **present})
