"""Finds the untried reads whose arguments can be filled with values from the conversation."""

import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from itertools import islice, product

from mapae.grounding import actions, kinds
from mapae.grounding.amounts import amounts
from mapae.grounding.arguments import PLACEHOLDER, looks_like_code
from mapae.grounding.guesses import (
    can_look_up,
    description_of,
    is_last_digits,
    kinds_given,
    kinds_taken,
    parameter_kind,
)
from mapae.grounding.known_values import KnownValues, ValueSource, squeezed
from mapae.messages import ToolSpec
from mapae.schemas import branches, declared_types
from mapae.tools import Tool
from mapae.values import Json, JsonObject, literal, to_text

MAX_VALUES = 8
"""Per parameter. With more candidates, the model must pick one itself."""
MAX_CHOICES = 16
_MAX_TEXT_CHARS = 5000

_TOKEN = re.compile(r"(?<![A-Za-z\d_,.-])[A-Za-z\d]+(?:[-_][A-Za-z\d]+)*(?![A-Za-z\d_]|[,.:/]\d)")
_NOT_AN_ID = re.compile(
    r" ?(?:[십백천만억원%년월일개건명시분]|won|krw|dollar|day|month|st\b|th\b)", re.I
)
_PERSON = re.compile(
    r"\b(?!(?:Please|The|Check|Find|Look|Tell|Show|Get|Is|Has|Did|Does|Was|Can|If|For|Hi|Give|Customer"
    r"|Caller|Client|Member|Mr|Mrs|Ms)\b)[A-Z][a-z]+(?:[ -][A-Z][a-z-]+){1,3}"
)
_A_DATE = re.compile(
    r"\d ?월|(?<![\w-])\d{4}-\d\d|\b(?:January|February|March|April|May|June|July|August"
    r"|September|October|November|December)\b"
)
_SEARCHES = ("query", "keyword", "q", "term", "identifier")


@dataclass(frozen=True)
class Lookup:
    tool: Tool
    arguments: JsonObject
    """The identifier arguments. The model writes any others."""
    is_sure: bool
    """True if each value is known to be of the kind that its parameter takes."""
    filters: tuple[str, ...] = ()
    """Optional parameters that the model may fill in."""

    @property
    def spec(self) -> ToolSpec:
        schema = self.tool.spec.parameters
        fields = {name: schema["properties"][name] for name in schema["required"]}
        fields |= {name: {"enum": [value]} for name, value in self.arguments.items()}
        # With nothing required and nothing held, the model says what to look for.
        optional = {name: schema["properties"][name] for name in self.filters if name not in fields}
        shown = fields | optional if fields else schema["properties"]
        narrowed = schema | {"properties": shown, "required": list(fields)}
        return ToolSpec(name=self.tool.name, description="", parameters=narrowed)

    def __str__(self) -> str:
        given = ", ".join(f"{name}={literal(value)}" for name, value in self.arguments.items())
        return f"{self.tool.name}({given})" if given else self.tool.name


