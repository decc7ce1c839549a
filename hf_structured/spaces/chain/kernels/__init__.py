"""Dynamic programs of a linear chain on bare tensors: Numba on CPU, Triton on CUDA, plain torch elsewhere."""

from .dispatch import entropy, log_partition, marginals, path_scores, sample, topk, viterbi

__all__ = ["entropy", "log_partition", "marginals", "path_scores", "sample", "topk", "viterbi"]
