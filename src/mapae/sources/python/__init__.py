"""The `python:` source: typed Python functions as tools."""
