"""One reader for each type of row. `base.Reader.read` is the way in."""
