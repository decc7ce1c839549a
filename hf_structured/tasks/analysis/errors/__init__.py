"""What a model got wrong: the counts and the marked rows of `evaluate --report`."""
