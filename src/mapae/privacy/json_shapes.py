"""Recognizes how JSON is structured: tables, label-value pairs, and JSON inside a string."""

from collections.abc import Collection, Sequence
from itertools import chain
from json.encoder import encode_basestring

from mapae.privacy.detectors.field_values import refine_meaning
from mapae.privacy.glossary import BARE_NAME, PERSON_OR_PRODUCT_NAME, PRODUCT_NAME, ROLE
from mapae.privacy.spans import lazy_regex
from mapae.values import Json, JsonObject

_JSON_TOKEN = lazy_regex(r"""("(?:[^"\\]++|\\.)*+"|[^\s,:\[\]{}"]++)""")
_PRODUCT_KEY = lazy_regex(
    r"(?i)product|item|goods|menu|sku|price|stock|brand|rate$|금리|상품|제품|품목|가격"
)
_PERSON_KEY = lazy_regex(
    r"(?i)birth|dob|gender|nationality|^age$|rrn|resident|passport|mobile|phone|e_?-?mail|"
    r"account_?n|"
    r"(?:customer|cust|member|employee)_?(?:id|no)|생년|성별|주민|연락처|전화|휴대|메일|계좌"
)
_HEADER_KEY = lazy_regex(r"(?i)^(?:col|head|field|meta|title|label|schema)")
_LABEL = lazy_regex(r"(?i)(?:key|name|nm|label|field|id|항목명?)$")
VALUE_KEYS = ("value", "Value", "VALUE", "val", "Val", "VAL", "값")


def resolve_bare_name(others: Collection[str], fields: list[str], parent: str) -> str:
    """Interpret a bare `name`: a person's next to a phone, a product's next to a price."""
    is_person = refine_meaning(BARE_NAME, fields) == ROLE or any(map(_PERSON_KEY.search, others))
    if is_person and parent.lower() == "items":  # a generic name for any list
        parent = ""
    if any(map(_PRODUCT_KEY.search, [parent, *others])):
        return (
            PERSON_OR_PRODUCT_NAME
            if is_person and not _PRODUCT_KEY.search(parent)
            else PRODUCT_NAME
        )
    return ROLE if is_person else BARE_NAME


def label_of(key: str, record: JsonObject) -> Json:
    """Return the label of a value field: `name` for `value`, or `COL_NM` for `COL_VAL`."""
    prefix = next((key.removesuffix(end) for end in VALUE_KEYS if key.endswith(end)), None)
    if prefix is None:
        return None
    labels = [
        candidate
        for candidate in record
        if candidate.startswith(prefix) and _LABEL.match(candidate, len(prefix))
    ]
    return (
        record[min(labels, key=lambda candidate: candidate.lower().endswith("id"))]
        if labels
        else None
    )


def column_headers(record: JsonObject) -> Json:
    """Return the column names if the object lists them under a key such as `columns`."""
    for key, headers in record.items():
        if isinstance(headers, list | tuple) and _HEADER_KEY.match(key):
            return [
                header.get("name") if isinstance(header, dict) else header for header in headers
            ]
    return None


def is_table(headers: Json, rows: Json) -> bool:
    if not (
        isinstance(headers, list | tuple) and isinstance(rows, list | tuple) and headers and rows
    ):
        return False
    is_rectangular = all(isinstance(row, list | tuple) and len(row) == len(headers) for row in rows)
    return is_rectangular and all(isinstance(header, str) for header in headers)


def have_same_keys(records: Sequence[JsonObject]) -> bool:
    """Return whether the objects have the same keys and can be masked as a table."""
    keys = list(records[0])
    if len(records) < 2 or column_headers(records[0]) or any(label_of(k, records[0]) for k in keys):
        return False
    return all(list(record) == keys for record in records)


def rewrite_json_text(text: str, parsed: Json, masked: Json) -> str:
    """Write masked values into JSON text, keeping its layout so that a tool gets it back unchanged.

    Raises ValueError if a key appears twice, because `parsed` then lacks one of the values.
    """
    parts, done = [], 0
    tokens = _JSON_TOKEN.finditer(text)
    for token, old, new in zip(tokens, _flatten(parsed), _flatten(masked), strict=True):
        if not (new is old or new == old):
            parts += [text[done : token.start()], _to_token(new, isinstance(old, str))]
            done = token.end()
    return "".join(parts) + text[done:]


def _flatten(value: Json) -> list[Json]:
    """Return all keys and scalar values in the order in which they appear in the text."""
    flat: list[Json] = []
    for item in chain.from_iterable(value.items()) if isinstance(value, dict) else value:
        if isinstance(item, (dict, list)):
            flat += _flatten(item)
        else:
            flat.append(item)
    return flat


def _to_token(masked: str, was_text: bool) -> str:
    return encode_basestring(masked) if was_text else masked
