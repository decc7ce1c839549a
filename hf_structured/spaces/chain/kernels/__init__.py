"""Dynamic programs of a linear chain on bare tensors: Numba on CPU, Triton on CUDA, plain torch elsewhere."""

from .dispatch import entropy, likelihood, log_partition, marginals, path_scores, sample, topk

__all__ = ["entropy", "likelihood", "log_partition", "marginals", "path_scores", "sample", "topk"]
