"""Collects the conversation's identifiers and names, and matches them to tools' parameters."""

import re
from collections import defaultdict
from collections.abc import Iterator
from contextlib import suppress
from itertools import islice

from mapae.grounding import actions, kinds
from mapae.grounding.arguments import PLACEHOLDER, Argument, looks_like_code
from mapae.grounding.known_values import KnownValues, found_nothing
from mapae.grounding.text_values import (
    MAX_TEXT_CHARS,
    full_names_in,
    identifiers_in,
    months_in,
    possible_names_in,
    years_in,
)
from mapae.grounding.tool_kinds import Parameter, ToolKinds
from mapae.grounding.value_source import Field, ValueSource, mentioned, squeezed
from mapae.schemas import declared_types
from mapae.values import Json, JsonObject, to_text

MAX_VALUES = 8
"""Per parameter. With more candidates, the model must pick one itself."""


class Candidates:
    def __init__(self, known: KnownValues, tools: ToolKinds) -> None:
        self._known, self._tools = known, tools
        self._typed: dict[str, dict[Json, None]] = defaultdict(dict)
        self._in_text: dict[str, str] = {}
        """Identifiers in text, each with the kind that the words beside it suggest."""
        self._unclaimed: dict[Json, None] = {}
        """Identifiers in results, of no kind that a tool takes by that name."""
        self._read_as: dict[str, str] = {}
        """The kind that each value has proved to be, since a read by it found a record."""
        self._possible_names: dict[str, None] = {}
        self._by_field: dict[str, dict[Json, None]] = defaultdict(dict)
        """Codes and masked values in results, for a parameter with their field's name."""
        self.gave: dict[str, set[str]] = defaultdict(set)
        """The kinds that each read has given so far."""
        for source in reversed(known.sources):
            if source.is_sound and source.name != "instructions":
                self._collect(source)
        self._all_typed = {squeezed(value) for values in self._typed.values() for value in values}

    def holds(self, kind: str) -> bool:
        """Return whether a result, or masking, has given a value of this kind."""
        return bool(self._of_kind(kind))

    def is_given(self, kind: str) -> bool:
        """Like `holds`, but also count what a message calls this kind."""
        return self.holds(kind) or kind in self._in_text.values()

    def is_named(self, value: Json) -> bool:
        """Return whether the request describes this value's record, and no other in its list."""
        request = ValueSource("user", self._known.state.started.message[:MAX_TEXT_CHARS])
        if actions.goes_beyond(request.text):
            return False
        for source in self._known.sources:
            for field in source.fields_by_value.get(squeezed(value), ()):
                rows = field.rows if len(field.rows) <= MAX_VALUES else ()
                named = [row for row in rows if mentioned(row, request, field.kind)]
                if len(named) == 1 and named[0] is field.record:
                    return True
        return False

    def came_from(self, tool: str, value: Json) -> bool:
        """Return whether this tool has returned a record that has the value as its own."""
        return any(
            field.kind in kinds.PERSONAL or _is_masked(value) or _leads_its_record(field)
            for source in self._known.sources
            if source.name == tool and source.role == "tool"
            for field in source.fields_by_value.get(squeezed(value), ())
        )

    def meant_by(self, guess: Argument) -> str:
        """Return the one identifier that a wrong value points to, or ""."""
        kind, value = guess.kind, guess.value
        if not kind or guess.amount is not None:
            return ""
        labelled = [token for token, label in self._in_text.items() if label == kind]
        held = set(map(to_text, [*self._of_kind(kind), *labelled]))
        wanted = squeezed(value)
        found = {one for one in held if len(wanted) > 2 and wanted in squeezed(one)}
        found = found or held.intersection(map(to_text, self._beside(wanted)))
        found = found or set(labelled)
        return found.pop() if len(found) == 1 and to_text(value) not in found else ""

    def _beside(self, wanted: str) -> Iterator[Json]:
        """Yield the values of the records that have this name, or that were looked up by it."""
        for source in self._known.sources:
            for field in source.fields_by_value.get(wanted, ()):
                if isinstance(field.value, str) and not kinds.is_identifier(field.name):
                    yield from (field.record or {}).values()
            if source.echoes.get(wanted):
                yield from (field.value for field in source.fields)

    def for_parameter(self, parameter: Parameter) -> dict[Json, bool]:
        """Return the values that the parameter could take, and whether each surely fits."""
        if any("enum" in part for part in parameter.parts):
            return {}
        if form := parameter.month_format:
            months = months_in(self._known.state.started.message)
            written = (form.format(year=y, month=m) for y, m in months if y or "year" not in form)
            return self._fitting(dict.fromkeys(written, True), parameter)
        if parameter.name == "year":
            years = years_in(self._known.state.started.message)
            return self._fitting(dict.fromkeys(years, True), parameter)
        sure = self._by_kind(parameter) or list(self._by_field.get(parameter.name, ()))
        found = dict.fromkeys(sure if len(sure) <= MAX_VALUES else (), True)
        found |= self._from_text(parameter, sure)
        if not any(found.values()):
            found |= self._by_elimination(parameter)
        return self._fitting(found, parameter)

    def _fitting(self, found: dict[Json, bool], parameter: Parameter) -> dict[Json, bool]:
        fitting = {
            _in_form(value, parameter.parts): is_sure
            for value, is_sure in found.items()
            if parameter.can_hold(self._known.real(value))
        }
        fitting.pop(None, None)
        return fitting

    def _of_kind(self, kind: str) -> list[Json]:
        # One tool's `login` is another's `employee`.
        alike = sorted(kinds.PEOPLE) if kind in kinds.PEOPLE - self._tools.given else []
        return next((list(self._typed[one]) for one in (kind, *alike) if self._typed.get(one)), [])

    def _by_kind(self, parameter: Parameter) -> list[Json]:
        found = self._of_kind(parameter.kind)
        for kind in sorted(parameter.accepts.intersection(self._typed) - {parameter.kind}):
            takes_words = kind == "name" and _takes_names(parameter)
            found += [value for value in self._typed[kind] if takes_words or _is_masked(value)]
        return found

    def _from_text(self, parameter: Parameter, sure: list[Json]) -> dict[Json, bool]:
        own = {parameter.kind} - kinds.PERSONAL - {""}
        wanted = parameter.accepts & self._tools.taken if parameter.is_search else own
        if not wanted:
            return {}
        about = to_text(parameter.parts[0].get("description", "")) if parameter.parts else ""
        examples = set(map(_shape, [*sure[:100], *filter(looks_like_code, about.split())]))
        found: dict[Json, bool] = {}
        for token, label in islice(self._in_text.items(), MAX_VALUES):
            is_sure = label in wanted or (_shape(token) in examples and not token.isdigit())
            could_fit = is_sure or not (label or examples)
            is_another_kind = self._read_as.get(squeezed(token)) not in (None, *wanted)
            if could_fit and not (squeezed(token) in self._all_typed or is_another_kind):
                found[token] = is_sure
        return found

    def _by_elimination(self, parameter: Parameter) -> dict[Json, bool]:
        """Offer the values that no other parameter takes, since tools name one thing two ways."""
        # A search may take more than its description says.
        untaken = sorted(kinds.PERSONAL - self._tools.taken) if parameter.is_search else ()
        masked = [v for kind in untaken for v in self._typed.get(kind, ()) if _is_masked(v)]
        if masked:
            return dict.fromkeys(masked[:MAX_VALUES], _takes_names(parameter))
        if _takes_names(parameter):
            is_all_there_is = not (self._in_text or self._all_typed)
            return dict.fromkeys(islice(self._possible_names, MAX_VALUES * is_all_there_is), False)
        if not parameter.kind or parameter.kind in kinds.PERSONAL:
            return {}
        if self._unclaimed and parameter.kind not in self._tools.given:
            is_only_one = len(self._unclaimed) == 1
            is_only_one = is_only_one and self._all_typed.isdisjoint(map(squeezed, self._unclaimed))
            return dict.fromkeys(islice(self._unclaimed, MAX_VALUES), is_only_one)
        # A phone number may be what this system calls a `line_no`, and a name its `employee`.
        spare = kinds.PERSONAL - self._tools.taken
        spare -= set() if parameter.kind in kinds.PEOPLE else {"name"}
        return {value: False for kind in sorted(spare) for value in self._typed.get(kind, ())}

    def _collect(self, source: ValueSource) -> None:
        fresh = [field for field in source.fields if squeezed(field.value) not in source.echoes]
        named = {field.kind for field in fresh}
        if not found_nothing(source.value):
            self._read_as |= {
                v: kind for v, kind in source.echoes.items() if kind in self._tools.taken
            }
        for field in fresh:
            is_code = looks_like_code(field.value) or _is_masked(field.value)
            if is_code and not (field.kind in self._tools.taken or kinds.is_setting(field.name)):
                self._by_field[field.name][field.value] = None
            for kind in self._kinds_of(field, source, named):
                self._typed[kind][field.value] = None
                self.gave[source.name].add(kind)
        if source.role == "tool" and not isinstance(source.value, str):
            return
        for match in PLACEHOLDER.finditer(source.text[:MAX_TEXT_CHARS]):
            self._typed[match[1].lower()][match[0]] = None
        if source.role == "user":
            self._typed["name"] |= dict.fromkeys(full_names_in(source.text))
            self._possible_names |= dict.fromkeys(possible_names_in(source.text))
        for token, label in identifiers_in(source.text, self._tools.taken).items():
            self._in_text.setdefault(token, label)

    def _kinds_of(self, field: Field, source: ValueSource, named: set[str]) -> set[str]:
        """Return the kinds of parameter that a result's value is for."""
        if field.kind == "name" or kinds.is_amount(field.name):
            return set()  # a record's `name` is a person's only where masking says so
        if field.kind in self._tools.taken:
            return {field.kind}
        if not (kinds.is_identifier(field.name) or _is_key(field)) or _is_masked(field.value):
            return set()
        tool = self._known.tools.get(source.name)
        described = self._tools.gives(tool) & self._tools.taken if tool else set()
        self._unclaimed[field.value] = None
        return described - named - kinds.PERSONAL


