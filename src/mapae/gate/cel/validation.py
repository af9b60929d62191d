"""Rejects at start-up any expression that can never be evaluated.

The CEL library has no type checker, so each clause is tried on sample values of its arguments.
"""

import re
from collections.abc import Collection, Iterator, Mapping
from datetime import UTC, datetime
from itertools import islice, product

from mapae.config import Config
from mapae.config.yaml_reader import KeyPath
from mapae.errors import did_you_mean
from mapae.gate.cel.evaluation import (
    CAP_GROUPS,
    ORDERINGS,
    TIME_GETTERS,
    ExpressionError,
    compiled,
    evaluate,
    tokens,
)
from mapae.tools import Tool
from mapae.values import Json, JsonObject

_MACROS = {"all", "exists", "exists_one", "existsOne", "map", "filter"}
_TYPES = {"int", "uint", "double", "bool", "string", "bytes", "list", "map", "null_type", "type"}
_FUNCTIONS = {
    *("size", "contains", "startsWith", "endsWith", "matches", "timestamp", "duration"),
    *("int", "uint", "double", "string", "bytes", "type", "dyn", "sum"),
    *("of", "ofNonZeroValue", "none", "hasValue", "value", "or", "orValue"),
    *TIME_GETTERS,
}
_SAMPLES: dict[str, list[Json]] = {
    "string": ["1"],
    "integer": [1],
    "number": [1, 1.5],
    "boolean": [True],
    "array": [[]],
    "object": [{}],
    "null": [None],
}
_MAX_TRIALS = 64


def check_expressions(config: Config, tools: Mapping[str, Tool]) -> None:
    for tool in tools.values():
        fields = tool.parameters.get("properties", {})
        for place, expression, more in _expressions(tool):
            place = ("tools", tool.name, *place)
            more = [*more, "business_day"] if config.calendar else more
            check_expression(config, place, expression, {"args", "user", "now", *more}, fields)
        source = config.sources.get(tool.source)
        is_inherited = source and source.outcome == tool.contract.outcome
        for key, expression in tool.contract.outcome or ():
            if expression:
                owner = ("sources", tool.source) if is_inherited else ("tools", tool.name)
                check_expression(config, (*owner, "outcome", key), expression, ["result"])


def _expressions(tool: Tool) -> Iterator[tuple[KeyPath, str, list[str]]]:
    """Yield each expression, with the variables that it has besides `args`, `user` and `now`."""
    contract = tool.contract
    found = ["found"] if contract.precheck else []
    for position, rule in enumerate(contract.require):
        yield ("require", position), rule.rule, found
    for name, expression in contract.precheck.args.items() if contract.precheck else ():
        yield ("precheck", "args", name), expression, []
    if contract.reconcile:
        for name, expression in contract.reconcile.args.items():
            yield ("reconcile", "args", name), expression, ["call"]
        yield ("reconcile", "done"), contract.reconcile.done, ["call", "found"]
    for position, cap in enumerate(contract.caps):
        place = ("cap", position) if isinstance(contract.cap, list) else ("cap",)
        yield (*place, "sum"), cap.sum, found
        yield (*place, "per"), CAP_GROUPS.get(cap.per, cap.per), found
    if contract.approval and contract.approval.when:
        yield ("approval", "when"), contract.approval.when, found
    for position, step in enumerate(contract.approval.line if contract.approval else ()):
        if step.when:
            yield ("approval", "line", position, "when"), step.when, found


def check_expression(
    config: Config,
    place: KeyPath,
    expression: str,
    variables: Collection[str],
    fields: JsonObject | None = None,
) -> None:
    """`fields` has the schema of each argument in `args`."""
    try:
        compiled(expression)
    except ValueError as error:
        cause = re.sub(r"(?s)^.*?ERROR: <input>:\S+ | expecting.*|\n.*", "", str(error))
        raise config.error(place, f"{expression!r} is not valid CEL ({cause}).") from None
    words = tokens(expression)
    problem = (
        _unknown_name(expression, variables)
        or _unknown_argument(words, fields or {})
        or _ordered_text(words)
        or _failing_clause(words, fields or {})
    )
    if problem:
        raise config.error(place, f"{expression!r} can never be evaluated: {problem}")


