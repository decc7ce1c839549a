"""Any decoder-only Transformers model, as the `Backbone` that the decoder's space works on."""

import inspect
from contextlib import AbstractContextManager, ExitStack

import torch
from torch import Tensor, nn
from transformers import Cache

from ....models.head import Batch, Head
from ....models.input_places import input_at
from ....models.sharding import is_sharded
from ....spaces.outputs import PAD, lengths, pack, trim
from ....spaces.steps import at_least_float32
from ..batch import ModelBatch
from ..configs import decoder_config, position_limit
from ..hooks import blanking, evaluating
from ..steps import CachedSteps, cache_argument

USUAL_NEW_TOKENS = 256


class PromptedBatch(ModelBatch):
    """Asks nothing of the model but its stock forward pass and cache, so each candidate has a copy of its prompt.

    Args:
        prompts: `[batch, length]`, padded on the right with -100.
    """

    def __init__(self, model: Head, prompts: Tensor) -> None:
        super().__init__(model, prompts.device)
        self.prompts = self.openings = self.source_ids = prompts
        self.prompt_lengths = lengths(prompts)
        limit = position_limit(decoder_config(model))
        if prompts.shape[1] >= limit:
            raise ValueError(
                f"A prompt has {prompts.shape[1]} tokens, and the model reads {limit}, the completion included."
            )
        self.max_length = limit - self.prompt_lengths
        self.usual_limits = torch.full_like(self.prompt_lengths, USUAL_NEW_TOKENS)

    def check_trainable(self, gold: Tensor) -> None:
        """BERT and its kin also have a language-model class, in which a token may see its own label."""
        known = self.model.__dict__
        if "_is_causal" not in known:
            with torch.no_grad(), evaluating(self.model):
                tokens = self.prompts.new_tensor([[2, 2], [2, 3]])
                first, second = self.model.stock_forward(**unmasked(tokens)).logits[:, 0]
            known["_is_causal"] = not (first - second).abs().max() > 1e-2 * first.std()
        if not known["_is_causal"]:
            raise ValueError(
                f"This {self.model.config.model_type} model reads later tokens too, so it cannot learn to write them. "
                "Use a decoder-only model, such as GPT-2, Llama or Qwen."
            )

    @property
    def places(self) -> Tensor:
        """`prompts`, with each token's index in them in place of its id."""
        index = torch.arange(self.prompts.numel(), device=self.device).view_as(self.prompts)
        return index.masked_fill(self.prompts == PAD, PAD)

    def opening(self, width: int, copies: int = 1) -> AbstractContextManager[None]:
        """The context of a pass over rows of this `width` that begin with the prompts."""
        places = nn.functional.pad(self.places, (0, width - self.prompts.shape[1]), value=PAD)
        return input_at(self.prompts, places.repeat_interleave(copies, 0))

    def has_plain_projection(self) -> bool:
        # FSDP may join the output layer with the last norm, and then needs the two to be called together.
        return not is_sharded(self.model.get_output_embeddings()) and super().has_plain_projection()

    def _probe_inputs(self) -> Batch:
        return unmasked(self.prompts[:1, :1])

    def start(self) -> CachedSteps:
        return CopiedSteps(self)

    def hidden(self, history: Tensor, withheld: Tensor | None = None) -> Tensor:
        listed, prompts = history.flatten(0, 1), self.prompts.repeat_interleave(history.shape[1], 0)
        joined, read = torch.cat([prompts, listed], 1), lengths(prompts)[:, None]
        tokens = trim(pack(joined, joined != PAD))
        # The state at a token predicts the next one, so the last needs none.
        tokens = tokens[:, : max(tokens.shape[1] - 1, 1)]
        self.has_plain_projection()  # the trial must not run under the hook
        with ExitStack() as hooks, self.opening(tokens.shape[1], history.shape[1]):
            if withheld is not None:
                blank = pack(nn.functional.pad(withheld, (prompts.shape[1], 0)), joined != PAD, False)
                hooks.enter_context(blanking(self.model, blank[:, : tokens.shape[1]]))
            states = self.read(unmasked(tokens))
        rows, places = (listed != PAD).nonzero().T
        return states[rows, read[rows, 0] - 1 + places]


def unmasked(tokens: Tensor) -> Batch:
    """Padding on the right needs no mask, since no token sees it. Attention is fastest that way."""
    return {"input_ids": tokens.clamp(min=0), "attention_mask": torch.ones_like(tokens), "use_cache": False}


class PromptedSteps(CachedSteps):
    batch: PromptedBatch

    def _idle(self) -> None:
        self.batch.model.stock_forward(**unmasked(self.batch.prompts[:1, :1]))


class CopiedSteps(PromptedSteps):
    """Decodes as `generate` does: the prompts are padded on the left, and the cache has a row for each hypothesis."""

    mask: Tensor

    def __init__(self, batch: PromptedBatch) -> None:
        self.takes = inspect.signature(batch.model.stock_class.forward).parameters
        self.cache_name = cache_argument(batch.model.stock_class.forward)
        if self.cache_name not in self.takes:
            kind = batch.model.config.model_type
            raise ValueError(f"A {kind} model has no cache that a search could use. Use one such as Llama or Qwen.")
        super().__init__(batch)
        self.cache: Cache = None

    def _advance(self, tokens: Tensor | None) -> Tensor:
        if tokens is not None:
            self.mask = nn.functional.pad(self.mask, (0, 1), value=1)
            return self._read(tokens[:, None])
        sides = self.batch.prompts.flip(1), self.batch.places.flip(1)
        prompts, places = (pack(backwards, backwards != PAD).flip(1) for backwards in sides)
        self.mask = (prompts != PAD).long()
        with input_at(self.batch.prompts, places):
            return self._read(prompts)

    def _read(self, new: Tensor) -> Tensor:
        positions = (self.mask.cumsum(1) - 1).clamp(min=0)[:, -new.shape[1] :]
        optional = {"position_ids": positions, "logits_to_keep": 1, self.cache_name: self.cache}
        output = self.batch.model.stock_forward(
            input_ids=new.clamp(min=0),
            attention_mask=self.mask,
            use_cache=True,
            **{name: value for name, value in optional.items() if name in self.takes},
        )
        self.cache = output[self.cache_name]
        return at_least_float32(output.logits[:, -1])

    def select(self, parents: Tensor) -> None:
        self.cache.reorder_cache(parents)
        self.mask = self.mask[parents]
