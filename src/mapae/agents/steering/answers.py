"""Corrects answers that stop early, lack support or are in the wrong language."""

import re
from collections.abc import Callable, Sequence
from functools import cache

from mapae.agents.steering import calculation
from mapae.agents.steering.lookups import Lookup
from mapae.agents.steering.state import (
    ANSWER,
    NEXT_CALL,
    NOT_MET,
    NOTHING_FOUND,
    Correction,
    SteeringState,
    record_hint,
)
from mapae.grounding import actions, kinds
from mapae.grounding.actions import Statement
from mapae.grounding.amounts import amounts
from mapae.grounding.answer_check import AnswerCheck
from mapae.grounding.conditions import is_conditional
from mapae.grounding.superlatives import is_relative
from mapae.grounding.value_source import ValueSource, best_match
from mapae.values import Json, truncate

MAX_RETRIES = 2
"""The retries for unsupported figures, and for stopping before a lookup."""
MAX_ROWS = 100

OWN_WORDS = "Answer me in your own words."
CALL_ALONE = "That call did not run. Write it again, with no other text."

_A_CALL = re.compile(r'\{\s{0,9}"name": ?"([\w.-]+)",\s{0,9}"arguments"')
_ECHO = re.compile(f"{NEXT_CALL}|Not run: |Now this one: ")
_GIVES_A_REASON = re.compile(
    r"\?|(?:not|n't)(?: be| been)? (?:found|find|exist|have|see|listed)"
    r"|\b(?:no|none|cannot|unable|already|provide|specify)\b"
    r"|없|못|이미|알려 ?주|말씀해|입력해|제공해",
    re.IGNORECASE,
)
_DENIES = re.compile(r"n't|\b(?:no|not|none|nothing|zero|0)\b|없|않|못", re.IGNORECASE)
_SAYS_FOUND = re.compile(r"\b(?:found|has|have|there (?:is|are))\b|있습니다|찾았", re.IGNORECASE)
_ASKS_WHO = re.compile(
    r"\b(?:who|whose|name|id|find|look up|search|identify|exist|customer number|member number)\b"
    r"|누구|이름|성함|아이디|찾아|조회|(?:고객|회원) ?번호",
    re.IGNORECASE,
)
_ANNOUNCES = re.compile(r"\b(?:I'll|will|should be|can be) (?!not)|겠습니다", re.IGNORECASE)
_GIVES_UP = re.compile(
    r"\b(?:not|un) ?(?:available|provided|specified|listed|included)|\bno (?:information|details)"
    r"|(?:정보|내역)[가이는은]? 없|제공되지",
    re.IGNORECASE,
)
_STALLS = re.compile(
    r"\b(?:provide|need to|(?:I|we)(?:'ll| will)? need|I(?:'ll| will)|let me (?!know)|let's|proceed"
    r"|don't have|do not have|unable to|(?:I|we) can(?:not|'t)"
    r"|function|tool)\b"
    r"|알려 ?주|제공해|입력해|필요합니다|해야 합니다|겠습니다|수 없|호출",
    re.IGNORECASE,
)


