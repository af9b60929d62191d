"""The audit trail: seals, verification, export, retention, erasure, backup and key rotation."""

from mapae.audit.query import Query
from mapae.audit.service import Audit

__all__ = ["Audit", "Query"]
