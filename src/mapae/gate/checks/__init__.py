"""The checks that a call must pass before anyone is asked to approve it."""
