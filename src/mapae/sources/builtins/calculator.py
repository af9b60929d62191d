"""The `calculate` tool: decimal arithmetic on a parsed expression, never run as Python."""

import ast
import decimal
import operator
import re
from collections.abc import Callable
from decimal import Decimal

from mapae.sources.python.functions import tool
from mapae.tools import ToolError

MAX_LENGTH = 2000
MAX_DIGITS = 100

_CONTEXT = decimal.Context(
    prec=MAX_DIGITS + 10,
    Emax=MAX_DIGITS - 1,
    Emin=-MAX_DIGITS,
    rounding=decimal.ROUND_HALF_UP,
    traps=[decimal.Overflow, decimal.Subnormal, decimal.DivisionByZero, decimal.InvalidOperation],
)
_SYMBOLS = str.maketrans({"×": "*", "÷": "/", "−": "-", "^": "**"})
_THOUSANDS = re.compile(r"(?<![\d.,])[1-9]\d{0,2}(,\d{3})+(?!\d|,\d{3})")
_PERCENT = re.compile(r"([\d.]+) ?%(?! ?[\w.(])")
_HELP = "Use numbers, + - * / ** %, brackets, round(x, digits), abs, sqrt, min and max only."

_OPERATORS: dict[type[ast.operator], Callable[[Decimal, Decimal], Decimal]] = {
    ast.Add: operator.add,
    ast.Sub: operator.sub,
    ast.Mult: operator.mul,
    ast.Div: operator.truediv,
    ast.Pow: operator.pow,
    ast.FloorDiv: lambda a, b: (a / b).to_integral_value(decimal.ROUND_FLOOR),
    ast.Mod: lambda a, b: (a % b + b) % b,
}
_FUNCTIONS: dict[str, Callable[..., Decimal]] = {
    "abs": abs,
    "sqrt": lambda x: x.sqrt(),
    "min": min,
    "max": max,
    "round": lambda x, digits=0: x.quantize(Decimal(1).scaleb(-digits)),
    "percent": lambda x: x / 100,
}


@tool(risk="read", trusted=True)
def calculate(expression: str) -> Decimal:
    """Do arithmetic exactly.

    Args:
        expression: Numbers with + - * / ** and brackets.
    """
    if len(expression) > MAX_LENGTH:
        raise ToolError(f"The expression is longer than {MAX_LENGTH} characters.")
    text = " ".join(expression.translate(_SYMBOLS).lower().split())
    if re.search("min|max", text) and re.search(r"\d,\d{3}", text):
        raise ToolError("With min or max, write numbers without commas: max(1000, 2500).")
    text = _THOUSANDS.sub(lambda match: match[0].replace(",", ""), text)
    text = _PERCENT.sub(r"percent(\1)", text)
    try:
        with decimal.localcontext(_CONTEXT) as context:
            result = _evaluate(ast.parse(text, mode="eval").body, text)
            if context.flags[decimal.Inexact]:
                context.prec = max(15, result.adjusted() + 5)
            return result.normalize()
    except ZeroDivisionError:
        raise ToolError("Division by zero.") from None
    except (decimal.Overflow, decimal.Subnormal):
        raise ToolError(f"A number would have more than {MAX_DIGITS} digits.") from None
    except decimal.InvalidOperation:
        raise ToolError("The expression has no value.") from None
    except (RecursionError, MemoryError):
        raise ToolError("The expression has too many parts; split it.") from None
    except (SyntaxError, TypeError, ValueError):
        raise ToolError(_HELP) from None


def _evaluate(node: ast.expr, text: str) -> Decimal:
    match node:
        case ast.Constant(int() | float()):
            # Read the source text, since the parser has already rounded 0.1 to a binary float.
            return +Decimal(ast.get_source_segment(text, node) or "")
        case ast.UnaryOp(ast.USub() | ast.UAdd() as sign, operand):
            return _evaluate(operand, text) * (-1 if isinstance(sign, ast.USub) else 1)
        case ast.BinOp(left, ast.Add() | ast.Sub(), ast.Call(ast.Name("percent"))) if not _is_rate(
            left
        ):
            raise ToolError("Say what the percentage is of, as in 200 + 200 * 10%.")
        case ast.BinOp(left, op, right) if type(op) in _OPERATORS:
            result = _OPERATORS[type(op)](_evaluate(left, text), _evaluate(right, text))
            if result.is_infinite():  # 0 ** -1
                raise ZeroDivisionError
            return result
        case ast.Call(ast.Name(name), arguments, []) if name in _FUNCTIONS:
            return _FUNCTIONS[name](*(_evaluate(argument, text) for argument in arguments))
    raise ToolError(_HELP)


def _is_rate(node: ast.expr) -> bool:
    """Return whether adding a percentage is unambiguous, as in `1 + 5%` but not `200 + 10%`."""
    match node:
        case ast.Constant(1) | ast.Call(ast.Name("percent")):
            return True
        case ast.BinOp(left, ast.Add() | ast.Sub()):
            return _is_rate(left)
    return False
