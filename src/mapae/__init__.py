"""Mapae: stated, limited and recorded authority for tool-using agents."""

from importlib import import_module
from typing import TYPE_CHECKING

from mapae.errors import (
    Blocked,
    Busy,
    Cause,
    ConfigError,
    Conflict,
    MapaeError,
    NotAnswered,
    NotFound,
    Refused,
    RunStopped,
    RunWaiting,
    StorageError,
    Tampered,
    UsageError,
)

if TYPE_CHECKING:
    from mapae.agents.run import Run
    from mapae.config import Config
    from mapae.config.agents import Agent
    from mapae.control_flow import Failed
    from mapae.knowledge.attachments.files import Attachment
    from mapae.models.base import ContextOverflow, ModelError
    from mapae.runtime import Outcome, Runtime
    from mapae.sources.python.functions import tool
    from mapae.tables.table import Table
    from mapae.tools import Context, NoReply, RemoteError, ToolError, Unreachable
    from mapae.users import User

__all__ = [
    "Agent",
    "Attachment",
    "Blocked",
    "Busy",
    "Cause",
    "Config",
    "ConfigError",
    "Conflict",
    "Context",
    "ContextOverflow",
    "Failed",
    "MapaeError",
    "ModelError",
    "NoReply",
    "NotAnswered",
    "NotFound",
    "Outcome",
    "Refused",
    "RemoteError",
    "Run",
    "RunStopped",
    "RunWaiting",
    "Runtime",
    "StorageError",
    "Table",
    "Tampered",
    "ToolError",
    "Unreachable",
    "UsageError",
    "User",
    "tool",
]

# These are imported on first use, to keep `import mapae` and `mapae --help` quick.
_LAZY_MODULES = {
    "Attachment": "knowledge.attachments.files",
    "Agent": "config.agents",
    "Config": "config",
    "Context": "tools",
    "ContextOverflow": "models.base",
    "Failed": "control_flow",
    "ModelError": "models.base",
    "NoReply": "tools",
    "Outcome": "runtime",
    "RemoteError": "tools",
    "Run": "agents.run",
    "Runtime": "runtime",
    "Table": "tables.table",
    "ToolError": "tools",
    "Unreachable": "tools",
    "User": "users",
    "tool": "sources.python.functions",
}

if not TYPE_CHECKING:  # so that a type checker still reports a misspelt import

    def __getattr__(name: str) -> object:
        if name not in _LAZY_MODULES:
            raise AttributeError(f"module 'mapae' has no attribute {name!r}")
        return getattr(import_module(f"mapae.{_LAZY_MODULES[name]}"), name)
