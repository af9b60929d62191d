"""`@tool`: a typed function as a tool."""

import asyncio
import contextvars
import inspect
import json
import threading
from collections.abc import Callable
from concurrent.futures import Future
from contextlib import suppress
from dataclasses import dataclass, replace
from decimal import Decimal
from functools import partial
from itertools import islice
from types import MethodType
from typing import Annotated, Any, ClassVar, TypeVar, get_args, get_origin, get_type_hints, overload

import docstring_parser
from pydantic import (
    BaseModel,
    ConfigDict,
    Field,
    PydanticUserError,
    ValidationError,
    create_model,
)
from pydantic.json_schema import GenerateJsonSchema
from pydantic_core import core_schema

from mapae.config.contract import Contract
from mapae.errors import ConfigError, did_you_mean
from mapae.schemas import MAX_FIELD_PATHS, map_subschemas
from mapae.sources.python.serialization import to_json
from mapae.tools import Context, Output, Tool, ToolError
from mapae.values import Json, JsonObject

F = TypeVar("F", bound=Callable[..., Any])
T = TypeVar("T")


@dataclass(frozen=True)
class _Mark:
    name: str
    contract: Contract


@overload
def tool(function: F, /) -> F: ...
@overload
def tool(*, name: str = "", **contract: Any) -> Callable[[F], F]: ...
def tool(function: Any = None, /, *, name: str = "", **contract: Any) -> Any:
    """Mark a function as a tool. Takes the keys of `tools:`, and leaves the function as it is."""

    def mark(function: F) -> F:
        if not callable(function):
            raise ConfigError('@tool takes keywords only, as in @tool(risk="read").')
        function.__dict__["_mapae_tool"] = _Mark(name, _contract(contract))
        return function

    return mark if function is None else mark(function)


def is_tool(value: object) -> bool:
    # Statically, because a module may hold proxies that answer to any attribute, or raise.
    function = value.__func__ if type(value) is MethodType else value
    return isinstance(inspect.getattr_static(function, "_mapae_tool", None), _Mark)


def as_tool(function: Callable[..., Any] | Tool) -> Tool:
    """The `Tool` for a typed function, marked with `@tool` or not."""
    if isinstance(function, Tool):
        return function
    mark = getattr(function, "_mapae_tool", _Mark("", Contract()))
    name = mark.name or function.__name__
    doc = docstring_parser.parse(inspect.getdoc(function) or "")
    try:
        executor = FunctionExecutor(function)
        parameters = schema_of(executor.arguments)
    except PydanticUserError:
        raise ConfigError(f"A parameter of the tool {name} has a type with no JSON form.") from None
    except (NameError, TypeError) as error:
        raise ConfigError(f"{name} cannot be a tool: {error}.") from None
    for described in doc.params:
        if described.description and described.arg_name in parameters["properties"]:
            text = " ".join(described.description.split())
            parameters["properties"][described.arg_name]["description"] = text
    description = (doc.description or "").strip()
    fields = partial(_result_fields, function)
    return Tool(
        name, description, parameters, executor, contract=mark.contract, result_fields=fields
    )


def _result_fields(function: Callable[..., Any]) -> list[str]:
    """From annotations alone, since Pydantic refuses `typing.TypedDict` before Python 3.12."""
    paths: list[str] = []
    waiting = [("", get_type_hints(function).get("return"))]
    for path, hint in islice(waiting, MAX_FIELD_PATHS):  # grows meanwhile
        waiting += [(path, inner) for inner in get_args(hint)]
        if isinstance(hint, type):
            with suppress(NameError):
                for name, inner in get_type_hints(hint).items():
                    if get_origin(inner) is not ClassVar:
                        paths.append(f"{path}.{name}".lstrip("."))
                        waiting.append((paths[-1], inner))
    return paths


