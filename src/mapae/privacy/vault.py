"""The vault maps one conversation's personal values to placeholders and back.

`mask` is called on all text that enters a run, `restore` on a tool's arguments, and `display` on
what is shown to people.
"""

import asyncio
import re
import secrets
import threading
from bisect import bisect_left
from collections import defaultdict
from collections.abc import Callable, Collection, Mapping
from itertools import filterfalse
from typing import TypeVar

from mapae.config.contract import FieldRule
from mapae.privacy.detectors.field_values import PLAIN_NUMBER
from mapae.privacy.display import ALWAYS_TAGGED, canonical_value, hide_partly
from mapae.privacy.glossary import AMOUNT
from mapae.privacy.known_values import KnownValueIndex
from mapae.privacy.masking import Masker
from mapae.privacy.placeholder_schemas import admit_placeholders, format_for_schema
from mapae.privacy.policy import Policy
from mapae.privacy.stream_masking import StreamMasker
from mapae.schemas import branches, child_branches
from mapae.threads import BATCH_ITEMS, is_large
from mapae.values import (
    PART_CHARACTERS,
    Json,
    JsonObject,
    Placeholders,
    map_text,
    replace_surrogates,
    split_text,
)

__all__ = ["BadPlaceholder", "PersonalDataWithheld", "Policy", "Vault", "admit_placeholders"]

# 0, 1, i, l and o are left out because they are easily confused.
_LETTERS, _DIGITS = "abcdefghjkmnpqrstuvwxyz", "23456789"
_ALPHABET, _BIASED_BYTES = ((_LETTERS + _DIGITS) * 9)[:256].encode(), bytes(range(31 * 8, 256))
_SUFFIX_POOL: defaultdict[tuple[int, bool], list[str]] = defaultdict(list)
_MISCOPIED = re.compile(r"(?:\\?\[|(?<![A-Za-z_]))([A-Za-z]{3,12})\\?_([A-Za-z2-9]{3,8})(?:\\?\])?")
_WITHOUT_BRACKETS = re.compile(r"[A-Z]+_[a-z2-9]{3,5}")
_SUFFIX_ALONE = re.compile(r"\[?_?([A-Za-z2-9]{3,7})\]?")
_REMOTE_PLACEHOLDER = re.compile(r"(\[[A-Z][A-Z0-9_]*_[a-z2-9]{3,8}\])@(.+)")
"""A stored value that is another Mapae's placeholder, followed by the source that knows it."""

Match = re.Match[str]
T = TypeVar("T")


class BadPlaceholder(Exception):
    """A placeholder is invented, from another conversation or misused.

    The model reads the message.
    """


class PersonalDataWithheld(Exception):
    """A tool may not receive this kind of personal data. The model reads the message."""


class _Indexes:
    """Reverse indexes of a table. It only grows, so each entry is indexed once, on demand."""

    def __init__(self) -> None:
        self.known = KnownValueIndex()
        self.placeholders: dict[str, str] = {}
        self.secrets: dict[str, str] = {}
        """Secrets are indexed separately, so a PIN equal to another value is never displayed."""
        self.suffixes: dict[str, str] = {}
        self.values_by_display: dict[str, str | None] = {}
        """The value that is displayed as each text, or None if several are."""
        self.count = self.display_count = 0
        self.lock = threading.RLock()


