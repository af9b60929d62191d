"""Checks that the tools, sources and parameters that the config names exist and fit their use."""

import re
from collections.abc import Collection, Iterator, Mapping
from string import Formatter

from mapae.config import Config
from mapae.config.yaml_reader import KeyPath
from mapae.errors import ConfigError, did_you_mean
from mapae.sources.base import Source
from mapae.sources.python.functions import FunctionExecutor
from mapae.tools import Tool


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
    for name in config.tools:
        if name not in tools:
            yield _unknown_tool(config, ("tools", name), name, tools)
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
    for tool in tools.values():
        yield from _argument_errors(config, tool)
        yield from _lookup_errors(config, tool, tools)
        if problem := _idempotency_problem(tool, sources.get(tool.source)):
            yield config.error(("tools", tool.name, "idempotency"), problem)


def _unknown_tool(config: Config, place: KeyPath, name: str, tools: Collection[str]) -> ConfigError:
    if name in type(config.builtins).model_fields:
        return config.error(place, f"{name} is off until `builtins.{name}` is set.")
    return UnknownToolError(str(config.missing(place, "tool", name, tools)))


def _argument_errors(config: Config, tool: Tool) -> Iterator[ConfigError]:
    contract, here = tool.contract, ("tools", tool.name)
    named: list[tuple[KeyPath, str]] = [(("bind", name), name) for name in contract.bind]
    named += [(("same_if", i), name) for i, name in enumerate(contract.same_if or [])]
    named += [(("audit", i), name) for i, name in enumerate(contract.audit)]
    named += [(("free", i), name.partition(".")[0]) for i, name in enumerate(contract.free)]
    if contract.key_argument:
        named.append((("idempotency", "argument"), contract.key_argument))
    try:
        fields = [field for _, field, _, _ in Formatter().parse(contract.card) if field is not None]
    except ValueError:
        yield config.error(
            (*here, "card"), "a brace is unpaired; write {{ or }} for a literal one."
        )
    else:
        named += [(("card",), field) for field in fields]
    for place, name in named:
        yield from _check_parameter(config, (*here, *place), tool, name)
    for name, value in contract.bind.items():
        if not re.fullmatch(r"user\.\w+", value):
            problem = "expected user.id, user.tenant, user.roles or user.NAME."
            yield config.error((*here, "bind", name), problem)


def _check_parameter(
    config: Config, place: KeyPath, tool: Tool, name: str
) -> Iterator[ConfigError]:
    parameters = tool.parameters.get("properties", {})
    if name not in parameters:
        problem = f"{tool.name} has no parameter {name!r}.{did_you_mean(name, parameters)}"
        yield config.error(place, problem)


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
    if not contract.idempotency or contract.key_argument:
        return ""
    if isinstance(tool.execute, FunctionExecutor) and not tool.execute.context_names:
        return f"{tool.name} never sees the key; give it a `Context` parameter, or use `argument`."
    wanted = "header" if contract.key_header else "context"
    if not source or wanted in source.idempotency_places:
        return ""
    ways = " or ".join(f"`{place}`" for place in source.idempotency_places)
    kind = source.settings.kind
    return f"the key of a tool from this kind of source ({kind}) can only go in {ways}."
