"""`Runtime`, the one entry point for Python programs and for every front end."""

from mapae.runtime.runtime import Cursor, Exchange, Outcome, Pending, Revealed, RunRow, Runtime

__all__ = ["Cursor", "Exchange", "Outcome", "Pending", "Revealed", "RunRow", "Runtime"]
