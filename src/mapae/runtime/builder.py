"""Builds a config's `Services`. After an edit it keeps the parts that the edit did not touch."""

from collections.abc import Awaitable, Callable, Mapping, Sequence
from contextlib import AsyncExitStack
from dataclasses import dataclass
from functools import partial

from mapae.agents.patterns import load_patterns
from mapae.agents.patterns.user_code import import_reference
from mapae.config import Config
from mapae.gate.cel.validation import check_expressions
from mapae.journal.journal import Journal
from mapae.journal.user_directory import UserDirectory
from mapae.knowledge.library import Knowledge
from mapae.knowledge.memory import Memory
from mapae.knowledge.tools import builtin_tools
from mapae.models.base import Model
from mapae.models.registry import ModelRegistry
from mapae.privacy.guardrails import Guardrails
from mapae.privacy.policy import Policy
from mapae.run_context import ConfigState, InFlightCalls, Services
from mapae.sources.catalog import Catalog
from mapae.tools import Executor, Tool


@dataclass(frozen=True)
class ServicesBuilder:
    """What stays the same for as long as a runtime is open."""

    journal: Journal
    people: UserDirectory
    sending: InFlightCalls
    tools: Sequence[Tool]
    models: Mapping[str, Model]
    executors: Mapping[str, Executor]
    report: Callable[[str], None] | None

    async def build(
        self, config: Config, state: Callable[[], Awaitable[ConfigState]], old: Services | None
    ) -> Services:
        """If it raises, what it opened is closed, and `old` is as it was."""
        journal, edited = self.journal, config.differences(old.config) if old else []

        def keeps(*sections: str) -> bool:
            return set(sections).isdisjoint(edited)

        for name in config.models.keys() - self.models.keys():
            config.check_weights(name)
        patterns = old.patterns if old and keeps("agents") else load_patterns(config)
        if old and keeps("privacy", "limits"):
            guardrails = old.guardrails
        else:
            guardrails = Guardrails(config, partial(import_reference, config))
        policy = Policy(config, journal.digest)
        async with AsyncExitStack() as opened:
            if old and keeps("knowledge", "models", "privacy"):
                knowledge = old.knowledge
            else:
                knowledge = Knowledge(config, journal, policy, self.report)
                opened.push_async_callback(knowledge.aclose)
            memory = Memory(journal, policy.redact, lambda: knowledge.similarity, config.zone)
            catalog = Catalog(
                config,
                extra=self.tools,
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
            if old and keeps("models")
            else ModelRegistry(config, self.models, self.report)
        )
        return Services(
            config=config,
            config_state=state,
            journal=journal,
            people=self.people,
            policy=policy,
            models=models,
            catalog=catalog,
            patterns=patterns,
            in_flight=self.sending,
            knowledge=knowledge,
            memory=memory,
            guardrails=guardrails,
        )


def closing(services: Services, keep: Services | None = None) -> AsyncExitStack:
    """Closes the parts of `services` that `keep` does not share."""
    stack = AsyncExitStack()
    if not keep or services.knowledge is not keep.knowledge:
        stack.push_async_callback(services.knowledge.aclose)
    stack.push_async_callback(services.catalog.aclose, keep.catalog if keep else None)
    if not keep or services.models is not keep.models:
        stack.push_async_callback(services.models.aclose)
    return stack
