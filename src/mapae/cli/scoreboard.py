"""An eval's progress, its summary, and its report files."""

import os
from collections.abc import Sequence
from contextlib import ExitStack
from pathlib import Path

from mapae.cli.output import Output
from mapae.cli.progress import progress
from mapae.errors import UsageError
from mapae.evals import junit, report
from mapae.evals.scores import Variant, comparisons
from mapae.evals.trial import Trial


class Scoreboard(ExitStack):
    def __init__(self, out: Output, cases: Path, html: Path | None, xml: Path | None) -> None:
        super().__init__()
        for file in filter(None, (html, xml)):
            _check_writable(file)
        self.out, self._cases, self._html, self._xml = out, cases, html, xml
        self._advance = self.enter_context(progress(out))

    def add(self, variant: Variant, trial: Trial, done: int, total: int) -> None:
        where = {"type": "trial", "config": variant.config, "distractors": variant.distractors}
        self.out.record(where | {"passed": trial.passed} | trial.model_dump(mode="json"))
        self._advance("Trials", done, total)

    def finish(self, variants: Sequence[Variant]) -> None:
        for variant in variants:
            self._print(variant)
        for comparison in comparisons(variants):
            self.out.record({"type": "comparison", **comparison._asdict(), "p": comparison.p})
            self.out.line(str(comparison))
        if self._html:
            self._write(self._html, report.html(variants, self._cases.name))
        if self._xml:
            self._write(self._xml, junit.junit(variants))

    def _print(self, variant: Variant) -> None:
        out, summary = self.out, variant.summary()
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
        cost = (
            "{median_seconds:.1f} s, {mean_model_calls:.1f} model calls, {mean_tokens:,.0f} tokens"
        )
        out.line((f"  A trial: {cost.format(**summary)}.\n", "dim"))

    def _write(self, file: Path, text: str) -> None:
        try:
            file.write_text(text, encoding="utf-8")
        except OSError as error:
            raise UsageError(f"Cannot write {file}: {error.strerror}.") from None
        self.out.line(f"Wrote {file}")


def _check_writable(file: Path) -> None:
    """Now, rather than after an hour of trials."""
    if file.suffix.lower() in (".yaml", ".yml"):
        raise UsageError(f"A report would overwrite {file}; name an .html or .xml file.")
    if file.is_dir() or not os.access(file if file.exists() else file.parent, os.W_OK):
        raise UsageError(f"Cannot write {file}: name a file in a folder that you may write to.")
