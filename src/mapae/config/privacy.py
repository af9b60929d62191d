"""The `privacy` section: what counts as personal data, and the guardrails."""

import re
from typing import Annotated, Literal, Self

from pydantic import AfterValidator, Field, model_validator

from mapae.config.base import Section

GuardrailTarget = Literal["message", "answer"]
WordClass = Literal[
    "name",
    "rrn",
    "phone",
    "email",
    "card",
    "account",
    "passport",
    "license",
    "address",
    "birth",
    "plate",
    "identifier",
    "secret",
    "token",
    "expiry",
    "party",
    "person",
    "user",
    "organisation",
    "thing",
    "corporation",
    "amount",
    "reference",
    "attribute",
    "date",
    "network",
    "text",
    "label",
    "number",
    "id",
    "back",
    "filler",
]


def _check_regex(pattern: str) -> str:
    try:
        if re.compile(pattern).fullmatch(""):
            raise ValueError("this pattern matches the empty text")
    except re.error as error:
        raise ValueError(f"this is not a valid regular expression: {error}") from None
    return pattern


def _check_kind_name(name: str) -> str:
    if not re.fullmatch(r"[A-Za-z][A-Za-z0-9_]{0,29}", name):
        raise ValueError("name a kind in ASCII letters, digits and _, such as employee_no")
    return name


def _check_glossary_word(word: str) -> str:
    if not any(char.isalpha() for char in word) or len(word) > 40:
        raise ValueError("a glossary word must contain a letter and have at most 40 characters")
    return word


Regex = Annotated[str, AfterValidator(_check_regex)]


class Guardrail(Section):
    checks: list[GuardrailTarget] = Field(["message", "answer"], min_length=1)
    """What to check: the user's `message`, the agent's `answer`, or both."""
    pattern: Regex | None = None
    """A regular expression. Matching text is blocked, or rewritten if `replace` is set."""
    replace: str | None = None
    """The replacement for each match."""
    python: str = ""
    """`FILE:NAME` of a function of the text. It returns a new text or None, or raises `Blocked`."""
    say: str = ""
    """What the user is told when the pattern blocks."""

    ONE_OF = ("pattern", "python")

    @model_validator(mode="after")
    def _check_pattern_only_keys(self) -> Self:
        if self.python and (self.replace is not None or self.say):
            raise ValueError("`replace` and `say` go with `pattern`")
        return self


class PrivacyConfig(Section):
    patterns: dict[Annotated[str, AfterValidator(_check_kind_name)], Regex] = {}
    """Extra kinds of personal data, as a map from name to regular expression."""
    glossary: dict[WordClass, list[Annotated[str, AfterValidator(_check_glossary_word)]]] = {}
    """Words that your field names and labels use, by class, such as `account: [gjno]`."""
    allow: list[str] = []
    """Values that are never masked, such as the company's own phone number."""
    kiwi: bool = False
    """Find more names in free text with Kiwi: the `kiwi` extra, and about 500 MB of memory."""
    reveal_roles: list[str] = ["admin"]
    """A person needs one of these roles, and must give a reason, to see a full value."""
    guardrails: dict[str, Guardrail] = {}
    """Checks that block or rewrite a message or an answer, in this order."""
