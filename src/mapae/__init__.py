"""Mapae: stated, limited and recorded authority for tool-using agents."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from mapae.agents.run import Run
    from mapae.config import Config
    from mapae.errors import Blocked, MapaeError
    from mapae.runtime import Outcome, Runtime
    from mapae.sources.python.functions import tool
    from mapae.tools import Context, ToolError
    from mapae.users import User

__all__ = [
    "Blocked",
    "Config",
    "Context",
    "MapaeError",
    "Outcome",
    "Run",
    "Runtime",
    "ToolError",
    "User",
    "tool",
]

# Loaded on first use, so that `mapae --help` imports none of them.
_HOMES = {
    "Blocked": "errors",
    "Config": "config",
    "Context": "tools",
    "MapaeError": "errors",
    "Outcome": "runtime",
    "Run": "agents.run",
    "Runtime": "runtime",
    "ToolError": "tools",
    "User": "users",
    "tool": "sources.python.functions",
}


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'mapae' has no attribute {name!r}")
    return getattr(import_module(f"mapae.{_HOMES[name]}"), name)
