"""Settings from YAML, flags and Python, sorted to the parts that take them."""