class Vault:
    """One thread may mask a large value while others use the same vault."""

    def __init__(self, policy: Policy, table: Mapping[str, str]) -> None:
        """`table` maps placeholders to real values. Unless it is `Placeholders`, it is copied."""
        self.policy = policy
        self._table = table if isinstance(table, Placeholders) else Placeholders(table)
        self._table.indexes = self._table.indexes or _Indexes()
        self._indexes: _Indexes = self._table.indexes

    def mask(self, value: Json, fields: Mapping[str, FieldRule] | None = None) -> Json:
        """Return the value with placeholders, ready for the model and for storage.

        This is idempotent.
        """
        if value in ("", {}):
            return value
        return self.masker(fields).apply(value)

    async def run(self, subject: object, work: Callable[[], T]) -> T:
        """Call `work`, which masks `subject`. If that is large, do it in a thread.

        The thread also indexes the new values, which would otherwise be left to the event loop.
        """
        if not is_large(subject) and len(self._table) - self._indexes.count < BATCH_ITEMS:
            return work()

        def work_and_index() -> T:
            result = work()
            self._update_indexes().index_pending()
            self._update_display_index()
            return result

        return await asyncio.to_thread(work_and_index)

    async def index(self) -> None:
        """Index a large table that was just loaded, so that no later call holds up the loop."""
        await self.run(None, lambda: None)

    async def amask(self, value: Json, fields: Mapping[str, FieldRule] | None = None) -> Json:
        """Like `mask`, for a value that may be large."""
        return await self.run(value, lambda: self.mask(value, fields))

    def masker(self, fields: Mapping[str, FieldRule] | None = None) -> Masker:
        return Masker(self.policy, self._update_indexes(), self._hide, fields or {})

    def hide(self, values: list[str], kind: str, is_text: bool = True) -> list[str]:
        """Return a placeholder for each of these values, which are known to be personal."""
        new = list(dict.fromkeys(filterfalse(self._table.__contains__, values)))
        kind = kind if kind in self.policy.kinds else "HIDDEN"
        placeholders = dict(zip(new, self._hide(new, kind, is_text), strict=True))
        return [placeholders.get(value, value) for value in values]

    def value_of(self, placeholder: str) -> str | None:
        return self._table.get(placeholder)

    def copy(self) -> "Vault":
        """Return a vault that knows the same values, and whose new ones are never stored."""
        return Vault(self.policy, dict(self._table))

    def found(self, text: str) -> dict[str, str]:
        """Return the kind of each personal value in a text, in the form that `learn` accepts."""
        found = self.policy.values(replace_surrogates(text), "", self._update_indexes())
        return {value: span.kind for span, value in found}

    def learn(self, kinds: Mapping[str, str]) -> None:
        """Add values and their kinds, so that they are masked from now on."""
        for value, kind in kinds.items():
            self._hide([value], kind if kind in self.policy.kinds else "HIDDEN", True)

    def adopt(self, value: Json, source: str) -> Json:
        """Replace the placeholders of a source that is another Mapae with our own.

        They are restored only in calls to that source.
        """

        def replace(match: Match) -> str:
            remote_value = f"{match[0]}@{source}"
            is_valid = _REMOTE_PLACEHOLDER.fullmatch(remote_value)
            return self._hide([remote_value], match[1], True)[0] if is_valid else match[0]

        return map_text(value, lambda text: self.policy.placeholder.sub(replace, text))

    def restore(
        self,
        arguments: JsonObject,
        schema: JsonObject,
        kinds: Collection[str] | None = None,
        source: str | None = None,
    ) -> JsonObject:
        """Replace the placeholders in a call's arguments with real values.

        `source` is the tool's source. If `kinds` is given, the tool may receive only those kinds.
        """

        def real_value(match: Match) -> str:
            if match[0] not in self._table:
                raise BadPlaceholder(
                    f"{match[0]} stands for nothing in this conversation. Copy a placeholder "
                    "exactly as you were given it, or ask the user for the value."
                )
            if remote := _REMOTE_PLACEHOLDER.fullmatch(self._table[match[0]]):
                if source not in (None, remote[2]):
                    raise BadPlaceholder(
                        f"{match[0]} came from {remote[2]}, which keeps its value. "
                        "Only the tools of that source can use it."
                    )
                return remote[1]
            if kinds is not None and match[1].lower() not in kinds:
                raise PersonalDataWithheld(
                    f"{match[0]} is personal data, and this tool sends data outside. "
                    "Call it without that, or tell the user that it cannot be done."
                )
            return self._table[match[0]]

        restored: JsonObject = self._restore_value(
            arguments, branches(schema, schema), schema, real_value
        )
        return restored

    def repair_placeholders(self, value: Json) -> Json:
        """Return the arguments with each miscopied placeholder corrected."""
        return map_text(value, self._repair_argument) if self._table else value

    def display(self, value: Json) -> Json:
        """Return the value with each placeholder replaced by its partly hidden value."""
        if not self._table:
            return value
        shown: dict[str, str] = {}

        def show(match: Match) -> str:
            if (name := match[0]) not in shown and name in self._table:
                shown[name] = self.display_value(match[1], self._table[name])
            return shown.get(name, name)

        def display_part(text: str) -> str:
            return self.policy.placeholder.sub(show, self._repair_text(text))

        def display_text(text: str) -> str:
            if "_" not in text:
                return text
            return "".join(map(display_part, split_text(text, PART_CHARACTERS, "\n ,]")))

        return map_text(value, display_text)

    def with_amounts(self, value: Json, name: str = "") -> Json:
        """Restore the amounts that a field rule hides from the model, for use on a card."""
        if isinstance(value, dict):
            return {key: self.with_amounts(item, key) for key, item in value.items()}
        if isinstance(value, list):
            return [self.with_amounts(item, name) for item in value]
        whole = self._match_amount_placeholder(name, value)
        return self._table[whole[0]] if whole and whole[1] == "HIDDEN" else value

    def stream(self) -> StreamMasker:
        """Return a masker for streamed text.

        It adds no placeholders: the full reply is masked later.
        """
        return StreamMasker(self.policy, self._update_indexes, self.display_value, self.display)

    def placeholders_in(self, text: str) -> dict[str, str]:
        """Return the real value of each placeholder in a text."""
        found = (match[0] for match in self.policy.placeholder.finditer(self._repair_text(text)))
        return {name: self._table[name] for name in found if name in self._table}

    def _restore_value(
        self,
        value: Json,
        parts: list[JsonObject],
        root: JsonObject,
        real_value: Callable[[Match], str],
    ) -> Json:
        def restore_child(step: str | int, item: Json) -> Json:
            if not isinstance(item, (str, dict, list)):
                return item
            whole = isinstance(step, str) and self._match_amount_placeholder(step, item)
            if whole and whole[1] != "HIDDEN":
                raise BadPlaceholder(
                    f"{step}: {whole[0]} stands for personal data, and not for an amount. "
                    "Ask the user to state the amount with its unit, such as 50,000원."
                )
            return self._restore_value(item, child_branches(parts, step, root), root, real_value)

        if isinstance(value, dict):
            return {
                self._restore_value(key, [], root, real_value)
                if "[" in key
                else key: restore_child(key, item)
                for key, item in value.items()
            }
        if isinstance(value, list):
            return [restore_child(n, item) for n, item in enumerate(value)]
        if not isinstance(value, str) or any(value in part.get("enum", ()) for part in parts):
            return value
        value = self._repair_argument(value)
        bare = _WITHOUT_BRACKETS.fullmatch(value) and self.policy.placeholder.fullmatch(
            f"[{value}]"
        )
        if whole := bare or self.policy.placeholder.fullmatch(value):
            was_text, about = whole[2][0] not in _DIGITS, str(root.get("description", ""))
            return format_for_schema(real_value(whole), whole[1], was_text, parts, about)
        return self.policy.placeholder.sub(real_value, value)

    def _match_amount_placeholder(self, name: str, given: Json) -> Match | None:
        """Match a placeholder that stands for a number and is given in an amount field."""
        if not isinstance(given, str) or self.policy.glossary.meaning(name) != AMOUNT:
            return None
        whole = self.policy.placeholder.fullmatch(self._repair_argument(given))
        return whole if whole and PLAIN_NUMBER.fullmatch(self._table.get(whole[0], "")) else None

    def _update_indexes(self) -> KnownValueIndex:
        """Index the table entries added since the last call, and return the known values."""
        if self._indexes.count < len(self._table):
            with self._indexes.lock:
                new, by_kind = self._table.after(self._indexes.count), defaultdict(list)
                for placeholder in new:
                    kind, suffix = _split_placeholder(placeholder)
                    by_kind[kind].append(value := self._table[placeholder])
                    self._index_for(kind).setdefault(value, placeholder)
                    self._indexes.suffixes[suffix] = placeholder
                for kind, values in by_kind.items():
                    self._indexes.known.add(values, kind)
                self._indexes.count += len(new)
        return self._indexes.known

    def _index_for(self, kind: str) -> dict[str, str]:
        return self._indexes.secrets if kind == "SECRET" else self._indexes.placeholders

    def _hide(self, values: list[str], kind: str, is_text: bool) -> list[str]:
        """Return a placeholder for each value, creating the missing ones.

        The values must be distinct.
        """
        placeholders = self._index_for(kind)
        with self._indexes.lock:
            self._update_indexes()
            if new := [value for value in values if value not in placeholders]:
                self._add(new, kind, is_text)
        return [placeholders[value] for value in values]

    def _add(self, new: list[str], kind: str, is_text: bool) -> None:
        table, suffixes, placeholders = self._table, self._indexes.suffixes, self._index_for(kind)
        # Keep suffixes sparse, so that a wrong one is unlikely to match another value.
        length = 3 + bisect_left((20, 600, 20_000, 600_000), len(table) + len(new))
        for value in new:
            while (suffix := _suffix(length, is_text)) in suffixes:
                pass
            placeholders[value] = suffixes[suffix] = placeholder = f"[{kind}_{suffix}]"
            table[placeholder] = value
        self._indexes.known.add(new, kind)
        if len(table) == self._indexes.count + len(new):  # unless the journal has added some too
            self._indexes.count += len(new)

    def _repair_argument(self, text: str) -> str:
        """Also repair a bare suffix. Small models write `f49` or `[f49]` for `[PHONE_f49]`."""
        # Older conversations have suffixes such as `usd` and `250`, which may be meant as they are.
        if (alone := _SUFFIX_ALONE.fullmatch(text)) and not (text.isalpha() or text.isdigit()):
            self._update_indexes()
            return self._indexes.suffixes.get(alone[1].lower(), text)
        return self._repair_text(text)

    def _repair_text(self, text: str) -> str:
        """Repair placeholders that lost their brackets, changed case or are Markdown-escaped."""

        def repair(match: Match) -> str:
            candidate = f"[{match[1].upper()}_{match[2].lower()}]"
            return candidate if candidate in self._table else match[0]

        return _MISCOPIED.sub(repair, text) if self._table and "_" in text else text

    def display_value(self, kind: str, value: str) -> str:
        """Partly hide a value, and add a tag if another value could look the same."""
        if _REMOTE_PLACEHOLDER.fullmatch(value):
            return value
        if kind == "SECRET":  # no tag, since it would reveal that two secrets are equal
            return hide_partly(kind, value)
        displayed, canonical = hide_partly(kind, value), canonical_value(value)
        if kind in ALWAYS_TAGGED or self._is_ambiguous(displayed, canonical):
            return f"{displayed}#{self.policy.digest('tag', canonical)[:5]}"
        return displayed

    def _is_ambiguous(self, displayed: str, canonical: str) -> bool:
        """Return whether another value in the table is displayed in the same way."""
        self._update_display_index()
        return self._indexes.values_by_display.get(displayed, canonical) != canonical

    def _update_display_index(self) -> None:
        if self._indexes.display_count < len(self._table):
            with self._indexes.lock:
                by_display = self._indexes.values_by_display
                for placeholder in self._table.after(self._indexes.display_count):
                    value = self._table[placeholder]
                    displayed = hide_partly(_split_placeholder(placeholder)[0], value)
                    canonical = canonical_value(value)
                    if by_display.setdefault(displayed, canonical) != canonical:
                        by_display[displayed] = None
                    self._indexes.display_count += 1


def _suffix(length: int, is_text: bool) -> str:
    """Return a random placeholder suffix.

    It starts with a digit if the value was a JSON number, so the type can be restored without a
    schema. It contains both a letter and a digit, so it is never a word or an amount.
    """
    try:
        return _SUFFIX_POOL[length, is_text].pop()
    except IndexError:
        # Generate in bulk: one system call costs as much as the rest of masking a cell.
        random_text = secrets.token_bytes(1024).translate(_ALPHABET, _BIASED_BYTES).decode()
        first, other = ("[a-z]", "[2-9]") if is_text else ("[2-9]", "[a-z]")
        shape = f"{first}(?=.{{0,{length - 2}}}{other}).{{{length - 1}}}"
        _SUFFIX_POOL[length, is_text] += re.findall(shape, random_text)
        return _suffix(length, is_text)


def _split_placeholder(placeholder: str) -> tuple[str, str]:
    kind, _, suffix = placeholder[1:-1].rpartition("_")
    return kind, suffix
