from pathlib import Path
from typing import Annotated

from typer import Argument

from mapae.cli.context import Cli
from mapae.cli.options import KeyVariable, ModelName, ServerUrl


def command(
    cli: Cli,
    folder: Annotated[
        Path | None, Argument(metavar="[FOLDER]", help="Where; by default, here.")
    ] = None,
    url: ServerUrl = "",
    model: ModelName = "",
    api_key_env: KeyVariable = "",
) -> None:
    """Write a starter project: the shop that the demo uses."""
    from mapae.demo.project import write_project

    if folder:
        cli.config = folder / cli.config.name
    for file in write_project(cli.config, url, model, api_key_env):
        cli.out.record({"file": str(file)})
        cli.out.line(f"Wrote {file}")
    cli.out.line("Next: ", (cli.spell("run", "Where is order O-1001?"), "bold"))
