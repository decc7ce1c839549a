"""A Transformers model and a batch of its inputs, as the `Backbone` that the decoder's space works on."""

import threading
from abc import ABC, abstractmethod
from collections.abc import Callable
from contextlib import ExitStack
from typing import Any

import torch
from torch import Tensor, nn

from .steps import CachedSteps, at_least_float32, evaluating

NO_LIMIT = 2**30
MAX_POSITIONS = 4096  # for a backbone that states no limit; its attention still grows with the square
_STATED = ("max_position_embeddings", "max_target_positions", "max_encoder_position_embeddings", "max_seq_len")


def position_limit(config: Any) -> int:
    """The most tokens on either side of the model: what it can number, or else the head's `max_positions`."""
    options = getattr(config, "structured", None) or {}
    kept = (options.get("max_source_length") or 0, (options.get("max_prompt_length") or 0) + MAX_POSITIONS)
    stated = (getattr(config, name, None) for name in _STATED)
    return next(filter(None, stated), options.get("max_positions") or max(kept))


def limit_advice(config: Any) -> str:
    """The end of a refusal, where the limit is ours."""
    return "" if any(getattr(config, name, None) for name in _STATED) else " max_positions raises this limit."


def decoder_config(model: Any) -> Any:
    # For a flat config `get_text_config` makes a deep copy, which takes milliseconds.
    return model.config.get_text_config(decoder=True) if model.config.sub_configs else model.config


def token_ids(model: Any, name: str) -> list[int]:
    """The ids that the config, or else the generation config, gives for a special token."""
    for config in (model.config, model.generation_config, decoder_config(model)):
        if (value := getattr(config, f"{name}_token_id", None)) is not None:
            return listed_ids(value)
    return []


def listed_ids(value: Any) -> list[int]:
    return [] if value is None else [value] if isinstance(value, int) else [int(token) for token in value]


def end_tokens(model: Any) -> list[int]:
    """Every token that ends an output by the config, the generation config or the head's own record."""
    further = listed_ids(model.generation_config.eos_token_id) + listed_ids(model.options.get("end_tokens"))
    return list(dict.fromkeys(token_ids(model, "eos") + further))


def recomputes_layers(model: nn.Module) -> bool:
    return any(vars(module).get("gradient_checkpointing") for module in model.modules())


def in_this_thread(hook: Callable[..., Any]) -> Callable[..., Any]:
    """Other threads may be running the same modules, as in a server or under DataParallel."""
    owner = threading.get_ident()
    return lambda *args: hook(*args) if threading.get_ident() == owner else None


def blanking(decoder: Any, withheld: Tensor) -> Any:
    """Inside, the decoder reads a zero embedding where `withheld` `[rows, length]` says."""
    hide = in_this_thread(lambda _, __, embedded: embedded.masked_fill(withheld[..., None], 0))
    return decoder.get_input_embeddings().register_forward_hook(hide)


class ModelBatch(ABC):
    max_length: int | Tensor

    def __init__(self, model: Any, device: torch.device) -> None:
        self.model, self.device = model, device
        self.end_tokens = end_tokens(model)
        self._ordinary: Tensor | None = None

    @abstractmethod
    def start(self) -> CachedSteps: ...

    @abstractmethod
    def hidden(self, history: Tensor, withheld: Tensor | None = None) -> Tensor: ...

    @abstractmethod
    def check_trainable(self, gold: Tensor) -> None:
        """Refuse a model whose rescoring would disagree with its search or with its own loss."""

    @property
    @abstractmethod
    def usual_limits(self) -> Tensor:
        """`[batch]`: how long an output may grow where nothing else says."""

    @property
    @abstractmethod
    def openings(self) -> Tensor:
        """`[batch, length]`, padded: what the decoder has read before an output, a start token or the prompt."""

    @property
    @abstractmethod
    def source_ids(self) -> Tensor | None:
        """`[batch, length]`, padded; None if the input is no tokens."""

    @abstractmethod
    def _probe_inputs(self) -> dict[str, Any]:
        """The arguments of a forward pass over one position."""

    def read(self, **inputs: Any) -> Tensor:
        """`[rows, length, width]`: for each position of a forward pass, what `project` makes its logits."""
        if self.has_plain_projection():
            return self._intercepted(inputs)[0]
        return self.model.stock_forward(**inputs).logits

    def project(self, hidden: Tensor) -> Tensor:
        return at_least_float32(self._plain_projection(hidden) if self.has_plain_projection() else hidden)

    def _intercepted(self, inputs: dict[str, Any]) -> tuple[Any, Tensor]:
        """The output layer's input, and the logits of the one position that is let through."""
        seen = [None]

        def keep(_: nn.Module, args: tuple[Any, ...]) -> Tensor:
            seen[0] = args[0]
            return args[0][:1, :1]

        with ExitStack() as hooks:
            if (layer := self.model.get_output_embeddings()) is not None:
                hooks.enter_context(layer.register_forward_pre_hook(in_this_thread(keep)))
            logits = self.model.stock_forward(**inputs).logits
        return seen[0], logits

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
        known = vars(self.model)
        if "_plain_projection" not in known:
            with torch.no_grad(), evaluating(self.model):
                states, logits = self._intercepted(self._probe_inputs())
                plain = states is not None and states.dim() == 3 and self._plain_projection(states).equal(logits)
            known["_plain_projection"] = plain
        return known["_plain_projection"]

    def ordinary_tokens(self, tokenizer: Any) -> Tensor:
        if self._ordinary is None:
            ordinary = torch.ones(self.model.traits.size, dtype=torch.bool, device=self.device)
            markers = (token_ids(self.model, name) for name in ("decoder_start", "pad", "bos"))
            special = [*self.end_tokens, *(token for tokens in markers for token in tokens)]
            if tokenizer is not None:
                special += special_ids(tokenizer)
                ordinary[len(tokenizer) :] = False
            ordinary[[token for token in special if token < len(ordinary)]] = False
            self._ordinary = ordinary
        return self._ordinary


def special_ids(tokenizer: Any) -> list[int]:
    """The tokenizer's named special tokens, and those that only its chat template uses."""
    added = getattr(tokenizer, "added_tokens_decoder", {})
    return [*tokenizer.all_special_ids, *(index for index, token in added.items() if token.special)]
