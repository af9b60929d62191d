"""Runs the operator's guardrails on messages and answers.

Guardrails see masked text, as the model does.
"""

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
from mapae.privacy.spans import NormalizedText, Span, replace_spans
from mapae.threads import offload
from mapae.user_threads import HungThreads, in_thread

Check = Callable[[str], Any]


@dataclass(frozen=True)
class GuardrailFinding:
    """Records that a guardrail blocked a text, rewrote it or failed on it."""

    guardrail: str
    action: Literal["blocked", "rewritten", "failed"]
    before: str
    """The text that the guardrail was given."""


@dataclass
class GuardrailResult:
    text: str
    findings: list[GuardrailFinding] = field(default_factory=list)
    refusal: str = ""
    """The message for the user if the text was blocked, and otherwise empty."""


class Guardrails:
    def __init__(self, config: Config, load: Callable[[tuple[str, ...], str], Any]) -> None:
        """`load` imports a function, given its location in the config and its `FILE:NAME`."""
        self._timeout = config.limits.tool_seconds
        self._hung = {name: HungThreads() for name in config.privacy.guardrails}
        self._checks: dict[GuardrailTarget, dict[str, Check]] = {"message": {}, "answer": {}}
        for name, guardrail in config.privacy.guardrails.items():
            location = ("privacy", "guardrails", name, "python")
            check = (
                load(location, guardrail.python)
                if guardrail.python
                else partial(_check_pattern, guardrail)
            )
            if not callable(check):
                raise config.error(location, "this is not a function.")
            for target in guardrail.checks:
                self._checks[target][name] = check

    def has_checks(self, target: GuardrailTarget) -> bool:
        """Return whether any guardrail checks this kind of text."""
        return bool(self._checks[target])

    async def check(
        self, target: GuardrailTarget, text: str, mask: Callable[[str], str]
    ) -> GuardrailResult:
        """Run the guardrails in order until one blocks.

        Text that they produce is passed to `mask`.
        """
        result = GuardrailResult(text)
        for name, check in self._checks[target].items():
            try:
                new = await self._run(name, check, result.text)
            except Exception as error:  # a guardrail that fails blocks the text
                is_blocked = isinstance(error, Blocked)
                action: Literal["blocked", "failed"] = "blocked" if is_blocked else "failed"
                result.findings.append(GuardrailFinding(name, action, result.text))
                verb = "blocked" if is_blocked else f"failed ({type(error).__name__}) on"
                reason = mask(str(error)).strip() if is_blocked else ""
                result.refusal = reason or f"The guardrail {name} {verb} this {target}."
                break
            if new is not None and new != result.text:
                result.findings.append(GuardrailFinding(name, "rewritten", result.text))
                result.text = await offload(new, mask, new)
        return result

    async def _run(self, name: str, check: Check, text: str) -> str | None:
        if self._hung[name].too_many:
            raise TimeoutError
        async with asyncio.timeout(self._timeout):
            with self._hung[name].counting():
                new = await in_thread(partial(check, text))
                new = await new if inspect.isawaitable(new) else new
        if new is None or isinstance(new, str):
            return new
        raise TypeError  # a boolean is ambiguous: True could mean "allowed" or "found"


def _check_pattern(guardrail: Guardrail, text: str) -> str | None:
    """Apply a pattern guardrail to normalized text, so that unusual characters cannot evade it."""
    normalized = NormalizedText(text)
    matches = list(re.finditer(guardrail.pattern or "", normalized.text))
    if matches and guardrail.replace is None:
        raise Blocked(guardrail.say)
    spans = (normalized.original(Span(*match.span(), "")) for match in matches)
    return replace_spans(text, ((span, guardrail.replace or "") for span in spans))
