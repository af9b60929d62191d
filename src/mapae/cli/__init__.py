"""The `mapae` command: the table of commands, and the options that they all take."""

import atexit
import gc
import inspect
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Annotated, Any

import typer

from mapae.cli.commands import (
    approvals,
    audit,
    deputies,
    downloads,
    evals,
    knowledge,
    maintenance,
    policy,
    privacy,
    project,
    runs,
    server,
    tools,
    usage,
)
from mapae.cli.context import Cli

COMMANDS: dict[str, Callable[..., Any]] = {
    "run": runs.run_message,
    "chat": runs.chat,
    "runs": runs.list_runs,
    "show": runs.show_run,
    "download": downloads.download,
    "resume": runs.resume_run,
    "cancel": runs.cancel_run,
    "graph": runs.print_graph,
    "approvals": approvals.list_approvals,
    "approve": approvals.approve,
    "deny": approvals.deny,
    "send-back": approvals.send_back,
    "reason": approvals.add_reason,
    "deputy list": deputies.list_deputies,
    "deputy set": deputies.set_deputy,
    "deputy remove": deputies.remove_deputy,
    "resolve": approvals.resolve,
    "reply": approvals.reply,
    "pause": approvals.pause,
    "unpause": approvals.unpause,
    "audit changes": audit.changes,
    "audit verify": audit.verify,
    "audit export": audit.export,
    "audit key": audit.print_public_key,
    "policy test": policy.check_cases,
    "policy replay": policy.replay,
    "policy history": policy.history,
    "usage": usage.report_usage,
    "backup": maintenance.backup,
    "restore": maintenance.restore_backup,
    "migrate": maintenance.migrate,
    "rotate-key": maintenance.rotate_key,
    "mask": privacy.mask,
    "reveal": privacy.reveal,
    "erase": privacy.erase,
    "tools": tools.list_tools,
    "sources": tools.list_sources,
    "accept": tools.accept,
    "prompts": tools.prompts,
    "resources": tools.resources,
    "index": knowledge.index,
    "search": knowledge.search,
    "memory list": knowledge.list_memories,
    "memory correct": knowledge.correct_memory,
    "memory forget": knowledge.forget_memory,
    "serve": server.serve,
    "worker": server.worker,
    "mcp": server.serve_mcp,
    "token": server.create_token,
    "tokens": server.list_tokens,
    "revoke": server.revoke,
    "init": project.init,
    "demo": project.demo,
    "doctor": project.doctor,
    "eval": evals.run_eval,
}
GROUPS = {
    "audit": "Search, verify and export the audit trail.",
    "deputy": "List, set and remove the people who sign for absent approvers.",
    "memory": "List, correct and delete what is remembered for a user.",
    "policy": "Test the config's rules, replay calls under new ones, and list their history.",
}

ConfigOption = Annotated[
    Path, typer.Option("-c", "--config", metavar="FILE", help="The config file.")
]
JsonOption = Annotated[bool, typer.Option("--json", help="Print one JSON object per line.")]

NEW_OBJECTS_PER_COLLECTION = 500_000

EXIT_STATUSES = (
    "Exit status: 0 success, 1 the run stopped or a check failed, 2 wrong usage or config, "
    "3 waiting for a person."
)


def main() -> None:
    # Imports make many objects and little garbage. At the default of 700, and in the last
    # collection at exit, the collector would take a quarter of a short command's time.
    gc.set_threshold(NEW_OBJECTS_PER_COLLECTION)
    atexit.register(gc.freeze)
    build_app()(prog_name="mapae")


def build_app() -> typer.Typer:
    app = _new_group("Stated, limited and recorded authority for tool-using agents.")
    app.callback(epilog=EXIT_STATUSES)(_root)
    groups = {"": app}
    for name, description in GROUPS.items():
        groups[name] = _new_group(description)
        app.add_typer(groups[name], name=name)
    for words, command in sorted(COMMANDS.items()):
        group, _, name = words.rpartition(" ")
        groups[group].command(name)(_with_shared_options(command))
    return app


def _print_version(requested: bool) -> None:
    if requested:
        from importlib.metadata import version

        typer.echo(f"mapae {version('mapae')}")
        raise typer.Exit


def _root(
    version: Annotated[
        bool, typer.Option("--version", callback=_print_version, help="Print the version.")
    ] = False,
) -> None:
    pass


def _new_group(description: str) -> typer.Typer:
    return typer.Typer(
        help=description,
        no_args_is_help=True,
        add_completion=False,
        # Rich's help takes longer to import than everything else together.
        rich_markup_mode=None,
        pretty_exceptions_enable=False,
        context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100},
    )


def _with_shared_options(command: Callable[..., Any]) -> Callable[..., None]:
    """Wrap a command for Typer, replacing its `Cli` parameter with `-c` and `--json`."""

    def invoke(config: Path, as_json: bool, **arguments: Any) -> None:
        sys.exit(Cli(config, as_json).execute(command, arguments))

    keyword = inspect.Parameter.KEYWORD_ONLY
    parameters = [
        *list(inspect.signature(command).parameters.values())[1:],
        inspect.Parameter("config", keyword, default=Path("mapae.yaml"), annotation=ConfigOption),
        inspect.Parameter("as_json", keyword, default=False, annotation=JsonOption),
    ]
    invoke.__doc__ = command.__doc__
    invoke.__annotations__ = {parameter.name: parameter.annotation for parameter in parameters}
    invoke.__signature__ = inspect.Signature(parameters)  # type: ignore[attr-defined]
    return invoke
