"""One module per command, found by its file name. A package is a group, as in `audit verify`.

A module defines `command(cli: Cli, ...)`, plain or async. Its docstring is the help, its other
parameters are Typer's, and it returns the exit status or nothing. It gets `-c` and `--json`
without asking, and a `MapaeError` that it raises becomes one sentence and an exit status.

`mapae --help` imports every module here, so anything heavy is imported inside the function.
"""
