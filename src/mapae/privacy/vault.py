"""One conversation's personal data: the one place where text is masked on entry."""

import re
import secrets
from bisect import bisect_left
from collections import defaultdict
from collections.abc import Callable, Collection, Mapping
from itertools import islice

from mapae.config.contract import FieldRule
from mapae.privacy.detectors.field_values import FIGURE
from mapae.privacy.display import ALWAYS_TAGGED, identity, partly_hidden
from mapae.privacy.glossary import AMOUNT
from mapae.privacy.known_values import KnownValues
from mapae.privacy.masking import Masker
from mapae.privacy.placeholder_schemas import admit_placeholders, in_form
from mapae.privacy.policy import Policy
from mapae.privacy.stream_masking import StreamMasker
from mapae.schemas import branches, child_branches
from mapae.values import Json, JsonObject, map_text, replace_surrogates

__all__ = ["BadPlaceholder", "PersonalDataWithheld", "Policy", "Vault", "admit_placeholders"]

# Without 0, 1, i, l and o, which get mixed up.
_LETTERS, _DIGITS = "abcdefghjkmnpqrstuvwxyz", "23456789"
_ALPHABET, _SURPLUS = ((_LETTERS + _DIGITS) * 9)[:256].encode(), bytes(range(31 * 8, 256))
_DRAWN: defaultdict[tuple[int, bool], list[str]] = defaultdict(list)
_MISCOPIED = re.compile(r"(?:\\?\[|(?<![A-Za-z_]))([A-Za-z]{3,12})\\?_([A-Za-z2-9]{3,8})(?:\\?\])?")
_BARE = re.compile(r"[A-Z]+_[a-z2-9]{3,5}")
_SUFFIX_ALONE = re.compile(r"\[?_?([A-Za-z2-9]{3,7})\]?")
_FOREIGN = re.compile(r"(\[[A-Z][A-Z0-9_]*_[a-z2-9]{3,8}\])@(.+)")
"""In the table: another Mapae's placeholder, and the source that knows its value."""

Match = re.Match[str]


class BadPlaceholder(Exception):
    """It was invented, or comes from another conversation. The model reads the message."""


class PersonalDataWithheld(Exception):
    """This tool may not have that kind of personal data. The model reads the message."""


