"""What the tool loop does about guesses, lookups that found nothing and unsupported answers.

Each correction is a recorded step, so a run that resumes is steered as it was before.
"""

import re
from collections.abc import Callable, Sequence
from functools import partial
from typing import Literal

from mapae.agents.asking import prepared
from mapae.agents.offer import Offer
from mapae.agents.run import Result
from mapae.agents.steering import calculation
from mapae.agents.steering.change_check import ChangeCheck
from mapae.agents.steering.language import language_to_use
from mapae.agents.steering.lookups import Lookup, Lookups
from mapae.gate.flow import Refusal
from mapae.grounding import actions, kinds
from mapae.grounding.amounts import in_digits
from mapae.grounding.answers import AnswerCheck
from mapae.grounding.conditions import is_conditional, is_met
from mapae.grounding.guesses import Trace, kinds_given, kinds_taken, trace
from mapae.grounding.known import CALCULATE, found_nothing
from mapae.journal import events as ev
from mapae.journal.parts import SENT_BACK
from mapae.journal.state import Call
from mapae.messages import Message, ToolSpec, user
from mapae.tools import Tool
from mapae.values import Frozen, clipped, literal, to_text

MOST_LOOKUPS = 8
"""Replies of one loop that may be held to a choice of reads."""
MOST_WARNINGS = 2
"""How often a model is told of a guess before a person sees it."""
LONGEST_REMINDER = 600
_FIGURE_BY_SUM = ("figure", [CALCULATE])

Reason = Literal["guess", "not_found", "doubt", "figure", "claim", "stalled", "language"]

_DOUBTS = {
    "action": "the user did not ask for this action",
    "record": "this is not the record that the user described. If none fits, say it was not found",
    "condition": "the user's condition is not met. Look up or report the figure",
    "amount": "the user did not say how much. Ask the user",
}
_NEXT = "Next tool call:"
_GO_ON = "Make the tool call now, or say why you cannot."
_GIVES_A_REASON = re.compile(
    r"\?|n't|\b(?:no|not|none|cannot|unable|already|provide|specify|which)\b"
    r"|없|않|못|이미|알려 ?주|말씀해|입력해|제공해",
    re.IGNORECASE,
)
_STALLS = re.compile(
    r"\b(?:provide|(?:I|we)(?:'ll| will)? need|I(?:'ll| will)|let me (?!know)|let's|don't have"
    r"|do not have|unable to|cannot|can't)\b|알려 ?주|제공해|입력해|필요합니다|겠습니다|수 없",
    re.IGNORECASE,
)


class Correction(Frozen):
    reason: Reason
    about: list[str] = []
    reads: list[str] = []
    feedback: str = ""
    """What the model is told. Nothing where its next reply is constrained instead."""
    choices: list[ToolSpec] = []
    wanted: list[str] = []
    """The kinds of value that are being looked for."""
    left_out: list[str] = []
    """The calls that the model does not see again, so that it cannot copy them."""

    @property
    def is_told(self) -> bool:
        """The model was told why its call did not run."""
        return self.reason in ("guess", "doubt") and bool(self.feedback) and not self.left_out


