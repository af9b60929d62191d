"""The `mapae` command."""
