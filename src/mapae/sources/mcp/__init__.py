"""The `mcp:` source. `source.py` imports the other modules lazily, as the SDK is slow to import."""
