"""CEL, as contracts use it. The library is imported only when a contract has an expression."""

import re
from collections.abc import Iterator, Mapping
from functools import cache
from typing import Any

from mapae.config import Config
from mapae.config.places import Place
from mapae.errors import nearest
from mapae.tools import Tool
from mapae.values import Json, JsonObject

CAP_GROUPS = {"user": "[user.tenant, user.id]", "tenant": "user.tenant", "all": "''"}

_STRING = r"""[rR][bB]?(?:'''.*?'''|\"\"\".*?\"\"\"|'[^']*'|"[^"]*")"""
_ESCAPED = "|".join(rf"{quote}(?:\\.|[^\\])*?{quote}" for quote in ("'''", '"""', "'", '"'))
_TOKEN = re.compile(rf"{_STRING}|{_ESCAPED}|//[^\n]*|\w+|[<>=!]=|&&|\|\||.", re.DOTALL)
_ORDERINGS = {"<", "<=", ">", ">="}
_ENDS_OPERAND = _ORDERINGS | {"==", "!=", "in", "&&", "||", "?", ":", ",", ")", "]", "}"}


class ExpressionError(Exception):
    pass


def evaluate(expression: str, variables: JsonObject) -> Json:
    try:
        return _compiled(expression).execute(variables | {"ordered": _ordered})
    except Exception as error:
        raise ExpressionError(expression) from error


def holds(expression: str, variables: JsonObject) -> bool:
    """Only boolean `true` passes. An error does not."""
    try:
        return evaluate(expression, variables) is True
    except ExpressionError:
        return False


def check_expressions(config: Config, tools: Mapping[str, Tool]) -> None:
    """At start-up: each compiles, and names only arguments that its tool has."""
    for tool in tools.values():
        fields = tool.parameters.get("properties", {})
        for place, expression in _expressions(tool):
            place = ("tools", tool.name, *place)
            check_syntax(config, place, expression)
            tokens = [token for token in _TOKEN.findall(expression) if token.strip()]
            for before, *path, name in zip(
                ["", *tokens], tokens, tokens[1:], tokens[2:], strict=False
            ):
                if path == ["args", "."] and before != "." and fields and name not in fields:
                    problem = f"{tool.name} has no argument {name!r}.{nearest(name, fields)}"
                    raise config.error(place, problem)


def check_syntax(config: Config, place: Place, expression: str) -> None:
    try:
        _compiled(expression)
    except ValueError as error:
        cause = re.sub(r"(?s)^.*?ERROR: <input>:\S+ | expecting.*|\n.*", "", str(error))
        raise config.error(place, f"{expression!r} is not valid CEL ({cause}).") from None


def _expressions(tool: Tool) -> Iterator[tuple[Place, str]]:
    contract = tool.contract
    for position, rule in enumerate(contract.require):
        yield ("require", position), rule.rule
    for key, lookup in (("precheck", contract.precheck), ("reconcile", contract.reconcile)):
        for name, expression in lookup.args.items() if lookup else ():
            yield (key, "args", name), expression
    if contract.reconcile:
        yield ("reconcile", "done"), contract.reconcile.done
    if contract.cap:
        yield ("cap", "sum"), contract.cap.sum
        yield ("cap", "per"), CAP_GROUPS.get(contract.cap.per, contract.cap.per)
    if contract.approval and contract.approval.when:
        yield ("approval", "when"), contract.approval.when


@cache
def _compiled(expression: str) -> Any:
    import cel

    cel.compile(expression)  # so that an error quotes what was written
    return cel.compile(_guard_orderings(expression))


def _guard_orderings(expression: str) -> str:
    """`a <= b` becomes `a <= ordered(b)`, since in CEL "1000000" <= "39000" is true."""
    out: list[str] = []
    is_open = [False]  # for each level of brackets: whether `ordered(` waits for its `)`
    for token in _TOKEN.findall(expression):
        if token in _ENDS_OPERAND and is_open[-1]:
            out.append(")")
            is_open[-1] = False
        out.append(token)
        if token in _ORDERINGS:
            out.append(" ordered(")
            is_open[-1] = True
        elif token in ("(", "[", "{"):
            is_open.append(False)
        elif token in (")", "]", "}"):
            is_open.pop()
    return "".join(out) + "\n)" * is_open[-1]


def _ordered(value: object) -> object:
    """A map has no order, so the comparison errs."""
    return {"unordered": True} if isinstance(value, str | bytes) else value
