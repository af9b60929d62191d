"""What a Python function returned, as JSON values."""

import math
from decimal import Decimal
from typing import Any

from pydantic import TypeAdapter

from mapae.messages import Json

_ANY: TypeAdapter[Any] = TypeAdapter(Any)


def to_json(value: object) -> Json:
    """As Pydantic writes it, but a Decimal is a number where that is exact: rules compare it."""
    written = _ANY.dump_python(value, mode="json", by_alias=True)
    return _with_numbers(written, _ANY.dump_python(value, by_alias=True))


def _with_numbers(written: Json, original: object) -> Json:
    if isinstance(written, dict) and isinstance(original, dict) and len(written) == len(original):
        pairs = zip(written.items(), original.values(), strict=True)
        return {key: _with_numbers(item, source) for (key, item), source in pairs}
    if isinstance(written, list) and isinstance(original, list | tuple):
        return list(map(_with_numbers, written, original)) + written[len(original) :]
    if isinstance(original, Decimal) and written == str(original) and original.is_finite():
        if original == original.to_integral_value() and original.adjusted() < 100:
            return int(original)
        if Decimal(repr(float(original))) == original:
            return float(original)
    return None if isinstance(written, float) and not math.isfinite(written) else written
