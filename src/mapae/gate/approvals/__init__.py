"""Approval requests, their cards, and people's decisions."""
