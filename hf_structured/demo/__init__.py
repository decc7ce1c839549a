"""The synthetic samples that the tutorial and `make demo` train on."""
