"""Runs every case on every config and number of distractors, the requested number of times."""

import asyncio
import itertools
from collections.abc import Callable, Mapping, Sequence
from contextlib import AsyncExitStack
from dataclasses import dataclass

from mapae.config import Config
from mapae.errors import ConfigError
from mapae.evals.cases import CaseSet
from mapae.evals.fake_tools import distractor_tools, stub_executors
from mapae.evals.sandbox import NoticeCallback, ProgressCallback, Sandbox, open_sandbox
from mapae.evals.scores import Variant
from mapae.evals.trial import Trial, run_trial


@dataclass(frozen=True)
class EvalSettings:
    repeat: int = 1
    distractors: Sequence[int] = (0,)
    only: Sequence[str] = ()
    """Names of cases or groups."""
    judge: str = "default"
    """The first config's model that judges answers for all configs."""
    real_changes: bool = False
    jobs: int = 1


async def evaluate(
    cases: CaseSet,
    configs: Mapping[str, Config],
    settings: EvalSettings,
    on_trial: Callable[[Variant, Trial], None],
    report: NoticeCallback,
    progress: ProgressCallback = lambda label, done, total: None,
) -> list[Variant]:
    chosen = cases.select(settings.only)
    async with AsyncExitStack() as stack:
        sandboxes = {
            name: await stack.enter_async_context(open_sandbox(config, report, progress))
            for name, config in configs.items()
        }
        for name, sandbox in sandboxes.items():
            try:
                cases.check_names(sandbox.config, sandbox.tools)
            except ConfigError as error:
                raise ConfigError(f"{error} (Against {name}.)") from None
        taken = {name for sandbox in sandboxes.values() for name in sandbox.tools}
        extras = {count: distractor_tools(count, taken) for count in settings.distractors}
        judge = next(iter(sandboxes.values())).models.get(settings.judge)
        if any(case.expect.judge for case in chosen):
            await judge.prepare()
        variants = []
        for name, sandbox in sandboxes.items():
            models = await _prepare_models(sandbox)
            variants += [
                Variant(name, count, models, settings.repeat, {case.name: [] for case in chosen})
                for count in extras
            ]
        # Interleave the variants, so that a slowing server affects them all equally.
        work = [(v, case) for _ in range(settings.repeat) for v in variants for case in chosen]
        queue, done = iter(work), itertools.count(1)

        async def worker() -> None:
            for variant, case in queue:
                sandbox = sandboxes[variant.config]
                replaced = stub_executors(case, sandbox.tools, settings.real_changes)
                async with sandbox.runtime(replaced, extras[variant.distractors]) as runtime:
                    trial = await run_trial(runtime, case, judge)
                variant.cases[case.name].append(trial)
                on_trial(variant, trial)
                progress("Trials", next(done), len(work))

        progress("Trials", 0, len(work))
        try:
            async with asyncio.TaskGroup() as workers:
                for _ in range(settings.jobs):
                    workers.create_task(worker())
        except ExceptionGroup as errors:
            raise errors.exceptions[0] from None
    return variants


async def _prepare_models(sandbox: Sandbox) -> str:
    """Load the models and return their names, so that loading counts in no trial's time.

    A model server that is down ends the eval here.
    """
    agents = sandbox.config.agent_configs().values()
    used = dict.fromkeys(name for a in agents for name in (a.model, *a.models.values()))
    return ", ".join([(await sandbox.models.get(name).prepare()).name for name in used])
