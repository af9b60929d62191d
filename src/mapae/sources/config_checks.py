"""Checks that the tools, sources and parameters that the config names exist and fit their use."""

import re
from collections.abc import Collection, Iterator, Mapping
from string import Formatter

from mapae.config import Config
from mapae.config.yaml_reader import KeyPath
from mapae.errors import ConfigError, did_you_mean
from mapae.json_paths import split_first
from mapae.schemas import MAX_FIELD_PATHS, branches, child_branches, declared_types
from mapae.sources.base import Source
from mapae.sources.python.functions import FunctionExecutor
from mapae.tools import Tool
from mapae.values import JsonObject


class UnknownToolError(ConfigError):
    """The config names an unknown tool.

    The catalog ignores this while a server has never been reached, since the tool may be there.
    """


def find_errors(
    config: Config,
    tools: Mapping[str, Tool],
    sources: Mapping[str, Source],
    source_names: Collection[str],
) -> Iterator[ConfigError]:
    """Yield each error. `source_names` also has `python` if tools were passed in code."""
    keys = [tool.source_name for tool in tools.values()]
    for name in config.tools:
        if name in tools and name not in keys:
            problem = f"move these keys under {tools[name].source_name}, the source's name for it."
            yield config.error(("tools", name), problem)
        elif name not in keys:
            yield _unknown_tool(config, ("tools", name), name, keys)
    for agent, settings in config.agents.items():
        for index, name in enumerate(settings.tools):
            if name not in tools:
                yield _unknown_tool(config, ("agents", agent, "tools", index), name, tools)
        for index, name in enumerate(settings.sources):
            if name not in source_names:
                yield config.missing(
                    ("agents", agent, "sources", index), "source", name, source_names
                )
        servers = [name for name, source in config.sources.items() if source.mcp]
        for index, item in enumerate(settings.context):
            if item.source not in servers:
                place = ("agents", agent, "context", index)
                yield config.missing(place, "MCP source", item.source, servers)
    yield from _shared_cap_errors(config, tools)
    for tool in tools.values():
        yield from _argument_errors(config, tool)
        yield from _result_errors(config, tool)
        yield from _lookup_errors(config, tool, tools)
        if problem := _idempotency_problem(tool, sources.get(tool.source)):
            yield config.error(("tools", tool.name, "idempotency"), problem)


def _unknown_tool(config: Config, place: KeyPath, name: str, tools: Collection[str]) -> ConfigError:
    if name in type(config.builtins).model_fields:
        return config.error(place, f"{name} is off until `builtins.{name}` is set.")
    if name in config.tools and config.tools[name].name in tools and len(place) > 2:
        return config.error(place, f"{name} has been renamed; write {config.tools[name].name}.")
    return UnknownToolError(str(config.missing(place, "tool", name, tools)))


def _argument_errors(config: Config, tool: Tool) -> Iterator[ConfigError]:
    contract, here = tool.contract, ("tools", tool.name)
    named: list[tuple[KeyPath, str]] = [(("bind", name), name) for name in contract.bind]
    named += [(("free", i), name.partition(".")[0]) for i, name in enumerate(contract.free)]
    paths: list[tuple[KeyPath, str]] = [(("audit", i), n) for i, n in enumerate(contract.audit)]
    paths += [(("same_if", i), name) for i, name in enumerate(contract.same_if or [])]
    if contract.key_argument:
        named.append((("idempotency", "argument"), contract.key_argument))
    try:
        fields = [field for _, field, _, _ in Formatter().parse(contract.card) if field is not None]
    except ValueError:
        yield config.error(
            (*here, "card"), "a brace is unpaired; write {{ or }} for a literal one."
        )
    else:
        paths += [(("card",), field) for field in fields]
    for place, path in paths:
        problem = _path_problem(tool.name, tool.parameters, path)
        # These two may also name a constant, or a field by its path in the source's schema.
        if problem and tool.original and place[0] in ("card", "audit"):
            problem = _path_problem(tool.name, tool.original.tool.parameters, path) and problem
        if problem:
            yield config.error((*here, *place), problem)
    for place, name in named:
        yield from _check_parameter(config, (*here, *place), tool, name)
    for name, value in contract.bind.items():
        if not re.fullmatch(r"user\.\w+", value):
            problem = "expected user.id, user.tenant, user.roles or user.NAME."
            yield config.error((*here, "bind", name), problem)


