"""The `mapae eval` command."""

from functools import partial
from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from mapae.cli.context import EXIT_FAILED, EXIT_OK, Cli
from mapae.errors import UsageError


async def run_eval(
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
        str, Option(metavar="N,N", help="Repeat with this many irrelevant tools, as in 0,10,30.")
    ] = "0",
    judge: Annotated[str, Option(metavar="MODEL", help="The model for `judge:`.")] = "default",
    min_rate: Annotated[
        float, Option(min=0, max=1, metavar="SHARE", help="Exit 1 below this share of passes.")
    ] = 1,
    html: Annotated[Path | None, Option(metavar="FILE", help="Write an HTML report.")] = None,
    junit: Annotated[Path | None, Option(metavar="FILE", help="Write JUnit XML.")] = None,
    jobs: Annotated[int, Option(min=1, max=64, metavar="N", help="Trials at a time.")] = 1,
    real_changes: Annotated[
        bool, Option("--real-changes", help="Execute the changes that a case does not stub.")
    ] = False,
) -> int:
    """Test the agent on cases, without touching the journal or making real changes."""
    from mapae.cli import eval_output
    from mapae.cli.output import progress
    from mapae.config.loader import load
    from mapae.evals import reports
    from mapae.evals.cases import CaseSet
    from mapae.evals.runner import EvalSettings, evaluate

    out, files = cli.out, [cli.config, *(compare or ())]
    configs = {str(file): load(file) for file in files}
    if len(configs) < len(files):
        raise UsageError("Each --compare config must differ from -c and from the others.")
    settings = EvalSettings(
        repeat, _parse_counts(distractors), only or (), judge, real_changes, jobs
    )
    eval_output.check_report_paths([file for file in (html, junit) if file])
    with progress(out) as advance:
        on_trial = partial(eval_output.record_trial, out)
        variants = await evaluate(CaseSet(cases), configs, settings, on_trial, out.notice, advance)
    eval_output.print_scores(out, variants)
    if html:
        eval_output.write_report(out, html, reports.render_html(variants, cases.name))
    if junit:
        eval_output.write_report(out, junit, reports.render_junit(variants))
    return EXIT_OK if all(variant.rate >= min_rate for variant in variants) else EXIT_FAILED


def _parse_counts(text: str) -> list[int]:
    parts = text.replace(",", " ").split()
    if not parts or not all(part.isdecimal() and len(part) < 6 for part in parts):
        raise UsageError("Write the numbers of distractors as in --distractors 0,10,30.")
    return sorted(set(map(int, parts)))
