"""A Transformers model and a batch of its inputs, as the `Backbone` that the decoder's space works on."""

from abc import ABC, abstractmethod
from collections.abc import Collection

import torch
from torch import Tensor
from transformers import PreTrainedTokenizerBase

from ...models.head import Batch, Head
from .configs import decoder_config, end_tokens, special_ids, token_ids
from .hooks import evaluating, without_projection
from .steps import CachedSteps


def other_inputs(inputs: Batch, known: Collection[str]) -> list[str]:
    """The names of the inputs that are set, besides the `known` ones."""
    return [key for key, value in inputs.items() if value is not None and value is not False and key not in known]


def real_tokens(input_ids: Tensor, attention_mask: Tensor | None) -> Tensor:
    return torch.ones_like(input_ids, dtype=torch.bool) if attention_mask is None else attention_mask.bool()


def additive_mask(visible: Tensor, dtype: torch.dtype) -> Tensor:
    """`[rows, 1, queries, keys]` from a boolean `[rows, queries, keys]`. It replaces a decoder's causal mask."""
    return visible.new_zeros(visible.shape, dtype=dtype).masked_fill_(~visible, torch.finfo(dtype).min)[:, None]


class ModelBatch(ABC):
    max_length: int | Tensor
    usual_limits: Tensor  # [batch]: how long an output may grow where nothing else says
    openings: Tensor  # [batch, length], padded: what the decoder has read before an output, a start token or the prompt
    source_ids: Tensor | None  # [batch, length], padded; None if the input is no tokens

    def __init__(self, model: Head, device: torch.device) -> None:
        self.model = model
        self.device = device
        self.end_tokens = end_tokens(model)
        self._ordinary: Tensor | None = None

    @abstractmethod
    def start(self) -> CachedSteps: ...

    @abstractmethod
    def hidden(self, history: Tensor, withheld: Tensor | None = None) -> Tensor: ...

    @abstractmethod
    def check_trainable(self, gold: Tensor) -> None:
        """Refuse a model whose rescoring would disagree with its search or with its own loss."""

    @abstractmethod
    def _probe_inputs(self) -> Batch:
        """The arguments of a forward pass over one position."""

    def read(self, inputs: Batch) -> Tensor:
        """`[rows, length, width]`: for each position of a forward pass, what `project` makes its logits."""
        if self.has_plain_projection():
            return without_projection(self.model, inputs)[0]
        return self.model.stock_forward(**inputs).logits

    def project(self, hidden: Tensor) -> Tensor:
        return self._plain_projection(hidden) if self.has_plain_projection() else hidden

    def _plain_projection(self, hidden: Tensor) -> Tensor:
        logits = self.model.get_output_embeddings()(hidden)
        if (bias := getattr(self.model, "final_logits_bias", None)) is not None:
            logits = logits + bias
        cap = getattr(decoder_config(self.model), "final_logit_softcapping", None)
        return (logits / cap).tanh() * cap if cap else logits

    def has_plain_projection(self) -> bool:
        """Whether the logits are just the output layer's, so that we can skip padding and work in chunks.

        Found by trying it once. Otherwise `read` returns the logits themselves.
        """
        known = self.model.__dict__
        if "_plain_projection" not in known:
            with torch.no_grad(), evaluating(self.model):
                states, logits = without_projection(self.model, self._probe_inputs())
                plain = states.dim() == 3 and self._plain_projection(states).equal(logits)
            known["_plain_projection"] = plain
        return known["_plain_projection"]

    def ordinary_tokens(self, tokenizer: PreTrainedTokenizerBase | None) -> Tensor:
        if self._ordinary is None:
            ordinary = torch.ones(self.model.traits.size, dtype=torch.bool, device=self.device)
            special = self.end_tokens + token_ids(self.model, "decoder_start", "pad", "bos")
            if tokenizer is not None:
                special += special_ids(tokenizer)
                ordinary[len(tokenizer) :] = False
            ordinary[[token for token in special if token < len(ordinary)]] = False
            self._ordinary = ordinary
        return self._ordinary
