"""Encryption keys and tamper detection."""
