"""Every name that the config gives for a tool or an argument must exist."""

import re
from collections.abc import Collection, Iterator, Mapping
from string import Formatter

from mapae.config import Config
from mapae.config.yaml_reader import KeyPath
from mapae.errors import ConfigError, did_you_mean
from mapae.sources.python.functions import FunctionExecutor
from mapae.tools import Tool


class NoSuchTool(ConfigError):
    """No fault while a source has never been reached, since the tool may be one of its own."""


def faults(
    config: Config, tools: Mapping[str, Tool], sources: Collection[str]
) -> Iterator[ConfigError]:
    for name in config.tools:
        if name not in tools:
            yield _no_tool(config, ("tools", name), name, tools)
    for agent, settings in config.agents.items():
        for index, name in enumerate(settings.tools):
            if name not in tools:
                yield _no_tool(config, ("agents", agent, "tools", index), name, tools)
        for index, name in enumerate(settings.sources):
            if name not in sources:
                yield config.missing(("agents", agent, "sources", index), "source", name, sources)
        servers = [name for name, source in config.sources.items() if source.mcp]
        for index, item in enumerate(settings.context):
            if item.source not in servers:
                place = ("agents", agent, "context", index)
                yield config.missing(place, "MCP source", item.source, servers)
    for tool in tools.values():
        yield from _argument_faults(config, tool)
        yield from _lookup_faults(config, tool, tools)
        if problem := _key_problem(config, tool):
            yield config.error(("tools", tool.name, "idempotency"), problem)


def _no_tool(config: Config, place: KeyPath, name: str, tools: Collection[str]) -> ConfigError:
    if name in type(config.builtins).model_fields:
        return config.error(place, f"{name} is off until `builtins.{name}` is set.")
    return NoSuchTool(str(config.missing(place, "tool", name, tools)))


def _argument_faults(config: Config, tool: Tool) -> Iterator[ConfigError]:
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
        yield config.error((*here, "card"), "a brace is unpaired; write {{ or }} for a plain one.")
    else:
        named += [(("card",), field) for field in fields]
    for place, name in named:
        yield from _no_parameter(config, (*here, *place), tool, name)
    for name, value in contract.bind.items():
        if not re.fullmatch(r"user\.\w+", value):
            problem = "expected user.id, user.tenant, user.roles or user.NAME."
            yield config.error((*here, "bind", name), problem)


def _no_parameter(config: Config, place: KeyPath, tool: Tool, name: str) -> Iterator[ConfigError]:
    parameters = tool.parameters.get("properties", {})
    if name not in parameters:
        problem = f"{tool.name} has no parameter {name!r}.{did_you_mean(name, parameters)}"
        yield config.error(place, problem)


def _lookup_faults(config: Config, tool: Tool, tools: Mapping[str, Tool]) -> Iterator[ConfigError]:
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
            yield _no_tool(config, (*here, *place), name, tools)
        elif tools[name].changes:
            problem = f"{name} must have `risk: read`, but it is `{tools[name].risk}`."
            yield config.error((*here, *place), problem)
    for key, lookup in lookups.items():
        if lookup and (target := tools.get(lookup.tool)):
            for name in lookup.args:
                yield from _no_parameter(config, (*here, key, "args", name), target, name)
            for name in target.parameters.get("required", ()):
                if name not in lookup.args and name not in target.hidden:
                    yield config.error((*here, key, "args"), f"{target.name} needs {name!r}.")


def _key_problem(config: Config, tool: Tool) -> str:
    """A change whose key never reaches the service would be done twice when it is sent again."""
    contract = tool.contract
    if contract.idempotency and tool.assess:
        return "an action on a screen is never sent again."
    if not contract.idempotency or contract.key_argument:
        return ""
    if isinstance(tool.execute, FunctionExecutor) and not tool.execute.context_names:
        return f"{tool.name} never sees the key; give it a `Context` parameter, or use `argument`."
    kind = config.sources[tool.source].kind if tool.source in config.sources else "python"
    if kind == "python" or (kind == "openapi" and contract.key_header):
        return ""
    ways = "`header` or `argument`" if kind == "openapi" else "`argument`"
    return f"the key of a tool from this kind of source ({kind}) can only go in {ways}."
