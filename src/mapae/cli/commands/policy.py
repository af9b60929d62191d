"""Commands that test the config's rules, replay calls under new ones, and list their history."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from mapae.cli.commands.audit import plural
from mapae.cli.context import EXIT_FAILED, EXIT_OK, Cli
from mapae.cli.options import Limit, Since, Until, parse_period
from mapae.errors import NotFound

ALL_VERSIONS = 100_000
MAX_IDS_SHOWN = 5

_UNTESTED = {"not_reached": "No case reached", "never_denied": "No case was denied by"}
_NOT_JUDGED = {
    "erased": "the content is erased",
    "no_precheck": "the precheck's result is not on record",
    "renamed": "the new config renames the tool",
    "screen": "the risk depends on what the screen showed",
    "not_decided": "steering, the repeat check or the run's end came before the rules decided",
    "batch": "it was a row of a batch, which was approved as a whole",
    "damaged": "the record is damaged; see `mapae audit verify`",
}


async def check_cases(
    cli: Cli,
    cases: Annotated[Path, Argument(metavar="FILE", help="A YAML file of policy cases.")],
    junit: Annotated[Path | None, Option(metavar="FILE", help="Write JUnit XML.")] = None,
) -> int:
    """Check the gate's decisions on cases, with no model and no tool."""
    from mapae.cli.eval_output import check_report_paths, write_report
    from mapae.config.loader import load
    from mapae.junit import JUnitCase, junit_xml
    from mapae.runtime import check_policy

    out = cli.out
    check_report_paths([junit] if junit else [])
    report = await check_policy(load(cli.config), cases)
    for case in report.cases:
        out.record(case.to_json())
        if case.passed:
            out.line(
                ("✓ ", "green"),
                case.name,
                (f"  {_describe(case.decision, case.rule, case.line)}", "dim"),
            )
        else:
            out.line(("✗ ", "bold red"), (case.name, "bold"))
            out.line(case.problem, margin="    ")
    untested = []
    for kind, heading in _UNTESTED.items():
        if rules := [rule for rule in report.untested if rule.untested == kind]:
            untested += [f"{heading}:", *(f"  {r.tool} {r.rule}: {r.text}" for r in rules)]
    for rule in report.untested:
        out.record(rule.to_json())
    if untested:
        out.line(("\n".join(["", *untested]), "yellow"))
    failed = sum(not case.passed for case in report.cases)
    out.line((f"\n{len(report.cases) - failed:,} passed, {failed:,} failed.", "bold"))
    if junit:
        tests = [JUnitCase(case.name, case.problem, case.problem) for case in report.cases]
        write_report(out, junit, junit_xml({cases.name: tests}, "\n".join(untested)))
    return EXIT_OK if report.passed else EXIT_FAILED


async def replay(
    cli: Cli,
    new: Annotated[Path, Argument(metavar="NEW", help="The config to try.")],
    since: Since = "30d",
    until: Until = "",
) -> None:
    """List the recorded calls that another config would decide differently. Nothing is run."""
    from mapae.config.loader import load
    from mapae.runtime import replay_policy
    from mapae.values import local_time

    out, current = cli.out, load(cli.config)
    report = await replay_policy(current, load(new), *parse_period(since, until, current.zone))
    for change in report.changed:
        out.record(change.to_json())
    if report.changed and not out.as_json:
        rows = [
            [
                change.call,
                local_time(change.at, current.zone),
                change.user,
                change.tool,
                _describe(change.was, change.was_rule, change.was_line),
                _describe(change.now, change.now_rule, change.now_line),
                change.reason,
            ]
            for change in report.changed
        ]
        out.table(["CALL", "AT", "USER", "TOOL", "WAS", "NOW", "REASON"], rows)
    summary = f"{len(report.changed):,} of {plural(report.judged, 'judged call')} would differ."
    out.line((summary, "bold"))
    for cause, ids in report.not_judged.items():
        out.record({"not_judged": cause, "count": len(ids), "ids": ids})
        count = plural(len(ids), "run" if cause == "damaged" else "call")
        shown = ", ".join(ids[:MAX_IDS_SHOWN]) + (", …" if len(ids) > MAX_IDS_SHOWN else "")
        out.line((f"Could not judge {count}, because {_NOT_JUDGED[cause]}: ", "yellow"), shown)


def _describe(verdict: str, rule: str, line: list[str]) -> str:
    return f"{verdict} ({rule or ' → '.join(line)})" if rule or line else verdict


async def history(
    cli: Cli,
    version: Annotated[
        str, Argument(metavar="[VERSION]", help="Print this whole config instead.")
    ] = "",
    limit: Limit = 50,
) -> None:
    """List the configs that took effect, newest first, with what each changed."""
    import yaml

    from mapae.values import literal, local_time

    out = cli.out
    async with cli.runtime() as runtime:
        found = await runtime.policy.history(limit=ALL_VERSIONS if version else limit)
    if version:
        if not (wanted := next((one for one in found if one.version == version), None)):
            raise NotFound(f"There is no config {version} on record.")
        out.record(wanted.to_json())
        out.document(yaml.safe_dump(wanted.config, allow_unicode=True, sort_keys=False))
        return
    for one in found:
        out.record(one.model_dump(mode="json", exclude={"config"}))
        out.line((one.version, "bold"), f"  {local_time(one.at, out.zone)}  account {one.account}")
        if not one.previous:
            out.line(("The oldest config on record.", "dim"), margin="  ")
        for change in one.changes:
            for sign, value, style in (("-", change.was, "red"), ("+", change.now, "green")):
                if value is not None:
                    out.line((f"{change.key}: {literal(value)}", style), margin=f"  {sign} ")
