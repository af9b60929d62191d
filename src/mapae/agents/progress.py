"""Notices when the tool loop is getting nowhere."""

from collections.abc import Sequence

from mapae.agents.offer import Offer
from mapae.agents.run import Result
from mapae.agents.screens import first_look
from mapae.config.agents import Limits
from mapae.gate.flow import Failed
from mapae.messages import Message, user


class Progress:
    def __init__(self, limits: Limits, offer: Offer) -> None:
        self.force = first_look(offer.run)
        """The tool that the next reply must call: a screen's first look, or the last retry."""
        self._limits = limits
        self._offer = offer
        self._repairs = 0
        self._errors = 0

    def after_blank(self) -> Message:
        self._repair("It gave neither a call nor an answer.")
        return user("Your reply was empty. Call a tool, or answer in plain text.")

    def after_calls(self, results: Sequence[Result], is_steered: bool) -> None:
        self.force = ""
        if is_steered and not any(result.status == "ok" for result in results):
            return  # steering has limits of its own
        if all(result.status == "invalid" for result in results):
            results = sorted(results, key=lambda result: result.stage == "batch")
            self._repair(f"Last, {results[0].tool}: {results[0].value}")
            tool = results[0].tool
            # A change is never forced: the model must stay free to give it up.
            is_read = tool in self._offer.names and not self._offer.run.tools[tool].changes
            if self._repairs == self._limits.repairs and is_read:
                self.force = tool
            return
        self._repairs = 0
        self._errors = 0 if any(result.status == "ok" for result in results) else self._errors + 1
        if self._errors >= self._limits.errors:
            message = f"No call succeeded in {self._errors} steps in a row. Last, {results[0].tool}"
            raise Failed("error_threshold", f"{message}: {results[0].message.content[:300]}")

    def _repair(self, problem: str) -> None:
        self._repairs += 1
        if self._repairs > self._limits.repairs:
            message = f"The model gave no valid call or answer in {self._repairs} tries."
            raise Failed("model_error", f"{message} {problem}")
