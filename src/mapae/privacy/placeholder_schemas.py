"""Placeholders and JSON Schema: let them in, and give their values the field's own form."""

import json
import re
from contextlib import suppress

from mapae.messages import ToolSpec
from mapae.privacy.detectors.birth_dates import as_date
from mapae.privacy.detectors.field_values import PERSONAL
from mapae.privacy.detectors.numeric_ids import SPOKEN_DIGITS
from mapae.privacy.glossary import ANY_NAME, CARD_PART, EXPIRY, GLOSSARY, PARTY, SOME_NAME, Glossary
from mapae.privacy.spans import digits_of, regex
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
_MAY_BE_PERSONAL = PERSONAL - {ANY_NAME, SOME_NAME} | {PARTY}
_DESCRIBED = regex(
    r"(?i)account n|phone|card n|resident|passport|계좌|전화|휴대폰|카드 ?번호|주민|여권|면허|"
    r"date of birth|password|생년월일|비밀번호|인증번호"
)
_GROUPS: dict[int, list[tuple[int, ...]]] = {
    9: [(2, 3)],
    10: [(3, 3), (2, 4)],
    11: [(3, 4)],
    13: [(6,)],
    16: [(4, 4, 4)],
}
_DATE_FORM = regex(r"(?i)(yyyy|yy)([-./]?)mm\2dd")
_ON_TOP = ("description", "title", "default")


def admit_placeholders(spec: ToolSpec, glossary: Glossary = GLOSSARY) -> ToolSpec:
    """The tool with a schema that takes a placeholder wherever personal data may go."""
    root = spec.parameters

    def admit(schema: Json, name: str, is_branch: bool = False) -> Json:
        if not isinstance(schema, dict):
            return schema
        if not is_branch and _shuts_out(branches(schema, root), name, glossary.meaning(name)):
            top = {key: schema[key] for key in _ON_TOP if key in schema}
            own = {key: value for key, value in schema.items() if key not in top}
            return top | {"anyOf": [own, PLACEHOLDER_SCHEMA]}
        changed = dict(schema)
        for key, part in schema.items():
            if key in ("properties", "$defs", "definitions") and isinstance(part, dict):
                changed[key] = {n: admit(one, n, key != "properties") for n, one in part.items()}
            elif key in ("anyOf", "oneOf", "allOf", "prefixItems") and isinstance(part, list):
                changed[key] = [admit(one, name, key != "prefixItems") for one in part]
            elif key in ("items", "additionalProperties"):
                changed[key] = admit(part, name)
        return changed

    admitted = admit(root, "", is_branch=True)
    return spec if admitted == root else spec.model_copy(update={"parameters": admitted})


def _shuts_out(parts: list[JsonObject], name: str, meaning: str) -> bool:
    """Personal data may go here, and its placeholder would not pass."""
    kinds = set(declared_types(parts))
    if kinds & {"object", "array"} or any("enum" in part or "const" in part for part in parts):
        return False
    if PLACEHOLDER_SCHEMA in parts:
        return False
    is_named = meaning in _MAY_BE_PERSONAL or any(
        _DESCRIBED.search(str(part.get("description", ""))) for part in parts
    )
    if "string" not in kinds:
        least = 100 if meaning in ("SECRET", "BIRTH", CARD_PART) else 10**8
        is_small = any(_below(part.get("maximum"), least) for part in parts)
        return is_named and bool(kinds & {"integer", "number"}) and not is_small
    return any(
        part.get("format") in ("email", "idn-email")
        or ("pattern" in part and (is_named or any(_matches(part, text) for text in _SAMPLES)))
        or (is_named and "format" in part)
        or (meaning == EXPIRY and "pattern" in part)
        or ((is_named or "name" in name.lower()) and _below(part.get("maxLength"), 20))
        or (is_named and "minLength" in part and not _below(part["minLength"], 9))
        for part in parts
    )


def in_form(value: str, kind: str, was_text: bool, parts: list[JsonObject]) -> Json:
    """A real value as its field takes it. If it cannot be, as it is: the gate then says why."""
    kinds = set(declared_types(parts))
    if not was_text and (not kinds or kinds - {"string", "null"}):
        return json.loads(value)
    if kind not in ("NAME", "ADDRESS") and re.fullmatch(
        r"[0-9 .-]+", value.translate(SPOKEN_DIGITS)
    ):
        value = value.translate(SPOKEN_DIGITS)
    if kind == "BIRTH":
        value = _as_asked(value, parts)
    is_number = re.fullmatch(r"[0-9(][0-9 ()-]*", value) is not None
    digits = digits_of(value)
    if kinds and "string" not in kinds:
        # As a number, 0123 would be another account.
        if is_number and not digits.startswith("0") and len(digits) < 100:
            return int(digits)
        return float(value) if re.fullmatch(r"-?(?:0|[1-9]\d{0,14})\.\d+", value) else value
    texts = [part for part in parts if {"pattern", "maxLength"} & part.keys()]
    spellings = [value, digits, *_hyphenated(digits)] if is_number else []
    return next((one for one in spellings if any(_matches(part, one) for part in texts)), value)


def _as_asked(written: str, parts: list[JsonObject]) -> str:
    """The model cannot rewrite a date that it does not see, so we follow the field's schema."""
    if not (day := as_date(written)):
        return written
    for part in parts:
        if part.get("format") == "date":
            return day.isoformat()
        if asked := _DATE_FORM.search(str(part.get("description", ""))):
            year = "%Y" if len(asked[1]) == 4 else "%y"
            return day.strftime(f"{year}{asked[2]}%m{asked[2]}%d")
    spellings = [written, day.isoformat(), f"{day:%Y%m%d}", f"{day:%y%m%d}", f"{day:%Y.%m.%d}"]
    texts = [part for part in parts if {"pattern", "maxLength"} & part.keys()]
    return next((one for one in spellings if any(_matches(part, one) for part in texts)), written)


def _matches(part: JsonObject, text: str) -> bool:
    with suppress(re.error, TypeError):
        fits = re.search(part.get("pattern", ""), text) is not None
        return fits and not _below(part.get("maxLength"), len(text))
    return False


def _below(bound: Json, limit: int) -> bool:
    return isinstance(bound, int | float) and bound < limit


def _hyphenated(digits: str) -> list[str]:
    """As phones, resident numbers and cards are written."""
    shapes = ["".join(f"(.{{{n}}})" for n in sizes) for sizes in _GROUPS.get(len(digits), ())]
    return ["-".join(m.groups()) for shape in shapes if (m := re.fullmatch(f"{shape}(.+)", digits))]
