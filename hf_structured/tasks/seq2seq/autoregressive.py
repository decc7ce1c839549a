"""The autoregressive head for encoder-decoders."""

from typing import Any, ClassVar

import torch
from torch import Tensor

from ...models.head import Head, StructuredOutput
from ...objectives.base import Loss
from ...spaces.context import Context, Traits
from ...spaces.decoder.beam import beam_search
from ...spaces.decoder.space import DecoderSpace, search_limits, self_normalized_likelihood
from ...spaces.outputs import PAD, lengths, trim
from ...spaces.steps import pick_steps
from .encoded import EncodedBatch, decoder_config
from .presets import PRESETS
from .token_steps import at_least_float32

DEFAULT_BEAMS = 4


class EncoderDecoderHead(Head):
    task = "seq2seq"
    stock_auto = "AutoModelForSeq2SeqLM"
    our_auto = "hf_structured.AutoStructuredModelForSeq2SeqLM"
    has_labels = False
    slots_per_token: int | None = None  # where the output has to fit into slots


class Seq2SeqHead(EncoderDecoderHead):
    """Adds no weights, so checkpoints stay ordinary ones.

    With `normalization="global"`, an output's score is the sum of its raw logits, in training and in `decode`.
    `decode` takes `num_beams`, `max_new_tokens` and `length_penalty`.
    """

    head_name = "autoregressive"
    presets = PRESETS
    defaults: ClassVar[dict[str, Any]] = {
        "decoder": "autoregressive",
        "normalization": "local",
        "source_prefix": "",
        "max_source_length": None,
    }
    decoding_options = ("num_beams", "max_new_tokens", "length_penalty")

    def __init__(self, config: Any, *args: Any, **kwargs: Any) -> None:
        super().__init__(config, *args, **kwargs)
        if self.options["normalization"] not in ("local", "global"):
            raise ValueError(f"normalization must be 'local' or 'global', not {self.options['normalization']!r}")

    @property
    def traits(self) -> Traits:
        config = decoder_config(self)
        size = getattr(config, "decoder_vocab_size", None) or config.vocab_size
        normalized = self.options["normalization"] == "local"
        return Traits("decoder", size, exact=False, text=True, normalized=normalized, presets=self.presets)

    def forward(
        self,
        labels: Tensor | None = None,
        objective: Loss | None = None,
        context: Context | None = None,
        decoding: dict[str, Any] | None = None,
        **inputs: Any,
    ) -> Any:
        if objective is None and decoding is None:
            output = self.stock_forward(labels=labels, **inputs)
            if labels is not None and self.options["normalization"] == "global":
                steps = pick_steps(at_least_float32(output.logits[labels != PAD]), labels, labels[..., None])
                output.loss = self_normalized_likelihood(steps).sum() / lengths(labels).sum().clamp(min=1)
            return output
        batch = EncodedBatch(self, inputs)
        results = {}
        if objective is not None and labels is not None:
            gold = trim(labels)
            batch.check_trainable(gold)
            space = DecoderSpace(batch, self.traits, search_limits(gold), self._context(context))
            results = self._losses(space, gold, objective, lengths(gold))
        if decoding is not None:
            results["decoded"] = self._search(batch, **decoding)
        return StructuredOutput(**results)

    def _search(
        self,
        batch: EncodedBatch,
        num_beams: int | None = None,
        max_new_tokens: int | None = None,
        length_penalty: float | None = None,
    ) -> Tensor:
        saved, normalized = self.generation_config, self.traits.normalized
        if length_penalty is None:
            length_penalty = (1.0 if saved.length_penalty is None else saved.length_penalty) if normalized else 0.0
        limits = 2 * batch.source_lengths + 32
        if max_new_tokens := max_new_tokens or saved.max_new_tokens:
            limits = torch.full_like(limits, max_new_tokens)
        k = num_beams or saved.num_beams or DEFAULT_BEAMS
        limits = limits.clamp(max=batch.max_length)
        found = beam_search(batch, k, limits, normalized, length_penalty, first_token=saved.forced_bos_token_id)
        return trim(found.outputs[:, 0])
