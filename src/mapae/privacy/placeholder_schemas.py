"""Adapts JSON Schemas to accept placeholders, and formats restored values to match their schema."""

import json
import re
from contextlib import suppress

from mapae.messages import ToolSpec
from mapae.privacy.detectors.birth_dates import parse_date
from mapae.privacy.detectors.field_values import PERSONAL_MEANINGS
from mapae.privacy.detectors.numeric_ids import SPOKEN_DIGITS
from mapae.privacy.glossary import (
    BARE_NAME,
    CARD_PART,
    ENDPOINT,
    EXPIRY,
    GLOSSARY,
    UNKNOWN_NAME,
    Glossary,
)
from mapae.privacy.spans import digits_of, lazy_regex
from mapae.schemas import branches, declared_types
from mapae.values import Json, JsonObject

PLACEHOLDER_SCHEMA = {"type": "string", "pattern": r"^\[[A-Z][A-Z0-9_]*_[a-z0-9]+\]$"}

_SAMPLES = (
    "010-1234-5678",
    "01012345678",
    "900101-1234567",
    "9001011234567",
    "110-123-456789",
    "110123456789",
    "4111-1111-1111-1111",
    "4111111111111111",
    "M12345678",
    "kim@example.com",
    "김철수",
)
_PERSONAL_FIELDS = PERSONAL_MEANINGS - {BARE_NAME, UNKNOWN_NAME} | {ENDPOINT}
_PERSONAL_DESCRIPTION = lazy_regex(
    r"(?i)account n|phone|card n|resident|passport|계좌|전화|휴대폰|카드 ?번호|주민|여권|면허|"
    r"date of birth|password|생년월일|비밀번호|인증번호"
)
_DIGIT_GROUPS: dict[int, list[tuple[int, ...]]] = {
    9: [(2, 3)],
    10: [(3, 3), (2, 4)],
    11: [(3, 4)],
    13: [(6,)],
    16: [(4, 4, 4)],
}
_DATE_FORM = lazy_regex(r"(?i)(yyyy|yy)([-./]?)mm\2dd")
_ANNOTATION_KEYS = ("description", "title", "default")


def admit_placeholders(spec: ToolSpec, glossary: Glossary = GLOSSARY) -> ToolSpec:
    """Return the tool with a schema that accepts a placeholder wherever personal data can go."""
    root = spec.parameters

    def admit(schema: Json, name: str, is_branch: bool = False) -> Json:
        if not isinstance(schema, dict):
            return schema
        if not is_branch and _rejects_placeholder(
            branches(schema, root), name, glossary.meaning(name)
        ):
            annotations = {key: schema[key] for key in _ANNOTATION_KEYS if key in schema}
            constraints = {key: value for key, value in schema.items() if key not in annotations}
            return annotations | {"anyOf": [constraints, PLACEHOLDER_SCHEMA]}
        changed = dict(schema)
        for key, part in schema.items():
            if key in ("properties", "$defs", "definitions") and isinstance(part, dict):
                changed[key] = {n: admit(item, n, key != "properties") for n, item in part.items()}
            elif key in ("anyOf", "oneOf", "allOf", "prefixItems") and isinstance(part, list):
                changed[key] = [admit(item, name, key != "prefixItems") for item in part]
            elif key in ("items", "additionalProperties"):
                changed[key] = admit(part, name)
        return changed

    admitted = admit(root, "", is_branch=True)
    return spec if admitted == root else spec.model_copy(update={"parameters": admitted})


