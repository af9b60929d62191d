"""The one gate that every call passes. `gate.py` shows the order of its checks."""
