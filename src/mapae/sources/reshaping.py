"""Gives a tool the name, description and parameters that its contract asks for.

The reshaped tool wraps the source's own. Nested fields that are renamed, bound or carry the
idempotency key become top-level arguments, so the gate treats them like any other.
"""

import copy
import json
import re
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace

from mapae.config import Config
from mapae.config.contract import Contract, Idempotency, Parameter
from mapae.config.yaml_reader import KeyPath
from mapae.errors import ConfigError
from mapae.json_paths import Steps, split_first
from mapae.schemas import field_paths, validator
from mapae.sources.openapi.schema_shortener import SchemaShortener
from mapae.sources.schema_editor import PathError, SchemaEditor
from mapae.tools import Assessment, Context, Original, Tool
from mapae.values import Json, JsonObject, to_text

WITHHELD = "[from the environment]"
"""Shown in place of a constant that came from `${...}`, since it may be a secret."""


def reshape(config: Config, tool: Tool) -> Tool:
    """Return the tool as its contract reshapes it, or the same tool if nothing changes."""
    contract, fields = tool.contract, tool.parameters.get("properties", {})
    nested = [path for path in tool.hidden if path not in fields and "." in path]
    if not (contract.name or contract.description or contract.parameters or nested):
        return tool
    named = replace(
        tool,
        name=contract.name or tool.name,
        description=contract.description or tool.description,
        original=Original(tool),
    )
    return _Reshaper(config, tool).apply(named) if contract.parameters or nested else named


