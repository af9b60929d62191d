"""Keyword and vector search, and the ranking of results."""