class Lookups:
    """The lookups that are possible at one point in a run."""

    def __init__(self, known: KnownValues, tools: Sequence[Tool], offer: bool = True) -> None:
        """With `offer` false, it indexes the values but proposes no reads."""
        self._known = known
        self._taken = {kind for tool in tools for kind in kinds_taken(tool)}
        self._reads = list(filter(can_look_up, tools)) if offer else []
        self._typed: dict[str, dict[Json, None]] = defaultdict(dict)
        self._untyped: dict[str, str] = {}
        """Identifiers in text, each with the kind that the words beside it suggest."""
        self._gave: dict[str, set[str]] = defaultdict(set)
        for source in reversed(known.sources):
            if source.is_sound and source.name != "instructions":
                self._collect(source)
        self._all_typed = {squeezed(value) for values in self._typed.values() for value in values}
        self.untried = [lookup for tool in self._reads for lookup in self._lookups(tool)]

    def holds(self, kind: str) -> bool:
        return bool(self._typed.get(kind))

    def can_fill(self, tool: Tool) -> bool:
        """Return whether the conversation has a value for each identifier that the tool needs."""
        needed = filter(kinds.is_private_identifier, tool.spec.parameters["required"])
        return all(
            self.holds(parameter_kind(tool, name)) or any(self._candidates(tool, name))
            for name in needed
        )

    def missing(self, text: str) -> set[str]:
        """Return the kinds of identifier that the text names and the conversation lacks."""
        given = set(self._untyped.values())
        named = self._taken.intersection(kinds.words(text)) - given - {"name", "phone", "email"}
        return {kind for kind in named if not self.holds(kind)}

    def giving(self, wanted: set[str]) -> list[Lookup]:
        """Return the reads that provide a wanted kind, or that lead to such a read."""
        unsure: list[Lookup] = []
        seen: set[str] = set()
        while wanted:
            givers = [t for t in self._reads if wanted & (kinds_given(t) | self._gave[t.name])]
            found = [lookup for lookup in self.untried if lookup.tool in givers]
            if sure := [lookup for lookup in found if lookup.is_sure]:
                return sure[:MAX_CHOICES]
            unsure, seen = unsure or found, seen | wanted
            wanted = {kind for tool in givers for kind in kinds_taken(tool)} - seen
        return unsure[:MAX_CHOICES]

    def toward(self, wanted: set[str]) -> list[Lookup]:
        """Like `giving`, but fall back to any read, since an untyped tool may return anything."""
        found = self.giving(wanted)
        if all(self.holds(kind) or kind in self._untyped.values() for kind in wanted):
            return [lookup for lookup in found if lookup.arguments]
        return found or self.any()

    def miscopied(self, kind: str, value: Json) -> str:
        """Return the one known identifier that the value is part of, as r3n7 is of card_r3n7."""
        labelled = [token for token, label in self._untyped.items() if label == kind]
        held = set(map(to_text, [*self._typed.get(kind, ()), *labelled]))
        found = [
            one for one in held if len(squeezed(value)) > 2 and squeezed(value) in squeezed(one)
        ]
        return found[0] if len(found) == 1 and found[0] != to_text(value) else ""

    def any(self) -> list[Lookup]:
        with_values = [lookup for lookup in self.untried if lookup.arguments]
        return ([lookup for lookup in with_values if lookup.is_sure] or with_values)[:MAX_CHOICES]

    def for_figures(self) -> list[Lookup]:
        """Return reads that may give figures. At first, include those that take no identifier."""
        has_read = any(source.role == "tool" for source in self._known.sources)
        return self.any() or ([] if has_read else self.untried[:MAX_CHOICES])

    def about(self, values: Sequence[Json]) -> list[Lookup]:
        """Return the reads that take only these identifiers."""
        given = set(map(squeezed, values))
        found = [
            lookup
            for lookup in self.untried
            if lookup.arguments and given.issuperset(map(squeezed, lookup.arguments.values()))
        ]
        return ([lookup for lookup in found if lookup.is_sure] or found)[:MAX_CHOICES]

    def is_sure(self, tool: Tool, arguments: JsonObject) -> bool:
        """Return whether the call's values are of the right kinds, so "not found" is real."""
        return any(
            sure and self._known.real(held) == self._known.real(value)
            for name, value in arguments.items()
            if name in tool.spec.parameters["properties"]
            for held, sure in self._candidates(tool, name)
        )

    def _collect(self, source: ValueSource) -> None:
        for field in source.fields:
            if field.kind in self._taken and squeezed(field.value) not in source.echoes:
                # A record's `name` is a person's only where masking says so.
                if field.kind != "name" and not kinds.is_amount(field.name):
                    self._typed[field.kind][field.value] = None
                    self._gave[source.name].add(field.kind)
            elif looks_like_code(field.value) and kinds.is_identifier(field.name):
                self._untyped.setdefault(field.value, "")
        if source.role == "tool" and not isinstance(source.value, str):
            return
        text = source.text[:_MAX_TEXT_CHARS]
        for match in PLACEHOLDER.finditer(text):
            self._typed[match[1].lower()][match[0]] = None
        text = PLACEHOLDER.sub("", text)
        if source.role == "user":
            self._typed["name"] |= dict.fromkeys(map(_without_verb, _PERSON.findall(text)))
            self._typed["name"].pop("", None)
        numbers = {text[amount.start : amount.end] for amount in amounts(text)}
        for match in _TOKEN.finditer(text):
            token = match[0]
            if token.isdigit() and (token not in numbers or _NOT_AN_ID.match(text, match.end())):
                continue
            if (token.isdigit() or looks_like_code(token)) and not is_last_digits(token, text):
                self._untyped.setdefault(token, self._label(text, match))

    def _label(self, text: str, token: re.Match[str]) -> str:
        """Infer a token's kind from its prefix or nearby words, as in card_7hq2 or 주문 O-17."""
        if (prefix := kinds.kind_of(re.split(r"[-_\d]", token[0])[0])) in self._taken:
            return prefix
        before = kinds.kind_of(" ".join(text[: token.start()].split()[-2:]))
        after = kinds.words(" ".join(text[token.end() :].split()[:2]))
        return next((kind for kind in (before, *after[:1]) if kind in self._taken), "")

    def _lookups(self, tool: Tool) -> Iterator[Lookup]:
        schema, real = tool.spec.parameters, self._known.real
        options = {name: list(self._candidates(tool, name)) for name in schema["properties"]}
        needed = [
            name
            for name in schema["required"]
            if options[name] or kinds.is_private_identifier(name)
        ]
        optional = [[name] for name in options if options[name] and not needed]
        tried = [
            {name: squeezed(real(value)) for name, value in call.proposed.arguments.items()}
            for state in (*self._known.earlier, self._known.state)
            for call in state.calls.values()
            if call.proposed.tool == tool.name and call.result and call.result.stage != "guess"
        ]
        names_a_date = _A_DATE.search(self._known.state.started.message[:_MAX_TEXT_CHARS])
        dates = tuple(n for n in options if names_a_date and kinds.kind_of(n) in ("month", "date"))
        for names in optional or [needed]:
            for values in islice(product(*(options[name] for name in names)), MAX_CHOICES):
                arguments = {name: value for name, (value, _) in zip(names, values, strict=True)}
                same = {name: squeezed(real(value)) for name, value in arguments.items()}
                if not any(same.items() <= earlier.items() for earlier in tried):
                    is_sure = all(sure for _, sure in values) and bool(names or not options)
                    yield Lookup(tool, arguments, is_sure, dates)

    def _candidates(self, tool: Tool, name: str) -> Iterator[tuple[Json, bool]]:
        """Yield the known values that the parameter could take, and whether each surely fits."""
        parts = branches(tool.spec.parameters["properties"][name], tool.parameters)
        if any("enum" in part for part in parts):
            return
        kind, about = parameter_kind(tool, name), description_of(tool, name)
        said = {kind, *kinds.words(name)}
        if name.lower() in _SEARCHES or not kind or kind == kinds.subject_of(tool.name):
            said |= set(kinds.words(about if about or kind else tool.description))
        sure = [
            value
            for other in sorted(said & self._typed.keys())
            for value in self._typed[other]
            if other == kind or (isinstance(value, str) and PLACEHOLDER.fullmatch(value))
        ]
        found = dict.fromkeys(sure if len(sure) <= MAX_VALUES else (), True)
        if kind and kind not in ("name", "phone", "email"):
            examples = set(map(_shape, [*sure[:100], *filter(looks_like_code, about.split())]))
            for token, label in islice(self._untyped.items(), MAX_VALUES):
                is_alike = _shape(token) in examples and not token.isdigit()
                could_fit = label == kind or (not label and (is_alike or not examples))
                if (could_fit or is_alike) and squeezed(token) not in self._all_typed:
                    found[token] = label == kind or is_alike
        for value, is_sure in found.items():
            if (fitting := _in_form(value, parts)) is not None:
                yield fitting, is_sure


def _without_verb(words: str) -> str:
    """Drop a capitalised first word that is a verb, as in "Refund Emily Carter"."""
    first, _, rest = words.partition(" ")
    return (rest if " " in rest else "") if actions.asked_for(first) else words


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
