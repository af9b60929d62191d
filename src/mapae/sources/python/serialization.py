"""A Python tool's result as JSON with named fields. Masking and field rules go by those names."""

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

from mapae.values import Json, JsonObject, to_text

MAX_ITEMS = 1_000_000
"""Of one generator or cursor, which may never end."""
MAX_DEPTH = 100

_NOT_LISTS = (str, bytes, bytearray, io.IOBase, IPv4Network, IPv6Network)


def to_json(value: Any, depth: int = 0) -> Json:
    """A Decimal is a number where that is exact, since rules compare it."""
    if value is None or type(value) in (str, int, bool):
        return value
    if depth > MAX_DEPTH:
        raise ValueError(f"The result contains itself, or is nested over {MAX_DEPTH} deep.")
    depth += 1
    if type(value) is dict:
        return _object(value.items(), depth)
    if type(value) in (list, tuple):
        return [to_json(item, depth) for item in value]
    if isinstance(value, float):
        return float(value) if math.isfinite(value) else None
    if isinstance(value, Decimal):
        return _number(value)
    if hasattr(type(value), "__pydantic_serializer__"):  # it may rename or leave out fields
        written = to_jsonable_python(value, fallback=lambda other: to_json(other, depth))
        return _with_names(written, value)
    if (plain := _unwrapped(value)) is not value:
        return to_json(plain, depth)
    if (fields := _fields(value)) is not None:
        return _object(fields, depth)
    if isinstance(value, Iterable) and not isinstance(value, _NOT_LISTS):
        return _items(value, depth)
    try:
        return to_jsonable_python(value)  # times, ids, paths
    except PydanticSerializationError:
        if attributes := _attributes(value):
            return _object(attributes, depth)
        raise ValueError(f"The result holds a {type(value).__name__}, which is not data.") from None


def _object(fields: Iterable[tuple[Any, Any]], depth: int) -> JsonObject:
    """A name that comes again, as in a join, gets a number, so that no value is lost."""
    found: JsonObject = {}
    for key, value in fields:
        name = first = key if type(key) is str else _name(key)
        count = 1
        while name in found:
            name = f"{first}_{(count := count + 1)}"
        found[name] = to_json(value, depth)
    return found


def _name(key: Any) -> str:
    if isinstance(key, tuple):
        return ",".join(_name(part) for part in key if part != "")
    return to_text(to_json(key))


def _items(values: Any, depth: int) -> list[Json]:
    items = list(islice(values, MAX_ITEMS + 1))
    if len(items) > MAX_ITEMS:
        raise ValueError(f"The result has over {MAX_ITEMS:,} items.")
    if not (hasattr(values, "fetchall") and getattr(values, "description", None)):
        return [to_json(item, depth) for item in items]
    names = [column[0] for column in values.description]  # a cursor, whose rows may be bare
    return [
        _object(zip(names, row, strict=True), depth) if type(row) is tuple else to_json(row, depth)
        for row in items
    ]


def _number(value: Decimal) -> Json:
    if value.is_finite():
        if value == value.to_integral_value() and value.adjusted() < 100:
            return int(value)
        if Decimal(repr(float(value))) == value:
            return float(value)
    return str(value)


def _unwrapped(value: Any) -> Any:
    """Python's own values for those of data libraries. None of these is imported for it."""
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
    """Rows with their column names. An index is kept unless it only numbers the rows."""
    is_numbered = table.index.names == [None] and table.index.dtype.kind in "iu"
    if table.ndim == 1:
        if table.index.names == [None] and not is_numbered:
            return _object(table.items(), 0)  # one row, or a figure for each column
        if is_numbered and table.name is None:
            return list(table)
        table = table.to_frame("value" if table.name is None else table.name)
    if not is_numbered:
        table = table.reset_index(allow_duplicates=True)
    names = [_name(column) for column in table.columns]
    rows = table.itertuples(index=False, name=None)
    return [_object(zip(names, row, strict=True), 0) for row in rows]


def _fields(value: Any) -> Iterable[tuple[Any, Any]] | None:
    """The names and values of a record, or None for anything else."""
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


def _attributes(value: Any) -> list[tuple[str, Any]]:
    """The public attributes of an instance of an ordinary class."""
    if callable(value) or isinstance(value, ModuleType | io.IOBase | BaseException):
        return []
    slots = [name for kind in type(value).__mro__[::-1] for name in getattr(kind, "__slots__", ())]
    names = [name for name in (*slots, *getattr(value, "__dict__", ())) if name[0] != "_"]
    return [(name, getattr(value, name)) for name in names if hasattr(value, name)]


def _with_names(written: Json, original: Any) -> Json:
    """What Pydantic wrote, with the field names of tuples and the numbers that it lost."""
    if isinstance(original, RootModel):
        return _with_names(written, original.root)
    if isinstance(written, dict):
        sources = {_name(key): item for key, item in _declared(original)}
        return {key: _with_names(item, sources.get(key)) for key, item in written.items()}
    is_whole = isinstance(original, list | tuple | set | frozenset)
    if isinstance(written, list) and is_whole and len(written) == len(original):
        items = list(map(_with_names, written, original))
        names = getattr(original, "_fields", None)
        return dict(zip(names, items, strict=True)) if names else items
    if isinstance(original, Decimal) and written == str(original):
        return _number(original)
    return None if isinstance(written, float) and not math.isfinite(written) else written


def _declared(value: Any) -> Iterable[tuple[Any, Any]]:
    if not isinstance(value, BaseModel):
        return _fields(value) or ()
    kind = type(value)
    names = {name: field.serialization_alias for name, field in kind.model_fields.items()}
    names |= {name: field.alias for name, field in kind.model_computed_fields.items()}
    named = [(alias or name, getattr(value, name, None)) for name, alias in names.items()]
    return [*named, *(value.model_extra or {}).items()]
