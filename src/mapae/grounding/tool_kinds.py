"""Infers the kinds of value that tools take and give, from their names, schemas and text."""

import re
from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import lru_cache
from itertools import islice

from mapae.grounding import actions, kinds
from mapae.grounding.arguments import Argument, as_number, is_chosen, judged
from mapae.grounding.known_values import CALCULATE
from mapae.schemas import branches, declared_types
from mapae.tools import Tool
from mapae.values import Json, JsonObject, to_text

_SEARCHES = ("query", "keyword", "q", "term", "text", "search", "identifier", "who")
_MONTH_FORMAT = re.compile(r"YYYY([-./]?)MM(?![-./]?DD)", re.IGNORECASE)
_MONTH_WORDS = {"month", "period", "ym", "yyyymm"}
_COMMON_WORDS = kinds.word_set(
    "a an the of on in to for by with and or at as is it its that this their from one some all any "
    "not yet each get find list look up return show search given"
)


@dataclass(frozen=True)
class Parameter:
    name: str
    parts: list[JsonObject]
    """The branches of its schema."""
    kind: str
    """What it identifies, or "" if it is not an identifier or a name."""
    is_needed: bool
    """True if it is required, and a model could not know its value."""
    is_search: bool
    accepts: frozenset[str]
    """The words that describe it. A masked value fits if its kind is one of them."""
    month_format: str = ""
    """How to write a month, if it takes one and its tool says how."""
    takes_a_title: bool = False
    """True for a read's bare noun, such as `stock`, which may be given in the user's words."""

    def can_hold(self, value: Json) -> bool:
        """Return whether the type admits the value. A number does not admit a name."""
        types = set(declared_types(self.parts))
        is_number = bool(types & {"integer", "number"}) and as_number(value) is not None
        return not types or "string" in types or is_number


def can_look_up(tool: Tool) -> bool:
    return not (tool.changes or tool.internal or tool.assess or tool.name == CALCULATE)


def tool_kinds(tools: Iterable[Tool]) -> "ToolKinds":
    return _cached(tuple(tools))


@lru_cache(maxsize=64)
def _cached(tools: tuple[Tool, ...]) -> "ToolKinds":
    return ToolKinds(tools)


def topic_of(tool: Tool) -> set[str]:
    """Return the words of a tool's name and of its description's first line."""
    said = (*kinds.words(tool.name), *kinds.words(tool.description.partition("\n")[0]))
    return set(said) - _COMMON_WORDS


class ToolKinds:
    """A set of tools, read together: `meter` is an identifier if some read lists meters."""

    def __init__(self, tools: tuple[Tool, ...]) -> None:
        self.reads = list(filter(can_look_up, tools))
        self._records = {kind for tool in self.reads for kind in _records_of(tool)}
        self._keys = _shared_keys(self.reads)
        self._codes = {code for tool in self.reads for code in _codes_found_by(tool)}
        self._records |= set(map(kinds.kind_of, self._keys | self._codes)) - {""}
        self._topics = {word for tool in self.reads for word in topic_of(tool)}
        self._parameters = {tool.name: self._read_parameters(tool) for tool in tools}
        self.taken = self.taken_by(tools)
        preamble = _preamble(tools)
        self._gives = {tool.name: _kinds_in_results(tool, preamble) for tool in self.reads}
        self.given = {kind for tool in self.reads for kind in self.gives(tool)}

    def parameters(self, tool: Tool) -> dict[str, Parameter]:
        return self._parameters.get(tool.name) or self._read_parameters(tool)

    def taken_by(self, tools: Iterable[Tool]) -> set[str]:
        """Return the kinds of the tools' identifier and name parameters."""
        found: set[str] = set()
        for parameter in (p for tool in tools for p in self.parameters(tool).values()):
            if parameter.is_search or parameter.kind in kinds.PERSONAL:  # as in `name_or_phone`
                found |= kinds.PERSONAL & parameter.accepts
            found.add(parameter.kind)
        return found - {""}

    def gives(self, tool: Tool) -> set[str]:
        """Return the kinds that a read provides, other than those that it takes."""
        by_title = {p.kind for p in self.parameters(tool).values() if p.takes_a_title}
        return self._gives.get(tool.name, set()) - (self.taken_by([tool]) - by_title)

    def arguments(self, tool: Tool, values: JsonObject) -> list[Argument]:
        """Return the judged arguments, with those whose names alone do not mark them."""
        found = {argument.field: argument for argument in judged(tool, values)}
        found |= {argument.field: argument for argument in self._by_parameter(tool, values)}
        return list(found.values())

    def _by_parameter(self, tool: Tool, values: JsonObject) -> Iterator[Argument]:
        if tool.internal or tool.assess:
            return
        for name, parameter in self.parameters(tool).items():
            value, kind = values.get(name), parameter.kind
            if isinstance(value, dict | list) or not is_chosen(value, parameter.parts):
                continue
            if name in tool.contract.free or name in tool.hidden:
                continue
            if tool.changes and kinds.is_count(name) and (number := as_number(value)) is not None:
                yield Argument(name, value, kinds.words(name)[-1], number)
            elif kind and parameter.is_needed and kind not in kinds.PERSONAL:
                yield Argument(name, value, kind)

    def _read_parameters(self, tool: Tool) -> dict[str, Parameter]:
        schema = tool.spec.parameters
        return {name: self._parameter(tool, name) for name in schema["properties"]}

    def _parameter(self, tool: Tool, name: str) -> Parameter:
        schema = tool.spec.parameters
        parts = branches(schema["properties"][name], tool.parameters)
        is_search, is_choice = name.lower() in _SEARCHES, any("enum" in part for part in parts)
        kind = "" if is_search or is_choice else self._kind(tool, name)
        accepts = {kind, *kinds.words(name)}
        about = to_text(parts[0].get("description", "")) if parts else ""
        if is_search or not kinds.kind_of(name) or kind == kinds.subject_of(tool.name):
            accepts.update(kinds.words(about or tool.description))
        elif about:
            accepts.update(kinds.PERSONAL.intersection(kinds.words(about)))
        is_for_people = is_search and not kinds.PEOPLE.isdisjoint(topic_of(tool))
        if is_for_people and accepts.isdisjoint(kinds.PERSONAL):
            accepts |= kinds.PERSONAL
        if is_search and "contact" in accepts:
            accepts |= {"phone"} if "number" in accepts else {"phone", "email"}
        # In a read, a bare noun may take common knowledge, such as a city.
        is_noun = bool(kind) and not kinds.is_identifier(name)
        is_private = (
            kinds.is_private_identifier(name)
            or kinds.kind_of(name) == "birth"
            or kind in kinds.PEOPLE
            or (is_noun and name in self._keys)
            or (is_noun and (tool.changes or "integer" in declared_types(parts)))
            or (tool.changes and name in self._codes)
        )
        is_needed = is_private and name in schema["required"] and not is_choice and kind != "name"
        form = _MONTH_FORMAT.search(f"{about} {tool.description}")
        is_month = form and name in schema["required"] and _MONTH_WORDS & set(kinds.words(name))
        month = f"{{year}}{form[1]}{{month:02}}" if form and is_month else ""
        if name == "month" and name in schema["required"] and not form:
            month = "{month}" if "integer" in declared_types(parts) else ""
        takes_a_title = is_noun and not is_private and kind != "name"
        words = frozenset(accepts - {""})
        return Parameter(name, parts, kind, is_needed, is_search, words, month, takes_a_title)

    def _kind(self, tool: Tool, name: str) -> str:
        kind, subject = kinds.kind_of(name), kinds.subject_of(tool.name)
        if kinds.is_identifier(name):
            if kind or subject in self._records | self._topics - _verbs(tool):
                return kind or subject
            # In `reimburse(ref)`, only the description says what `ref` is.
            said = [word for word in kinds.words(tool.description)[1:] if word not in _COMMON_WORDS]
            nouns = [word for word in said if word in self._records]
            return next(iter(nouns or [word for word in said if word in self._topics]), subject)
        if kind == "name":
            return kind
        if not kind and kinds.is_recipient(name) and not _has_amount(tool):
            return min(kinds.PEOPLE & self._records & topic_of(tool), default="")
        if kinds.is_amount(name) or kinds.is_free_text(name) or kinds.is_setting(name):
            return ""
        if tool.changes and kind == subject and actions.actions_of(tool) & {"update", "create"}:
            return ""  # in `update_address(address)` it is the new value
        is_first = tool.spec.parameters["required"][:1] == [name]
        is_target = tool.changes and is_first and kind in self._topics
        return kind if kind in self._records or is_target else ""


