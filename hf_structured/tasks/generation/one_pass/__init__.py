"""The decoder that runs once, with a CRF over its slots."""
