"""The `@tool` decorator, and the conversion of a typed function to a `Tool`."""

import inspect
import json
import logging
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from decimal import Decimal
from functools import partial
from itertools import islice
from types import MethodType, NoneType
from typing import (
    Annotated,
    Any,
    ClassVar,
    Literal,
    TypedDict,
    TypeVar,
    Unpack,
    get_args,
    get_origin,
    get_type_hints,
    overload,
)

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

from mapae.config.contract import (
    Approval,
    Cap,
    Contract,
    FieldRule,
    Idempotency,
    OutcomeRules,
    Parameter,
    Precheck,
    Reconcile,
    Risk,
    Rule,
)
from mapae.errors import ConfigError, did_you_mean
from mapae.schemas import MAX_FIELD_PATHS, first_errors, map_subschemas
from mapae.sources.python.serialization import to_json
from mapae.sources.schema_repair import InvalidSchema, repair_schema
from mapae.tables.table import Table
from mapae.threads import offload
from mapae.tools import Context, Output, Tool, ToolError
from mapae.user_threads import MAX_HUNG, HungThreads, in_thread
from mapae.values import Json, JsonObject

F = TypeVar("F", bound=Callable[..., Any])


@dataclass(frozen=True)
class _ToolMarker:
    name: str
    contract: Contract


class ContractKeys(TypedDict, total=False):
    """The keywords of `@tool`: the fields of `Contract`, with dicts for its nested sections."""

    description: str
    parameters: Mapping[str, Parameter | Mapping[str, Any]]
    result: Sequence[str] | None
    risk: Risk | None
    roles: Sequence[str] | None
    bind: Mapping[str, str]
    require: Sequence[Rule | Mapping[str, str]]
    precheck: Precheck | Mapping[str, Any] | None
    cap: Cap | Mapping[str, Any] | Sequence[Cap | Mapping[str, Any]] | None
    approval: Approval | Mapping[str, Any] | None
    outcome: OutcomeRules | Mapping[str, str] | None
    idempotency: Idempotency | Mapping[str, str] | bool
    reconcile: Reconcile | Mapping[str, Any] | None
    same_if: Sequence[str] | Literal[False] | None
    trusted: bool
    external: Sequence[str] | bool
    errors: Literal["definite", "indefinite"]
    fallback: Sequence[str]
    fields: Mapping[str, FieldRule]
    free: Sequence[str]
    audit: Sequence[str]
    card: str


@overload
def tool(function: F, /) -> F: ...
@overload
def tool(*, name: str = "", **contract: Unpack[ContractKeys]) -> Callable[[F], F]: ...
def tool(function: Any = None, /, *, name: str = "", **contract: Any) -> Any:
    """Mark a function as a tool. Takes the keys of `tools:`, and leaves the function as it is."""

    def decorate(function: F) -> F:
        if not callable(function):
            raise ConfigError('@tool takes keywords only, as in @tool(risk="read").')
        function.__dict__["_mapae_tool"] = _ToolMarker(name, _build_contract(contract))
        return function

    return decorate if function is None else decorate(function)


def is_tool(value: object) -> bool:
    """Return whether a function or method is marked with `@tool`."""
    # Look statically: a module may hold proxies that return any attribute, or raise.
    function = value.__func__ if type(value) is MethodType else value
    return isinstance(inspect.getattr_static(function, "_mapae_tool", None), _ToolMarker)


def as_tool(function: Callable[..., Any] | Tool) -> Tool:
    """Build the `Tool` for a typed function, whether or not it is marked with `@tool`."""
    if isinstance(function, Tool):
        return function
    marker = getattr(function, "_mapae_tool", _ToolMarker("", Contract()))
    name = marker.name or function.__name__
    doc = docstring_parser.parse(inspect.getdoc(function) or "")
    try:
        executor = FunctionExecutor(function)
        parameters = repair_schema(schema_of(executor.arguments))
    except PydanticUserError:
        raise ConfigError(f"A parameter of the tool {name} has a type with no JSON form.") from None
    except (InvalidSchema, NameError, TypeError) as error:
        raise ConfigError(f"{name} cannot be a tool: {error}.") from None
    for parameter in doc.params:
        if parameter.description and parameter.arg_name in parameters["properties"]:
            text = " ".join(parameter.description.split())
            parameters["properties"][parameter.arg_name]["description"] = text
    description = (doc.description or "").strip()
    fields = partial(_result_fields, function)
    return Tool(
        name, description, parameters, executor, contract=marker.contract, result_fields=fields
    )


def _result_fields(function: Callable[..., Any]) -> list[str]:
    """Return the dotted paths of the fields in the function's return type.

    This reads the annotations itself, since Pydantic rejects `typing.TypedDict` before Python 3.12.
    """
    paths: list[str] = []
    pending = [("", get_type_hints(function).get("return"))]
    for path, hint in islice(pending, MAX_FIELD_PATHS):  # grows during the loop
        pending += [(path, inner) for inner in get_args(hint)]
        if isinstance(hint, type) and hint is not Table:
            with suppress(NameError):
                for name, inner in _serialized_fields(hint).items():
                    paths.append(f"{path}.{name}".lstrip("."))
                    pending.append((paths[-1], inner))
    return paths


def _serialized_fields(kind: type) -> dict[str, Any]:
    """Return a class's field types, under the names that they have in JSON."""
    if not issubclass(kind, BaseModel):
        return {n: t for n, t in get_type_hints(kind).items() if get_origin(t) is not ClassVar}
    fields = {f.serialization_alias or n: f.annotation for n, f in kind.model_fields.items()}
    return fields | {f.alias or n: f.return_type for n, f in kind.model_computed_fields.items()}


