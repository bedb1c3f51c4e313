"""The readers of sharding plans."""
