"""Loads the `@tool` functions of a user's Python file."""

import itertools
import sys
import traceback
from pathlib import Path
from types import ModuleType

from mapae.config import Config
from mapae.errors import ConfigError, MapaeError
from mapae.journal.journal import Journal
from mapae.sources.base import Source
from mapae.sources.python.functions import as_tool, is_tool

_module_numbers = itertools.count()


class PythonSource(Source):
    idempotency_places = ("context", "header", "argument")
    depends_on_contracts = False

    def __init__(self, name: str, config: Config, journal: Journal | None = None) -> None:
        super().__init__(name, config, journal)
        file = config.path(self.file)
        try:
            found = {id(v): v for v in vars(import_file(file)).values() if is_tool(v)}
            if not found:
                raise ConfigError(f"{file.name} has no function marked with @tool.")
            self.offered = [as_tool(function) for function in found.values()]
        except ConfigError as error:
            raise config.error(("sources", name, "python"), str(error)) from error

    @property
    def file(self) -> str:
        return self.settings.python


def import_file(file: Path) -> ModuleType:
    """Import a user's file as a new module. It may import the files in its own folder."""
    try:
        code = file.read_bytes()
    except OSError as error:
        raise ConfigError(f"cannot read {file}: {error.strerror}.") from None
    module = ModuleType(f"_mapae_{next(_module_numbers)}_{file.stem}")
    module.__file__ = str(file)
    sys.modules[module.__name__] = module  # where Pydantic and dataclasses look up type names
    if str(file.parent) not in sys.path:
        sys.path.append(str(file.parent))
    try:
        exec(compile(code, file, "exec", dont_inherit=True), vars(module))
    except (Exception, SystemExit) as error:
        del sys.modules[module.__name__]
        raise ConfigError(_describe_import_error(file, error)) from error
    return module


def _describe_import_error(file: Path, error: BaseException) -> str:
    lines = [f.lineno for f in traceback.extract_tb(error.__traceback__) if f.filename == str(file)]
    problem = str(error).strip().partition("\n")[0]
    if isinstance(error, SyntaxError) and error.filename == str(file):
        lines, problem = [error.lineno], error.msg
    if not isinstance(error, MapaeError):
        problem = f"{type(error).__name__}: {problem}".rstrip(": .") + "."
    where = f" at its line {lines[-1]}" if lines and lines[-1] else ""
    return f"{file.name} fails to import{where}: {problem}"
