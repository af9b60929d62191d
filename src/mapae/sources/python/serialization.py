"""Converts a Python tool's result to JSON, keeping the field names that masking and rules use."""

import dataclasses
import io
import math
import sys
from collections.abc import Iterable, Mapping
from decimal import Decimal
from enum import Enum
from ipaddress import IPv4Network, IPv6Network
from itertools import islice
from types import ModuleType
from typing import Any

from pydantic import BaseModel, RootModel
from pydantic_core import PydanticSerializationError, to_jsonable_python

from mapae.tables.table import Table
from mapae.values import Json, JsonObject, from_decimal, to_text

MAX_ITEMS = 1_000_000
"""The most items read from one generator or cursor, which could be endless."""
MAX_DEPTH = 100

_NOT_SEQUENCES = (str, bytes, bytearray, io.IOBase, IPv4Network, IPv6Network)


def to_json(value: Any, depth: int = 0) -> Json:
    """Convert any result to JSON.

    A Decimal becomes a number if that is exact, so that rules can compare it.
    """
    if value is None or type(value) in (str, int, bool, Table):
        return value
    if depth > MAX_DEPTH:
        raise ValueError(f"The result contains itself, or is nested over {MAX_DEPTH} deep.")
    depth += 1
    if type(value) is dict:
        return _to_object(value.items(), depth)
    if type(value) in (list, tuple):
        return [to_json(item, depth) for item in value]
    if isinstance(value, float):
        return float(value) if math.isfinite(value) else None
    if isinstance(value, Decimal):
        return from_decimal(value)
    if hasattr(type(value), "__pydantic_serializer__"):  # it may rename or leave out fields
        serialized = to_jsonable_python(value, fallback=lambda other: to_json(other, depth))
        return _restore_names_and_numbers(serialized, value)
    if (unwrapped := _unwrap(value)) is not value:
        return to_json(unwrapped, depth)
    if (fields := _record_fields(value)) is not None:
        return _to_object(fields, depth)
    if isinstance(value, Iterable) and not isinstance(value, _NOT_SEQUENCES):
        return _to_list(value, depth)
    try:
        return to_jsonable_python(value)  # times, ids, paths
    except PydanticSerializationError:
        if attributes := _public_attributes(value):
            return _to_object(attributes, depth)
        raise ValueError(f"The result holds a {type(value).__name__}, which is not data.") from None


def _to_object(fields: Iterable[tuple[Any, Any]], depth: int) -> JsonObject:
    """Build an object.

    A repeated name, as in a SQL join, gets a suffix so that no value is lost.
    """
    found: JsonObject = {}
    for key, value in fields:
        name = first = key if type(key) is str else _key_text(key)
        count = 1
        while name in found:
            name = f"{first}_{(count := count + 1)}"
        found[name] = to_json(value, depth)
    return found


def _key_text(key: Any) -> str:
    if isinstance(key, tuple):
        return ",".join(_key_text(part) for part in key if part != "")
    return to_text(to_json(key))


def _to_list(values: Any, depth: int) -> list[Json]:
    items = list(islice(values, MAX_ITEMS + 1))
    if len(items) > MAX_ITEMS:
        raise ValueError(f"The result has over {MAX_ITEMS:,} items.")
    if not (hasattr(values, "fetchall") and getattr(values, "description", None)):
        return [to_json(item, depth) for item in items]
    names = [column[0] for column in values.description]  # a cursor's rows may be plain tuples
    return [
        _to_object(zip(names, row, strict=True), depth)
        if type(row) is tuple
        else to_json(row, depth)
        for row in items
    ]


def _unwrap(value: Any) -> Any:
    """Convert enums and NumPy, pandas, Polars and Arrow values, without importing the libraries."""
    if isinstance(value, Enum):
        return value.value
    if (numpy := sys.modules.get("numpy")) and isinstance(value, numpy.generic | numpy.ndarray):
        return _from_numpy(value)
    if pandas := sys.modules.get("pandas"):
        if value is pandas.NA or value is pandas.NaT:
            return None
        if isinstance(value, pandas.DataFrame | pandas.Series):
            return _from_pandas(value)
        if isinstance(value, pandas.Period | pandas.Interval):
            return str(value)
    if (polars := sys.modules.get("polars")) and isinstance(value, polars.Series):
        return value.to_frame().to_dicts() if value.name else value.to_list()
    for method in ("to_dicts", "to_pylist", "as_py"):  # Polars and Arrow
        if hasattr(type(value), method):
            return getattr(value, method)()
    return value


