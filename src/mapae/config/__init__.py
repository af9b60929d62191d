"""The schema of `mapae.yaml`, and the code that reads it."""

from mapae.config.schema import Config

__all__ = ["Config"]
