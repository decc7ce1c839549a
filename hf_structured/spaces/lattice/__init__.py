"""One label for each slot: the one-pass decoder's outputs."""