class Vault:
    def __init__(self, policy: Policy, table: dict[str, str]) -> None:
        """`table` holds real values by placeholder. The journal stores it, and may add to it."""
        self.policy = policy
        self._table = table
        # The table the other way round. It only grows, so each entry is read once, when needed.
        self._known = KnownValues()
        self._placeholders: dict[str, str] = {}
        self._secrets: dict[str, str] = {}
        """Apart, since a PIN must not be shown for being the same as part of a phone number."""
        self._suffixes: dict[str, str] = {}
        self._looks: dict[str, set[str]] = {}
        self._indexed = self._looked_at = 0

    def mask(self, value: Json, fields: Mapping[str, FieldRule] | None = None) -> Json:
        """The value as the model may see it, and fit to store. Masking it again changes nothing."""
        if value in ("", {}):
            return value
        return Masker(self.policy, self._catch_up(), self._hide, fields or {}).apply(value)

    def found(self, text: str) -> dict[str, str]:
        """The kind of each value in a text. Another conversation can `learn` them."""
        found = self.policy.values(replace_surrogates(text), "", self._catch_up())
        return {value: span.kind for span, value in found}

    def learn(self, kinds: Mapping[str, str]) -> None:
        for value, kind in kinds.items():
            self._hide([value], kind if kind in self.policy.kinds else "HIDDEN", True)

    def adopt(self, value: Json, source: str) -> Json:
        """Our own placeholders for those of a source that is a Mapae. Only it gets them back."""

        def own(match: Match) -> str:
            theirs = f"{match[0]}@{source}"
            is_made = _FOREIGN.fullmatch(theirs)
            return self._hide([theirs], match[1], True)[0] if is_made else match[0]

        return map_text(value, lambda text: self.policy.placeholder.sub(own, text))

    def restore(
        self,
        arguments: JsonObject,
        schema: JsonObject,
        kinds: Collection[str] | None = None,
        source: str | None = None,
    ) -> JsonObject:
        """Real values for a tool of `source`. With `kinds`, the tool may have only those."""

        def real(match: Match) -> str:
            if match[0] not in self._table:
                raise BadPlaceholder(
                    f"{match[0]} stands for nothing in this conversation. Copy a placeholder "
                    "exactly as you were given it, or ask the user for the value."
                )
            if foreign := _FOREIGN.fullmatch(self._table[match[0]]):
                if source not in (None, foreign[2]):
                    raise BadPlaceholder(
                        f"{match[0]} came from {foreign[2]}, which keeps its value. "
                        "Only the tools of that source can use it."
                    )
                return foreign[1]
            if kinds is not None and match[1].lower() not in kinds:
                raise PersonalDataWithheld(
                    f"{match[0]} is personal data, and this tool sends data outside. "
                    "Call it without that, or tell the user that it cannot be done."
                )
            return self._table[match[0]]

        restored: JsonObject = self._restored(arguments, branches(schema, schema), schema, real)
        return restored

    def mended(self, value: Json) -> Json:
        """Arguments with each miscopied placeholder in its exact form."""
        return map_text(value, self._mended_argument) if self._table else value

    def display(self, value: Json) -> Json:
        """The value as a person may see it."""
        return map_text(value, self._display_text) if self._table else value

    def with_amounts(self, value: Json, name: str = "") -> Json:
        """Arguments for a card: an amount that a field rule hides from the model is written out."""
        if isinstance(value, dict):
            return {key: self.with_amounts(item, key) for key, item in value.items()}
        if isinstance(value, list):
            return [self.with_amounts(item, name) for item in value]
        whole = self._amount_behind(name, value)
        return self._table[whole[0]] if whole and whole[1] == "HIDDEN" else value

    def stream(self) -> StreamMasker:
        """It leaves the table alone: the whole reply is masked when it has arrived."""
        own_index = Vault(self.policy, self._table)
        return StreamMasker(self.policy, own_index._catch_up, self._show, self.display)

    def placeholders_in(self, text: str) -> dict[str, str]:
        """The real values behind a text's placeholders."""
        found = (match[0] for match in self.policy.placeholder.finditer(self._mended(text)))
        return {name: self._table[name] for name in found if name in self._table}

    def _restored(
        self, value: Json, parts: list[JsonObject], root: JsonObject, real: Callable[[Match], str]
    ) -> Json:
        def below(step: str | int, item: Json) -> Json:
            whole = self._amount_behind(str(step), item)
            if whole and whole[1] != "HIDDEN":
                raise BadPlaceholder(
                    f"{step}: {whole[0]} stands for personal data, and not for an amount. "
                    "Ask the user to state the amount with its unit, such as 50,000원."
                )
            return self._restored(item, child_branches(parts, step, root), root, real)

        if isinstance(value, dict):
            return {
                self._restored(key, [], root, real) if "[" in key else key: below(key, item)
                for key, item in value.items()
            }
        if isinstance(value, list):
            return [below(n, item) for n, item in enumerate(value)]
        if not isinstance(value, str) or any(value in part.get("enum", ()) for part in parts):
            return value
        value = self._mended_argument(value)
        bare = _BARE.fullmatch(value) and self.policy.placeholder.fullmatch(f"[{value}]")
        if whole := bare or self.policy.placeholder.fullmatch(value):
            return in_form(real(whole), whole[1], whole[2][0] not in _DIGITS, parts)
        return self.policy.placeholder.sub(real, value)

    def _amount_behind(self, name: str, given: Json) -> Match | None:
        """The placeholder of a number that is given as an amount, which approvers could not read"""
        """."""
        if not isinstance(given, str) or self.policy.glossary.meaning(name) != AMOUNT:
            return None
        whole = self.policy.placeholder.fullmatch(self._mended_argument(given))
        return whole if whole and FIGURE.fullmatch(self._table.get(whole[0], "")) else None

    def _catch_up(self) -> KnownValues:
        if self._indexed < len(self._table):
            new, by_kind = self._since(self._indexed), defaultdict(list)
            for placeholder, value in new:
                kind, suffix = _parts(placeholder)
                by_kind[kind].append(value)
                self._by_value(kind).setdefault(value, placeholder)
                self._suffixes[suffix] = placeholder
            for kind, values in by_kind.items():
                self._known.add(values, kind)
            self._indexed += len(new)
        return self._known

    def _by_value(self, kind: str) -> dict[str, str]:
        return self._secrets if kind == "SECRET" else self._placeholders

    def _since(self, count: int) -> list[tuple[str, str]]:
        return list(islice(reversed(self._table.items()), len(self._table) - count))[::-1]

    def _hide(self, values: list[str], kind: str, is_text: bool) -> list[str]:
        """The placeholder of each of these values, which all differ."""
        self._catch_up()
        table, suffixes, placeholders = self._table, self._suffixes, self._by_value(kind)
        if new := [value for value in values if value not in placeholders]:
            # So few of the possible suffixes are in use that a wrong one hardly ever hits.
            length = 3 + bisect_left((20, 600, 20_000, 600_000), len(table) + len(new))
            for value in new:
                while (suffix := _suffix(length, is_text)) in suffixes:
                    pass
                placeholders[value] = suffixes[suffix] = placeholder = f"[{kind}_{suffix}]"
                table[placeholder] = value
            self._known.add(new, kind)
            if len(table) == self._indexed + len(new):  # unless the journal has added some too
                self._indexed = len(table)
        return list(map(placeholders.__getitem__, values))

    def _mended_argument(self, text: str) -> str:
        """Small models also give only the suffix: `f49` or `[f49]` for `[PHONE_f49]`."""
        # Older conversations have suffixes such as `usd` and `250`, which may be meant as they are.
        if (alone := _SUFFIX_ALONE.fullmatch(text)) and not (text.isalpha() or text.isdigit()):
            self._catch_up()
            return self._suffixes.get(alone[1].lower(), text)
        return self._mended(text)

    def _mended(self, text: str) -> str:
        """Small models drop a placeholder's brackets, change its case or escape it for Markdown."""

        def mend(match: Match) -> str:
            meant = f"[{match[1].upper()}_{match[2].lower()}]"
            return meant if meant in self._table else match[0]

        return _MISCOPIED.sub(mend, text) if self._table and "_" in text else text

    def _display_text(self, text: str) -> str:
        def show(match: Match) -> str:
            value = self._table.get(match[0])
            return match[0] if value is None else self._show(match[1], value)

        return self.policy.placeholder.sub(show, self._mended(text)) if "_" in text else text

    def _show(self, kind: str, value: str) -> str:
        """With a tag, where another value could look the same."""
        if _FOREIGN.fullmatch(value):
            return value
        if kind == "SECRET":  # with no tag, which would tell whether two are the same
            return partly_hidden(kind, value)
        look, same = partly_hidden(kind, value), identity(value)
        if kind in ALWAYS_TAGGED or not self._alike(look) <= {same}:
            return f"{look}#{self.policy.digest('tag', same)[:5]}"
        return look

    def _alike(self, look: str) -> set[str]:
        for placeholder, value in self._since(self._looked_at):
            its_look = partly_hidden(_parts(placeholder)[0], value)
            self._looks.setdefault(its_look, set()).add(identity(value))
            self._looked_at += 1
        return self._looks.get(look, set())


def _suffix(length: int, is_text: bool) -> str:
    """It begins with a digit if the value was a JSON number, to restore that without a schema.

    It has both a letter and a digit, so that a suffix alone is never a word or an amount.
    """
    try:
        return _DRAWN[length, is_text].pop()
    except IndexError:
        # Many at a time: one call for randomness would take as long as the rest of masking a cell.
        drawn = secrets.token_bytes(1024).translate(_ALPHABET, _SURPLUS).decode()
        first, other = ("[a-z]", "[2-9]") if is_text else ("[2-9]", "[a-z]")
        shape = f"{first}(?=.{{0,{length - 2}}}{other}).{{{length - 1}}}"
        _DRAWN[length, is_text] += re.findall(shape, drawn)
        return _suffix(length, is_text)


def _parts(placeholder: str) -> tuple[str, str]:
    kind, _, suffix = placeholder[1:-1].rpartition("_")
    return kind, suffix
