"""Detection and masking of personal data, and guardrails. Start reading at `vault.py`."""