class AnswerSteering:
    def __init__(self, state: SteeringState) -> None:
        self._state = state
        self._language = state.language

    def suspicion(self) -> Callable[[str], bool]:
        """Return a function that says whether streamed text should be withheld for now."""
        check = AnswerCheck(self._state.known, self._state.tools)
        # Each word is checked with the sentences before it, which have been checked already.
        claims = cache(check.claims)
        return lambda text: bool(
            self._is_in_wrong_language(text)
            or (self._may_redo_figures and check.figures(text))
            or (self._may_dispute and any(map(claims, actions.sentences(text))))
        )

    def correction(self, answer: str) -> Correction | None:
        if self._state.run.context.budget.steps_left < 2:  # a marked answer is better than none
            return None
        check = AnswerCheck(self._state.known, self._state.tools)
        figures = check.figures(answer) if self._may_redo_figures else []
        claims = check.claims(answer)
        is_false_report = any(claim.use in ("did", "was_done") for claim in claims)
        if not self._state.was_told_to_ask:
            claims += check.needless_questions(answer)
        return (
            self._for_call_as_text(answer)
            or self._for_miscopied(figures)
            or self._for_stall(answer, is_unsupported=bool(claims or figures))
            or self._for_invented_record(answer)
            or (self._for_missing_change(claims, answer) if is_false_report else None)
            or self._for_figures(figures, answer)
            or self._for_missing_change(claims, answer)
            or self._for_echo(answer)
            or self._for_language(answer)
        )

    def _for_call_as_text(self, answer: str) -> Correction | None:
        """Correct a call amid text. In a run with no corrections, it may be a quotation."""
        state = self._state
        call = (_A_CALL.search if state.made else _A_CALL.match)(answer)
        if not call or call[1] not in {tool.name for tool in state.tools}:
            return None
        if any(correction.feedback == CALL_ALONE for correction in state.made):
            return None
        return Correction(reason="stalled", feedback=CALL_ALONE)

    def _for_stall(self, answer: str, is_unsupported: bool) -> Correction | None:
        """Correct an answer that gives up while a lookup could find the record it names."""
        state = self._state
        if state.count("stalled") >= MAX_RETRIES * 2 or state.has_proposed or state.has_asked:
            return None
        changes = state.requested_changes()
        if state.constrains and (rest := state.repeats_needed()):
            return state.to_lookups("stalled", rest, set())
        if state.is_ruled_out_by_figures and not state.lookups_still_needed():
            return None
        if state.constrains and (onward := self._past_the_customer(answer)):
            return state.to_lookups("stalled", onward, state.kinds.taken_by(changes))
        has_read = any(source.role == "tool" for source in state.known.sources)
        is_corrected = state.made or state.has_guessed or self._is_in_wrong_language(answer)
        is_suspect = (
            is_unsupported or is_corrected or _STALLS.search(answer) or _GIVES_UP.search(answer)
        )
        if not (is_suspect or (state.constrains and (changes or not has_read))):
            return self._for_unread_subject(answer)
        lookups = state.lookups()
        needed = " ".join(state.kinds.taken_by(changes))
        wanted = lookups.missing(f"{state.request} {answer} {needed}")
        found = [lookup for lookup in lookups.giving(wanted) if lookup.is_sure and lookup.arguments]
        if is_suspect and not (found or wanted or has_read):
            # It has an id, and has not looked it up.
            found = lookups.by_any_code()
        if is_suspect and not (found or has_read):
            found = lookups.sure()
        has_answered = has_read and not is_unsupported and any(amounts(answer))
        has_answered |= has_read and calculation.is_worked_out(answer, state.known)
        if is_suspect and state.constrains and not found and not (has_answered and not changes):
            found = state.lookups_still_needed()
        is_repeat = not state.constrains and state.count("stalled")
        return state.to_lookups("stalled", found, wanted) if found and not is_repeat else None

    def _past_the_customer(self, answer: str) -> list[Lookup]:
        """Return the next reads, if the answer only says who the customer is, unasked."""
        state = self._state
        results = [source for source in state.known.sources if source.role == "tool"]
        if len(results) != 1 or kinds.subject_of(results[0].name) not in kinds.PEOPLE:
            return []
        if _ASKS_WHO.search(state.request) or "?" in answer:
            return []
        fields, said = results[0].fields, ValueSource("user", answer)
        others = [f for f in fields if f.kind not in kinds.PERSONAL | kinds.PEOPLE]
        is_identified = any(said.mentions(f.value) for f in fields if f.kind in kinds.PEOPLE)
        if not is_identified or len(fields) > 10 or any(said.mentions(f.value) for f in others):
            return []
        return state.lookups().sure()

    def _for_unread_subject(self, answer: str) -> Correction | None:
        """Correct an answer that omits what was asked about, when a read describes just that."""
        state = self._state
        if not state.constrains or not state.request.rstrip().endswith("?") or any(amounts(answer)):
            return None
        omitted = set(kinds.words(state.request)) - state.words_read() - set(kinds.words(answer))
        lookups = state.lookups()
        found = lookups.closest(lookups.sure(), omitted)
        return state.to_lookups("stalled", found, set()) if found else None

    def _for_miscopied(self, figures: list[str]) -> Correction | None:
        state = self._state
        if not figures or state.count("figure") or (state.last and state.last.reason == "language"):
            return None
        if not (meant := calculation.miscopied(figures[0], state.known)):
            return None
        return self._again_with(f"The figure is {meant:,}.", figures)

    def _for_invented_record(self, answer: str) -> Correction | None:
        """Correct "he has been found", when every lookup came back empty."""
        state = self._state
        results = [source for source in state.known.sources if source.role == "tool"]
        is_empty = results and all(result.value in ([], {}) for result in results)
        if not (state.constrains and is_empty) or state.has_proposed:
            return None
        is_told = any(NOTHING_FOUND in correction.feedback for correction in state.made)
        if is_told or _DENIES.search(answer) or not _SAYS_FOUND.search(answer):
            return None
        return Correction(reason="not_found", feedback=NOTHING_FOUND, left_out=[ANSWER])

    def _for_figures(self, figures: list[str], answer: str) -> Correction | None:
        state = self._state
        if not figures:
            return self._for_missing_sum() or self._for_another_row(answer)
        if state.last and state.last.reason == "language":
            if all(figure in state.last.translate for figure in figures):
                return None  # it had no more retries before it was translated
            feedback = f"{', '.join(figures[:5])} is wrong. Say it again, copying the digits."
            return Correction(reason="figure", about=figures, feedback=feedback)
        if state.constrains and state.may_misread_amounts and is_conditional(state.request):
            feedback = state.reminder()
            return Correction(reason="figure", about=figures, feedback=feedback, left_out=[ANSWER])
        if not state.count("figure") and (row := self._row_asked_about()):
            return self._to_row(row, figures)
        is_worked_out = calculation.is_worked_out(
            answer, state.known
        ) or calculation.total_is_missing(state.known, state.request)
        spec = state.calculation("the sum" if is_worked_out else answer)
        is_sum = spec and is_worked_out
        choices = [] if is_sum else [lookup.spec for lookup in state.lookups().for_figures()]
        choices = [*state.table_queries, *choices, *([spec] if spec else [])]
        if choices and state.constrains and not (state.has_proposed and state.made):
            reads = list(dict.fromkeys(choice.name for choice in choices))
            return Correction(reason="figure", about=figures, reads=reads, choices=choices)
        if any(c.reason == "figure" and c.feedback for c in state.made):
            return None
        how = "Work it out with calculate, look it up," if spec else "Look it up,"
        feedback = f"Nothing above gives {', '.join(figures[:5])}. {how} or leave it out."
        return Correction(reason="figure", about=figures, feedback=feedback)

    def _for_another_row(self, answer: str) -> Correction | None:
        """Correct an answer that takes its figures from another row than the one asked about."""
        state = self._state
        if not state.made or state.count("figure") or not (row := self._row_asked_about()):
            return None
        said = {amount.value for amount in amounts(answer) if amount.value > 99}
        said -= set(ValueSource("user", state.request).amounts)
        others = ValueSource("tool", [other for other in self._last_rows() if other is not row])
        is_wrong = said and said.isdisjoint(ValueSource("tool", row).amounts)
        return self._to_row(row, []) if is_wrong and said <= others.amounts.keys() else None

    def _to_row(self, row: Json, figures: list[str]) -> Correction:
        return self._again_with(record_hint("I mean this one", row), figures)

    def _again_with(self, hint: str, figures: list[str]) -> Correction:
        state = self._state
        feedback = f"{hint}\n\n{state.repeated}\n\n{state.wording.answer}"
        return Correction(reason="figure", about=figures, feedback=feedback, left_out=[ANSWER])

    def _row_asked_about(self) -> Json:
        """Return the one row that a plain question names. A model would add up its whole list."""
        state = self._state
        if not state.constrains or state.has_proposed or calculation.is_asked_for(state.request):
            return None
        if actions.goes_beyond(state.request) or is_relative(state.request):
            return None
        return best_match(self._last_rows(), ValueSource("user", state.request), "")

    def _last_rows(self) -> Sequence[Json]:
        """Return the latest result's list of records with figures, if it is short."""
        results = [source for source in self._state.known.sources if source.role == "tool"][-1:]
        fields = (field for result in results for field in result.fields[: calculation.MAX_FIELDS])
        lists = (field.rows for field in fields if type(field.value) in (int, float))
        return next((rows for rows in lists if 1 < len(rows) <= MAX_ROWS), ())

    def _for_missing_sum(self) -> Correction | None:
        """Correct an answer that lists or quotes rows when a total was requested."""
        state = self._state
        if not state.constrains or state.count("figure") or state.requested_changes():
            return None
        spec = calculation.total_is_missing(state.known, state.request) and state.calculation(
            "the sum"
        )
        return Correction(reason="figure", reads=[spec.name], choices=[spec]) if spec else None

    def _for_missing_change(self, claims: list[Statement], answer: str) -> Correction | None:
        state, about = self._state, [truncate(claim.text, 200) for claim in claims]
        stops_short = claims or not _GIVES_A_REASON.search(answer)
        # Told off, a small model only apologises. So the first time it is just asked to go on.
        due = (
            stops_short
            and not state.count("claim")
            and state.due_changes(bool(_ANNOUNCES.search(answer)))
        )
        if due:
            feedback = state.nudge(due)
            if state.made and not (state.last and state.repeated in state.last.feedback):
                feedback = f"{state.repeated}\n\n{feedback}"
            return Correction(reason="claim", about=about, feedback=feedback, left_out=[ANSWER])
        is_false = any(claim.use in ("did", "was_done") for claim in claims)
        if not (claims and self._may_dispute and (state.tools or is_false)):
            return None
        if state.is_ruled_out_by_figures:
            advice = NOT_MET
        elif actions.only_asks(state.request):
            advice = state.wording.answer
        elif state.has_proposed or state.warnings("doubt") or not state.tools:
            advice = "Tell me what really happened."
        else:
            advice = "Make the tool call now if I asked for it, or say why you cannot."
        feedback = f"That change has not been made. {advice}"
        return Correction(reason="claim", about=about, feedback=feedback)

    def _for_echo(self, answer: str) -> Correction | None:
        """Correct an answer that copies the feedback, which was not meant for the user."""
        made = self._state.made
        if not (made and _ECHO.search(answer)) or any(c.feedback == OWN_WORDS for c in made):
            return None
        return Correction(reason="stalled", feedback=OWN_WORDS, left_out=[ANSWER])

    def _for_language(self, answer: str) -> Correction | None:
        state, tries = self._state, self._state.count("language")
        wants_json = "json" in f"{state.request} {state.run.config.instructions}".lower()
        is_raw = answer.startswith(('{"', '[{"')) and not (wants_json or state.run.config.output)
        if is_raw and state.constrains and state.made and tries < MAX_RETRIES:
            ask = self._language.reminder if self._language else ""
            return Correction(reason="language", feedback=f"Say that in a sentence. {ask}".strip())
        if not (self._language and self._is_in_wrong_language(answer)):
            return None
        if not any(correction.translate for correction in state.made):
            return Correction(reason="language", translate=answer)
        return Correction(reason="language", feedback=self._language.reminder)

    def _is_in_wrong_language(self, text: str) -> bool:
        language, tries = self._language, self._state.count("language")
        return bool(language and tries < MAX_RETRIES and not language.is_used_in(text))

    @property
    def _may_redo_figures(self) -> bool:
        state = self._state
        return bool(state.tools) and state.count("figure") < (
            MAX_RETRIES if state.constrains else 1
        )

    @property
    def _may_dispute(self) -> bool:
        """Return whether a false claim may still be pointed out. That happens only once."""
        claims = (c for c in self._state.made if c.reason == "claim")
        return all(c.feedback.endswith(NEXT_CALL) for c in claims)