class FunctionExecutor:
    """Converts JSON arguments to the types that a function declares, and calls it."""

    def __init__(self, function: Callable[..., Any]) -> None:
        if inspect.isgeneratorfunction(function) or inspect.isasyncgenfunction(function):
            raise TypeError("it must return its result, not yield it")
        self.function = function
        self.context_names: list[str] = []
        self.needs_deps = False
        self._hung = HungThreads()
        hints = get_type_hints(function, include_extras=True)
        fields: dict[str, Any] = {}
        for name, parameter in inspect.signature(function).parameters.items():
            if parameter.kind not in (parameter.POSITIONAL_OR_KEYWORD, parameter.KEYWORD_ONLY):
                raise TypeError(f"its parameter {name} cannot be passed by name")
            if name not in hints:
                raise TypeError(f"its parameter {name} has no type")
            if context_type := _context_type(hints[name]):
                self.needs_deps |= _requires_deps(context_type)
                self.context_names.append(name)
                continue
            default = ... if parameter.default is parameter.empty else parameter.default
            # Use an alias, because `json`, `copy` or `_id` cannot be the name of a Pydantic field.
            fields[f"p_{name}"] = Annotated[hints[name], Field(alias=name)], default
        self.arguments: type[BaseModel] = create_model(
            "Arguments", __config__=ConfigDict(extra="forbid"), **fields
        )

    async def __call__(self, arguments: JsonObject, context: Context) -> Json:
        if self.needs_deps and context.deps is None:
            raise ToolError("This tool needs `deps`, but the runtime was opened without them.")
        if self._hung.too_many:
            problem = f"is not responding: {MAX_HUNG} earlier calls timed out and still run"
            logging.getLogger("mapae").error("The tool of call %s %s.", context.call, problem)
            raise ToolError(f"This tool {problem}. Nothing was done. An operator must fix this.")
        typed = await offload(arguments, self._parse_arguments, arguments)
        call = partial(self.function, **typed, **dict.fromkeys(self.context_names, context))
        try:
            with self._hung.counting():
                is_async = inspect.iscoroutinefunction(self.function)
                # Convert in the same thread: a cursor or generator may be tied to its own.
                result = call() if is_async else await in_thread(lambda: _result_to_json(call()))
                if not inspect.isawaitable(result):
                    return result
                result = await result
            value = result.value if isinstance(result, Output) else result
            return await offload(value, _result_to_json, result)
        except SystemExit as error:
            raise RuntimeError("The tool tried to end the process.") from error

    def _parse_arguments(self, arguments: JsonObject) -> dict[str, Any]:
        try:
            typed = self.arguments.model_validate_json(json.dumps(arguments))
        except ValidationError as error:
            raise ToolError(f"Wrong arguments: {_describe_errors(error)}.") from None
        except Exception as error:  # from the user's validator; the function has not run
            raise ToolError(f"The arguments could not be read ({type(error).__name__}).") from error
        return {name.removeprefix("p_"): value for name, value in typed}


def _context_type(hint: Any) -> Any:
    """Return the `Context` or `Context[Deps]` in a type hint, such as `Context | None`."""
    return next((t for t in (hint, *get_args(hint)) if (get_origin(t) or t) is Context), None)


def _requires_deps(context_type: Any) -> bool:
    """Return whether a `Context[Deps]` excludes None as its `deps`."""
    allow_none = (Any, object, NoneType)
    return any(d not in allow_none and NoneType not in get_args(d) for d in get_args(context_type))


def _result_to_json(result: Any) -> Any:
    if isinstance(result, Output):
        return replace(result, value=to_json(result.value))
    return result if inspect.isawaitable(result) else to_json(result)


def _build_contract(keys: dict[str, Any]) -> Contract:
    for key in keys:
        if key not in Contract.model_fields:
            hint = did_you_mean(key, Contract.model_fields)
            raise ConfigError(f"@tool has no key {key!r}.{hint}")
    try:
        return Contract(**keys)
    except ValidationError as error:
        raise ConfigError(f"@tool: {_describe_errors(error)}.") from None


def _describe_errors(error: ValidationError) -> str:
    return "; ".join(first_errors(error))


class _SchemaGenerator(GenerateJsonSchema):
    def decimal_schema(self, schema: core_schema.DecimalSchema) -> JsonObject:
        """Describe a Decimal as a number, not a string, so that rules and caps can compare it."""
        return dict(super().decimal_schema(schema)["anyOf"][0])

    def encode_default(self, dft: Any) -> Any:
        holds_numbers = isinstance(dft, Decimal | BaseModel | list | dict)
        return to_json(dft) if holds_numbers else super().encode_default(dft)

    def sort(self, value: JsonObject, parent_key: str | None = None) -> JsonObject:
        return value


def schema_of(model: type[BaseModel]) -> JsonObject:
    """Return a model's JSON Schema in a short form that suits a small language model.

    It has no titles, forbids undeclared fields, and uses `$ref` only for recursive types.
    """
    root = model.model_json_schema(schema_generator=_SchemaGenerator)
    definitions = root.pop("$defs", {})
    recursive: list[str] = []

    def simplify(schema: JsonObject, ancestors: tuple[str, ...]) -> JsonObject:
        schema = {k: v for k, v in schema.items() if k not in ("title", "discriminator")}
        if name := schema.get("$ref", "").rpartition("/")[2]:
            if name not in ancestors:
                del schema["$ref"]
                return simplify(definitions[name] | schema, (*ancestors, name))
            if name not in recursive:
                recursive.append(name)
        if "properties" in schema:
            schema.setdefault("additionalProperties", False)
        return map_subschemas(schema, lambda part: simplify(part, ancestors))

    simplified = simplify(root, ())
    for name in recursive:  # may grow during the loop
        simplified.setdefault("$defs", {})[name] = simplify(definitions[name], (name,))
    return simplified
