"""Eval statistics: pass rates, confidence intervals and comparisons between variants."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from math import comb, sqrt
from statistics import NormalDist, fmean, median
from typing import NamedTuple

from mapae.evals.trial import Trial
from mapae.values import JsonObject

_Z = NormalDist().inv_cdf(0.975)


class Estimate(NamedTuple):
    value: float
    low: float
    high: float

    def __str__(self) -> str:
        return "{}% ({}% to {}%)".format(*map(_percent, self))


def _percent(share: float) -> int:
    """Round to a percentage, but never round up to 100 or down to 0."""
    return min(max(round(100 * share), 1), 99) if 0 < share < 1 else round(100 * share)


def pass_hat(passes: Sequence[int], repeat: int, k: int) -> Estimate:
    """pass^k: the chance that k trials of one case all pass, averaged over the cases.

    The 95% interval is Wilson's, with the cases as the sample. Repeats of one case are not
    independent evidence about other requests, so they do not narrow it.
    """
    share, n = fmean(comb(passed, k) / comb(repeat, k) for passed in passes), len(passes)
    middle, scale = share + _Z**2 / (2 * n), 1 + _Z**2 / n
    half = _Z * sqrt(share * (1 - share) / n + _Z**2 / (4 * n**2))
    low, high = (middle - half) / scale, (middle + half) / scale
    return Estimate(share, low if share > 0 else 0, high if share < 1 else 1)


@dataclass(frozen=True)
class Variant:
    """One config with one number of distractors, and its trials by case."""

    config: str
    distractors: int
    models: str
    repeat: int
    cases: dict[str, list[Trial]]

    @property
    def name(self) -> str:
        return (
            f"{self.config} + {self.distractors} distractors" if self.distractors else self.config
        )

    @property
    def trials(self) -> list[Trial]:
        return [trial for trials in self.cases.values() for trial in trials]

    @property
    def rate(self) -> float:
        return fmean(trial.passed for trial in self.trials)

    def passes(self, case: str) -> int:
        return sum(trial.passed for trial in self.cases[case])

    def pass_hat(self, k: int) -> Estimate:
        return pass_hat([self.passes(case) for case in self.cases], self.repeat, k)

    def summary(self) -> JsonObject:
        trials = self.trials
        tried = Counter(trial.group for trial in trials if trial.group)
        passed = Counter(trial.group for trial in trials if trial.passed)
        return {
            "config": self.config,
            "distractors": self.distractors,
            "models": self.models,
            "cases": len(self.cases),
            "trials": len(trials),
            "passed": sum(trial.passed for trial in trials),
            "model_judged": sum(trial.model_judged for trial in trials),
            "groups": {name: {"passed": passed[name], "trials": n} for name, n in tried.items()},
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
            f"Compared with {self.first}, {self.second} is better on {len(self.better)} of the "
            f"cases and worse on {len(self.worse)}. {verdict} "
            f"(sign test, p = {self.p:.2g})."
        )


def comparisons(variants: Sequence[Variant]) -> list[Comparison]:
    """Compare each other config with the first, at the same number of distractors.

    With one config, compare each number of distractors with the smallest.
    """
    first = variants[0]
    bases = {v.distractors: v for v in variants if v.config == first.config}
    pairs = [(bases[v.distractors], v) for v in variants if v.config != first.config]
    return [_compare(*pair) for pair in pairs or [(first, other) for other in variants[1:]]]


def _compare(first: Variant, second: Variant) -> Comparison:
    gains = {case: second.passes(case) - first.passes(case) for case in first.cases}
    better = [case for case, gain in gains.items() if gain > 0]
    return Comparison(first.name, second.name, better, [c for c, g in gains.items() if g < 0])
