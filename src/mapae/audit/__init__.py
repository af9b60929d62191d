"""The record's keeping: seals, verification, export, retention, erasure, backup and keys."""

from mapae.audit.audit import Audit
from mapae.audit.erasure import Erased
from mapae.audit.proof import Report
from mapae.audit.reading import Query
from mapae.audit.sealer import SealState
from mapae.audit.trail import Entry, Trail

__all__ = ["Audit", "Entry", "Erased", "Query", "Report", "SealState", "Trail"]