def _from_numpy(value: Any) -> Any:
    if names := value.dtype.names:
        return list(value) if value.ndim else {name: value[name] for name in names}
    if value.dtype.kind in "Mm" and "ns" in value.dtype.name:  # these would become integers
        return value.astype(value.dtype.name.replace("ns", "us")).tolist()
    if value.dtype.kind == "f" and value.dtype.itemsize != 8:  # 0.1, not 0.10000000149
        return value.astype(str).astype(float).tolist()
    return value.tolist()


def _from_pandas(table: Any) -> Any:
    """Return rows with their column names. The index is kept unless it only numbers the rows."""
    is_numbered = table.index.names == [None] and table.index.dtype.kind in "iu"
    if table.ndim == 1:
        if table.index.names == [None] and not is_numbered:
            return _to_object(table.items(), 0)  # one row, or one value per column
        if is_numbered and table.name is None:
            return list(table)
        table = table.to_frame("value" if table.name is None else table.name)
    if not is_numbered:
        table = table.reset_index(allow_duplicates=True)
    names = [_key_text(column) for column in table.columns]
    rows = table.itertuples(index=False, name=None)
    return [_to_object(zip(names, row, strict=True), 0) for row in rows]


def _record_fields(value: Any) -> Iterable[tuple[Any, Any]] | None:
    """Return the names and values of a mapping, row or dataclass, or None for anything else."""
    kind = type(value)
    if isinstance(value, Mapping):
        return value.items()
    if hasattr(kind, "_fields") and hasattr(kind, "__iter__"):  # also SQLAlchemy's rows
        return zip(value._fields, value, strict=True)
    if hasattr(kind, "cursor_description"):  # pyodbc
        return zip((column[0] for column in value.cursor_description), value, strict=True)
    if hasattr(kind, "keys") and hasattr(kind, "__getitem__"):  # sqlite3 and asyncpg
        return zip(value.keys(), value, strict=True)
    if hasattr(kind, "__mapper__"):  # relationships would load the whole database
        return [(name, getattr(value, name)) for name in kind.__mapper__.column_attrs.keys()]  # noqa: SIM118
    if dataclasses.is_dataclass(kind):
        return [(field.name, getattr(value, field.name)) for field in dataclasses.fields(kind)]
    return None


def _public_attributes(value: Any) -> list[tuple[str, Any]]:
    """Return the public attributes of an instance of an ordinary class."""
    if callable(value) or isinstance(value, ModuleType | io.IOBase | BaseException):
        return []
    slots = [name for kind in type(value).__mro__[::-1] for name in getattr(kind, "__slots__", ())]
    names = [name for name in (*slots, *getattr(value, "__dict__", ())) if name[0] != "_"]
    return [(name, getattr(value, name)) for name in names if hasattr(value, name)]


def _restore_names_and_numbers(serialized: Json, original: Any) -> Json:
    """Fix Pydantic's output, which drops named tuples' field names and writes Decimals as text."""
    if isinstance(original, RootModel):
        return _restore_names_and_numbers(serialized, original.root)
    if isinstance(serialized, dict):
        originals = {_key_text(key): item for key, item in _serialized_fields(original)}
        return {
            key: _restore_names_and_numbers(item, originals.get(key))
            for key, item in serialized.items()
        }
    is_collection = isinstance(original, list | tuple | set | frozenset)
    if isinstance(serialized, list) and is_collection and len(serialized) == len(original):
        items = list(map(_restore_names_and_numbers, serialized, original))
        names = getattr(original, "_fields", None)
        return dict(zip(names, items, strict=True)) if names else items
    if isinstance(original, Decimal) and serialized == str(original):
        return from_decimal(original)
    return None if isinstance(serialized, float) and not math.isfinite(serialized) else serialized


def _serialized_fields(value: Any) -> Iterable[tuple[Any, Any]]:
    """Return a value's fields under the names that Pydantic serializes them with."""
    if not isinstance(value, BaseModel):
        return _record_fields(value) or ()
    kind = type(value)
    names = {name: field.serialization_alias for name, field in kind.model_fields.items()}
    names |= {name: field.alias for name, field in kind.model_computed_fields.items()}
    named = [(alias or name, getattr(value, name, None)) for name, alias in names.items()]
    return [*named, *(value.model_extra or {}).items()]
