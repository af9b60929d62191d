"""Finds the untried reads whose arguments can be filled with values from the conversation."""

import re
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from itertools import islice, product
from operator import attrgetter

from mapae.agents.steering.candidates import Candidates
from mapae.grounding import kinds
from mapae.grounding.arguments import looks_like_code
from mapae.grounding.known_values import KnownValues
from mapae.grounding.text_values import MAX_TEXT_CHARS
from mapae.grounding.tool_kinds import Parameter, tool_kinds, topic_of
from mapae.grounding.value_source import ValueSource, squeezed
from mapae.messages import ToolSpec
from mapae.tools import Tool
from mapae.values import Json, JsonObject, literal, to_text

MAX_CHOICES = 16
MAX_REPEATS = 3

_A_DATE = re.compile(
    r"\d ?월|(?<![\w-])\d{4}-\d\d|\b(?:January|February|March|April|May|June|July|August"
    r"|September|October|November|December)\b"
)


@dataclass(frozen=True)
class Lookup:
    tool: Tool
    arguments: JsonObject
    """The arguments that are settled. The model writes any others."""
    is_sure: bool
    """True if each value is known to be of the kind that its parameter takes."""
    filters: tuple[str, ...] = ()
    """Optional parameters that the model may fill in."""
    titles: tuple[str, ...] = ()
    """Arguments that are only suggestions, since the request may name another thing."""

    @property
    def spec(self) -> ToolSpec:
        schema = self.tool.spec.parameters
        fields = {name: schema["properties"][name] for name in schema["required"]}
        for name, value in self.arguments.items():
            fields[name] = schema["properties"][name] if name in self.titles else {"enum": [value]}
        # With nothing required and nothing held, the model says what to look for.
        optional = {name: schema["properties"][name] for name in self.filters if name not in fields}
        shown = fields | optional if fields else schema["properties"]
        narrowed = schema | {"properties": shown, "required": list(fields)}
        return ToolSpec(name=self.tool.name, description="", parameters=narrowed)

    @property
    def is_open(self) -> bool:
        """Whether the model must write some of the arguments."""
        return set(self.spec.parameters["properties"]) != self.arguments.keys() - self.titles

    def __str__(self) -> str:
        given = ", ".join(f"{name}={literal(value)}" for name, value in self.arguments.items())
        return f"{self.tool.name}({given})" if given else self.tool.name


