"""What the tests share."""

import os

import pytest


def needs(found, reason):
    """Skip on a user's machine where a program is missing. In CI that is a failure."""
    if not found:
        (pytest.fail if os.environ.get("CI") else pytest.skip)(reason)
    return found
