"""Reads a collection's folder into stored, redacted chunks."""
