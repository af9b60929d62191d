"""What the trials add up to."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from math import comb, sqrt
from statistics import NormalDist, fmean, median
from typing import NamedTuple

from mapae.evals.trial import Trial
from mapae.messages import JsonObject

_Z = NormalDist().inv_cdf(0.975)


class Estimate(NamedTuple):
    value: float
    low: float
    high: float

    def __str__(self) -> str:
        return f"{self.value:.0%} ({self.low:.0%} to {self.high:.0%})"


def pass_hat(passes: Sequence[int], repeat: int, k: int) -> Estimate:
    """pass^k: the chance that k trials of one case all pass, averaged over the cases.

    The 95% interval is Wilson's, with the cases as the sample. Repeats of one case are not
    independent evidence about other requests, so they do not narrow it.
    """
    share, n = fmean(comb(passed, k) / comb(repeat, k) for passed in passes), len(passes)
    middle, scale = share + _Z**2 / (2 * n), 1 + _Z**2 / n
    half = _Z * sqrt(share * (1 - share) / n + _Z**2 / (4 * n**2))
    return Estimate(share, max((middle - half) / scale, 0), min((middle + half) / scale, 1))


@dataclass(frozen=True)
class Variant:
    """One config with one number of distractors, and its trials by case."""

    config: str
    distractors: int
    models: str
    repeat: int
    cases: dict[str, list[Trial]] = field(default_factory=dict)

    @property
    def name(self) -> str:
        return (
            f"{self.config} + {self.distractors} distractors" if self.distractors else self.config
        )

    @property
    def trials(self) -> list[Trial]:
        return [trial for trials in self.cases.values() for trial in trials]

    def passes(self, case: str) -> int:
        return sum(trial.passed for trial in self.cases[case])

    def pass_hat(self, k: int) -> Estimate:
        return pass_hat([self.passes(case) for case in self.cases], self.repeat, k)

    def summary(self) -> JsonObject:
        trials = self.trials
        groups = {trial.group: {"passed": 0, "trials": 0} for trial in trials if trial.group}
        for trial in (trial for trial in trials if trial.group):
            groups[trial.group]["passed"] += trial.passed
            groups[trial.group]["trials"] += 1
        return {
            "config": self.config,
            "distractors": self.distractors,
            "models": self.models,
            "cases": len(self.cases),
            "trials": len(trials),
            "passed": sum(trial.passed for trial in trials),
            "model_judged": sum(trial.model_judged for trial in trials),
            "groups": groups,
            "pass_k": {k: self.pass_hat(k)._asdict() for k in range(1, self.repeat + 1)},
            "median_seconds": median(trial.seconds for trial in trials),
            "mean_model_calls": fmean(trial.usage.model_calls for trial in trials),
            "mean_tokens": fmean(trial.usage.tokens for trial in trials),
            "cost": sum(trial.usage.cost for trial in trials),
        }


class Comparison(NamedTuple):
    first: str
    second: str
    better: list[str]
    """The cases that the second passed more often."""
    worse: list[str]

    @property
    def p(self) -> float:
        """The exact two-sided sign test, over the cases that differ."""
        n, fewer = len(self.better) + len(self.worse), min(len(self.better), len(self.worse))
        return min(2 * sum(comb(n, i) for i in range(fewer + 1)) / (1 << n), 1.0)

    def __str__(self) -> str:
        verdict = "Chance is unlikely to explain that" if self.p < 0.05 else "That could be chance"
        return (
            f"Beside {self.first}, {self.second} is better on {len(self.better)} of the cases and "
            f"worse on {len(self.worse)}. {verdict} (sign test, p = {self.p:.2g})."
        )


def comparisons(variants: Sequence[Variant]) -> list[Comparison]:
    """Each other config beside the first at the same distractors, or else each count."""
    first = variants[0]
    bases = {v.distractors: v for v in variants if v.config == first.config}
    pairs = [(bases[v.distractors], v) for v in variants if v.config != first.config]
    return [_compared(*pair) for pair in pairs or [(first, other) for other in variants[1:]]]


def _compared(first: Variant, second: Variant) -> Comparison:
    gains = {case: second.passes(case) - first.passes(case) for case in first.cases}
    better = [case for case, gain in gains.items() if gain > 0]
    return Comparison(first.name, second.name, better, [c for c, g in gains.items() if g < 0])
