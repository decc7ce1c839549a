"""Any Transformers encoder-decoder, as the `Backbone` that the decoder's space works on."""

from contextlib import ExitStack
from typing import Any

import torch
from torch import Tensor, nn
from transformers.modeling_outputs import BaseModelOutput

from ...spaces.decoder.prefixes import prefix_ids
from ...spaces.outputs import PAD
from .token_steps import CachedDecoder, at_least_float32, evaluating
from .work_sharing import Packing, SharedKeys, has_dropout, has_shortcuts, in_this_thread, packed, worth_packing

NO_LIMIT = 2**30
UNTRAINABLE = {
    "fsmt": "its decoder sees future tokens when it is given the encoder's states",
    "prophetnet": "its cached and teacher-forced scores differ",
}


def position_limit(config: Any) -> int:
    """The most tokens that either side of the model can number."""
    return getattr(config, "max_position_embeddings", None) or getattr(config, "max_target_positions", NO_LIMIT)


def decoder_config(model: Any) -> Any:
    # For a flat config `get_text_config` makes a deep copy, which takes milliseconds.
    return model.config.get_text_config(decoder=True) if model.config.sub_configs else model.config


def token_ids(model: Any, name: str) -> list[int]:
    """The ids that the config, or else the generation config, gives for a special token."""
    for config in (model.config, model.generation_config, decoder_config(model)):
        value = getattr(config, f"{name}_token_id", None)
        if value is not None:
            return [value] if isinstance(value, int) else list(value)
    return []


class EncodedBatch:
    """Runs the encoder once; every search and every rescoring of the batch shares the result."""

    def __init__(self, model: Any, inputs: dict[str, Any]) -> None:
        self.model = model
        self.mask = inputs.get("attention_mask")
        self.encoded: Any = inputs.get("encoder_outputs")
        if self.encoded is None:
            self.encoded = self._encode(inputs)
        elif isinstance(self.encoded, tuple | list):
            self.encoded = BaseModelOutput(self.encoded[0])
        self.states = self.encoded[0]
        self.end_tokens = token_ids(model, "eos")
        self.start_token = [*token_ids(model, "decoder_start"), *token_ids(model, "bos"), *token_ids(model, "pad")][0]
        self.filler = [*token_ids(model, "pad"), self.start_token][0]
        decoder_limit = getattr(model.config, "max_decoder_position_embeddings", None)
        self.max_length = decoder_limit or position_limit(decoder_config(model))
        self._ordinary: Tensor | None = None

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
    def source_lengths(self) -> Tensor:
        if self.mask is None:
            return torch.full(self.states.shape[:1], self.states.shape[1], device=self.states.device)
        return self.mask.long().sum(1)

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
        detachable, decoder = self._has_plain_projection(), self.model.get_decoder()
        with ExitStack() as hooks:
            if withheld is not None:
                blank = nn.functional.pad(withheld, (1, -1))[..., None]
                hide = in_this_thread(lambda _, __, embedded: embedded.masked_fill(blank, 0))
                hooks.enter_context(decoder.get_input_embeddings().register_forward_hook(hide))
            if k > 1 and has_shortcuts(self.model):
                rows = None
                hooks.enter_context(SharedKeys(k).installed(decoder))
            if worth_packing(self.model):
                needed = (listed != PAD).flip(1).cumsum(1).flip(1) > 0  # later steps attend to a hole
                ids = prefix_ids(history).flatten(0, 1) if k > 1 and not has_dropout(decoder) else None
                hooks.enter_context(packed(decoder, Packing(needed, ids), self._source_packing()))
            states, logits = self._run(tokens, self.sources(rows), detachable)
        return (states if detachable else logits)[listed != PAD]

    def project(self, hidden: Tensor) -> Tensor:
        return at_least_float32(self._plain_projection(hidden) if self._has_plain_projection() else hidden)

    def _run(self, tokens: Tensor, sources: dict[str, Any], intercept: bool) -> tuple[Any, Tensor]:
        """Teacher-force `tokens`. With `intercept`, keep the output layer's input and let one position through."""
        seen = [None]

        def keep(_: nn.Module, args: tuple[Any, ...]) -> Tensor:
            seen[0] = args[0]
            return args[0][:1, :1]

        with ExitStack() as hooks:
            if intercept:
                hooks.enter_context(self.model.get_output_embeddings().register_forward_pre_hook(in_this_thread(keep)))
            logits = self.model.stock_forward(decoder_input_ids=tokens, use_cache=False, **sources).logits
        return seen[0], logits

    def _plain_projection(self, hidden: Tensor) -> Tensor:
        logits = self.model.get_output_embeddings()(hidden)
        if (bias := getattr(self.model, "final_logits_bias", None)) is not None:
            logits = logits + bias
        cap = getattr(decoder_config(self.model), "final_logit_softcapping", None)
        return (logits / cap).tanh() * cap if cap else logits

    def _has_plain_projection(self) -> bool:
        """Whether the logits are just the output layer's, so that we can skip padding and work in chunks.

        Found by trying it once. Otherwise `hidden` returns the logits themselves.
        """
        known = vars(self.model)
        if "_plain_projection" not in known:
            tokens = torch.full((1, 1), self.start_token, device=self.states.device)
            with torch.no_grad(), evaluating(self.model):
                states, logits = self._run(tokens, self.sources(tokens.new_zeros(1)), intercept=True)
                plain = states is not None and states.dim() == 3 and self._plain_projection(states).equal(logits)
            known["_plain_projection"] = plain
        return known["_plain_projection"]

    def ordinary_tokens(self, tokenizer: Any) -> Tensor:
        if self._ordinary is None:
            ordinary = torch.ones(self.model.traits.size, dtype=torch.bool, device=self.states.device)
            special = [self.start_token, self.filler, *self.end_tokens, *token_ids(self.model, "bos")]
            if tokenizer is not None:
                special += tokenizer.all_special_ids
                ordinary[len(tokenizer) :] = False
            ordinary[[token for token in special if token < len(ordinary)]] = False
            self._ordinary = ordinary
        return self._ordinary
