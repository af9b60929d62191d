"""Evaluates CEL expressions. The library is imported on first use."""

import re
from datetime import datetime, timezone
from decimal import Decimal
from functools import cache, partial
from typing import Any
from zoneinfo import ZoneInfo, ZoneInfoNotFoundError

from mapae.values import Json, JsonObject

CAP_GROUPS = {"user": "[user.tenant, user.id]", "tenant": "user.tenant", "all": "''"}

ORDERINGS = {"<", "<=", ">", ">="}
TIME_GETTERS = {
    *("getFullYear", "getMonth", "getDate", "getDayOfMonth", "getDayOfWeek", "getDayOfYear"),
    *("getHours", "getMinutes", "getSeconds", "getMilliseconds"),
}

_STRING = r"""[rR][bB]?(?:'''.*?'''|\"\"\".*?\"\"\"|'[^']*'|"[^"]*")"""
_ESCAPED = "|".join(rf"{quote}(?:\\.|[^\\])*?{quote}" for quote in ("'''", '"""', "'", '"'))
_TOKEN = re.compile(rf"{_STRING}|{_ESCAPED}|//[^\n]*|\w+|[<>=!]=|&&|\|\||.", re.DOTALL)
_ENDS_OPERAND = ORDERINGS | {"==", "!=", "in", "&&", "||", "?", ":", ",", ")", "]", "}"}
_CLOSERS = {"(": ")", "[": "]", "{": "}"}


class ExpressionError(Exception):
    """Names the expression and the cause. It holds no user data, so it may be logged."""

    def __init__(self, expression: str, cause: str, *, wrong_types: bool = False) -> None:
        super().__init__(f"{expression} ({cause})")
        self.expression = expression
        self.cause = cause
        self.wrong_types = wrong_types
        """True if any other values of the same types would fail too."""


def evaluate(expression: str, variables: JsonObject) -> Json:
    """Evaluate an expression. Times use the zone of `now`, or else the machine's."""
    # The library converts all that it is given, which takes longer than the evaluation.
    names, functions = _names(expression)
    used = {name: variables[name] for name in names if name in variables} | functions
    if "now" in used:
        used["now"] = _with_offset(used["now"])
    if not TIME_GETTERS.isdisjoint(names):
        zone = getattr(variables.get("now"), "tzinfo", None)
        used["inZone"] = partial(_in_zone, zone if isinstance(zone, ZoneInfo) else None)
    try:
        return compiled(expression).execute(used)
    except Exception as error:
        # Without the library's error, whose text may quote a value.
        raise _explain_error(expression, error) from None


def evaluate_condition(expression: str, variables: JsonObject) -> bool:
    if not isinstance(answer := evaluate(expression, variables), bool):
        raise ExpressionError(expression, "it is neither true nor false")
    return answer


def is_true(expression: str, variables: JsonObject) -> bool:
    """Return True only if the expression gives boolean `true`. An error gives False."""
    try:
        return evaluate_condition(expression, variables)
    except ExpressionError:
        return False


def tokens(expression: str) -> list[str]:
    """Split an expression into tokens, without spaces and comments."""
    return [t for t in _TOKEN.findall(expression) if t.strip() and not t.startswith("//")]


@cache
def compiled(expression: str) -> Any:
    import cel

    cel.compile(expression)  # so that an error quotes what was written
    return cel.compile(_rewrite(expression))


@cache
def _names(expression: str) -> tuple[frozenset[str], JsonObject]:
    """Return the words that could be variables, and our functions that the expression may call."""
    words = frozenset(re.findall(r"\w+", expression))
    functions: JsonObject = {"sum": _sum} if "sum" in words else {}
    return words, functions | ({"ordered": _ordered} if re.search("[<>]", expression) else {})


