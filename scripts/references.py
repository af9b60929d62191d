"""Writes docs/reference/ from the code: `uv run python scripts/references.py`."""

import ast
import inspect
import json
import textwrap
from collections.abc import Iterator
from datetime import timedelta
from itertools import pairwise
from pathlib import Path
from types import NoneType, UnionType
from typing import Annotated, Any, Literal, Union, get_args, get_origin

import python_reference
import typer
from pydantic import BaseModel
from pydantic.fields import FieldInfo

from mapae.cli import build_app
from mapae.config import Config
from mapae.evals.cases import CaseFile
from mapae.policy.cases import PolicyCaseFile

FOLDER = Path(__file__).parent.parent / "docs" / "reference"
MADE = "Made from the code by `uv run python scripts/references.py`."
_WORDS = {
    "str": "text",
    "SecretStr": "text",
    "bool": "true or false",
    "int": "whole number",
    "float": "number",
    "Decimal": "number",
    "timedelta": "time span",
    "Any": "any",
}


def pages() -> dict[str, str]:
    return {
        "config.md": _keys("mapae.yaml", Config),
        "cases.md": _keys("A file of cases", CaseFile),
        "policy-cases.md": _keys("A file of policy cases", PolicyCaseFile),
        "cli.md": "\n".join([f"# Every command\n\n{MADE}\n", *_helps()]),
        "python.md": f"# Python\n\n{MADE}\n\n{python_reference.body()}",
    }


def commands() -> dict[tuple[str, ...], Any]:
    """Every command and group, by its words after `mapae`."""
    found = {(): typer.main.get_command(build_app())}
    for words in (todo := [()]):
        for name, command in getattr(found[words], "commands", {}).items():
            found[*words, name] = command
            todo.append((*words, name))
    return dict(sorted(found.items()))


def _helps() -> Iterator[str]:
    for words, command in commands().items():
        name = " ".join(["mapae", *words])
        context = command.context_class(command, info_name=name, terminal_width=100)
        yield f"## {name}\n\n```text\n{command.get_help(context)}\n```\n"


def _keys(title: str, root: type[BaseModel]) -> str:
    places: dict[type[BaseModel], str] = {root: ""}
    lines = [f"# {title}", "", MADE]
    for model in (todo := [root]):
        heading = ["", f"## {places[model]}"] if places[model] else []
        lines += [*heading, "", "| Key | Takes | Default | Meaning |", "|---|---|---|---|"]
        for name, field in model.model_fields.items():
            key = field.alias or name
            place = f"{places[model]}.{key}".lstrip(".")
            takes = _takes(field.annotation, place, places, todo)
            cells = [f"`{key}`", takes, _default(field), _docstrings(model).get(name, "")]
            lines.append("| " + " | ".join(cell.replace("|", "\\|") for cell in cells) + " |")
    return "\n".join(lines) + "\n"


def _takes(kind: Any, place: str, places: dict[Any, str], todo: list[Any]) -> str:
    origin, inner = get_origin(kind), get_args(kind)
    if origin is Annotated:
        return _takes(inner[0], place, places, todo)
    if origin in (Union, UnionType):
        parts = [_takes(part, place, places, todo) for part in inner if part is not NoneType]
        return ", or ".join(dict.fromkeys(filter(None, parts)))
    if origin is Literal:
        return ", ".join(f"`{str(choice).lower()}`" for choice in inner)
    if origin in (list, tuple, set):
        return f"list of {_takes(inner[0], place, places, todo)}"
    if origin is dict:
        return f"by name: {_takes(inner[1], f'{place}.NAME', places, todo)}"
    if isinstance(kind, type) and issubclass(kind, BaseModel):
        if kind not in places:
            places[kind] = place
            todo.append(kind)
        return f"[keys](#{places[kind].replace('.', '').lower()})"
    return _WORDS.get(getattr(kind, "__name__", ""), "")


def _default(field: FieldInfo) -> str:
    if field.is_required():
        return "required"
    value = field.get_default(call_default_factory=True)
    if isinstance(value, timedelta):
        seconds = int(value.total_seconds())
        units = {"y": 366 * 86400, "d": 86400, "h": 3600, "m": 60, "s": 1}
        return next(f"`{seconds // n}{unit}`" for unit, n in units.items() if seconds % n == 0)
    if isinstance(value, BaseModel) or value in (None, "", [], {}):
        return ""
    return f"`{value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)}`"


def _docstrings(model: type[BaseModel]) -> dict[str, str]:
    found = {}
    for base in reversed(model.__mro__):
        if base.__module__.startswith("mapae"):
            [definition] = ast.parse(textwrap.dedent(inspect.getsource(base))).body
            for pair in pairwise(definition.body):
                match pair:
                    case ast.AnnAssign(ast.Name(name)), ast.Expr(ast.Constant(str(text))):
                        found[name] = " ".join(text.split())
    return found


if __name__ == "__main__":
    for name, text in pages().items():
        (FOLDER / name).write_text(text, encoding="utf-8")