def _shared_cap_errors(config: Config, tools: Mapping[str, Tool]) -> Iterator[ConfigError]:
    first: dict[str, tuple[str, object]] = {}
    for tool in tools.values():
        names = [cap.shared for cap in tool.contract.caps]
        for position, cap in enumerate(tool.contract.caps):
            index = (position,) if isinstance(tool.contract.cap, list) else ()
            place: KeyPath = ("tools", tool.name, "cap", *index, "shared")
            terms = (cap.max, cap.within, cap.per if cap.per in ("user", "tenant", "all") else "")
            other, expected = first.setdefault(cap.shared, (tool.name, terms))
            if cap.shared and cap.shared in names[:position]:
                yield config.error(place, f"{tool.name} has two caps named {cap.shared}.")
            elif cap.shared and terms != expected:
                problem = f"{other} gives {cap.shared} another `max`, `within` or kind of `per`."
                yield config.error(place, problem)


def _check_parameter(
    config: Config, place: KeyPath, tool: Tool, name: str
) -> Iterator[ConfigError]:
    parameters = tool.parameters.get("properties", {})
    if name not in parameters:
        problem = f"{tool.name} has no parameter {name!r}.{did_you_mean(name, parameters)}"
        yield config.error(place, problem)


def _path_problem(tool: str, root: JsonObject, path: str) -> str:
    """Return why a dotted path names no argument, or "" if it names one."""
    parts, walked = branches(root, root), ""
    while True:
        fields = {name: None for part in parts for name in part.get("properties", {})}
        if walked and not fields and set(declared_types(parts)) <= {"object", "array", "null"}:
            return ""  # a free-form object may have any field
        name, path = split_first(path, fields)
        if name not in fields:
            return f"{tool} has no parameter {walked + name!r}.{did_you_mean(name, fields)}"
        if not path:
            return ""
        parts, walked = child_branches(parts, name, root), f"{walked}{name}."
        parts = child_branches([part for part in parts if "items" in part], 0, root) or parts


def _result_errors(config: Config, tool: Tool) -> Iterator[ConfigError]:
    """Check the paths in `result`, as far as the source declares the result's fields."""
    declared = list(tool.result_fields()) if tool.contract.result else []
    for index, path in enumerate(tool.contract.result or ()):
        if path in declared or len(declared) >= MAX_FIELD_PATHS:
            continue
        parent, _ = split_first(path, declared)
        if any(other.startswith(f"{parent}.") or parent not in declared for other in declared):
            place = ("tools", tool.name, "result", index)
            yield config.missing(place, "result field", path, declared)


def _lookup_errors(config: Config, tool: Tool, tools: Mapping[str, Tool]) -> Iterator[ConfigError]:
    contract, here = tool.contract, ("tools", tool.name)
    if contract.fallback and tool.changes:
        yield config.error((*here, "fallback"), "only a `read` tool can have a fallback.")
    named: list[tuple[KeyPath, str]] = [
        (("fallback", i), n) for i, n in enumerate(contract.fallback)
    ]
    lookups = {"precheck": contract.precheck, "reconcile": contract.reconcile}
    named += [((key, "tool"), lookup.tool) for key, lookup in lookups.items() if lookup]
    for place, name in named:
        if name not in tools:
            yield _unknown_tool(config, (*here, *place), name, tools)
        elif tools[name].changes:
            problem = f"{name} must have `risk: read`, but it is `{tools[name].risk}`."
            yield config.error((*here, *place), problem)
    for key, lookup in lookups.items():
        if lookup and (target := tools.get(lookup.tool)):
            for name in lookup.args:
                yield from _check_parameter(config, (*here, key, "args", name), target, name)
            for name in target.parameters.get("required", ()):
                if name not in lookup.args and name not in target.hidden:
                    yield config.error((*here, key, "args"), f"{target.name} needs {name!r}.")


def _idempotency_problem(tool: Tool, source: Source | None) -> str:
    """Return why the idempotency key cannot reach the service, or "" if it can.

    Without the key, a change that is sent again would be carried out twice.
    """
    contract = tool.contract
    if contract.idempotency and tool.assess:
        return "an action on a screen is never sent again."
    if contract.key_argument and not tool.key_format:
        return f"{contract.key_argument} accepts neither a UUID nor 20 to 32 hexadecimal digits."
    if not contract.idempotency or contract.key_argument:
        return ""
    execute = (tool.original.tool if tool.original else tool).execute
    if isinstance(execute, FunctionExecutor) and not execute.context_names:
        return f"{tool.name} never sees the key; give it a `Context` parameter, or use `argument`."
    wanted = "header" if contract.key_header else "context"
    if not source or wanted in source.idempotency_places:
        return ""
    ways = " or ".join(f"`{place}`" for place in source.idempotency_places)
    kind = source.settings.kind
    return f"the key of a tool from this kind of source ({kind}) can only go in {ways}."
