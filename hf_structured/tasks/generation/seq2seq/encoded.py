"""Any Transformers encoder-decoder, as the `Backbone` that the decoder's space works on."""

import math
from contextlib import ExitStack, nullcontext

import torch
from torch import Tensor, nn
from transformers.cache_utils import DynamicLayer, EncoderDecoderCache
from transformers.modeling_outputs import BaseModelOutput

from ....models.head import Batch, Head
from ....spaces.decoder.space import prefix_ids
from ....spaces.outputs import PAD
from ....spaces.steps import at_least_float32
from ..batch import CachedSteps, ContinuedLayer, ModelBatch, real_tokens, token_ids
from ..hooks import blanking
from .work_sharing import Packing, SharedKeys, has_dropout, has_shortcuts, packed, worth_packing

UNTRAINABLE = {
    "fsmt": "its decoder sees future tokens when it is given the encoder's states",
    "prophetnet": "its cached and teacher-forced scores differ",
}


class EncodedBatch(ModelBatch):
    """Runs the encoder once; every search and every rescoring of the batch shares the result."""

    def __init__(self, model: Head, inputs: Batch) -> None:
        self.model = model
        self.mask = inputs.get("attention_mask")
        self.encoded: BaseModelOutput = inputs.get("encoder_outputs")
        if self.encoded is None:
            self.encoded = self._encode(inputs)
        elif isinstance(self.encoded, tuple | list):
            self.encoded = BaseModelOutput(self.encoded[0])
        self.states = self.encoded[0]
        super().__init__(model, self.states.device)
        self.start_token = token_ids(model, "decoder_start", "bos", "pad")[0]
        self.filler = token_ids(model, "pad", "decoder_start", "bos")[0]
        self.max_length = getattr(model.config, "max_decoder_position_embeddings", None) or self.position_limit

        real = real_tokens(self.states[..., 0], self.mask)
        self.usual_limits = 2 * real.flatten(1).sum(1) + 32
        self.openings = torch.full((len(self.states), 1), self.start_token, device=self.device)
        self.source_ids = inputs.get("input_ids")
        if self.source_ids is not None and self.source_ids.shape == real.shape:
            self.source_ids = self.source_ids.masked_fill(~real, PAD)

    def _source_packing(self) -> Packing | None:
        return None if self.mask is None or self.mask.dim() != 2 else Packing(self.mask.bool())

    def _encode(self, inputs: Batch) -> BaseModelOutput:
        given = {key: value for key, value in inputs.items() if value is not None and "decoder" not in key}
        if given.keys() & {"cache", "past_key_values"}:
            raise ValueError("Search and rescoring cannot start from a given cache, as prefix tuning needs. Use LoRA.")
        encoder = self.model.get_encoder()
        with packed(encoder, self._source_packing()) if worth_packing(self.model) else nullcontext():
            return encoder(**given, return_dict=True)

    def check_trainable(self, gold: Tensor) -> None:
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

    def sources(self, rows: Tensor | None) -> Batch:
        """The encoder's side of a decoder call whose hypotheses belong to `rows`, or one to each row."""
        states = self.states if rows is None else self.states.index_select(0, rows)
        mask = self.mask if rows is None or self.mask is None else self.mask[rows]
        return {"encoder_outputs": type(self.encoded)(last_hidden_state=states), "attention_mask": mask}

    def start(self) -> "CachedDecoder":
        return CachedDecoder(self)

    def hidden(self, history: Tensor, withheld: Tensor | None = None) -> Tensor:
        batch, k, _ = history.shape
        listed = history.flatten(0, 1)
        tokens = nn.functional.pad(listed.masked_fill(listed == PAD, self.filler), (1, -1), value=self.start_token)
        rows = None if k == 1 else torch.arange(batch, device=history.device).repeat_interleave(k)
        decoder = self.model.get_decoder()
        self.has_plain_projection()  # the trial must not run under the hooks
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
            states = self.read({"decoder_input_ids": tokens, "use_cache": False, **self.sources(rows)})
        return states[listed != PAD]

    def probe_inputs(self) -> Batch:
        tokens = torch.full((1, 1), self.start_token, device=self.device)
        return {"decoder_input_ids": tokens, "use_cache": False, **self.sources(tokens.new_zeros(1))}


class _ReorderedOnUpdate(ContinuedLayer):
    """A cache layer that reorders and appends in one copy, where the stock one makes two."""

    parents: Tensor | None = None

    def reorder_cache(self, beam_idx: Tensor) -> None:
        self.parents = beam_idx if self.parents is None else self.parents[beam_idx]

    def update(self, keys: Tensor, values: Tensor, *args: object, **kwargs: object) -> tuple[Tensor, Tensor]:
        if self.parents is None:
            return super().update(keys, values, *args, **kwargs)
        self.keys, self.values = _grown(self.keys, self.parents, keys), _grown(self.values, self.parents, values)
        self.parents = None
        return self.keys, self.values


def _grown(past: Tensor, parents: Tensor, new: Tensor) -> Tensor:
    """`past[parents]` followed by `new`, as `[hypotheses, heads, length, width]`."""
    _, heads, length, width = past.shape
    grown = past.new_empty(len(parents), heads, length + new.shape[2], width)
    torch.index_select(past, 0, parents.to(past.device), out=grown[:, :, :length])
    grown[:, :, length:] = new
    return grown


class CachedDecoder(CachedSteps):
    """Decodes an `EncodedBatch` one token at a time."""

    batch: EncodedBatch

    def __init__(self, batch: EncodedBatch) -> None:
        super().__init__(batch)
        self.rows = torch.arange(len(batch.states), device=batch.states.device)
        self.sources = batch.sources(None)
        self.cache: EncoderDecoderCache = None
        self.keys = SharedKeys()
        self.shares_keys = has_shortcuts(batch.model)
        if self.shares_keys:
            self.mode.enter_context(self.keys.installed(batch.model.get_decoder()))

    def _advance(self, tokens: Tensor | None) -> Tensor:
        model, name = self.batch.model, self.batch.cache_name
        tokens = torch.full_like(self.rows, self.batch.start_token) if tokens is None else tokens
        inputs = {"decoder_input_ids": tokens.clamp(min=0)[:, None], name: self.cache, **self.sources}
        output = model.stock_forward(**inputs, use_cache=True)
        self.cache = output[name]
        return at_least_float32(output.logits[:, -1])

    def select(self, parents: Tensor) -> None:
        own = self.cache.self_attention_cache
        if self.shares_keys and parents.is_cpu:  # on a GPU the extra launch may cost more than the copy
            for index, layer in enumerate(own.layers):
                if type(layer) is DynamicLayer and layer.get_seq_length():
                    own.layers[index] = _ReorderedOnUpdate(layer)
        own.reorder_cache(parents)
        rows = self.rows[parents]
        if rows.equal(self.rows):  # beams of one source have the same keys and values, so a reordering leaves them
            return
        # The greatest width for which `rows` is made of runs of that many equal entries.
        width = math.gcd(*rows.unique_consecutive(return_counts=True)[1].tolist()) if self.shares_keys else 1
        self.cache.cross_attention_cache.reorder_cache(parents[::width] // self.keys.width)
        self.rows, self.sources, self.keys.width = rows, self.batch.sources(rows[::width]), width

    def _idle(self) -> None:
        self.rows, self.cache = self.rows[:1], None
        self.sources = self.batch.sources(self.rows)
        self._advance(None)
