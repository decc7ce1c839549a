"""Rows for new tokens in an encoder-decoder's embeddings and output layer."""

import numpy as np
import torch
from torch import Tensor, nn
from transformers import PreTrainedConfig, PreTrainedModel

from ....models.sharding import is_sharded


def vocabulary_size(config: PreTrainedConfig) -> int:
    return config.get_text_config(decoder=True).vocab_size


def set_vocabulary_size(config: PreTrainedConfig, size: int) -> None:
    before = vocabulary_size(config)
    for part in (config, *(getattr(config, name) for name in config.sub_configs)):
        for name in ("vocab_size", "decoder_vocab_size"):
            if getattr(part, name, None) == before:
                setattr(part, name, size)


@torch.no_grad()
def grow_embeddings(model: PreTrainedModel, size: int) -> None:
    """In place, so that what was tied, untied or frozen stays so: `resize_token_embeddings` would tie Flan-T5's."""
    before = vocabulary_size(model.config)
    if size <= before:
        return
    layers = [side.get_input_embeddings() for side in (model.get_encoder(), model.get_decoder())]
    layers += [model.get_input_embeddings(), output := model.get_output_embeddings()]
    if is_sharded(model) or not all(_can_grow(layer, before) for layer in layers):
        raise ValueError(
            "The tokenizer lacks characters of the training data, and these embeddings cannot grow: they are sharded, "
            "offloaded, quantized or adapted, or differ between the two sides. Load the model plainly and leave them "
            "out of LoRA, or set add_characters to false."
        )
    for weight in {layer.weight for layer in layers}:
        weight.data = torch.cat([weight.data, _drawn(weight, size - before)])
    for bias in (output.bias, getattr(model, "final_logits_bias", None)):
        if bias is not None:
            bias.data = nn.functional.pad(bias.data, (0, size - before), value=float(bias.mean()))
    for layer in layers:
        setattr(layer, "out_features" if layer is output else "num_embeddings", size)
    set_vocabulary_size(model.config, size)


def _can_grow(layer: nn.Module, rows: int) -> bool:
    if not isinstance(layer, nn.Embedding | nn.Linear):
        return False
    return len(layer.weight) == rows and layer.weight.is_floating_point() and not layer.weight.is_meta


def _drawn(weight: Tensor, count: int) -> Tensor:
    """Rows as far apart as the old ones, so that a model can tell them apart even if they stay frozen.

    NumPy's legacy generator never changes, so every rank, a resumed run and an adapter's reader draw the same.
    """
    noise = torch.from_numpy(np.random.RandomState(len(weight)).standard_normal((count, weight.shape[1])))
    deviation, mean = torch.std_mean(weight.float(), 0)
    return (mean + deviation * noise.to(mean)).to(weight.dtype)
