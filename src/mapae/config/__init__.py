"""The config: one file per section of `mapae.yaml`."""

from mapae.config.schema import Config

__all__ = ["Config"]
