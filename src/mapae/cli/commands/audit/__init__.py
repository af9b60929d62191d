"""Verify and export the audit trail."""
