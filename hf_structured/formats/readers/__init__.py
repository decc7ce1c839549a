"""One reader for each type of row."""
