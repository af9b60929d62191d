"""Builds the `Services` for a config, reusing the parts that an edit did not affect."""

from collections.abc import Awaitable, Callable, Mapping
from contextlib import AsyncExitStack
from dataclasses import dataclass
from functools import partial

from mapae.agents.patterns import load_patterns
from mapae.agents.patterns.user_code import import_reference
from mapae.config import Config
from mapae.gate.cel.validation import check_expressions
from mapae.journal.budgets import UsageMeter
from mapae.journal.journal import Journal
from mapae.journal.user_directory import UserDirectory
from mapae.knowledge.library import Knowledge
from mapae.knowledge.memory import Memory
from mapae.knowledge.tools import builtin_tools
from mapae.models.registry import ModelRegistry
from mapae.policy.history import ConfigHistory
from mapae.privacy.guardrails import Guardrails
from mapae.privacy.policy import Policy
from mapae.run_context import ConfigState, InFlightCalls, Services
from mapae.runtime.overrides import Overrides
from mapae.sources.catalog import Catalog
from mapae.tools import Executor


@dataclass(frozen=True)
class ServicesBuilder:
    """Holds what stays the same while a runtime is open."""

    journal: Journal
    people: UserDirectory
    in_flight: InFlightCalls
    overrides: Overrides
    executors: Mapping[str, Executor]
    deps: object
    report: Callable[[str], None] | None
    uses_models: bool = True

    async def build(
        self, config: Config, state: Callable[[], Awaitable[ConfigState]], old: Services | None
    ) -> Services:
        """Build the services. On an error, close what was opened and leave `old` intact."""
        journal, edited = self.journal, config.differences(old.config) if old else []

        def unchanged(*sections: str) -> bool:
            return set(sections).isdisjoint(edited)

        for name in config.models.keys() - self.overrides.models.keys():
            if self.uses_models:
                config.check_weights(name)
        patterns = old.patterns if old and unchanged("agents") else load_patterns(config)
        if old and unchanged("privacy", "limits"):
            guardrails = old.guardrails
        else:
            guardrails = Guardrails(config, partial(import_reference, config))
        version = await ConfigHistory(journal).version_of(config)
        policy = Policy(config, journal.digest)
        async with AsyncExitStack() as opened:
            if old and unchanged("knowledge", "models", "privacy"):
                knowledge = old.knowledge
            else:
                knowledge = Knowledge(config, journal, policy, self.report)
                opened.push_async_callback(knowledge.aclose)
            memory = Memory(journal, policy.redact, lambda: knowledge.similarity, config.zone)
            catalog = Catalog(
                config,
                extra=self.overrides.tools,
                builtins=builtin_tools(config, knowledge, memory),
                executors=self.executors,
                journal=journal,
            )
            opened.push_async_callback(catalog.aclose, old.catalog if old else None)
            await catalog.open(old.catalog if old else None)
            check_expressions(config, catalog.tools)
            opened.pop_all()
        models = (
            old.models
            if old and unchanged("models")
            else ModelRegistry(config, self.overrides.models, self.report)
        )
        return Services(
            config=config,
            config_version=version,
            config_state=state,
            journal=journal,
            people=self.people,
            meter=UsageMeter(config, journal),
            policy=policy,
            models=models,
            catalog=catalog,
            patterns=patterns,
            in_flight=self.in_flight,
            deps=self.deps,
            knowledge=knowledge,
            memory=memory,
            guardrails=guardrails,
        )


def closer(services: Services, keep: Services | None = None) -> AsyncExitStack:
    """Return a stack that closes the parts of `services` that `keep` does not share."""
    stack = AsyncExitStack()
    if not keep or services.knowledge is not keep.knowledge:
        stack.push_async_callback(services.knowledge.aclose)
    stack.push_async_callback(services.catalog.aclose, keep.catalog if keep else None)
    if not keep or services.models is not keep.models:
        stack.push_async_callback(services.models.aclose)
    return stack
