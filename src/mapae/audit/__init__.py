"""The record's keeping: seals, verification, export, retention, erasure, backup and keys."""

from mapae.audit.audit import Audit
from mapae.audit.reading import Query

__all__ = ["Audit", "Query"]
