"""What starting and advancing a run need. A reload of the config builds it anew."""

from collections.abc import Awaitable, Callable, Mapping
from dataclasses import dataclass

from mapae.agents.tree import Pattern
from mapae.config import Config
from mapae.gate.scope import ConfigState
from mapae.gate.sending import Sending
from mapae.journal.journal import Journal
from mapae.journal.people import People
from mapae.knowledge.library import Knowledge
from mapae.knowledge.memory import Memory
from mapae.models.registry import ModelRegistry
from mapae.privacy.guardrails import Guardrails
from mapae.privacy.vault import Policy
from mapae.sources.catalog import Catalog


@dataclass(frozen=True)
class Services:
    config: Config
    config_state: Callable[[], Awaitable[ConfigState]]
    journal: Journal
    people: People
    policy: Policy
    models: ModelRegistry
    catalog: Catalog
    patterns: Mapping[str, Pattern]
    sending: Sending
    knowledge: Knowledge
    memory: Memory
    guardrails: Guardrails