def _unknown_name(expression: str, variables: Collection[str]) -> str:
    program, words = compiled(expression), tokens(expression)
    bound = {name for macro, _, name in _windows(words, 3) if macro in _MACROS}
    for name in program.functions():
        if name in words and name not in _FUNCTIONS:
            return f"there is no function {name}().{did_you_mean(name, _FUNCTIONS)}"
    for name in program.variables():
        if name not in {*variables, *bound, *_TYPES, "optional"}:
            if name == "business_day":
                return "`business_day` needs a calendar, such as `calendar: {country: KR}`."
            if name == "found":
                return "`found` is the result of a `precheck`, and there is none before this."
            return f"there is no {name!r}, only {', '.join(sorted(variables))}."
    return ""


def _unknown_argument(words: list[str], fields: JsonObject) -> str:
    for name in _arguments(words):
        if fields and name not in fields:
            return f"the tool has no argument {name!r}.{did_you_mean(name, fields)}"
    return ""


def _ordered_text(words: list[str]) -> str:
    for left, operator, right, after in _windows([*words, ""], 4):
        if operator in ORDERINGS and (_is_text(left) or (_is_text(right) and after != ".")):
            return "text cannot be ordered. Convert it with int(), double() or timestamp()."
    return ""


def _failing_clause(words: list[str], fields: JsonObject) -> str:
    now = datetime.now(UTC)
    for before, name, bracket, text, end in _windows(["", *words], 5):
        if (bracket, end) == ("(", ")") and _is_text(text):
            on = "now." if name in TIME_GETTERS else "''." if before == "." else ""
            if name in _FUNCTIONS and (on != "''." or name == "matches"):
                try:
                    evaluate(f"{on}{name}({text})", {"now": now})
                except ExpressionError as error:
                    return f"{error.cause}."
    user = {"id": "", "tenant": "", "roles": []}
    for clause in _clauses(words):
        names = [name for name in dict.fromkeys(_arguments(clause)) if name in fields]
        samples = {name: found for name in names if (found := _samples(fields[name]))}
        trials = list(islice(product(*samples.values()), _MAX_TRIALS + 1))
        errors = [
            _type_error(clause, {"args": dict(zip(samples, values, strict=True)), "user": user})
            for values in trials
        ]
        if len(trials) <= _MAX_TRIALS and all(errors):
            return f"{errors[0]}."
    return ""


def _type_error(clause: list[str], variables: JsonObject) -> str:
    # A space between two words only, since `1 . 5` is no number.
    pairs = zip(["", *clause], clause, strict=False)
    text = "".join(f" {b}" if re.fullmatch(r"\w\w", a[-1:] + b[0]) else b for a, b in pairs)
    try:
        evaluate(text, variables | {"now": datetime.now(UTC)})
    except ExpressionError as error:
        return error.cause if error.wrong_types else ""
    return ""


def _clauses(words: list[str]) -> Iterator[list[str]]:
    """Yield the operands of logical operators, since short-circuiting can hide an error."""
    starts = [0]
    for position, word in enumerate([*words, ","]):
        if word in ("(", "[", "{"):
            starts.append(position + 1)
        elif word in ("&&", "||", "?", ":", ",", ")", "]", "}"):
            if clause := words[starts.pop() : position]:
                yield clause
            if word not in (")", "]", "}"):
                starts.append(position + 1)


def _samples(schema: Json) -> list[Json]:
    """Return one value of each type that the schema allows, or none if its types are unclear."""
    if not isinstance(schema, dict):
        return []
    kinds = schema.get("type", [])
    if kinds:
        parts = [_SAMPLES.get(kind, []) for kind in ([kinds] if isinstance(kinds, str) else kinds)]
    else:
        parts = [_samples(branch) for branch in schema.get("anyOf", [])]
    return [value for part in parts for value in part] if all(parts) else []


def _arguments(words: list[str]) -> Iterator[str]:
    for before, *path, name, after in _windows(["", *words, ""], 5):
        if path == ["args", "."] and before != "." and after != "(":
            yield name


def _is_text(word: str) -> bool:
    return word.endswith(("'", '"'))


def _windows(words: list[str], size: int) -> Iterator[tuple[str, ...]]:
    return zip(*(words[start:] for start in range(size)), strict=False)
