"""Prints eval results, and writes the report files."""

import os
from collections.abc import Sequence
from pathlib import Path

from mapae.cli.output import Printer
from mapae.errors import UsageError
from mapae.evals.scores import Variant, comparisons
from mapae.evals.trial import Trial
from mapae.whole_files import whole_file


def record_trial(out: Printer, variant: Variant, trial: Trial) -> None:
    where = {"type": "trial", "config": variant.config, "distractors": variant.distractors}
    out.record(where | {"passed": trial.passed} | trial.model_dump(mode="json"))


def print_scores(out: Printer, variants: Sequence[Variant]) -> None:
    for variant in variants:
        _print_variant(out, variant)
    for comparison in comparisons(variants):
        out.record({"type": "comparison", **comparison._asdict(), "p": comparison.p})
        out.line(str(comparison))
        for label, cases in (("Better", comparison.better), ("Worse", comparison.worse)):
            if cases:
                out.line("; ".join(cases), margin=f"  {label}: ", hang="    ")


def _print_variant(out: Printer, variant: Variant) -> None:
    summary = variant.summary()
    out.record({"type": "summary", **summary})
    out.line((variant.name, "bold"), (f"  {variant.models}", "dim"))
    for case, trials in variant.cases.items():
        faults = list(dict.fromkeys(fault for trial in trials for fault in trial.faults))
        count = f"  {variant.passes(case)} of {len(trials)}" if len(trials) > 1 else ""
        judged = "  (model-judged)" if any(trial.model_judged for trial in trials) else ""
        mark = ("  ✗ ", "bold red") if faults else ("  ✓ ", "green")
        out.line(case, (count + judged, "dim"), margin=mark, hang="    ")
        for fault in faults:
            out.line((fault, "red"), margin="      ")
    groups = [f"{name} {g['passed']} of {g['trials']}" for name, g in summary["groups"].items()]
    passed = f"  Passed {summary['passed']} of {summary['trials']}"
    out.line((passed, "bold"), f": {', '.join(groups)}." if groups else ".")
    rates = [f"pass^{k} {variant.pass_hat(k)}" for k in sorted({1, variant.repeat})]
    out.line(f"  {', '.join(rates)}, with 95% intervals.")
    cost = "{median_seconds:.1f} s, {mean_model_calls:.1f} model calls, {mean_tokens:,.0f} tokens"
    out.line((f"  A trial: {cost.format(**summary)}.\n", "dim"))


def check_report_paths(files: Sequence[Path]) -> None:
    """Check that the reports can be written before the trials start, since those can take hours."""
    if len({file.resolve() for file in files}) < len(files):
        raise UsageError("--html and --junit must name different files.")
    for file in files:
        if file.suffix.lower() not in (".html", ".htm", ".xml"):
            raise UsageError(f"A report is an .html or .xml file, and {file} is neither.")
        # The report is drafted in its folder, even if the file exists.
        needed = [file.resolve().parent, *([file] if file.exists() else [])]
        if file.is_dir() or not all(os.access(path, os.W_OK) for path in needed):
            raise UsageError(f"Cannot write {file}: name a file in a folder that you may write to.")


def write_report(out: Printer, file: Path, text: str) -> None:
    try:
        mode = file.stat().st_mode & 0o777 if file.exists() else 0o666
        with whole_file(file.resolve(), mode, os.replace) as opened:
            opened.write(text.encode())
    except OSError as error:
        raise UsageError(f"Cannot write {file}: {error.strerror}.") from None
    out.line(f"Wrote {file}")
