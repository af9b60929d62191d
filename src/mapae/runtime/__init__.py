"""`Runtime`, the one entry point for Python programs and for every front end."""

from mapae.agents.results import Exchange, Outcome
from mapae.agents.reveal import Revealed
from mapae.gate.approvals.inbox import InboxOptions
from mapae.gate.approvals.pending import Pending
from mapae.journal.journal import RunRow
from mapae.runtime.policy import check_policy, replay_policy
from mapae.runtime.runtime import Cursor, RunOptions, Runtime
from mapae.runtime.snapshot import RunSnapshot
from mapae.runtime.sources import Sources, SourceStatus
from mapae.runtime.store import Store

__all__ = [
    "Cursor",
    "Exchange",
    "InboxOptions",
    "Outcome",
    "Pending",
    "Revealed",
    "RunOptions",
    "RunRow",
    "RunSnapshot",
    "Runtime",
    "SourceStatus",
    "Sources",
    "Store",
    "check_policy",
    "replay_policy",
]
