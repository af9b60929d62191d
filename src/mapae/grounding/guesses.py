"""Traces a call's identifiers and amounts to their sources. A value with no source is a guess."""

import re
from dataclasses import dataclass, replace

from mapae.grounding import actions, kinds
from mapae.grounding.arguments import PLACEHOLDER, Argument
from mapae.grounding.known_values import KnownValues, found_nothing
from mapae.grounding.text_values import identifiers_in, is_labelled, is_last_digits, is_quantity
from mapae.grounding.tool_kinds import ToolKinds, tool_kinds
from mapae.grounding.value_source import Field, ValueSource, squeezed
from mapae.journal.state import Call
from mapae.tools import Tool
from mapae.values import to_text

_REMOVALS = {"waive", "delete", "reset"}
_NEVER_AN_ID = {"birth": "birth date", "address": "postal address"}


@dataclass(frozen=True)
class Trace:
    argument: Argument
    source: ValueSource | None = None
    """None for a guess."""
    field: Field | None = None
    """The result field that holds this identifier, even if the user gave it first."""
    given_as: str = ""
    """For a guess that appears in the conversation as another kind of value: that kind."""
    is_weak: bool = False
    """The user wrote the value, but not as this kind of identifier. A lookup should come first."""


def trace(known: KnownValues, tool: Tool, call: Call) -> list[Trace]:
    """Trace the values that a model wrote, against what it could have read at that point."""
    if not call.by_model:
        return []
    arguments = _kinds(known).arguments(tool, call.proposed.arguments)
    return [_trace(known, tool, argument, call.proposed.seq) for argument in arguments]


def _kinds(known: KnownValues) -> ToolKinds:
    return tool_kinds(known.tools.values())


def _accepts(known: KnownValues, tool: Tool, argument: Argument) -> set[str]:
    parameter = _kinds(known).parameters(tool).get(argument.field)
    return {argument.kind, *(parameter.accepts if parameter else kinds.words(argument.field))}


def _names_an_identifier(known: KnownValues, tool: Tool, argument: Argument) -> bool:
    parameter = _kinds(known).parameters(tool).get(argument.field)
    is_named = kinds.is_private_identifier(argument.field.rpartition(".")[2])
    return is_named or bool(parameter and parameter.is_needed)


def _is_taken(known: KnownValues, kind: str) -> bool:
    return kind in _kinds(known).taken


def _trace(known: KnownValues, tool: Tool, argument: Argument, seq: int) -> Trace:
    if not tool.changes:  # most steps end here, at the newest result
        given_as = ""
        for source in (s for s in known.before(seq) if known.gives(s, argument)):
            if not (given_as := _other_kind(known, tool, argument, source)):
                return Trace(argument, source)
        return Trace(argument, given_as=given_as)
    sources = [source for source in known.before(seq) if known.gives(source, argument)]
    if argument.amount == 0:
        requests = [source for source in known.before(seq) if source.role == "user"][:1]
        sources += [source for source in requests if _asks_for_none(tool, argument, source.text)]
    if argument.amount is not None:
        return Trace(argument, min(sources, key=lambda s: s.role != "user", default=None))
    others = {source: _other_kind(known, tool, argument, source) for source in sources}
    fitting = [source for source in sources if not others[source]]
    field = _own_field(known, argument, seq)
    # The user's 4821 may be a card's last digits, which a result then tells apart from its id.
    if not fitting or (not field and any(others[s] for s in sources if s.role == "tool")):
        return Trace(argument, given_as=next(filter(None, others.values()), ""))
    found = Trace(argument, min(fitting, key=lambda source: source.role != "user"), field)
    if field or not _names_an_identifier(known, tool, argument):
        return found
    if any(_gives_as_identifier(known, tool, argument, source) for source in fitting):
        return found
    others_read = (f for s in known.before(seq) for f in s.fields if kinds.is_identifier(f.name))
    if _is_a_word(to_text(argument.value)) and any(f.kind == argument.kind for f in others_read):
        return Trace(argument, given_as="word")  # the results show what a real one looks like
    return replace(found, is_weak=True)


def _asks_for_none(tool: Tool, argument: Argument, request: str) -> bool:
    """Detect "take the bags off" for `set_bags(total=0)`. A removed limit is not a limit of 0."""
    is_count = kinds.is_count(argument.field) or argument.kind in ("total", "quantity", "qty")
    subject, asked = kinds.subject_of(tool.name), actions.asked_for(request)
    if not is_count or kinds.is_amount(subject) or "update" not in actions.actions_of(tool):
        return False
    return bool(asked) and asked <= _REMOVALS and subject in kinds.words(request)


