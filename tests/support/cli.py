"""Runs the `mapae` command in a real process, without paying for its imports each time.

Imports take most of a command's time, so the process is forked from a server that has done them.
Tests of signals and start-up start a new interpreter.
"""

import os
import subprocess
import sys
import tempfile
from pathlib import Path

from kills import PRELOADED, processes

CLI_MODULES = """
mapae.cli mapae.cli.run_printer mapae.models.client mapae.models.providers.detection
mapae.models.providers.openai mapae.sources.mcp.source snowballstemmer
"""
processes.set_forkserver_preload([*PRELOADED, *CLI_MODULES.split()])

STREAMS = ("stdin", "stdout", "stderr")


def run_cli(*words, cwd, input="", env=None):
    """Runs `mapae WORDS` to its end, and returns what `subprocess.run` would."""
    argv = ["mapae", *map(os.fsdecode, words)]
    with tempfile.TemporaryDirectory() as name:
        files = [Path(name, stream) for stream in STREAMS]
        for file, text in zip(files, [input, "", ""], strict=True):
            file.write_bytes(text.encode())
        child = processes.Process(target=_main, args=(argv, cwd, dict(env or os.environ), files))
        child.start()
        try:
            child.join()
        finally:
            child.kill()
        out, err = (file.read_text("utf-8") for file in files[1:])
    return subprocess.CompletedProcess(argv, child.exitcode, out, err)


def _main(argv, cwd, env, files):
    from mapae.cli import main

    for number, (stream, file) in enumerate(zip(STREAMS, files, strict=True)):
        os.dup2(os.open(file, os.O_WRONLY if number else os.O_RDONLY), number)
        errors = "backslashreplace" if stream == "stderr" else "surrogateescape"
        mode = "w" if number else "r"
        opened = os.fdopen(
            number, mode, encoding="utf-8", errors=errors, newline="\n", closefd=False
        )
        setattr(sys, stream, opened)
    os.chdir(cwd)
    os.environ.clear()
    os.environ.update(env)
    tempfile.tempdir = None  # so that TMPDIR is read again
    sys.argv = argv
    main()
