from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from mapae.cli.context import FINE, STOPPED, Cli


async def command(
    cli: Cli,
    cases: Annotated[Path, Argument(metavar="CASES", help="A YAML file of cases.")],
    only: Annotated[
        list[str] | None, Option(metavar="NAME", help="Only this case or group. May be repeated.")
    ] = None,
    repeat: Annotated[int, Option(min=1, max=1000, metavar="K", help="Trials of each case.")] = 1,
    compare: Annotated[
        list[Path] | None, Option(metavar="FILE", help="Another config to try on the same cases.")
    ] = None,
    distractors: Annotated[
        str, Option(metavar="N,N", help="Try with so many needless tools added, as in 0,10,30.")
    ] = "0",
    judge: Annotated[str, Option(metavar="MODEL", help="The model for `judge:`.")] = "default",
    min_rate: Annotated[
        float, Option(min=0, max=1, metavar="SHARE", help="Exit 1 below this share of passes.")
    ] = 1,
    html: Annotated[Path | None, Option(metavar="FILE", help="Write a report to read.")] = None,
    junit: Annotated[Path | None, Option(metavar="FILE", help="Write JUnit XML.")] = None,
    jobs: Annotated[int, Option(min=1, max=64, metavar="N", help="Trials at a time.")] = 1,
    real_changes: Annotated[
        bool, Option("--real-changes", help="Really run the changes that a case does not replace.")
    ] = False,
) -> int:
    """Try the agent on cases, away from the journal and with no real change."""
    from mapae.cli.scoreboard import Scoreboard
    from mapae.config.load import load
    from mapae.evals.cases import Cases
    from mapae.evals.suite import Settings, counts, evaluate

    configs = {str(file): load(file) for file in [cli.config, *(compare or ())]}
    settings = Settings(repeat, counts(distractors), only or (), judge, real_changes, jobs)
    with Scoreboard(cli.out, cases, html, junit) as board:
        variants = await evaluate(Cases(cases), configs, settings, board.add, cli.out.notice)
    board.finish(variants)
    rates = [sum(trial.passed for trial in v.trials) / len(v.trials) for v in variants]
    return FINE if min(rates) >= min_rate else STOPPED