class Steering:
    def __init__(self, offer: Offer) -> None:
        self._offer, self._run = offer, offer.run
        self._constrains = False
        self._state, self._known = offer.run.tree.scope.state, offer.run.tree.scope.known
        self._language = language_to_use(offer.run.request, offer.run.config.instructions)
        self._made: list[Correction] = []
        self._last: Correction | None = None

    @property
    def choices(self) -> Sequence[ToolSpec]:
        """What the next reply is held to, if anything."""
        return self._last.choices if self._last else ()

    @property
    def script(self) -> str:
        """Not while a change is due: made to begin in Korean, a model talks instead of calling."""
        is_free = self._change_is_due and self._may("language") and self._may("claim")
        return self._language.letters if self._language and not is_free else ""

    # Calls

    async def refusals(self, turn: int) -> dict[str, Refusal]:
        """By the model's id: the calls that go back instead of to the gate."""
        calls, refused = self._calls(turn), {}
        if any(call.result or call.approval or call.intent for call in calls):
            return {}  # this was decided before the run resumed
        for call, tool, traces in self._traced(calls):
            if tool.name == CALCULATE:
                text = self._calculation_feedback(call)
                refused[call.proposed.model_id] = text and Refusal("invalid", "guess", text)
            elif guesses := [t for t in traces if not t.source]:
                text = self._guess_feedback(tool, guesses, traces)
                refused[call.proposed.model_id] = text and Refusal("invalid", "guess", text)
            elif tool.changes and not refused and (text := await self._check(call, tool, traces)):
                refused[call.proposed.model_id] = Refusal("invalid", "check", text)
        return {id: refusal for id, refusal in refused.items() if refusal}

    async def after_calls(
        self, turn: int, reply: Message, results: Sequence[Result]
    ) -> tuple[list[Message], bool]:
        """What joins the history, and whether this turn was corrected."""
        before = self._last
        correction = await self._correct(turn, partial(self._for_calls, self._calls(turn)))
        if not correction:
            messages = [reply, *(result.message for result in results)]
            # After lookups that it did not choose, a small model describes their results.
            if before and before.choices and (before.reason, before.reads) != _FIGURE_BY_SUM:
                messages.append(user(self._reminder()))
            return messages, False
        kept = [result.message for result in results if result.call not in correction.left_out]
        ids = {message.call_id for message in kept}
        calls = tuple(call for call in reply.calls if call.id in ids)
        messages = [reply.changed(calls=calls), *kept] if kept else []
        if correction.feedback and (correction.reason == "not_found" or correction.left_out):
            messages.append(user(correction.feedback))
        return messages, True

    def _reminder(self, hint: str = "") -> str:
        request = in_digits(clipped(self._run.request, LONGEST_REMINDER))
        return "\n\n".join(filter(None, [hint, request, _NEXT * self._change_is_due]))

    def _guess_feedback(self, tool: Tool, guesses: list[Trace], traces: list[Trace]) -> str:
        """Nothing if the call may go on: to a person, or as a read of common knowledge."""
        if not tool.changes and self.choices:
            return ""
        lookups = self._lookups_for(guesses, traces)
        if not lookups and not tool.changes and not any(g.argument.is_private for g in guesses):
            return ""
        warnings = [c for c in self._made if c.reason == "guess" and c.feedback]
        insists = any(set(_named(guesses)) <= set(warning.about) for warning in warnings)
        if (insists and not lookups) or len(warnings) >= MOST_WARNINGS:
            return ""
        faults = ", ".join(
            f"{named} is a {guess.given_as}" if guess.given_as else f"{named} is made up"
            for guess, named in zip(guesses, _named(guesses), strict=True)
        )
        if lookups:
            return f"Not run: {faults}. {_look_up(lookups)}"
        names = " and ".join(guess.argument.field for guess in guesses)
        return f"Not run: {faults}. Unless a result above has it, ask the user for the {names}."

    def _calculation_feedback(self, call: Call) -> str:
        """Made-up numbers go back only while a lookup could give real ones."""
        expression = to_text(call.proposed.arguments.get("expression", ""))
        has_words = re.search(r"(?!round|sqrt)\b[^\W\d]{4}|[가-힣]", expression)
        if self.choices or (
            not has_words and self._known.holds_operands(expression, self._known.sources)
        ):
            return ""
        lookups, _ = self._lookups_for_request()
        return f"Not run: its numbers are made up. {_look_up(lookups)}" if lookups else ""

    def _lookups_for_request(self, said: str = "") -> tuple[list[Lookup], set[str]]:
        """Toward the kinds of record that the request names, and that have not been read."""
        if not self._may_look_up:
            return [], set()
        lookups = Lookups(self._known, self._tools)
        wanted = lookups.missing(f"{self._run.request} {said}")
        return lookups.giving(wanted) or lookups.any(), wanted

    def _lookups_for(self, guesses: list[Trace], traces: list[Trace]) -> list[Lookup]:
        if not self._may_look_up:
            return []
        lookups = Lookups(self._known, self._tools)
        ids = [guess.argument for guess in guesses if guess.argument.amount is None]
        if any(argument.is_private for argument in ids):
            return lookups.toward({argument.kind for argument in ids})
        if ids:
            return lookups.giving({argument.kind for argument in ids})
        # The amount is in a record that has not been read yet.
        return lookups.about([t.argument.value for t in traces if t.source and not t.field])

    async def _check(self, call: Call, tool: Tool, traces: list[Trace]) -> str:
        """A doubt goes back once, and then onto the card."""
        if tool.internal or tool.assess:
            return ""
        check = ChangeCheck(self._run, call, tool, traces)
        if not (any(c.reason != "language" for c in self._made) or check.is_due):
            return ""
        told = [c.about for c in self._made if c.reason == "doubt" and c.is_told]

        async def verdict() -> dict[str, str | None]:
            doubt = await check.doubt()
            return {"call": call.id, "doubt": doubt}

        await self._run.step(f"check {call.id}", verdict, kind="check")
        if call.doubt not in _DOUBTS or [_written(call)] in told or len(told) >= MOST_WARNINGS:
            return ""
        return f"Not run: {_DOUBTS[call.doubt]}."

    def _for_calls(self, calls: list[Call]) -> Correction | None:
        stages = {call.id: call.result.stage for call in calls if call.result}
        sent_back = [call for call in calls if stages.get(call.id) in SENT_BACK]
        if sent_back and stages[sent_back[0].id] == "guess":
            return self._for_guess(sent_back, len(sent_back) == len(calls))
        if sent_back:
            return self._for_doubt(sent_back[0])
        wanted = set(self._last.wanted if self._last else ())
        empty = [call for call in calls if _found_nothing(call)]
        if not self._may_look_up or not (wanted or len(empty) == len(calls)):
            return None
        lookups = Lookups(self._known, self._tools)
        missing = {kind for kind in wanted if not lookups.holds(kind)}
        if len(empty) == len(calls):
            return self._for_nothing_found(empty, lookups, wanted)
        # Asking the model now would only bring the same guess again.
        if self._constrains and missing and (found := lookups.toward(missing)):
            return self._to_lookups("guess", [], found, missing)
        return None

    def _for_guess(self, calls: list[Call], is_whole_reply: bool) -> Correction:
        traced = self._traced(calls)
        traces = [t for _, _, traces in traced for t in traces]
        guesses = [t for t in traces if not t.source]
        about, ids = _named(guesses), [call.id for call in calls]
        wanted = {guess.argument.kind for guess in guesses if guess.argument.amount is None}
        lookups = self._lookups_for(guesses, traces)
        if not guesses:  # a calculation
            lookups, wanted = self._lookups_for_request(to_text(calls[0].proposed.arguments))
        # The reads beside it may have brought the values.
        may_hold = self._constrains and not is_whole_reply
        if may_hold and all(map(Lookups(self._known, self._tools).holds, wanted)):
            return Correction(reason="guess", about=about, left_out=ids)
        if lookups and self._constrains:
            return self._to_lookups("guess", about, lookups, wanted, ids)
        if not wanted and self._constrains and (spec := self._calculation()):
            return Correction(
                reason="guess", about=about, reads=[CALCULATE], choices=[spec], left_out=ids
            )
        feedback = str(calls[0].result and calls[0].result.result)
        return Correction(reason="guess", about=about, feedback=feedback)

    def _for_doubt(self, call: Call) -> Correction:
        about = [_written(call)]
        if call.doubt in ("record", "condition") and self._constrains and self._may_look_up:
            [(_, _, traces)] = self._traced([call])
            lookups, tool = Lookups(self._known, self._tools), self._run.tools[call.proposed.tool]
            named = ChangeCheck(self._run, call, tool, traces).named_record()
            if named and self._may("doubt"):
                feedback = self._reminder(f"I mean this one: {clipped(to_text(named), 600)}")
                return Correction(reason="doubt", feedback=feedback, left_out=[call.id])
            if call.doubt == "record":
                found = lookups.giving({t.argument.kind for t in traces if t.field})
            else:
                found = [] if self._has_read else lookups.any()
            if found:
                return self._to_lookups("doubt", about, found, set(), [call.id])
        return Correction(
            reason="doubt", about=about, feedback=str(call.result and call.result.result)
        )

    def _for_nothing_found(
        self, calls: list[Call], lookups: Lookups, wanted: set[str]
    ) -> Correction | None:
        tools = [self._run.tools[call.proposed.tool] for call in calls]
        unsure = [
            call
            for call, tool in zip(calls, tools, strict=True)
            if not lookups.is_sure(tool, call.proposed.arguments)
        ]
        for call, tool in zip(calls, tools, strict=True):
            wanted |= kinds_taken(tool) if call in unsure else set()
            wanted |= set() if tool.changes else {kinds.subject_of(tool.name)} & kinds_given(tool)
        left_out = [call.id for call in unsure if not call.is_change]
        if not (found := [lookup for lookup in lookups.giving(wanted) if lookup.arguments]):
            return None
        return self._to_lookups("not_found", [t.name for t in tools], found, wanted, left_out)

    # Answers

    async def after_answer(self, turn: int, reply: Message) -> list[Message] | None:
        """None if the answer stands. Otherwise what joins the history before the next try."""
        correction = await self._correct(turn, partial(self._for_answer, reply.content))
        if not correction:
            return None
        return [reply, user(correction.feedback)] if correction.feedback else []

    def suspicion(self) -> Callable[[str], bool]:
        """Tells of a part of the next reply whether to hold it back from followers."""
        check = AnswerCheck(self._known, self._tools)
        return lambda text: bool(
            self._wrong_language(text)
            or (self._may("figure", 2) and check.figures(text))
            or (self._may_claim and check.claims(text))
        )

    def _for_answer(self, answer: str) -> Correction | None:
        if self._run.tree.budget.steps_left < 2:  # a marked answer is better than none
            return None
        check = AnswerCheck(self._known, self._tools)
        figures = check.figures(answer) if self._may("figure", 2) else []
        claims = [*check.claims(answer), *check.needless_questions(answer)]
        if correction := self._for_stall(answer, bool(claims or figures)):
            return correction
        if figures and (correction := self._for_figures(figures, answer)):
            return correction
        about = [clipped(claim.text, 200) for claim in claims]
        if (self._may_claim and claims) or (self._may("claim") and self._stops_short(answer)):
            is_false = any(claim.use in ("did", "was_done") for claim in claims)
            if self._constrains and self._change_is_due and self._may("claim"):
                # Told off, a small model only apologises.
                return Correction(reason="claim", about=about, feedback=_NEXT)
            feedback = f"{'That is not true: no change was made. ' * is_false}{_GO_ON}"
            if self._tools or is_false:
                return Correction(reason="claim", about=about, feedback=feedback)
        if self._language and self._wrong_language(answer):
            may_restart = self._constrains and not self.script
            feedback = "" if may_restart else self._language.instruction
            return Correction(reason="language", feedback=feedback)
        return None

    def _for_figures(self, figures: list[str], answer: str) -> Correction | None:
        if not self._tools:
            return None
        spec = self._calculation()
        is_sum = spec and calculation.is_worked_out(answer, self._known)
        lookups = [] if is_sum or not self._may_look_up else Lookups(self._known, self._tools).any()
        choices = [lookup.spec for lookup in lookups] + ([spec] if spec else [])
        reads = list(dict.fromkeys(choice.name for choice in choices))
        if choices and self._constrains:
            return Correction(reason="figure", about=figures, reads=reads, choices=choices)
        if not self._may("figure"):
            return None
        how = "Work it out with calculate, look it up," if spec else "Look it up,"
        feedback = f"Nothing above gives {', '.join(figures[:5])}. {how} or leave it out."
        return Correction(reason="figure", about=figures, feedback=feedback)

    def _for_stall(self, answer: str, is_unsupported: bool) -> Correction | None:
        """It stops, although a record that the request or the answer names is a lookup away."""
        is_suspect = is_unsupported or self._made or _STALLS.search(answer)
        if not (is_suspect and self._may("stalled", 2) and self._may_look_up) or self._has_proposed:
            return None
        lookups = Lookups(self._known, self._tools)
        wanted = lookups.missing(f"{self._run.request} {answer}")
        asked = actions.asked_for(self._run.request)
        for tool in self._tools:
            if tool.changes and asked & actions.actions_of(tool):
                wanted |= lookups.missing(" ".join(kinds_taken(tool)))
        found = [lookup for lookup in lookups.giving(wanted) if lookup.is_sure and lookup.arguments]
        return self._to_lookups("stalled", [], found, wanted) if found else None

    def _stops_short(self, answer: str) -> bool:
        """After steering, it describes the record and leaves the change that was asked for."""
        return self._change_is_due and not _GIVES_A_REASON.search(answer)

    @property
    def _change_is_due(self) -> bool:
        """The model was steered toward a change that the request asks for, and none is in doubt."""
        if not self._made or self._has_proposed or any(c.is_told for c in self._made):
            return False
        request, asked = self._run.request, actions.asked_for(self._run.request)
        wanted = [
            actions.actions_of(t)
            for t in self._tools
            if t.changes and asked & actions.actions_of(t)
        ]
        if not is_conditional(request):
            return bool(wanted)
        return any(is_met(does, request, self._known.sources) for does in wanted)

    def _wrong_language(self, text: str) -> bool:
        return bool(
            self._language
            and not any(c.reason == "language" and c.feedback for c in self._made)
            and not self._language.is_used_in(text)
        )

    # Both

    async def _correct(self, turn: int, find: Callable[[], Correction | None]) -> Correction | None:
        name, steps, path = f"steering {turn}", self._state.steps, self._run.path
        found = None
        if (path, name) not in steps:
            if (path, f"ask {turn + 1}") not in steps:
                self._constrains = (
                    await prepared(self._run.tree, self._run.config.model)
                ).constrains
                found = find()
            if not found:
                self._last = None
                return None
        value = await self._run.step(name, lambda: found and found.to_json(), kind="steering")
        self._last = Correction.model_validate(value)
        self._made.append(self._last)
        return self._last

    def _to_lookups(
        self,
        reason: Reason,
        about: list[str],
        lookups: list[Lookup],
        wanted: set[str],
        left_out: Sequence[str] = (),
    ) -> Correction:
        reads = list(dict.fromkeys(lookup.tool.name for lookup in lookups))
        correction = Correction(reason=reason, about=about, reads=reads, wanted=sorted(wanted))
        if not self._constrains:
            return correction.changed(feedback=_look_up(lookups))
        return correction.changed(choices=[x.spec for x in lookups], left_out=list(left_out))

    def _calculation(self) -> ToolSpec | None:
        if CALCULATE not in self._offer.names or any(CALCULATE in c.reads for c in self._made[-1:]):
            return None
        return calculation.over_held_numbers(self._known, self._run.request)

    def _may(self, reason: Reason, times: int = 1) -> bool:
        return sum(correction.reason == reason for correction in self._made) < times

    @property
    def _may_claim(self) -> bool:
        """A false claim is pointed out once."""
        return not any(c.reason == "claim" and c.feedback != _NEXT for c in self._made)

    @property
    def _has_read(self) -> bool:
        return any(source.role == "tool" for source in self._known.sources)

    @property
    def _has_proposed(self) -> bool:
        """A change has reached the gate."""
        results = (call.result for call in self._state.calls.values() if call.is_change)
        return any(result and result.status not in ("invalid", "failed") for result in results)

    @property
    def _may_look_up(self) -> bool:
        return sum(bool(correction.reads) for correction in self._made) < MOST_LOOKUPS

    @property
    def _tools(self) -> list[Tool]:
        return [self._run.tools[name] for name in self._offer.names if name in self._run.tools]

    def _calls(self, turn: int) -> list[Call]:
        events = self._state.steps.get((self._run.path, f"calls {turn}"), ())
        return [self._state.calls[e.call] for e in events if isinstance(e, ev.ToolCalled)]

    def _traced(self, calls: list[Call]) -> list[tuple[Call, Tool, list[Trace]]]:
        """Only calls that could run. The gate says what is wrong with the others."""
        return [
            (call, tool, trace(self._known, tool, call))
            for call in calls
            if (tool := self._run.tools.get(call.proposed.tool)) and not call.proposed.problem
            if tool.name in self._offer.names
            if call.proposed.arguments.keys() <= tool.spec.parameters["properties"].keys()
        ]


def _found_nothing(call: Call) -> bool:
    result = call.result
    if not result or result.stage not in ("read", "execute"):
        return False
    if call.is_change:
        return result.status == "failed" and found_nothing({"error": result.result}, strict=True)
    return result.status == "failed" or found_nothing(result.result)


def _written(call: Call) -> str:
    return f"{call.proposed.tool}({clipped(literal(call.proposed.arguments), 200)})"


def _named(guesses: list[Trace]) -> list[str]:
    return [f"{g.argument.field} {clipped(literal(g.argument.value), 80)}" for g in guesses]


def _look_up(lookups: list[Lookup]) -> str:
    return f"Look it up first, with {' or '.join(map(str, lookups[:4]))}."
