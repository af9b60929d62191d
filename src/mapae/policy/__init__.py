"""Tests a config's policy on cases, replays recorded calls under it, and keeps its history."""