def _leads_its_record(field: Field) -> bool:
    return next(iter(field.record or ()), None) == field.name


def _is_key(field: Field) -> bool:
    """Return whether the field leads its record, and looks like an identifier."""
    is_first = _leads_its_record(field) and not kinds.is_setting(field.name)
    is_number = type(field.value) is int and field.value > 999
    return is_first and (is_number or looks_like_code(field.value))


def _takes_names(parameter: Parameter) -> bool:
    is_open = parameter.is_search or parameter.kind in kinds.PEOPLE | kinds.PERSONAL
    return is_open and "name" in parameter.accepts


def _is_masked(value: Json) -> bool:
    return isinstance(value, str) and bool(PLACEHOLDER.fullmatch(value))


def _shape(value: Json) -> str:
    return re.sub(r"\d+", "9", to_text(value).upper())


def _in_form(value: Json, parts: list[JsonObject]) -> Json:
    """Convert the value to the parameter's type, or return None."""
    text, allowed = to_text(value), set(declared_types(parts))
    if PLACEHOLDER.fullmatch(text):
        return text
    if allowed & {"integer", "number"} and text.isdecimal() and len(text) < 30:
        return int(text)
    if allowed and "string" not in allowed:
        return None
    with suppress(re.error):
        if not all(re.search(part["pattern"], text) for part in parts if "pattern" in part):
            return None
    return text
