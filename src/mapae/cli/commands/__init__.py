"""The commands, grouped by subject. `mapae.cli.COMMANDS` maps each name to its function.

A command is a plain or async function whose first parameter is a `Cli`. Its docstring is the
help text, Typer reads its other parameters, and it returns an exit status or None. Every command
gets `-c` and `--json`. A `MapaeError` is printed as one sentence and sets the exit status.

`mapae --help` imports every module here, so import anything slow inside the function.
"""
