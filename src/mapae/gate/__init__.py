"""The gate checks, approves and executes every tool call. Start with `pipeline.py`."""
