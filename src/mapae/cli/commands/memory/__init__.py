"""List, correct and delete what is remembered for a user."""
