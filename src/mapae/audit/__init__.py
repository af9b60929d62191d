"""The record's keeping: seals, verification, export, retention, erasure, backup and keys."""

from mapae.audit.query import Query
from mapae.audit.service import Audit

__all__ = ["Audit", "Query"]