def _gives_as_identifier(
    known: KnownValues, tool: Tool, argument: Argument, source: ValueSource
) -> bool:
    """Return whether the source gives the value as this kind of identifier, or may do so."""
    value = to_text(argument.value)
    if source.role != "user" or not argument.kind:
        return source.role != "tool" or not _is_a_word(value) or not source.fields
    if placeholder := PLACEHOLDER.fullmatch(value):
        return placeholder[1].lower() not in kinds.PERSONAL - _accepts(known, tool, argument)
    for token, label in identifiers_in(source.text, _kinds(known).taken).items():
        if squeezed(token) == squeezed(value):
            # The kind of a bare `id` or `number` is only inferred from its tool.
            return label in ("", argument.kind) or not kinds.kind_of(argument.field)
    return not _is_a_word(value) or is_labelled(value, argument.kind, source.text)


def _is_a_word(value: str) -> bool:
    return not any(map(str.isdigit, value))


def _matching(known: KnownValues, source: ValueSource, argument: Argument) -> list[Field]:
    found = source.fields_by_value
    return found.get(squeezed(argument.value)) or found.get(
        squeezed(known.real(argument.value)), []
    )


def _own_field(known: KnownValues, argument: Argument, seq: int) -> Field | None:
    """Prefer the record that the identifier names to one that only refers to it."""
    found = [
        field
        for source in known.before(seq)
        if source.role == "tool"
        if source.mentions(argument.value) or source.mentions(known.real(argument.value))
        for field in _matching(known, source, argument)
        if field.record and (field.kind == argument.kind or not _is_taken(known, field.kind))
        if field.kind == argument.kind or not _has_kind(field, argument.kind)
    ]

    def rank(field: Field) -> tuple[int, bool]:
        names = [name for name in field.record or () if kinds.is_identifier(name)]
        return names.index(field.name) if field.name in names else len(names), not field.rows

    # A lookup by that identifier need not repeat it.
    looked_up = (
        Field(argument.field, argument.kind, argument.value, source.value)
        for source in known.before(seq)
        if squeezed(argument.value) in source.echoes and isinstance(source.value, dict)
        if not found_nothing(source.value) and kinds.subject_of(source.name) == argument.kind
    )
    return min(found, key=rank, default=None) or next(looked_up, None)


def _other_kind(known: KnownValues, tool: Tool, argument: Argument, source: ValueSource) -> str:
    """Return the value's kind in the source, if that clearly differs from the parameter's."""
    value = to_text(argument.value)
    if not (argument.kind and _names_an_identifier(known, tool, argument)):
        return ""
    fields = _matching(known, source, argument)
    if any(field.kind == argument.kind for field in fields):
        return ""
    # Without a lookup for this kind, nothing says what its values look like.
    has_lookup = argument.kind in _kinds(known).given
    if placeholder := PLACEHOLDER.fullmatch(value):
        kind = placeholder[1].lower()
        parameter = _kinds(known).parameters(tool).get(argument.field)
        if kind in _accepts(known, tool, argument):
            return ""
        if kind in _NEVER_AN_ID or (parameter and not parameter.can_hold(known.real(value))):
            return _NEVER_AN_ID.get(kind, kind)
        is_out_of_place = has_lookup or (kind == "name" and argument.kind not in kinds.PEOPLE)
        return kind if is_out_of_place and _is_taken(known, kind) else ""
    if fields:
        wrong = [
            field.kind
            for field in fields
            if not _same_shape(field, argument.kind)
            if _has_kind(field, argument.kind)
            or (has_lookup and (_is_taken(known, field.kind) or kinds.is_amount(field.name)))
        ]
        return wrong[0] if len(wrong) == len(fields) else ""
    if source.role == "user" and is_quantity(value, source.text):
        return "date or amount"
    if not has_lookup:
        return ""
    reads = (s for s in known.sources if squeezed(value) in s.echoes and not found_nothing(s.value))
    used_as = {read.echoes[squeezed(value)] for read in reads}
    if used_as and argument.kind not in used_as and all(_is_taken(known, k) for k in used_as):
        return min(used_as)
    if is_last_digits(value, source.text):
        return "last digits"
    is_words = _is_a_word(value) and (
        " " in value
        or not value.isascii()
        or value.istitle()
        or kinds.kind_of(value) == argument.kind
    )
    return "name" if is_words else ""


def _has_kind(field: Field, kind: str) -> bool:
    """Return whether the field's record has an identifier of that kind in another field."""
    return bool(_identifiers(field, kind))


def _same_shape(field: Field, kind: str) -> bool:
    """Return whether the value looks like others of that kind, as E-7 looks like E-12."""
    prefix = re.match(r"[A-Za-z]+(?=[-_]?\d)", to_text(field.value))
    others = (re.match(r"[A-Za-z]+", to_text(value)) for value in _identifiers(field, kind))
    return bool(prefix) and any(other and prefix and other[0] == prefix[0] for other in others)


def _identifiers(field: Field, kind: str) -> list[object]:
    return [
        value
        for name, value in (field.record or {}).items()
        if name != field.name and kinds.is_identifier(name)
        if kinds.kind_of(name) == kind or not kinds.kind_of(name)
    ]
