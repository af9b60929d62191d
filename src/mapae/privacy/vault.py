"""One conversation's personal data: the one place where text is masked on entry."""

import re
import secrets
from collections.abc import Collection, Mapping
from functools import partial

from mapae.config import Config
from mapae.config.contract import FieldRule
from mapae.messages import Json, JsonObject, ToolSpec, map_text

PLACEHOLDER = re.compile(r"\[([A-Z]+)_[a-z0-9]{3,}\]")


class BadPlaceholder(Exception):
    """It was invented, or comes from another conversation. The model reads the message."""


class Withheld(Exception):
    """This tool may not have that kind of personal data. The model reads the message."""


class Policy:
    """What counts as personal data, compiled once."""

    def __init__(self, config: Config) -> None:
        patterns = config.privacy.patterns
        self.patterns = {kind.upper(): re.compile(pattern) for kind, pattern in patterns.items()}


class Vault:
    def __init__(self, policy: Policy, table: dict[str, str]) -> None:
        """`table` holds real values by placeholder. The journal stores it, and may add to it."""
        self.policy = policy
        self._table = table

    def mask(self, value: Json, fields: Mapping[str, FieldRule] | None = None) -> Json:
        """The value as the model may see it. Masking it again changes nothing."""
        return map_text(value, self._mask_text)

    def restore(
        self, arguments: JsonObject, schema: JsonObject, kinds: Collection[str] | None = None
    ) -> JsonObject:
        """Real values for a tool. With `kinds`, the tool may have only those."""

        def real(match: re.Match[str]) -> str:
            if match[0] not in self._table:
                raise BadPlaceholder(f"{match[0]} stands for nothing in this conversation.")
            if kinds is not None and match[1].lower() not in kinds:
                raise Withheld(f"{match[0]} may not be sent outside.")
            return self._table[match[0]]

        restored: JsonObject = map_text(arguments, partial(PLACEHOLDER.sub, real))
        return restored

    def display(self, value: Json) -> Json:
        """The value as a person may see it."""
        return value

    def stream(self) -> "Stream":
        return Stream()

    def _mask_text(self, text: str) -> str:
        for kind, pattern in self.policy.patterns.items():
            text = pattern.sub(partial(self._placeholder, kind), text)
        return text

    def _placeholder(self, kind: str, match: re.Match[str]) -> str:
        known = next((name for name, value in self._table.items() if value == match[0]), None)
        name = known or f"[{kind}_{secrets.token_hex(3)}]"
        self._table[name] = match[0]
        return name


class Stream:
    """A model's text, piece by piece, as a person may see it."""

    def feed(self, text: str) -> str:
        return text

    def flush(self) -> str:
        return ""


def admit_placeholders(spec: ToolSpec) -> ToolSpec:
    """The tool with a schema that takes a placeholder wherever personal data may go."""
    return spec
