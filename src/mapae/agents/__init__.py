"""Agents: starting and advancing runs, the tool loop, and the patterns built on it."""
