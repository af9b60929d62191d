"""Document search and per-user memory. Start reading at `library.py` and `memory/`."""
