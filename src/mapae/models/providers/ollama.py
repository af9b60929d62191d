"""Ollama's own chat API. Its `/v1` drops the oldest messages in silence when they do not fit."""

from mapae.messages import Message
from mapae.models.base import Request
from mapae.models.constrained_decoding import reply_schema
from mapae.models.portable_schema import BASIC_KEYWORDS
from mapae.models.prompting import cache_by_identity
from mapae.models.providers.base import Provider, StreamAccumulator, build_body, encode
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
        }
        fields = {
            "model": config.name,
            "truncate": False,
            "shift": False,
            "think": config.thinking if server.thinks else None,
            "format": reply_schema(request),
            "options": {key: value for key, value in options.items() if value is not None},
        }
        tools = request.tools if server.style == "native" else ()
        return build_body(
            fields,
            tools=[encode_tool(tool, BASIC_KEYWORDS) for tool in tools],
            messages=[_message(m) for m in self.seen(request)],
        )

    def take(self, event: JsonObject, draft: StreamAccumulator) -> None:
        message = event.get("message") or {}
        draft.add(draft.reasoning, message.get("thinking"))
        draft.add(draft.text, message.get("content"))
        for call in message.get("tool_calls") or ():
            add_call_delta(call, draft, whole=True)
        if event.get("done"):
            draft.finished, draft.cut_off = True, event.get("done_reason") == "length"
            draft.input_tokens = event.get("prompt_eval_count") or 0
            draft.output_tokens = event.get("eval_count") or 0


@cache_by_identity
def _message(message: Message) -> bytes:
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
    given = {key: value for key, value in extras.items() if value}
    return encode({"role": message.role, "content": message.content, **given})
