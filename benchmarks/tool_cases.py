"""Cases from BFCL (Berkeley) and FunctionChat-Bench (Kakao), both Apache-2.0, and their scoring."""

import json
import re
from dataclasses import dataclass
from itertools import groupby, permutations, zip_longest
from pathlib import Path

BFCL_KINDS = ("simple_python", "multiple", "parallel", "irrelevance")
JSON_TYPES = {"dict": "object", "float": "number", "tuple": "array"}
OMITTED = ""  # among BFCL's accepted values, this means that the argument may be left out


@dataclass
class Case:
    id: str
    kind: str
    question: str
    tools: list[dict]
    expected: list[tuple[str, dict]]
    """Each call's name and the accepted values of its arguments. Empty if no call is expected."""
    instructions: str = ""


def load(data: Path, tuning: bool) -> list[Case]:
    """Loads 100 BFCL and 30 Korean cases, evenly spaced. Tuning uses different rows."""
    cases = [case for kind in BFCL_KINDS for case in _bfcl(data / "bfcl", kind)[4 * tuning :: 8]]
    folder = data / "functionchat"
    single = read_rows(folder / "FunctionChat-Singlecall.jsonl")
    cases += [_single_call(row) for at, row in enumerate(single) if (at % 5 in (1, 3)) == tuning]
    decisions = read_rows(folder / "FunctionChat-CallDecision.jsonl")
    for category in ("CALL", "REJECT", "SLOT-all"):
        rows = [r for r in decisions if r["category"] == category and len(r["input_messages"]) == 2]
        cases += map(_decision, rows[tuning :: len(rows) // 5][:5])
    # Mixed, so that a run which is not finished has some of each kind.
    kinds = [list(group) for _, group in groupby(cases, lambda case: case.kind)]
    return [case for row in zip_longest(*kinds) for case in row if case]


def is_right(case: Case, calls: list[tuple[str, dict]]) -> bool:
    """Returns whether the calls are exactly the expected ones, in any order."""
    return len(calls) == len(case.expected) and any(
        all(a[0] == b[0] and _fits(a[1], b[1]) for a, b in zip(order, case.expected, strict=True))
        for order in permutations(calls)
    )


def _fits(arguments, accepted: dict) -> bool:
    return (
        isinstance(arguments, dict)
        and set(arguments) <= set(accepted)
        and all(
            any(_same(arguments[key], one) for one in values)
            if key in arguments
            else OMITTED in values
            for key, values in accepted.items()
        )
    )


def _same(value, wanted) -> bool:
    """Compares as BFCL does: strings ignore case, spaces and punctuation; the rest is exact."""
    if isinstance(wanted, dict):
        return _fits(value, {k: v if isinstance(v, list) else [v] for k, v in wanted.items()})
    if isinstance(wanted, list):
        return (
            isinstance(value, list) and len(value) == len(wanted) and all(map(_same, value, wanted))
        )
    if isinstance(wanted, str) and isinstance(value, str):
        value, wanted = (re.sub(r"[ ,./\-_*^]", "", text).lower() for text in (value, wanted))
    return value == wanted and isinstance(value, bool) == isinstance(wanted, bool)


def read_rows(file: Path) -> list[dict]:
    return [json.loads(line) for line in file.read_bytes().splitlines()]


def _bfcl(folder: Path, kind: str) -> list[Case]:
    name = f"BFCL_v4_{kind}.json"
    answers = [] if kind == "irrelevance" else read_rows(folder / "possible_answer" / name)
    expected = {a["id"]: [next(iter(c.items())) for c in a["ground_truth"]] for a in answers}
    return [
        Case(
            row["id"],
            kind,
            row["question"][0][-1]["content"],
            [tool | {"parameters": json_schema(tool["parameters"])} for tool in row["function"]],
            expected.get(row["id"], []),
        )
        for row in read_rows(folder / name)
    ]


def json_schema(schema: dict) -> dict:
    """Converts BFCL's Python type names to JSON Schema."""
    schema = {k: v for k, v in schema.items() if k != "optional" and (k, v) != ("type", "any")}
    if "type" in schema:
        schema["type"] = JSON_TYPES.get(schema["type"], schema["type"])
    if "items" in schema:
        schema["items"] = json_schema(schema["items"])
    if "properties" in schema:
        schema["properties"] = {k: json_schema(v) for k, v in schema["properties"].items()}
    return schema


def _expected(call: dict, acceptable: str | None) -> list[tuple[str, dict]]:
    others = json.loads(acceptable) if acceptable and acceptable.startswith("{") else {}
    accepted = {}
    for key, value in json.loads(call["arguments"]).items():
        more = others.get(key, [])
        accepted[key] = (
            [value, more, *more] if more and isinstance(more, list) else [value, more or value]
        )
    return [(call["name"], accepted)]


def _single_call(row: dict) -> Case:
    tools = next(group["content"] for group in row["tools"] if group["type"] == "exact")
    call = json.loads(row["ground_truth"][0]["content"])
    return Case(
        f"singlecall_{row['function_num']}",
        "korean",
        row["query"][0]["content"],
        [tool["function"] for tool in tools],
        _expected(call, row["acceptable_arguments"][0]["content"]),
    )


def _decision(row: dict) -> Case:
    system, question = (message["content"] for message in row["input_messages"])
    calls = row["ground_truth"].get("tool_calls")
    return Case(
        f"decision_{row['serial_num']}",
        "korean",
        question,
        [tool["function"] for tool in row["input_tools"]],
        _expected(calls[0]["function"], row["acceptable_arguments"]) if calls else [],
        system,
    )