class FunctionExecutor:
    """Calls a function with JSON arguments turned into the types that it declares."""

    def __init__(self, function: Callable[..., Any]) -> None:
        if inspect.isgeneratorfunction(function) or inspect.isasyncgenfunction(function):
            raise TypeError("it must return its result, not yield it")
        self.function = function
        self.context_names: list[str] = []
        hints = get_type_hints(function, include_extras=True)
        fields: dict[str, Any] = {}
        for name, parameter in inspect.signature(function).parameters.items():
            if parameter.kind not in (parameter.POSITIONAL_OR_KEYWORD, parameter.KEYWORD_ONLY):
                raise TypeError(f"its parameter {name} cannot be passed by name")
            if name not in hints:
                raise TypeError(f"its parameter {name} has no type")
            if Context in (hints[name], *get_args(hints[name])):
                self.context_names.append(name)
                continue
            default = ... if parameter.default is parameter.empty else parameter.default
            # Under another name, because `json`, `copy` or `_id` cannot be a model's field.
            fields[f"p_{name}"] = Annotated[hints[name], Field(alias=name)], default
        self.arguments: type[BaseModel] = create_model(
            "Arguments", __config__=ConfigDict(extra="forbid"), **fields
        )

    async def __call__(self, arguments: JsonObject, context: Context) -> Json:
        contexts = dict.fromkeys(self.context_names, context)
        call = partial(self.function, **self._typed(arguments), **contexts)
        try:
            is_async = inspect.iscoroutinefunction(self.function)
            # A cursor or a generator is read in the thread that made it.
            result = call() if is_async else await in_thread(lambda: _as_json(call()))
            return _as_json(await result) if inspect.isawaitable(result) else result
        except SystemExit as error:
            raise RuntimeError("The tool tried to end the process.") from error

    def _typed(self, arguments: JsonObject) -> dict[str, Any]:
        try:
            typed = self.arguments.model_validate_json(json.dumps(arguments))
        except ValidationError as error:
            raise ToolError(f"Wrong arguments: {_faults(error)}.") from None
        except Exception as error:  # from a validator of the user's; the function has not run
            raise ToolError(f"The arguments could not be read ({type(error).__name__}).") from error
        return {name.removeprefix("p_"): value for name, value in typed}


def _as_json(result: Any) -> Any:
    if isinstance(result, Output):
        return replace(result, value=to_json(result.value))
    return result if inspect.isawaitable(result) else to_json(result)


async def in_thread(call: Callable[[], T]) -> T:
    """Like `asyncio.to_thread`, but a call that hangs holds up neither others nor the exit."""
    future: Future[T] = Future()

    def work() -> None:
        if future.set_running_or_notify_cancel():
            try:
                future.set_result(call())
            except StopIteration:  # asyncio cannot pass this one on
                future.set_exception(RuntimeError("The function raised StopIteration."))
            except BaseException as error:
                future.set_exception(error)

    threading.Thread(target=contextvars.copy_context().run, args=[work], daemon=True).start()
    return await asyncio.wrap_future(future)


def _contract(keys: dict[str, Any]) -> Contract:
    for key in keys:
        if key not in Contract.model_fields:
            hint = did_you_mean(key, [*Contract.model_fields, "name"])
            raise ConfigError(f"@tool has no key {key!r}.{hint}")
    try:
        return Contract(**keys)
    except ValidationError as error:
        raise ConfigError(f"@tool: {_faults(error)}.") from None


def _faults(error: ValidationError) -> str:
    return "; ".join(f"{'.'.join(map(str, e['loc']))}: {e['msg']}" for e in error.errors()[:5])


class _Generator(GenerateJsonSchema):
    def decimal_schema(self, schema: core_schema.DecimalSchema) -> JsonObject:
        """A number and never text, so that rules and caps can compare it."""
        return dict(super().decimal_schema(schema)["anyOf"][0])

    def encode_default(self, dft: Any) -> Any:
        holds_numbers = isinstance(dft, Decimal | BaseModel | list | dict)
        return to_json(dft) if holds_numbers else super().encode_default(dft)

    def sort(self, value: JsonObject, parent_key: str | None = None) -> JsonObject:
        return value


def schema_of(model: type[BaseModel]) -> JsonObject:
    """Without titles, closed to undeclared fields, and with `$ref` only for recursive types."""
    root = model.model_json_schema(schema_generator=_Generator)
    definitions = root.pop("$defs", {})
    recursive: list[str] = []

    def tidy(schema: JsonObject, inside: tuple[str, ...]) -> JsonObject:
        schema = {k: v for k, v in schema.items() if k not in ("title", "discriminator")}
        if name := schema.get("$ref", "").rpartition("/")[2]:
            if name not in inside:
                del schema["$ref"]
                return tidy(definitions[name] | schema, (*inside, name))
            if name not in recursive:
                recursive.append(name)
        if "properties" in schema:
            schema.setdefault("additionalProperties", False)
        return map_subschemas(schema, lambda part: tidy(part, inside))

    tidied = tidy(root, ())
    for name in recursive:  # may grow meanwhile
        tidied.setdefault("$defs", {})[name] = tidy(definitions[name], (name,))
    return tidied
