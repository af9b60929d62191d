"""Every case, on every config and number of distractors, as often as asked."""

import asyncio
from collections.abc import Callable, Mapping, Sequence
from contextlib import AsyncExitStack
from dataclasses import dataclass

from mapae.agents.pages import READ_MORE
from mapae.agents.selection import FIND_TOOLS
from mapae.config import Config
from mapae.errors import UsageError
from mapae.evals.cases import Case, Cases
from mapae.evals.distractors import distractors
from mapae.evals.sandbox import Report, Sandbox, open_sandbox
from mapae.evals.scores import Variant
from mapae.evals.standins import executors
from mapae.evals.trial import Trial, try_case


@dataclass(frozen=True)
class Settings:
    repeat: int = 1
    distractors: Sequence[int] = (0,)
    only: Sequence[str] = ()
    """Names of cases or groups."""
    judge: str = "default"
    """A model of the first config, which judges for all of them."""
    real_changes: bool = False
    jobs: int = 1


async def evaluate(
    cases: Cases,
    configs: Mapping[str, Config],
    settings: Settings,
    on_trial: Callable[[Variant, Trial, int, int], None],
    report: Report,
) -> list[Variant]:
    """`on_trial` also gets how many trials are done, and how many there are."""
    chosen = cases.chosen(settings.only)
    async with AsyncExitStack() as stack:
        boxes = {
            name: await stack.enter_async_context(open_sandbox(config, report))
            for name, config in configs.items()
        }
        for box in boxes.values():
            cases.check_names(box.config, set(box.tools), _own_tools(box.config))
        taken = {name for box in boxes.values() for name in box.tools}
        extras = {count: distractors(count, taken) for count in settings.distractors}
        judge = next(iter(boxes.values())).models.get(settings.judge)
        variants = []
        for name, box in boxes.items():
            models = await _prepare(box)
            variants += [Variant(name, count, models, settings.repeat) for count in extras]
        # Repeat by repeat, so that a server that slows down slows every variant alike.
        work = [(v, case) for _ in range(settings.repeat) for v in variants for case in chosen]
        queue = iter(work)

        async def run(variant: Variant, case: Case) -> None:
            box = boxes[variant.config]
            replaced = executors(case, box.tools, settings.real_changes)
            async with box.runtime(replaced, extras[variant.distractors]) as runtime:
                trial = await try_case(runtime, case, judge)
            variant.cases[case.name].append(trial)
            on_trial(variant, trial, next(done), len(work))

        async def worker() -> None:
            for variant, case in queue:
                await run(variant, case)

        done = iter(range(1, len(work) + 1))
        for variant in variants:
            variant.cases.update({case.name: [] for case in chosen})
        try:
            async with asyncio.TaskGroup() as workers:
                for _ in range(settings.jobs):
                    workers.create_task(worker())
        except ExceptionGroup as errors:
            raise errors.exceptions[0] from None
    return variants


def counts(text: str) -> list[int]:
    """Such as `0,10,30`."""
    parts = text.replace(",", " ").split()
    if not parts or not all(part.isdecimal() and len(part) < 6 for part in parts):
        raise UsageError("Write the numbers of distractors as in --distractors 0,10,30.")
    return sorted(set(map(int, parts)))


async def _prepare(box: Sandbox) -> str:
    """A server that is down ends the eval here, and loading counts in no trial's time."""
    agents = box.config.agent_configs().values()
    used = dict.fromkeys(name for a in agents for name in (a.model, *a.models.values()))
    return ", ".join([(await box.models.get(name).prepare()).name for name in used])


def _own_tools(config: Config) -> set[str]:
    """Those that a run gives its agents, beside the config's."""
    passing = {f"{verb}_{agent}" for verb in ("ask", "handoff_to") for agent in config.agents}
    return passing | {"ask_user", "follow_plan", FIND_TOOLS, READ_MORE}
