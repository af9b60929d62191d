"""Displays office phone numbers in full when they come from a document that everyone may read."""

import re
from functools import cached_property

from mapae.journal.run_log import RunLog
from mapae.knowledge.citations import retrieved_passages
from mapae.privacy.policy import Policy
from mapae.privacy.spans import digits_of
from mapae.privacy.vault import Vault
from mapae.values import Json, map_text, to_text

_NOT_MOBILE = re.compile(r"(?:820?|0)(?:[2-6]|70|80)|(?:82)?1[568]\d{6}$")


class DisplayVault(Vault):
    """A vault for showing one run to people. Models and outside agents still get placeholders."""

    def __init__(self, policy: Policy, log: RunLog) -> None:
        super().__init__(policy, log.pii_values)
        self._log = log

    def display(self, value: Json) -> Json:
        if self._log.pii_values:
            value = map_text(value, self._restore_office_numbers)
        return super().display(value)

    def _restore_office_numbers(self, text: str) -> str:
        if "[PHONE_" not in text or not self._office_numbers:
            return text
        return self.policy.placeholder.sub(
            lambda name: self._office_numbers.get(name[0], name[0]), text
        )

    @cached_property
    def _office_numbers(self) -> dict[str, str]:
        """The landline and service numbers in unrestricted passages, by placeholder."""
        state = self._log.state
        passages = [] if state.started.only_call else retrieved_passages(state)
        texts = [to_text(passage["text"]) for passage in passages if not passage.get("restricted")]
        return {
            name: value
            for name, value in self.placeholders_in("\n".join(texts)).items()
            if name.startswith("[PHONE_") and _NOT_MOBILE.match(digits_of(value))
        }
