"""The wire formats of the supported model APIs, and detection of which one a server uses."""
