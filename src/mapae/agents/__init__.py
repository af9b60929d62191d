"""`Run`, the tool loop and the patterns that compose it."""
