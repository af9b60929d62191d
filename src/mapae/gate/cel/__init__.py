"""The CEL expressions in contracts."""
