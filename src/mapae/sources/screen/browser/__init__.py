"""A Chromium browser as the screen."""
