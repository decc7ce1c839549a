"""Any Transformers encoder-decoder, as the `Backbone` that the decoder's space works on."""

from contextlib import ExitStack
from typing import Any

import torch
from torch import Tensor, nn
from transformers.modeling_outputs import BaseModelOutput

from ....spaces.decoder.prefixes import prefix_ids
from ....spaces.outputs import PAD
from ..batch import ModelBatch, blanking, decoder_config, position_limit, token_ids
from .token_steps import CachedDecoder
from .work_sharing import Packing, SharedKeys, has_dropout, has_shortcuts, packed, worth_packing

UNTRAINABLE = {
    "fsmt": "its decoder sees future tokens when it is given the encoder's states",
    "prophetnet": "its cached and teacher-forced scores differ",
}


class EncodedBatch(ModelBatch):
    """Runs the encoder once; every search and every rescoring of the batch shares the result."""

    def __init__(self, model: Any, inputs: dict[str, Any]) -> None:
        self.model, self.input_ids = model, inputs.get("input_ids")
        self.mask = inputs.get("attention_mask")
        self.encoded: Any = inputs.get("encoder_outputs")
        if self.encoded is None:
            self.encoded = self._encode(inputs)
        elif isinstance(self.encoded, tuple | list):
            self.encoded = BaseModelOutput(self.encoded[0])
        self.states = self.encoded[0]
        super().__init__(model, self.states.device)
        self.start_token = [*token_ids(model, "decoder_start"), *token_ids(model, "bos"), *token_ids(model, "pad")][0]
        self.filler = [*token_ids(model, "pad"), self.start_token][0]
        decoder_limit = getattr(model.config, "max_decoder_position_embeddings", None)
        self.max_length = decoder_limit or position_limit(decoder_config(model))

    def _source_packing(self) -> Packing | None:
        return None if self.mask is None or self.mask.dim() != 2 else Packing(self.mask.bool())

    def _encode(self, inputs: dict[str, Any]) -> Any:
        given = {key: value for key, value in inputs.items() if value is not None and "decoder" not in key}
        if given.keys() & {"cache", "past_key_values"}:
            raise ValueError("Search and rescoring cannot start from a given cache, as prefix tuning needs. Use LoRA.")
        encoder = self.model.get_encoder()
        with ExitStack() as hooks:
            if worth_packing(self.model) and (packing := self._source_packing()):
                hooks.enter_context(packed(encoder, packing))
            return encoder(**given, return_dict=True)

    def check_trainable(self, gold: Tensor) -> None:
        """Refuse a model whose rescoring would disagree with its search or with its own loss."""
        kind = self.model.config.model_type
        if kind in UNTRAINABLE:
            raise ValueError(
                f"Objectives cannot train a {kind} model: {UNTRAINABLE[kind]}. "
                "Use the stock trainer, or a backbone such as T5, BART or Marian."
            )
        if kind not in ("mbart", "plbart"):
            return
        starts = self.model.prepare_decoder_input_ids_from_labels(gold[(gold != PAD).any(1)])[:, 0]
        if others := set(starts.tolist()) - {self.start_token}:
            raise ValueError(
                f"This model starts its decoder from the target's last token, here {min(others)}, but its "
                f"decoder_start_token_id is {self.start_token}. Load it with decoder_start_token_id={min(others)}."
            )

    @property
    def usual_limits(self) -> Tensor:
        source_lengths = torch.full(self.states.shape[:1], self.states.shape[1], device=self.device)
        return 2 * (source_lengths if self.mask is None else self.mask.long().sum(1)) + 32

    @property
    def openings(self) -> Tensor:
        return torch.full((len(self.states), 1), self.start_token, device=self.device)

    @property
    def source_ids(self) -> Tensor | None:
        if self.input_ids is None or self.mask is None:
            return self.input_ids
        return self.input_ids.masked_fill(self.mask == 0, PAD)

    def sources(self, rows: Tensor | None) -> dict[str, Any]:
        """The encoder's side of a decoder call whose hypotheses belong to `rows`, or one to each row."""
        states = self.states if rows is None else self.states.index_select(0, rows)
        mask = self.mask if rows is None or self.mask is None else self.mask[rows]
        return {"encoder_outputs": type(self.encoded)(last_hidden_state=states), "attention_mask": mask}

    def start(self) -> CachedDecoder:
        return CachedDecoder(self)

    def hidden(self, history: Tensor, withheld: Tensor | None = None) -> Tensor:
        batch, k, _ = history.shape
        listed = history.flatten(0, 1)
        tokens = nn.functional.pad(listed.masked_fill(listed == PAD, self.filler), (1, -1), value=self.start_token)
        rows = None if k == 1 else torch.arange(batch, device=history.device).repeat_interleave(k)
        decoder, _ = self.model.get_decoder(), self.has_plain_projection()  # the trial must not run under the hooks
        with ExitStack() as hooks:
            if withheld is not None:
                hooks.enter_context(blanking(decoder, nn.functional.pad(withheld, (1, -1))))
            if k > 1 and has_shortcuts(self.model):
                rows = None
                hooks.enter_context(SharedKeys(k).installed(decoder))
            if worth_packing(self.model):
                needed = (listed != PAD).flip(1).cumsum(1).flip(1) > 0  # later steps attend to a hole
                ids = prefix_ids(history).flatten(0, 1) if k > 1 and not has_dropout(decoder) else None
                hooks.enter_context(packed(decoder, Packing(needed, ids), self._source_packing()))
            states = self.read(decoder_input_ids=tokens, use_cache=False, **self.sources(rows))
        return states[listed != PAD]

    def _probe_inputs(self) -> dict[str, Any]:
        tokens = torch.full((1, 1), self.start_token, device=self.device)
        return {"decoder_input_ids": tokens, "use_cache": False, **self.sources(tokens.new_zeros(1))}
