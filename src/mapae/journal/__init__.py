"""The journal stores every run as an append-only, encrypted, hash-chained list of events."""
