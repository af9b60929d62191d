"""Renders the Python reference from the source of the public modules. See `references.py`."""

import ast
import inspect
import subprocess
import sys
import textwrap
from collections.abc import Iterator
from importlib import import_module
from pathlib import Path
from typing import Any

from mapae import Config
from mapae.runtime import Cursor, Pending, RunOptions, RunRow, RunSnapshot, Sources, Store

ROOT = Path(__file__).parent.parent
MODULES = ["mapae", "mapae.events", "mapae.patterns", "mapae.testing"]
RUNTIME_TYPES = [Cursor, Pending, RunOptions, RunRow, RunSnapshot, Sources, Store]
Function = ast.FunctionDef | ast.AsyncFunctionDef


def body() -> str:
    """Return the page's sections, with their code laid out by ruff."""
    command = [sys.executable, "-m", "ruff", "format", "--stdin-filename", "python.md"]
    text = "\n".join(_sections())
    return subprocess.check_output(command, input=text, encoding="utf-8", cwd=ROOT)


def _sections() -> Iterator[str]:
    """Yield a Markdown section for each module, with a stub of each name that it exports."""
    for module in map(import_module, MODULES):
        yield f"## {module.__name__}\n\n{module.__doc__}\n"
        values = {name: getattr(module, name) for name in module.__all__}
        errors = [v for v in values.values() if inspect.isclass(v) and issubclass(v, BaseException)]
        for name, value in values.items():
            if value is Config:
                yield "### Config\n\nThe contents of `mapae.yaml`. See [its keys](config.md).\n"
            elif not (inspect.isclass(value) or inspect.isfunction(value)):
                yield f"### {name}\n\n```python\n{name} = {value!r}\n```\n"
            elif value not in errors:
                yield _entry(value)
        if errors:
            yield "### Exceptions\n\n| Exception | Base | Meaning |\n|---|---|---|"
            for error in errors:
                meaning = " ".join(error.__doc__.split())
                yield f"| `{error.__name__}` | `{error.__base__.__name__}` | {meaning} |"
            yield ""
    yield "## mapae.runtime\n\nTypes that the methods of `Runtime` take and return.\n"
    yield from map(_entry, RUNTIME_TYPES)


def _entry(value: Any) -> str:
    stub = "\n".join(_class(value) if inspect.isclass(value) else _function(_parse(value)))
    return f"### {value.__name__}\n\n```python\n{stub}\n```\n"


def _parse(value: Any) -> Any:
    return ast.parse(textwrap.dedent(inspect.getsource(value))).body[0]


def _class(kind: type) -> Iterator[str]:
    definition = _parse(kind)
    yield f"class {kind.__name__}:"
    lines = list(_docstring(ast.get_docstring(definition)))
    members: dict[str, list[str]] = {}
    for base in reversed(kind.__mro__):
        if base.__module__.startswith("mapae") and base.__name__ not in ("Frozen", "Section"):
            members |= _members(_parse(base).body, is_opened=hasattr(kind, "open"))
    hidden = getattr(kind, "PRIVATE", ())  # an event's fields that only the runtime needs
    for name, stub in members.items():
        is_public = name == "__init__" or not (name.startswith("_") or name.isupper())
        if is_public and name not in hidden:
            lines += stub
    yield textwrap.indent("\n".join(lines).strip("\n") or "...", "    ")


def _members(body: list[ast.stmt], is_opened: bool) -> dict[str, list[str]]:
    """Return the stub of each field and method. A class with `open` is not constructed directly."""
    members: dict[str, list[str]] = {}
    for node, following in zip(body, [*body[1:], None], strict=True):
        match following:
            case ast.Expr(ast.Constant(str(text))):
                doc = list(_docstring(inspect.cleandoc(text)))
            case _:
                doc = []
        match node:
            case ast.AnnAssign(ast.Name(name)):
                members[name] = [ast.unparse(node), *doc]
            case ast.Assign([ast.Attribute(attr=name)]) | ast.AnnAssign(ast.Attribute(attr=name)):
                if doc:
                    members[name] = [name, *doc]
            case ast.FunctionDef(name) | ast.AsyncFunctionDef(name):
                if name == "__init__":
                    members |= _members(node.body, is_opened)
                if not is_opened if name == "__init__" else ast.get_docstring(node):
                    members[name] = ["", *_function(node)]
    return members


def _function(node: Function) -> Iterator[str]:
    for decorator in node.decorator_list:
        yield f"@{ast.unparse(decorator)}"
    start = f"{'async ' * isinstance(node, ast.AsyncFunctionDef)}def {node.name}("
    arguments = ast.unparse(node.args)
    end = f") -> {ast.unparse(node.returns)}:" if node.returns else "):"
    yield start + arguments + end
    yield textwrap.indent("\n".join(_docstring(ast.get_docstring(node))) or "...", "    ")


def _docstring(text: str | None) -> Iterator[str]:
    if text:
        yield f'"""{text}\n"""' if "\n" in text else f'"""{text}"""'
