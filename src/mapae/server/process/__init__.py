"""The entry points of `mapae serve` and `mapae worker`."""
