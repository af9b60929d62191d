"""Detectors that find each kind of personal data in text."""
