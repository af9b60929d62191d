"""`privacy:` says what counts as personal data."""

from mapae.config.base import Section


class PrivacyConfig(Section):
    patterns: dict[str, str] = {}
    """Further kinds of personal data, each a name and a regular expression."""
