"""Tracks where each value in a conversation came from, so that guesses can be detected."""
