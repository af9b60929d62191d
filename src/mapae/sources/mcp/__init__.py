"""The `mcp:` source. Only `source.py` loads without the SDK, which takes a second to import."""
