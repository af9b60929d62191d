"""Refuses a JSON body that has too many values or nests too deep, before it is validated.

Validation takes time for every value, and an error for every wrong one.
"""

from itertools import islice

from pydantic import BaseModel, ConfigDict, model_validator
from starlette.exceptions import HTTPException
from starlette.requests import Request

from mapae.schemas import MAX_ERRORS
from mapae.server.body_limits import split_off_files
from mapae.threads import offload
from mapae.values import Json, load_json, map_text

MAX_VALUES = 50_000
MAX_PROTOCOL_VALUES = 2000
"""For MCP and A2A, whose libraries list every error. Arguments and data parts do not count."""
MAX_DATA_VALUES = 10_000
"""In the data parts of an A2A message, which its library converts on the event loop."""
MAX_DEPTH = 100


class StrictBody(BaseModel):
    """A body that refuses unknown fields."""

    model_config = ConfigDict(extra="forbid")

    @model_validator(mode="before")
    @classmethod
    def _with_few_unknown_fields(cls, given: Json) -> Json:
        if not isinstance(given, dict):
            return given
        unknown = islice((name for name in given if name not in cls.model_fields), MAX_ERRORS)
        return {name: given[name] for name in (*cls.model_fields, *unknown) if name in given}


class JsonRequest(Request):
    async def json(self) -> Json:
        body = await self.body()
        return await offload(body, _parse, body)


async def check_protocol_body(request: Request) -> None:
    """Check a JSON-RPC request. If it is not JSON, the protocol's library reports that."""
    if len(body := await request.body()) > 2 * MAX_DEPTH:
        await offload(body, _check_protocol, body)


def _check_protocol(body: bytes) -> None:
    try:
        request = _load(body)
    except ValueError:
        return
    match request:
        case {"method": "tools/call", "params": {"arguments": dict()} as params}:
            _check_shape(params.pop("arguments"), len(body))
        case {"params": {"message": {"parts": list() as parts}}}:
            data = [part.pop("data", None) for part in parts if isinstance(part, dict)]
            _check_shape({"data": data}, MAX_DATA_VALUES)
    _check_shape(request, MAX_PROTOCOL_VALUES)


def _parse(body: bytes) -> Json:
    rest, files = split_off_files(body)
    _check_shape(value := _load(rest), MAX_VALUES)
    return map_text(value, lambda text: files.get(text, text)) if files else value


def _load(body: bytes) -> Json:
    try:
        return load_json(body)
    except RecursionError:
        raise _too_deep() from None


def _check_shape(value: Json, limit: int) -> None:
    left = limit
    for name, field in value.items() if isinstance(value, dict) else [("body", value)]:
        level, left = [field], left - 1
        for _ in range(MAX_DEPTH):
            level = [item for item in level if isinstance(item, (dict, list))]
            if (left := left - sum(map(len, level))) < 0:
                raise HTTPException(422, f"{name[:100]}: a body may hold {limit:,} values in all.")
            if not level:
                break
            level = [x for item in level for x in (item.values() if type(item) is dict else item)]
        else:
            raise _too_deep()


def _too_deep() -> HTTPException:
    return HTTPException(422, f"The body may nest {MAX_DEPTH} levels deep.")
