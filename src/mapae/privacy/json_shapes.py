"""The shapes that records take in JSON: tables, labelled values, and JSON that comes as text."""

from collections.abc import Collection, Sequence
from itertools import chain
from json.encoder import encode_basestring

from mapae.privacy.detectors.field_values import beside
from mapae.privacy.glossary import ANY_NAME, EITHER_NAME, ROLE, THING
from mapae.privacy.spans import regex
from mapae.values import Json, JsonObject

_JSON_TOKEN = regex(r"""("(?:[^"\\]++|\\.)*+"|[^\s,:\[\]{}"]++)""")
_OF_GOODS = regex(
    r"(?i)product|item|goods|menu|sku|price|stock|brand|rate$|금리|상품|제품|품목|가격"
)
_OF_PEOPLE = regex(
    r"(?i)birth|dob|gender|nationality|^age$|rrn|resident|passport|mobile|phone|e_?-?mail|"
    r"account_?n|"
    r"(?:customer|cust|member|employee)_?(?:id|no)|생년|성별|주민|연락처|전화|휴대|메일|계좌"
)
_HEADS = regex(r"(?i)^(?:col|head|field|meta|title|label|schema)")
_LABEL = regex(r"(?i)(?:key|name|nm|label|field|id|항목명?)$")
VALUE_KEYS = ("value", "Value", "VALUE", "val", "Val", "VAL", "값")


def whose_name(others: Collection[str], fields: list[str], parent: str) -> str:
    """A bare `name` is a person's beside a phone or a birthday, and a product's beside a price."""
    is_of_people = beside(ANY_NAME, fields) == ROLE or any(map(_OF_PEOPLE.search, others))
    if is_of_people and parent.lower() == "items":  # of any list
        parent = ""
    if any(map(_OF_GOODS.search, [parent, *others])):
        return EITHER_NAME if is_of_people and not _OF_GOODS.search(parent) else THING
    return ROLE if is_of_people else ANY_NAME


def label_of(key: str, record: JsonObject) -> Json:
    """What stands beside `value` under `name`, or beside `COL_VAL` under `COL_NM`."""
    prefix = next((key.removesuffix(end) for end in VALUE_KEYS if key.endswith(end)), None)
    if prefix is None:
        return None
    labels = [one for one in record if one.startswith(prefix) and _LABEL.match(one, len(prefix))]
    return record[min(labels, key=lambda one: one.lower().endswith("id"))] if labels else None


def headings(record: JsonObject) -> Json:
    for key, heads in record.items():
        if isinstance(heads, list | tuple) and _HEADS.match(key):
            return [head.get("name") if isinstance(head, dict) else head for head in heads]
    return None


def is_table(heads: Json, rows: Json) -> bool:
    if not (isinstance(heads, list | tuple) and isinstance(rows, list | tuple) and heads and rows):
        return False
    is_even = all(isinstance(row, list | tuple) and len(row) == len(heads) for row in rows)
    return is_even and all(isinstance(head, str) for head in heads)


def are_alike(records: Sequence[JsonObject]) -> bool:
    keys = list(records[0])
    if len(records) < 2 or headings(records[0]) or any(label_of(k, records[0]) for k in keys):
        return False
    return all(list(record) == keys for record in records)


def rewritten(text: str, given: Json, masked: Json) -> str:
    """JSON text with its layout kept, so that a tool gets it back as it was.

    Raises ValueError if a key stands twice, since `given` then lacks one of its values.
    """
    parts = _JSON_TOKEN.split(text)
    parts[1::2] = [
        token if new is old or new == old else _as_token(new, isinstance(old, str))
        for token, old, new in zip(parts[1::2], _flat(given), _flat(masked), strict=True)
    ]
    return "".join(parts)


def _flat(value: Json) -> list[Json]:
    """Keys and scalars, in the order of the text."""
    flat: list[Json] = []
    for item in chain.from_iterable(value.items()) if isinstance(value, dict) else value:
        if isinstance(item, (dict, list)):
            flat += _flat(item)
        else:
            flat.append(item)
    return flat


def _as_token(masked: str, was_text: bool) -> str:
    return encode_basestring(masked) if was_text else masked