class _Reshaper:
    def __init__(self, config: Config, tool: Tool) -> None:
        self._config, self._tool = config, tool
        self._names: dict[Steps, str] = {}
        """The top-level argument that each moved field becomes."""
        self._places: dict[Steps, KeyPath] = {}
        """Where the config names each field, for errors."""
        self._entries: dict[Steps, Parameter] = {}
        try:
            self._editor = SchemaEditor(tool.parameters)
        except PathError as error:
            raise self._error(("parameters",), str(error)) from None

    def apply(self, named: Tool) -> Tool:
        contract = self._tool.contract
        for path, entry in contract.parameters.items():
            steps = self._locate(("parameters", path), path)
            self._entries[steps] = entry
            self._names |= {steps: entry.name} if entry.name else {}
            if entry.description:
                self._editor.describe(steps, entry.description)
        filled = self._add_filled_fields()
        constant_fields = [steps for steps, entry in self._entries.items() if entry.is_constant]
        self._editor.mark_always_sent([*filled, *constant_fields])
        objects = self._editor.required_objects()
        schema, constants = self._edit_schema()
        self._check_rules()
        shown = {
            steps: WITHHELD if self._is_substituted(steps) else value
            for steps, value in constants.items()
        }
        original = Original(self._tool, self._names, constants, shown, objects)
        return replace(
            _wrap(named, original),
            parameters=schema,
            brief_parameters=self._brief(named, schema),
            contract=self._with_new_names(contract, schema),
        )

    def _add_filled_fields(self) -> list[Steps]:
        """Move the fields that `bind` and `idempotency` fill in to the top, and return them."""
        contract, filled = self._tool.contract, []
        paths: dict[KeyPath, str] = {("bind", path): path for path in contract.bind}
        if contract.key_argument:
            paths["idempotency", "argument"] = contract.key_argument
        renamed = {name: ".".join(steps) for steps, name in self._names.items()}
        for place, path in paths.items():
            first, rest = split_first(path, renamed)
            steps = self._locate(place, ".".join(filter(None, [renamed.get(first, first), rest])))
            entry = self._entries.get(steps)
            if steps in filled or (entry and (entry.is_constant or entry.hide)):
                raise self._error(place, f"{path} is also set or hidden by another key.")
            filled.append(steps)
            self._names.setdefault(steps, path)
        return filled

    def _edit_schema(self) -> tuple[JsonObject, dict[Steps, Json]]:
        """Return the new schema, and the constants in the types that their fields declare."""
        fields, required, constants = {}, [], {}
        for steps in sorted([*self._names, *self._removed_fields()], key=len, reverse=True):
            field, is_required = self._editor.take(steps)
            if name := self._names.get(steps):
                if name in fields:
                    raise self._error(self._places[steps], f"two parameters are named {name}.")
                fields[name] = field
                required += [name] if is_required else []
            elif self._entries[steps].is_constant:
                constants[steps] = self._constant(steps, field)
            elif is_required:
                problem = "the tool requires it, so give it a `value` instead of hiding it."
                raise self._error(self._places[steps], problem)
        remaining = self._editor.top_level_names()
        for steps, name in self._names.items():
            if name in remaining:
                raise self._error(self._places[steps], f"two parameters are named {name}.")
        in_order = {name: fields[name] for name in self._names.values()}
        return self._editor.finish(in_order, required), constants

    def _constant(self, steps: Steps, field: JsonObject) -> Json:
        """YAML reads the code `100` as a number and `${COUNT}` as text, so try both types."""
        value = self._entries[steps].value
        candidates = [value, *([to_text(value)] if type(value) is int else [])]
        with suppress(TypeError, ValueError):
            candidates.append(json.loads(value, parse_constant=str))
        checker = validator(self._editor.with_definitions(field))
        try:
            errors = [next(checker.iter_errors(candidate), None) for candidate in candidates]
        except Exception:  # the gate denies every call to a tool whose schema cannot be checked
            return value
        if None in errors:
            return candidates[errors.index(None)]
        error = next((e for e in errors if e and e.validator != "type"), errors[0])
        assert error
        rule = f"{error.validator}: {to_text(error.validator_value)}"
        raise self._error((*self._places[steps], "value"), f"the field's schema says `{rule}`.")

    def _check_rules(self) -> None:
        """Reject a rule that reads a field where it no longer is, since `has()` would be false."""
        rules = self._tool.contract.model_dump_json(exclude={"parameters", "description", "card"})
        for steps in [*self._names, *self._removed_fields()]:
            path, name = ".".join(steps), self._names.get(steps, "")
            if len(steps) > 1 and re.search(rf"\bargs\.{re.escape(path)}\b", rules):
                advice = f"write args.{name}" if name.isidentifier() else "rules cannot read it"
                raise self._error(self._places[steps], f"a rule reads args.{path}; {advice}.")

    def _removed_fields(self) -> list[Steps]:
        return [steps for steps, entry in self._entries.items() if entry.is_constant or entry.hide]

    def _with_new_names(self, contract: Contract, schema: JsonObject) -> Contract:
        """Let the keys that list arguments use either the new name or the source's path."""
        names = {".".join(steps): name for steps, name in self._names.items()}

        def rename(path: str) -> str:
            if split_first(path, [*names.values()])[0] in names.values():
                return path
            first, rest = split_first(path, names)
            return ".".join(filter(None, [names.get(first, first), rest]))

        def expand(paths: list[str]) -> list[str]:
            """An object also stands for the fields that were lifted out of it."""
            found = []
            for path in paths:
                lifted = [name for old, name in names.items() if old.startswith(f"{path}.")]
                is_emptied = lifted and rename(path) not in field_paths(schema, schema)
                found += lifted if is_emptied else [rename(path), *lifted]
            return found

        update: dict[str, object] = {
            "bind": {rename(path): value for path, value in contract.bind.items()},
            "free": expand(contract.free),
            "audit": expand(contract.audit),
            "same_if": contract.same_if and expand(contract.same_if),
        }
        if contract.key_argument:
            update["idempotency"] = Idempotency(argument=rename(contract.key_argument))
        return contract.model_copy(update=update)

    def _brief(self, named: Tool, schema: JsonObject) -> JsonObject | None:
        if self._tool.brief_parameters is None:
            return None
        brief = SchemaShortener().shorten(named.description, schema)[1]
        for name, description in self._top_level_descriptions():
            if name in brief["properties"]:
                brief["properties"][name] = brief["properties"][name] | {"description": description}
        return brief

    def _top_level_descriptions(self) -> Iterator[tuple[str, str]]:
        """Yield the descriptions from the config, which are never shortened."""
        for steps, entry in self._entries.items():
            if entry.description and (entry.name or len(steps) == 1):
                yield entry.name or steps[0], entry.description

    def _is_substituted(self, steps: Steps) -> bool:
        return self._config.is_substituted(("tools", self._tool.name, *self._places[steps]))

    def _locate(self, place: KeyPath, path: str) -> Steps:
        try:
            steps = self._editor.locate(path)
        except PathError as error:
            raise self._error(place, str(error)) from None
        self._places.setdefault(steps, place)
        return steps

    def _error(self, place: KeyPath, problem: str) -> ConfigError:
        return self._config.error(("tools", self._tool.name, *place), problem)


def _wrap(named: Tool, original: Original) -> Tool:
    inner = original.tool

    async def execute(arguments: JsonObject, context: Context) -> Json:
        return await inner.execute(copy.deepcopy(original.arguments(arguments)), context)

    async def assess(arguments: JsonObject, context: Context) -> Assessment:
        assert inner.assess
        return await inner.assess(original.arguments(arguments), context)

    return replace(named, execute=execute, assess=inner.assess and assess, original=original)