class Lookups:
    """The lookups that are possible at one point in a run."""

    def __init__(
        self,
        known: KnownValues,
        tools: Sequence[Tool],
        goals: Sequence[Tool] = (),
        offer: bool = True,
    ) -> None:
        """`goals` are the changes to prepare for. With `offer` false, it proposes no reads."""
        self._known, self._kinds = known, tool_kinds(tools)
        self._goals = goals
        self._reads = self._kinds.reads if offer else []
        self.values = Candidates(known, self._kinds)
        self.untried = [x for tool in self._reads for x in self._named_first(tool)]

    def can_fill(self, tool: Tool) -> bool:
        """Return whether the conversation has a value for each identifier that the tool needs."""
        return all(
            self.values.holds(parameter.kind) or self.values.for_parameter(parameter)
            for parameter in self._kinds.parameters(tool).values()
            if parameter.is_needed
        )

    def missing(self, text: str) -> set[str]:
        """Return the kinds of identifier that the text names and the conversation lacks."""
        named = self._kinds.taken.intersection(kinds.words(text)) - kinds.PERSONAL
        return {kind for kind in named if not self.values.is_given(kind)}

    def giving(self, wanted: set[str]) -> list[Lookup]:
        """Return the reads that provide a wanted kind, or that lead to such a read."""
        by_title = [x for x in self._described(wanted) if self._kinds.taken_by([x.tool]) & wanted]
        if by_title:  # a list of the customer's own records need not have the one that is meant
            rest = wanted - self._kinds.taken_by(x.tool for x in by_title)
            return [x for x in self.giving(rest) if x.is_sure] or by_title
        unsure: list[Lookup] = []
        seen: set[str] = set()
        while wanted:
            givers = [
                tool
                for tool in self._reads
                if wanted & (self._kinds.gives(tool) | self.values.gave[tool.name])
            ]
            found = [lookup for lookup in self.untried if lookup.tool in givers]
            if sure := [lookup for lookup in found if lookup.is_sure]:
                return sure[:MAX_CHOICES]
            unsure = unsure or [x for x in found if not self._needs_a_guess(x)]
            seen |= wanted
            needed = self._kinds.taken_by(givers) - seen
            wanted = needed - {kind for kind in needed - kinds.PERSONAL if self.values.holds(kind)}
        return unsure[:MAX_CHOICES]

    def toward(self, wanted: set[str], at_any_cost: bool = True) -> list[Lookup]:
        """Like `giving`, but fall back to other reads, since an untyped tool may return anything.

        Without `at_any_cost`, it tries no unrelated read once the goals have possible values.
        """
        found = self.giving(wanted)
        if all(map(self.values.is_given, wanted)):
            return [lookup for lookup in found if lookup.arguments]
        words = {word for tool in self._goals for word in topic_of(tool)}
        described = self._described(wanted)
        # The record that the other identifier belongs to may say what to search for.
        tools = [lookup.tool for lookup in described]
        others = wanted - self._kinds.taken_by(tools) - {kinds.subject_of(t.name) for t in tools}
        is_early = others and self.sure()
        likely = (
            [lookup for lookup in found if lookup.is_sure]
            or ([] if is_early else described)
            or self.closest(self.sure(), words)
            or self.closest(self._open_searches(), words)
        )
        may_stop = not at_any_cost and self._goals and all(map(self.can_fill, self._goals))
        if likely or may_stop:
            return likely
        return self.sure() or found or self.any()

    def again(self, tool: Tool, arguments: JsonObject) -> list[Lookup]:
        """Return a read that was called with a guess, with real identifiers in its place."""
        if tool not in self._reads:
            return []
        parameters = self._kinds.parameters(tool)
        kept = {
            name: value
            for name, value in arguments.items()
            if name in parameters and not (parameters[name].is_needed or kinds.is_identifier(name))
        }
        is_done = any(
            call.proposed.tool == tool.name and call.result and call.result.status == "ok"
            for call in self._known.state.calls.values()
            if kept.items() <= call.proposed.arguments.items()
        )
        if is_done or any(p.kind or p.is_search for n, p in parameters.items() if n in kept):
            return []
        found = self._lookups(tool, kept)
        return [x for x in found if x.is_sure and x.arguments.keys() - kept.keys()][:MAX_CHOICES]

    def other_periods(self) -> list[Lookup]:
        """Return the repeats of a read for the other months or years that the request names."""
        return self._repeats(lambda parameter: parameter.month_format or parameter.name == "year")

    def other_records(self) -> list[Lookup]:
        """Return the repeats of the last read for the other records of a short list."""
        last = self._last_read()
        found = [x for x in self._repeats(attrgetter("is_needed")) if x.tool.name in last]
        is_named = any(map(self.values.is_named, self._latest_arguments(last).values()))
        return [] if is_named or len(found) > MAX_REPEATS else found

    def for_the_named_record(self) -> list[Lookup]:
        """Return the last read again, if it was of another record than the request describes."""
        last = self._last_read()
        request = ValueSource("user", self._known.state.started.message[:MAX_TEXT_CHARS])
        used = self._latest_arguments(last).values()
        if any(request.mentions(value) or self.values.is_named(value) for value in used):
            return []
        others = (x for x in self._repeats(attrgetter("is_needed")) if x.tool.name in last)
        return [x for x in others if any(map(self.values.is_named, x.arguments.values()))]

    def any(self) -> list[Lookup]:
        return self.sure() or [lookup for lookup in self.untried if lookup.arguments][:MAX_CHOICES]

    def by_any_code(self) -> list[Lookup]:
        """Like `any`, without the reads that would take a mere number for an identifier."""
        return [
            lookup
            for lookup in self.any()
            if lookup.is_sure or not all(to_text(v).isdigit() for v in lookup.arguments.values())
        ]

    def sure(self) -> list[Lookup]:
        """Return the reads whose arguments are known to be of the right kinds."""
        return [x for x in self.untried if x.arguments and x.is_sure][:MAX_CHOICES]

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
        real, parameters = self._known.real, self._kinds.parameters(tool)
        return any(
            is_sure and real(held) == real(value)
            for name, value in arguments.items()
            if name in parameters
            for held, is_sure in self.values.for_parameter(parameters[name]).items()
        )

    def closest(self, lookups: list[Lookup], words: set[str]) -> list[Lookup]:
        """Return the reads whose descriptions have the most of these words, if any has one."""
        scores = [len(topic_of(x.tool) & words - self._kinds.taken_by([x.tool])) for x in lookups]
        return [x for x, score in zip(lookups, scores, strict=True) if 0 < score == max(scores)]

    def _repeats(self, varies: Callable[[Parameter], object]) -> list[Lookup]:
        repeats = (
            Lookup(tool, done | {name: value}, is_sure=True)
            for tool in self._reads
            if (done := self._latest_arguments([tool.name]))
            for name, parameter in self._kinds.parameters(tool).items()
            if varies(parameter) and name in done
            for value, is_sure in self.values.for_parameter(parameter).items()
            if is_sure
        )
        return [x for x in repeats if self._compared(x.arguments) not in self._tried(x.tool)]

    def _needs_a_guess(self, lookup: Lookup) -> bool:
        """Detect `get_car(plate)` with no plate held, where the model could only make one up."""
        required, parameters = (
            lookup.tool.spec.parameters["required"],
            self._kinds.parameters(lookup.tool),
        )
        if lookup.arguments or len(required) != 1 or kinds.is_setting(required[0]):
            return False
        only = parameters[required[0]]
        is_choice = any("enum" in part for part in only.parts)
        is_wording = only.is_search or only.takes_a_title or kinds.is_free_text(only.name)
        return not (is_choice or is_wording or only.kind in kinds.PERSONAL)

    def _last_read(self) -> list[str]:
        return [source.name for source in self._known.sources if source.role == "tool"][-1:]

    def _latest_arguments(self, tools: Sequence[str]) -> JsonObject:
        calls = reversed(self._known.state.calls.values())
        done = (call for call in calls if call.result and call.result.status == "ok")
        return next((c.proposed.arguments for c in done if c.proposed.tool in tools), {})

    def _described(self, wanted: set[str]) -> list[Lookup]:
        """Return the reads for a wanted kind that take only what a request can describe."""
        found = []
        for tool in self._reads:
            parameters = self._kinds.parameters(tool)
            tried = self._latest_arguments([tool.name]) or len(self._tried(tool)) > 2
            required = [parameters[name] for name in tool.spec.parameters["required"]]
            about = {kinds.subject_of(tool.name), *(p.kind for p in required if p.takes_a_title)}
            is_open = all(p.takes_a_title or not (p.kind or p.is_search) for p in required)
            if required and is_open and not tried and wanted & about & self._kinds.gives(tool):
                found.append(Lookup(tool, {}, is_sure=False))
        return found

    def _open_searches(self) -> list[Lookup]:
        """Return the searches that gave identifiers, to try once more in the model's own words."""
        return [
            Lookup(tool, {}, is_sure=False)
            for tool in self._reads
            if self.values.gave[tool.name] and len(self._tried(tool)) == 1
            if any(parameter.is_search for parameter in self._kinds.parameters(tool).values())
        ]

    def _tried(self, tool: Tool) -> list[dict[str, str]]:
        return [
            self._compared(call.proposed.arguments)
            for state in (*self._known.earlier, self._known.state)
            for call in state.calls.values()
            if call.proposed.tool == tool.name and call.result and call.result.stage != "guess"
        ]

    def _compared(self, arguments: JsonObject) -> dict[str, str]:
        return {name: squeezed(self._known.real(value)) for name, value in arguments.items()}

    def _named_first(self, tool: Tool) -> list[Lookup]:
        """Hold back a read of a list's other records, while one that the request names is left."""
        found = list(self._lookups(tool, {}))
        if len(found) < 2:
            return found
        return [x for x in found if any(map(self.values.is_named, x.arguments.values()))] or found

    def _lookups(self, tool: Tool, kept: JsonObject) -> Iterator[Lookup]:
        parameters, tried = self._kinds.parameters(tool), self._tried(tool)
        options = {name: self.values.for_parameter(one) for name, one in parameters.items()}
        required = tool.spec.parameters["required"]
        needed = [n for n in required if n in options and (options[n] or parameters[n].is_needed)]
        optional = [[name] for name in options if options[name] and not needed]
        names_a_date = _A_DATE.search(self._known.state.started.message[:MAX_TEXT_CHARS])
        dates = tuple(n for n in options if names_a_date and kinds.kind_of(n) in ("month", "date"))
        for names in optional or [needed]:
            for values in islice(product(*(options[name] for name in names)), MAX_CHOICES):
                arguments = dict(zip(names, values, strict=True))
                same = self._compared(kept | arguments)
                titles = tuple(
                    name
                    for name in names
                    if parameters[name].takes_a_title and not self.values.is_named(arguments[name])
                    if looks_like_code(arguments[name])
                )
                is_tried = any(same.items() <= earlier.items() for earlier in tried)
                is_tried |= bool(titles and tried)
                is_tried |= len(names) == 1 and self.values.came_from(tool.name, values[0])
                if not is_tried and len(set(same.values())) == len(same):
                    fits = all(options[name][value] for name, value in arguments.items())
                    is_sure = fits and bool(names or not options)
                    yield Lookup(tool, kept | arguments, is_sure, dates, titles)
