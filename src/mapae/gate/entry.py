"""Limits on values that come from a model or a tool, checked before anything else reads them."""

import json
import math

from mapae.messages import ToolCall
from mapae.values import Json

MAX_DEPTH = 64
MAX_ARGUMENT_BYTES = 1_000_000
MAX_RESULT_BYTES = 10_000_000


class Unfit(ValueError):
    """The message completes a sentence that begins with the value's name."""


def readable(call: ToolCall) -> ToolCall:
    """The call, or the call marked with the reason why it cannot be taken."""
    try:
        _check(call.arguments, MAX_DEPTH)
        if len(json.dumps(call.arguments, ensure_ascii=False).encode()) > MAX_ARGUMENT_BYTES:
            raise Unfit(f"are over {MAX_ARGUMENT_BYTES:,} bytes")
    except (TypeError, ValueError) as error:
        problem = f"The arguments {error if isinstance(error, Unfit) else 'are not valid JSON'}."
        return call.model_copy(update={"arguments": {}, "problem": problem})
    return call


def plain(result: Json) -> Json:
    """A tool's result as JSON values that can be stored."""
    try:
        text = json.dumps(result, ensure_ascii=False, default=str).encode(errors="replace")
        if len(text) > MAX_RESULT_BYTES:
            raise Unfit(f"is over {MAX_RESULT_BYTES // 1_000_000} MB; ask for less")
        value = json.loads(text, parse_constant=str)
    except Unfit:
        raise
    except (TypeError, ValueError, RecursionError):
        raise Unfit("is not JSON") from None
    _check(value, MAX_DEPTH)
    return value


def _check(value: Json, depth: int) -> None:
    if isinstance(value, float) and not math.isfinite(value):
        raise Unfit("hold NaN or Infinity")
    if isinstance(value, dict | list):
        if depth == 0:
            raise Unfit(f"must not nest more than {MAX_DEPTH} levels deep")
        for item in value.values() if isinstance(value, dict) else value:
            _check(item, depth - 1)