def _verbs(tool: Tool) -> set[str]:
    return set(kinds.words(tool.name)[:1]) if tool.changes else set()


def _has_amount(tool: Tool) -> bool:
    return any(map(kinds.is_amount, tool.spec.parameters["properties"]))


def _shared_keys(reads: list[Tool]) -> set[str]:
    """Return the names that lead one read's result and are required by another, such as `cif`."""
    leading = {
        name
        for read in reads
        for path in islice(read.result_fields(), 1)
        if (name := path.rpartition(".")[2]) not in read.spec.parameters["properties"]
    }
    return leading & {name for read in reads for name in read.spec.parameters["required"]}


def _codes_found_by(read: Tool) -> set[str]:
    """Return `stock_code` for a read that takes a `stock`. Such a code need not be remembered."""
    nouns = {name for name in read.spec.parameters["required"] if not kinds.is_identifier(name)}
    names = (path.rpartition(".")[2] for path in read.result_fields())
    return {name for name in names if kinds.is_identifier(name) and kinds.kind_of(name) in nouns}


def _records_of(read: Tool) -> set[str]:
    """Return the kinds of record that a read is about, takes or is declared to return."""
    parameters = read.spec.parameters["properties"]
    names = [*parameters, *(path.rpartition(".")[2] for path in read.result_fields())]
    identified = map(kinds.kind_of, filter(kinds.is_private_identifier, names))
    people = kinds.PEOPLE.intersection(map(kinds.kind_of, parameters))
    return {kinds.subject_of(read.name), *identified, *people} - {""}


def _preamble(tools: tuple[Tool, ...]) -> str:
    """Return the sentence that starts most descriptions, which says nothing about one tool."""
    starts = Counter(
        tool.description.partition(". ")[0] for tool in tools if ". " in tool.description
    )
    return next((start for start, count in starts.items() if count > max(2, len(tools) / 2)), "")


def _kinds_in_results(read: Tool, preamble: str) -> set[str]:
    """Return the kinds in a read's result schema, or else in its name and description."""
    subject, paths = kinds.subject_of(read.name), list(read.result_fields())
    names = [path.rpartition(".")[2] for path in paths]
    declared = {
        kinds.kind_of(name) or kinds.kind_of(path) or subject
        for name, path in zip(names, paths, strict=True)
    }
    # A bare `id` does not say what it identifies.
    is_vague = not paths or any(kinds.is_identifier(n) and not kinds.kind_of(n) for n in names)
    about = kinds.words(read.description.removeprefix(preamble))
    return declared | ({subject, *about} if is_vague else set())
