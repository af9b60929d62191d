"""vLLM's OpenAI API, with a check of what its tool parser did.

While it streams, the Hermes parser sends nothing from `<tool_call>` onwards except the values that
it finds under `"name"` and `"arguments"`. It silently drops a call in any other form.
"""

from contextlib import suppress

from mapae.messages import Message
from mapae.models.base import Request
from mapae.models.constrained_decoding import allowed_calls
from mapae.models.parsing.dialects import DIALECTS
from mapae.models.prompting import CALL_TAGS
from mapae.models.providers.base import StreamAccumulator, encode
from mapae.models.providers.openai import OpenAIProvider
from mapae.models.retry import ModelHTTPError
from mapae.models.transport import ModelTransport
from mapae.values import JsonObject

_OPENER = CALL_TAGS[0]
_DETOKENIZE_SECONDS = 30
_MARKUP_TOKENS = 10  # a reply without a call has a few tokens that are never streamed as text


class VLLMProvider(OpenAIProvider):
    def fields(self, request: Request, max_tokens: int | None) -> JsonObject:
        fields = super().fields(request, max_tokens)
        return fields | {"return_token_ids": True} if self._uses_parser(request) else fields

    async def restore(
        self, request: Request, stream: StreamAccumulator, transport: ModelTransport
    ) -> None:
        """Replace the calls that the server parsed with the text that the model wrote."""
        if not stream.token_ids:
            return
        if not (written := await self._detokenize(stream, transport)):
            stream.token_ids = []
            return
        streamed = "".join(stream.reasoning + stream.text).count(_OPENER)
        *before, rest = written.split(_OPENER, streamed + 1)
        if len(before) <= streamed:
            return
        rest = _OPENER + rest
        if stream.calls and not any(d.opener.match(rest) for d in DIALECTS if d.has_marker):
            return  # a format that only the server's parser knows
        stream.server_calls, stream.calls = stream.calls, []
        # Qwen3's reasoning parser ends the reasoning at a call, even if the model thinks on.
        if not stream.text and "\n</think>" in rest and "</think>" not in before[-1]:
            rest = "<think>" + "".join(stream.reasoning) + rest
            stream.reasoning.clear()
        stream.text.append(rest)

    def lost_call(self, request: Request, stream: StreamAccumulator, message: Message) -> bool:
        if super().lost_call(request, stream, message):
            return True
        if stream.token_ids or stream.cut_off or message.calls or not self._uses_parser(request):
            return False
        # A proxy hides the tokens, so look for the traces of a dropped call: tokens that were
        # counted but not sent, or text that ends with the line break in front of the call.
        missing = stream.output_tokens - stream.estimated_tokens
        return missing > _MARKUP_TOKENS or not message.content or stream.text[-1].endswith("\n")

    def _uses_parser(self, request: Request) -> bool:
        is_native = self.server.style == "native" and bool(request.tools)
        return is_native and not allowed_calls(request)

    async def _detokenize(self, stream: StreamAccumulator, transport: ModelTransport) -> str:
        # Unless the reply was cut off, its last token only ends the turn.
        tokens = (
            stream.token_ids if stream.cut_off or not stream.finished else stream.token_ids[:-1]
        )
        url = f"{self.config.base_url.removesuffix('/v1')}/detokenize"
        body = encode({"model": self.config.name, "tokens": tokens})
        with suppress(ModelHTTPError):
            return str((await transport.probe(url, body, _DETOKENIZE_SECONDS)).get("prompt") or "")
        return ""
