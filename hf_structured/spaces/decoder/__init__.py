"""One token after another: an autoregressive decoder's outputs."""