def _rejects_placeholder(parts: list[JsonObject], name: str, meaning: str) -> bool:
    """Return whether a field can take personal data but its schema would reject a placeholder."""
    kinds = set(declared_types(parts))
    if kinds & {"object", "array"} or any("enum" in part or "const" in part for part in parts):
        return False
    if PLACEHOLDER_SCHEMA in parts:
        return False
    is_personal = meaning in _PERSONAL_FIELDS or any(
        _PERSONAL_DESCRIPTION.search(str(part.get("description", ""))) for part in parts
    )
    if "string" not in kinds:
        minimum = 100 if meaning in ("SECRET", "BIRTH", CARD_PART) else 10**8
        is_small = any(_is_below(part.get("maximum"), minimum) for part in parts)
        return is_personal and bool(kinds & {"integer", "number"}) and not is_small
    return any(
        part.get("format") in ("email", "idn-email")
        or ("pattern" in part and (is_personal or any(_matches(part, text) for text in _SAMPLES)))
        or (is_personal and "format" in part)
        or (meaning == EXPIRY and "pattern" in part)
        or ((is_personal or "name" in name.lower()) and _is_below(part.get("maxLength"), 20))
        or (is_personal and "minLength" in part and not _is_below(part["minLength"], 9))
        for part in parts
    )


def format_for_schema(
    value: str, kind: str, was_text: bool, parts: list[JsonObject], about_tool: str
) -> Json:
    """Convert a restored value to the type and format that its schema requires.

    A value that cannot be converted is returned unchanged, and the gate reports the mismatch.
    """
    kinds = set(declared_types(parts))
    if not was_text and (not kinds or kinds - {"string", "null"}):
        return json.loads(value)
    if kind not in ("NAME", "ADDRESS") and re.fullmatch(
        r"[0-9 .-]+", value.translate(SPOKEN_DIGITS)
    ):
        value = value.translate(SPOKEN_DIGITS)
    if kind == "BIRTH":
        value = _format_birth_date(value, parts, about_tool)
    is_number = re.fullmatch(r"[0-9(][0-9 ()-]*", value) is not None
    digits = digits_of(value)
    if kinds and "string" not in kinds:
        # Converting 0123 to an integer would give a different account number.
        if is_number and not digits.startswith("0") and len(digits) < 100:
            return int(digits)
        return float(value) if re.fullmatch(r"-?(?:0|[1-9]\d{0,14})\.\d+", value) else value
    texts = [part for part in parts if {"pattern", "maxLength"} & part.keys()]
    spellings = [value, digits, *_hyphenated_forms(digits)] if is_number else []
    return next((item for item in spellings if any(_matches(part, item) for part in texts)), value)


def _format_birth_date(written: str, parts: list[JsonObject], about_tool: str) -> str:
    """Format a birth date as the schema, or else the tool's description, requires.

    The model cannot, because it never sees the date.
    """
    if not (day := parse_date(written)):
        return written
    texts = [part for part in parts if {"pattern", "maxLength"} & part.keys()]
    for part in parts if texts else [*parts, {"description": about_tool}]:
        if part.get("format") == "date":
            return day.isoformat()
        if date_format := _DATE_FORM.search(str(part.get("description", ""))):
            year = "%Y" if len(date_format[1]) == 4 else "%y"
            return day.strftime(f"{year}{date_format[2]}%m{date_format[2]}%d")
    spellings = [written, day.isoformat(), f"{day:%Y%m%d}", f"{day:%y%m%d}", f"{day:%Y.%m.%d}"]
    return next(
        (item for item in spellings if any(_matches(part, item) for part in texts)), written
    )


def _matches(part: JsonObject, text: str) -> bool:
    with suppress(re.error, TypeError):
        fits = re.search(part.get("pattern", ""), text) is not None
        return fits and not _is_below(part.get("maxLength"), len(text))
    return False


def _is_below(bound: Json, limit: int) -> bool:
    return isinstance(bound, int | float) and bound < limit


def _hyphenated_forms(digits: str) -> list[str]:
    """Return the usual hyphenated forms of a phone, resident or card number."""
    shapes = ["".join(f"(.{{{n}}})" for n in sizes) for sizes in _DIGIT_GROUPS.get(len(digits), ())]
    return ["-".join(m.groups()) for shape in shapes if (m := re.fullmatch(f"{shape}(.+)", digits))]
