"""The `mapae` command. Every module in `commands/` is one command: see that package."""

import inspect
import pkgutil
import sys
from collections.abc import Callable
from importlib import import_module
from pathlib import Path
from types import ModuleType
from typing import Annotated, Any

import typer

from mapae.cli import commands
from mapae.cli.context import Cli

ConfigFile = Annotated[
    Path, typer.Option("-c", "--config", metavar="FILE", help="The project's config.")
]
AsJson = Annotated[bool, typer.Option("--json", help="Print one JSON object a line.")]

EXIT_STATUSES = (
    "Exit status: 0 answered or fine, 1 stopped or a check failed, 2 wrong usage or config, "
    "3 waiting for a person."
)


def main() -> None:
    build_app()(prog_name="mapae")


def build_app() -> typer.Typer:
    app = _group(commands, "Stated, limited and recorded authority for tool-using agents.")
    app.callback(epilog=EXIT_STATUSES)(_root)
    return app


def _print_version(wanted: bool) -> None:
    if wanted:
        from importlib.metadata import version

        typer.echo(f"mapae {version('mapae')}")
        raise typer.Exit


def _root(
    version: Annotated[
        bool, typer.Option("--version", callback=_print_version, help="Print the version.")
    ] = False,
) -> None:
    pass


def _group(package: ModuleType, about: str | None) -> typer.Typer:
    app = typer.Typer(
        help=about,
        no_args_is_help=True,
        add_completion=False,
        # Rich's help takes longer to import than everything else together.
        rich_markup_mode=None,
        pretty_exceptions_enable=False,
        context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100},
    )
    for found in pkgutil.iter_modules(package.__path__):
        module = import_module(f"{package.__name__}.{found.name}")
        name = found.name.replace("_", "-")
        if found.ispkg:
            app.add_typer(_group(module, module.__doc__), name=name)
        else:
            app.command(name)(_with_shared_options(module.command))
    return app


def _with_shared_options(command: Callable[..., Any]) -> Callable[..., None]:
    """The command as Typer sees it: `-c` and `--json` in place of its first parameter."""

    def invoke(config: Path, as_json: bool, **arguments: Any) -> None:
        sys.exit(Cli(config, as_json).execute(command, arguments))

    keyword = inspect.Parameter.KEYWORD_ONLY
    parameters = [
        *list(inspect.signature(command).parameters.values())[1:],
        inspect.Parameter("config", keyword, default=Path("mapae.yaml"), annotation=ConfigFile),
        inspect.Parameter("as_json", keyword, default=False, annotation=AsJson),
    ]
    invoke.__doc__ = command.__doc__
    invoke.__annotations__ = {parameter.name: parameter.annotation for parameter in parameters}
    invoke.__signature__ = inspect.Signature(parameters)  # type: ignore[attr-defined]
    return invoke
