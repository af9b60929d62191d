"""Operators' own checks on a message or an answer. They read it masked, as the model does."""

import asyncio
import inspect
import re
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial
from typing import Any, Literal

from mapae.config import Config
from mapae.config.privacy import Guardrail, GuardrailTarget
from mapae.errors import Blocked
from mapae.privacy.spans import NormalizedText, Span, replaced

Check = Callable[[str], Any]


@dataclass(frozen=True)
class GuardrailFinding:
    guardrail: str
    action: Literal["blocked", "rewritten", "failed"]
    before: str


@dataclass
class GuardrailResult:
    text: str
    findings: list[GuardrailFinding] = field(default_factory=list)
    refusal: str = ""
    """What the user is told, if the text may not pass."""


class Guardrails:
    def __init__(self, config: Config, load: Callable[[tuple[str, ...], str], Any]) -> None:
        """`load` takes a place in the config and a `FILE:NAME`."""
        self._seconds = config.limits.tool_seconds
        self._checks: dict[GuardrailTarget, dict[str, Check]] = {"message": {}, "answer": {}}
        for name, rail in config.privacy.guardrails.items():
            place = ("privacy", "guardrails", name, "python")
            check = load(place, rail.python) if rail.python else partial(_by_pattern, rail)
            if not callable(check):
                raise config.error(place, "this is no function.")
            for what in rail.checks:
                self._checks[what][name] = check

    def read(self, what: GuardrailTarget) -> bool:
        return bool(self._checks[what])

    async def check(
        self, what: GuardrailTarget, text: str, mask: Callable[[str], str]
    ) -> GuardrailResult:
        checked = GuardrailResult(text)
        for name, check in self._checks[what].items():
            try:
                new = await self._run(check, checked.text)
            except Exception as error:  # a check that errs, blocks
                is_meant = isinstance(error, Blocked)
                action: Literal["blocked", "failed"] = "blocked" if is_meant else "failed"
                checked.findings.append(GuardrailFinding(name, action, checked.text))
                verb = "blocked" if is_meant else f"failed ({type(error).__name__}) on"
                said = mask(str(error)).strip() if is_meant else ""
                checked.refusal = said or f"The guardrail {name} {verb} this {what}."
                break
            if new is not None and new != checked.text:
                checked.findings.append(GuardrailFinding(name, "rewritten", checked.text))
                checked.text = mask(new)
        return checked

    async def _run(self, check: Check, text: str) -> str | None:
        async with asyncio.timeout(self._seconds):
            new = await asyncio.to_thread(check, text)
            new = await new if inspect.isawaitable(new) else new
        if new is None or isinstance(new, str):
            return new
        raise TypeError  # True could mean "fine" or "found"


def _by_pattern(rail: Guardrail, text: str) -> str | None:
    """On the plain spelling, so that a full-width or an unseen character does not get past."""
    plain = NormalizedText(text)
    matches = list(re.finditer(rail.pattern or "", plain.text))
    if matches and rail.replace is None:
        raise Blocked(rail.say)
    spans = (plain.original(Span(*match.span(), "")) for match in matches)
    return replaced(text, ((span, rail.replace or "") for span in spans))
