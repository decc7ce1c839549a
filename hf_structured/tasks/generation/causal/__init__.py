"""A prompt in, its completion out, by a decoder-only model."""
