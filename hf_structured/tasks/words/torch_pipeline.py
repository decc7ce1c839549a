"""A pipeline for words on a PyTorch model."""

import numpy as np
import torch

from ..pipeline import BatchedPipeline


class TorchWordPipeline(BatchedPipeline):
    @property
    def pad_id(self) -> int:
        return self.collator.pad_id

    def logits(self, **inputs: np.ndarray) -> np.ndarray:
        tensors = {name: torch.from_numpy(array).to(self.device) for name, array in inputs.items()}
        return self.model(**tensors, return_dict=True).logits.float().numpy(force=True)
