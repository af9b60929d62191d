"""Renders eval results as a self-contained HTML page or as JUnit XML."""

from collections.abc import Sequence
from dataclasses import dataclass
from datetime import datetime
from itertools import cycle

from jinja2 import Environment, PackageLoader, StrictUndefined

from mapae.evals.scores import Estimate, Variant, comparisons
from mapae.evals.trial import Trial
from mapae.junit import JUnitCase, junit_xml
from mapae.values import escape_invisible, local_time

_MAX_TEXT_LENGTH = 4000
_COLOURS = ("#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00", "#56b4e9")


@dataclass(frozen=True)
class Plot:
    title: str
    axis: str
    lines: dict[str, dict[int, Estimate]]
    colours: dict[str, str]

    @property
    def ticks(self) -> list[int]:
        return sorted({x for line in self.lines.values() for x in line})


def render_html(variants: Sequence[Variant], title: str) -> str:
    """Render plots, cases and failure traces as one page with no scripts or external files."""
    templates = Environment(
        loader=PackageLoader("mapae.evals", "."), autoescape=True, undefined=StrictUndefined
    )
    templates.filters["text"] = _display_text
    colours = dict(zip((variant.name for variant in variants), cycle(_COLOURS)))
    return templates.get_template("report.html").render(
        title=title,
        made=local_time(datetime.now()),
        variants=variants,
        repeat=variants[0].repeat,
        colours=colours,
        plots=_plots(variants, colours),
        comparisons=comparisons(variants),
    )


def _plots(variants: Sequence[Variant], colours: dict[str, str]) -> list[Plot]:
    plots = []
    if (repeat := variants[0].repeat) > 1:
        lines = {v.name: {k: v.pass_hat(k) for k in range(1, repeat + 1)} for v in variants}
        plots.append(Plot("pass^k: a case passes k times in a row", "k", lines, colours))
    sweep: dict[str, dict[int, Estimate]] = {}
    for variant in variants:
        sweep.setdefault(variant.config, {})[variant.distractors] = variant.pass_hat(1)
    if len(sweep) < len(variants):
        config_colours = {v.config: colours[v.name] for v in reversed(variants)}
        plots.append(
            Plot("Pass rate as tools are added", "distractor tools", sweep, config_colours)
        )
    return plots


def _display_text(text: str) -> str:
    more = f"… ({len(text):,} characters)" if len(text) > _MAX_TEXT_LENGTH else ""
    return escape_invisible(text[:_MAX_TEXT_LENGTH]) + more


def render_junit(variants: Sequence[Variant]) -> str:
    """Render a suite per variant and a test per case. A test fails if any repeat failed."""
    return junit_xml(
        {v.name: [_junit_case(name, trials) for name, trials in v.cases.items()] for v in variants}
    )


def _junit_case(name: str, trials: Sequence[Trial]) -> JUnitCase:
    failure = details = ""
    if failed := [trial for trial in trials if not trial.passed]:
        failure = f"Failed {len(failed)} of {len(trials)}: {' '.join(failed[0].faults)}"
        details = "\n".join(map(": ".join, failed[0].trace))
    judged = {"judged": "model"} if any(trial.model_judged for trial in trials) else {}
    return JUnitCase(name, failure, details, sum(trial.seconds for trial in trials), judged)