def _rewrite(expression: str) -> str:
    """`a <= b` becomes `a <= ordered(b)`, since in CEL "1000000" <= "39000" is true.

    `t.getHours(zone)` becomes `t.inZone(zone).getHours()`, since the library knows no zones.
    """
    out: list[str] = []
    closers = [""]  # for each level of brackets: what ends it
    is_ordered = [False]  # and whether `ordered(` waits for its `)`
    for token in _TOKEN.findall(expression):
        if token in _ENDS_OPERAND and is_ordered[-1]:
            out.append(")")
            is_ordered[-1] = False
        if token in _CLOSERS:
            closers.append(_CLOSERS[token])
            is_ordered.append(False)
            last = next((n for n in reversed(range(len(out))) if out[n].strip()), None)
            if token == "(" and last is not None and out[last] in TIME_GETTERS:
                closers[-1], out[last] = f").{out[last]}()", "inZone"
        elif token in _CLOSERS.values():
            token = closers.pop()
            is_ordered.pop()
        out.append(token)
        if token in ORDERINGS:
            out.append(" ordered(")
            is_ordered[-1] = True
    return "".join(out) + "\n)" * is_ordered[-1]


def _ordered(value: object) -> object:
    """Turn text into a map, which has no order, so that the comparison raises an error."""
    return {"unordered": True} if isinstance(value, str | bytes) else value


def _sum(values: object) -> object:
    """Add up a list of numbers. Anything else gives a map, so that comparing it is an error."""
    if not isinstance(values, list) or not all(type(value) in (int, float) for value in values):
        return {"unordered": True}
    total = sum(Decimal(str(value)) for value in values)
    return int(total) if all(type(value) is int for value in values) else float(total)


def _in_zone(default: ZoneInfo | None, value: object, *named: str) -> object:
    """Convert a time to the zone in `named`, such as Asia/Seoul or +09:00, or the default."""
    if not isinstance(value, datetime) or named[1:]:
        return None if named else value
    if not named:
        return _with_offset(value.astimezone(default))
    try:
        if re.fullmatch(r"[+-]?\d\d:\d\d", named[0]):
            offset = named[0] if named[0][0] in "+-" else f"+{named[0]}"
            return value.astimezone(datetime.strptime(offset, "%z").tzinfo)
        return _with_offset(value.astimezone(ZoneInfo(named[0])))
    except (ZoneInfoNotFoundError, ValueError, TypeError, OSError):
        return "no such zone"


def _with_offset(moment: datetime) -> datetime:
    """Replace a named zone with its offset, since the library accepts only fixed offsets."""
    offset = moment.utcoffset()
    return moment if offset is None else moment.replace(tzinfo=timezone(offset))


def _explain_error(expression: str, error: Exception) -> ExpressionError:
    """Quote a name from the library's error only if the expression itself contains it."""
    words = {token.strip("'\"") for token in tokens(expression)}
    quoted = re.search(r"'(\w+)'", str(error))
    name = quoted[1] if quoted and quoted[1] in words else ""
    if isinstance(error, KeyError):
        key = str(error.args[0])
        return ExpressionError(expression, f"no key {key!r}" if key in words else "no such key")
    if isinstance(error, TypeError):
        cause = "the types do not fit: text cannot be ordered, nor mixed with numbers"
        cause += ", and arithmetic does not mix integers and fractions"
        return ExpressionError(expression, cause, wrong_types=True)
    if str(error).startswith("Undefined") and name:
        if name in TIME_GETTERS:
            cause = f"{name}() takes a timestamp, and a zone such as 'Asia/Seoul' or '+09:00'"
        elif re.search(rf"\b{name}\s*\(", expression):
            cause = f"no function {name}() takes values of these types"
        else:
            return ExpressionError(expression, f"{name} has no value")
        return ExpressionError(expression, cause, wrong_types=True)
    if str(error).startswith("Function") and name:
        return ExpressionError(expression, f"{name}() cannot read its argument")
    causes: dict[type, str] = {
        ZeroDivisionError: "division by zero",
        OverflowError: "a number is too large",
        IndexError: "an index is out of range",
    }
    return ExpressionError(expression, causes.get(type(error), type(error).__name__))
