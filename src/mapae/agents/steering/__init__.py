"""Steers a model that guesses: back to a lookup, a calculation or the user."""

from mapae.agents.steering.steering import Steering

__all__ = ["Steering"]
